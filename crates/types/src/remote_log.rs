//! What a partition's pointer into the bucket says of its offsets.

use crate::internal::{PartitionKey, RemoteLog};
use crate::{Offset, TopicId};

impl RemoteLog {
    /// Of a partition that has nothing in the bucket.
    pub fn empty(key: PartitionKey) -> Self {
        Self { key, ..Self::default() }
    }

    pub fn filed_under(&self) -> TopicId {
        self.home.unwrap_or(self.key.topic_id)
    }

    /// Every offset before this is in the bucket's segments, or has been given up.
    pub fn covered_end(&self) -> Offset {
        self.start_offset.max(self.whole.end_offset)
    }

    pub fn has_records(&self) -> bool {
        self.start_offset < self.whole.end_offset
    }

    /// No leader's log may end before this.
    pub fn needed_end(&self) -> Offset {
        self.covered_end().max(self.restoring.map_or(Offset::ZERO, |restoring| restoring.end_offset))
    }

    /// Where the partition starts. What is in the bucket counts only if it leaves no gap to the disk's part.
    pub fn start_beside(&self, local_start: Offset) -> Offset {
        if self.covered_end() >= local_start { self.start_offset } else { local_start }
    }
}

#[test]
fn the_bucket_s_records_count_only_where_they_reach_the_disk_s() {
    let mut log = RemoteLog { start_offset: Offset(10), ..RemoteLog::default() };
    log.whole.end_offset = Offset(50);
    assert_eq!([0, 10, 50, 51].map(|local| log.start_beside(Offset(local)).0), [10, 10, 10, 51]);
}
