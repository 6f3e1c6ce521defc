//! Telling waiting consumers which of their partitions has changed, so that they need not look at the others.

use crate::broker::dirty_set::DirtySet;
use minikafka_types::Error;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, Weak};

/// One partition of one consumer. It goes silent when the consumer drops it.
pub struct Watcher {
    pub changed_slots: Arc<DirtySet<u64>>,
    pub number: u64,
    pub(super) cold_wait: OnceLock<Arc<Mutex<ColdWait>>>,
}

impl Watcher {
    pub fn new(changed_slots: &Arc<DirtySet<u64>>, number: u64) -> Self {
        Self { changed_slots: changed_slots.clone(), number, cold_wait: OnceLock::new() }
    }
}

/// How its reads from the bucket stand.
#[derive(Default)]
pub(super) struct ColdWait {
    pub is_loading: bool,
    pub last_failure: Option<Error>,
}

/// Each is woken once.
#[derive(Default)]
pub(super) struct Watchers(Vec<Weak<Watcher>>);

impl Watchers {
    pub fn add(&mut self, watcher: &Arc<Watcher>) {
        if Arc::weak_count(watcher) > 0 {
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watcher| watcher.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(watcher));
    }

    pub fn wake(&mut self) {
        for watcher in self.0.drain(..).filter_map(|watcher| watcher.upgrade()) {
            watcher.changed_slots.add(watcher.number);
        }
    }
}

/// The end of a leadership is news too.
impl Drop for Watchers {
    fn drop(&mut self) {
        self.wake();
    }
}

#[test]
fn a_watcher_is_added_once_and_those_of_past_requests_do_not_pile_up() {
    let changed_slots = Arc::<DirtySet<u64>>::default();
    let watcher = |number| Arc::new(Watcher::new(&changed_slots, number));
    let mut watchers = Watchers::default();
    let kept = watcher(0);
    for number in 1..1000 {
        watchers.add(&kept);
        watchers.add(&watcher(number));
    }
    assert!(watchers.0.len() <= 4);
    watchers.wake();
    assert_eq!(changed_slots.take(), [0].into());
    drop(watchers);
    assert!(changed_slots.take().is_empty());
}
