//! Counting repeats instead of storing them, so that no flood fills the trail.

use minikafka_inspect::audit::Entry;
use minikafka_types::Millis;
use std::collections::BTreeMap;

const WINDOW_MS: Millis = 60_000;
/// Of each outcome, so that refusals cannot hide what was done.
const KINDS_PER_WINDOW: usize = 64;
const ANY: &str = "*";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    principal: String,
    address: String,
    action: String,
    resource: String,
    outcome: &'static str,
}

impl Kind {
    fn of(entry: &Entry) -> Self {
        let Entry { principal, address, action, resource, .. } = entry;
        let [principal, address, action, resource] = [principal, address, action, resource].map(String::clone);
        Self { principal, address, action, resource, outcome: entry.outcome() }
    }
}

#[derive(Default)]
pub struct Floods {
    /// The latest of each kind, with the count of those that were not stored.
    repeats: BTreeMap<Kind, Entry>,
    /// Absent while nothing is being counted.
    pub closes_at: Option<Millis>,
}

impl Floods {
    /// Gives back the first of its kind in a window.
    pub fn admit(&mut self, mut entry: Entry, now: Millis) -> Option<Entry> {
        self.closes_at.get_or_insert(now + WINDOW_MS);
        if !self.repeats.contains_key(&Kind::of(&entry)) {
            if self.repeats.keys().filter(|kind| kind.outcome == entry.outcome()).count() < KINDS_PER_WINDOW {
                self.repeats.insert(Kind::of(&entry), Entry::default());
                return Some(entry);
            }
            let [principal, address, action, resource] = [ANY; 4].map(String::from);
            let Entry { time, allowed, .. } = entry;
            let error = entry.error.map(|_| ANY.into());
            entry = Entry { time, principal, address, action, resource, allowed, error, ..Entry::default() };
        }
        let counted = self.repeats.entry(Kind::of(&entry)).or_default();
        *counted = Entry { count: counted.count + 1, ..entry };
        None
    }

    /// Ends the window, and gives an entry for each kind that was repeated.
    pub fn close(&mut self) -> Vec<Entry> {
        std::mem::take(self).repeats.into_values().filter(|entry| entry.count > 0).collect()
    }
}

#[test]
fn a_flood_is_counted_exactly_in_few_entries() {
    let mut floods = Floods::default();
    let entry = |number: u64| Entry { resource: (number % 1000).to_string(), count: 1, ..Entry::default() };
    let mut stored = Vec::from_iter((0..50_000).filter_map(|number| floods.admit(entry(number), 0)));
    let done = Entry { allowed: true, ..entry(1) };
    assert_eq!(floods.admit(done.clone(), 0), Some(done));
    stored.extend(floods.close());
    assert_eq!(stored.len(), 2 * KINDS_PER_WINDOW + 1);
    assert_eq!(stored.iter().map(|entry| entry.count).sum::<u64>(), 50_000);
    assert_eq!(floods.admit(entry(1), 0), Some(entry(1)));
}
