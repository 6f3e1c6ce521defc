//! Comparing the committed records of a partition with those of its copy.
//!
//! Each side compacts in its own time. So a record of a compacted topic may be missing from one side, if a later record
//! of its key explains that.

use minikafka_types::api::Record;
use minikafka_types::{Result, ensure};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

/// About 400 MB.
const MAX_UNEXPLAINED: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    OnlyAtSource,
    OnlyInCopy,
    Different,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub offset: i64,
    pub mismatch: Mismatch,
}

#[derive(Debug, Default, PartialEq)]
pub struct Likeness {
    pub same: u64,
    pub differing: u64,
    pub first: Option<Difference>,
}

/// It is shown the offsets that both sides cover, in order, and then what either has beyond them.
#[derive(Default)]
pub struct Comparison {
    is_compacted: bool,
    likeness: Likeness,
    /// By a fingerprint of the key.
    unexplained: HashMap<[u64; 2], Difference>,
    hasher: RandomState,
}

impl Likeness {
    fn note(&mut self, difference: Difference) {
        self.differing += 1;
        self.first = Some(self.first.map_or(difference, |first| first.min(difference)));
    }
}

impl Comparison {
    pub fn new(is_compacted: bool) -> Self {
        Self { is_compacted, ..Self::default() }
    }

    fn fingerprint(&self, record: &Record) -> [u64; 2] {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, &record.key)))
    }

    pub fn on_both(&mut self, original: &Record, copy: &Record) {
        self.on_beyond(original);
        if original == copy {
            self.likeness.same += 1;
        } else {
            self.likeness.note(Difference { offset: original.offset, mismatch: Mismatch::Different });
        }
    }

    pub fn on_lone(&mut self, record: &Record, mismatch: Mismatch) -> Result<()> {
        let difference = Difference { offset: record.offset, mismatch };
        if !self.is_compacted || record.key.is_none() {
            self.likeness.note(difference);
            return Ok(());
        }
        let key = self.fingerprint(record);
        if record.value.is_some() {
            ensure!(self.unexplained.len() < MAX_UNEXPLAINED, Overloaded, "too many keys are on one side only");
            self.unexplained.insert(key, difference);
        } else if self.unexplained.get(&key).is_some_and(|value| value.mismatch == mismatch) {
            // The other side has dropped both. One that has the value and lacks the tombstone stays unexplained.
            self.unexplained.remove(&key);
        }
        Ok(())
    }

    pub fn on_beyond(&mut self, record: &Record) {
        if self.has_unexplained() {
            self.unexplained.remove(&self.fingerprint(record));
        }
    }

    pub fn has_unexplained(&self) -> bool {
        !self.unexplained.is_empty()
    }

    pub fn finish(mut self) -> Likeness {
        for difference in self.unexplained.into_values() {
            self.likeness.note(difference);
        }
        self.likeness
    }
}

#[test]
fn only_a_later_record_of_its_key_explains_one_that_is_missing() {
    use Mismatch::*;
    let record = |offset, value: Option<&'static str>| Record {
        offset,
        key: Some("k".into()),
        value: value.map(Into::into),
        ..Record::default()
    };
    let after_a_lone_value = |is_compacted, then: &dyn Fn(&mut Comparison)| {
        let mut comparison = Comparison::new(is_compacted);
        comparison.on_lone(&record(0, Some("old")), OnlyInCopy).unwrap();
        then(&mut comparison);
        comparison.finish().first.map(|first| first.mismatch)
    };
    let new = record(1, Some("new"));
    assert_eq!(after_a_lone_value(true, &|comparison| comparison.on_both(&new, &new)), None);
    assert_eq!(after_a_lone_value(false, &|comparison| comparison.on_both(&new, &new)), Some(OnlyInCopy));
    assert_eq!(after_a_lone_value(true, &|comparison| comparison.on_both(&new, &record(1, None))), Some(Different));
    assert_eq!(after_a_lone_value(true, &|_| {}), Some(OnlyInCopy));
    for (side, verdict) in [(OnlyInCopy, None), (OnlyAtSource, Some(OnlyInCopy))] {
        assert_eq!(
            after_a_lone_value(true, &|comparison| comparison.on_lone(&record(1, None), side).unwrap()),
            verdict
        );
    }
}
