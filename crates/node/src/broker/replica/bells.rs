//! Telling waiting consumers which of their partitions has changed, so that they need not look at the others.

use crate::broker::dirty_set::DirtySet;
use std::sync::{Arc, Weak};

/// One partition of one consumer. It goes silent when the consumer drops it.
pub struct Bell {
    pub rung: Arc<DirtySet<u64>>,
    pub number: u64,
}

/// Each rings once.
#[derive(Default)]
pub(super) struct Bells(Vec<Weak<Bell>>);

impl Bells {
    pub fn hang(&mut self, bell: &Arc<Bell>) {
        if Arc::weak_count(bell) > 0 {
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|bell| bell.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(bell));
    }

    pub fn ring(&mut self) {
        for bell in self.0.drain(..).filter_map(|bell| bell.upgrade()) {
            bell.rung.add(bell.number);
        }
    }
}

/// The end of a leadership is news too.
impl Drop for Bells {
    fn drop(&mut self) {
        self.ring();
    }
}

#[test]
fn a_bell_hangs_once_and_those_of_past_requests_do_not_pile_up() {
    let rung = Arc::<DirtySet<u64>>::default();
    let bell = |number| Arc::new(Bell { rung: rung.clone(), number });
    let mut bells = Bells::default();
    let kept = bell(0);
    for number in 1..1000 {
        bells.hang(&kept);
        bells.hang(&bell(number));
    }
    assert!(bells.0.len() <= 4);
    bells.ring();
    assert_eq!(rung.take(), [0].into());
    drop(bells);
    assert!(rung.take().is_empty());
}
