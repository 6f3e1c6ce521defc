//! What clients were told, and a judge of it that knows nothing of how the cluster works.

use std::collections::{BTreeMap, BTreeSet};

/// A record is known by its producer and its number there.
pub type Id = (u32, u64);
/// A topic and a partition.
pub type Place = (String, i32);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Told {
    StoredAt(i64),
    NotStored,
    Unknown,
}

#[derive(Default, Hash)]
pub struct History {
    pub writes: BTreeMap<Id, (Place, Told)>,
    /// Each with its offset.
    pub reads: Vec<(Place, i64, Id)>,
    /// What a client noticed by itself.
    pub complaints: Vec<String>,
    pub acknowledged_at: BTreeMap<Id, u64>,
    /// Written in the last seconds before a power cut, to a topic that has opted out of syncs.
    pub at_risk: BTreeSet<Id>,
}

/// One partition as it was read at the end.
#[derive(Default)]
pub struct Final {
    pub start: i64,
    pub compacted: bool,
    pub records: BTreeMap<i64, Id>,
}

pub fn key_of((_, number): Id) -> u64 {
    number % 23
}

impl Final {
    /// Whether `id` is at `offset`, or may rightly have been removed from there.
    fn accounts_for(&self, offset: i64, id: Id) -> bool {
        let superseded =
            || self.compacted && self.records.range(offset..).any(|(_, later)| key_of(*later) == key_of(id));
        self.records.get(&offset).map_or_else(|| offset < self.start || superseded(), |found| *found == id)
    }
}

impl History {
    pub fn acknowledged(&self) -> usize {
        self.writes.values().filter(|(_, told)| matches!(told, Told::StoredAt(_))).count()
    }

    /// Excuses the loss of every write so far that was not acknowledged before `since`.
    pub fn put_at_risk(&mut self, since: u64) {
        let is_recent = |id: &&Id| self.acknowledged_at.get(id).is_none_or(|at| *at >= since);
        self.at_risk.extend(self.writes.keys().filter(is_recent));
    }

    /// Whether offsets may rightly have gone back.
    pub fn may_have_lost(&self) -> bool {
        !self.at_risk.is_empty()
    }

    /// Every broken promise.
    pub fn judge(&self, logs: &BTreeMap<Place, Final>) -> Vec<String> {
        let mut faults = self.complaints.clone();
        let is_kept = |place, offset: i64, id| self.at_risk.contains(id) || logs[place].accounts_for(offset, *id);
        for (id, (place, told)) in &self.writes {
            if let Told::StoredAt(offset) = told
                && !is_kept(place, *offset, id)
            {
                faults.push(format!("lost: {id:?} was acknowledged at {place:?} offset {offset}"));
            }
        }
        for (place, offset, id) in self.reads.iter().filter(|(place, offset, id)| !is_kept(place, *offset, id)) {
            faults.push(format!("changed: a consumer saw {id:?} at {place:?} offset {offset}"));
        }
        let mut seen = BTreeSet::new();
        for (place, log) in logs {
            let mut latest = BTreeMap::new();
            for (offset, id) in &log.records {
                let fault = match self.writes.get(id) {
                    _ if !seen.insert(*id) => "doubled",
                    None => "never written",
                    Some((sent_to, _)) if sent_to != place => "misplaced",
                    Some((_, Told::NotStored)) => "reported as not stored",
                    _ if latest.insert(id.0, id.1) > Some(id.1) => "reordered",
                    _ => continue,
                };
                faults.push(format!("{fault}: {id:?} is at {place:?} offset {offset}"));
            }
        }
        faults
    }
}

#[test]
fn the_judge_finds_each_kind_of_fault() {
    let place = ("t".to_owned(), 0);
    let told = [Told::StoredAt(0), Told::Unknown, Told::Unknown, Told::NotStored];
    let writes = (0..).zip(told).map(|(number, told)| ((0, number), (place.clone(), told))).collect();
    let history = History { writes, reads: vec![(place.clone(), 1, (0, 1))], ..History::default() };
    let cases: [(&[u64], &str); 6] = [
        (&[0, 1], ""),
        (&[2, 1], "lost"),
        (&[0, 2], "changed"),
        (&[0, 1, 1], "doubled"),
        (&[0, 1, 3], "reported"),
        (&[0, 1, 9], "never"),
    ];
    for (log, expected) in cases {
        let records = (0..).zip(log.iter().map(|number| (0, *number))).collect();
        let faults = history.judge(&[(place.clone(), Final { records, ..Final::default() })].into());
        assert!(
            faults.first().map_or(expected.is_empty(), |fault| !expected.is_empty() && fault.starts_with(expected)),
            "{faults:?}"
        );
        assert_eq!(faults.iter().any(|fault| fault.starts_with("reordered")), log == [2, 1]);
    }
}

#[test]
fn only_the_last_seconds_before_a_power_cut_are_excused() {
    let place = ("t".to_owned(), 0);
    let mut history = History::default();
    for number in 0..2 {
        history.writes.insert((0, number), (place.clone(), Told::StoredAt(number as i64)));
        history.acknowledged_at.insert((0, number), 1000 * number);
    }
    history.put_at_risk(500);
    let faults = history.judge(&[(place, Final::default())].into());
    assert!(matches!(&faults[..], [only] if only.starts_with("lost: (0, 0)")), "{faults:?}");
}
