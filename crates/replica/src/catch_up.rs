//! What a follower outside the ISR must sync, also where its topic has opted out.
//!
//! Once it is in the ISR, other copies go on the strength of its own: the old replica of a move, a damaged copy, the
//! next disk that is replaced. Their records may have been synced for years, and a power cut must not take them from
//! here. Syncing every batch would keep it out of a busy ISR for ever, so it stops once it gets records as they come.

use minikafka_types::when_broken;
use minikafka_types::{Millis, Offset};

/// Records that arrive this soon after their commit are as new as those of any follower in sync.
const CURRENT_MS: Millis = 1000;

#[derive(Default)]
pub struct CatchUp {
    /// When the log last held all that was committed.
    current_at: Option<Millis>,
}

impl CatchUp {
    pub fn on_stored(&mut self, log_end: Offset, high_watermark: Offset, now: Millis) {
        if log_end >= high_watermark {
            self.current_at = Some(now);
        }
    }

    /// Whether what the log holds may be old, and so counts only once it is synced.
    pub fn must_sync(&self, now: Millis) -> bool {
        when_broken!(SyncBeforeJoining => return false);
        self.current_at.is_none_or(|at| now >= at + CURRENT_MS)
    }
}

#[test]
fn old_records_are_synced_and_new_ones_are_not() {
    let mut catch_up = CatchUp::default();
    catch_up.on_stored(Offset(5), Offset(9), 0);
    assert!(catch_up.must_sync(1));
    catch_up.on_stored(Offset(9), Offset(9), 10);
    catch_up.on_stored(Offset(10), Offset(11), 20);
    assert_eq!([30, 1010].map(|now| catch_up.must_sync(now)), [false, true]);
}
