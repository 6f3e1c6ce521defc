//! Comparing the committed records of a partition with those of its copy.
//!
//! Each side compacts in its own time. So a record of a compacted topic may be missing from one side, if a later record
//! of its key explains that.

use minikafka_types::api::Record;
use std::hash::{BuildHasher, RandomState};
use std::io::Result;

/// Stands for a key.
pub type Fingerprint = [u8; 16];

/// The records that only one side has, by their keys. There may be more than fit in memory.
pub trait Unexplained {
    fn insert(&mut self, key: Fingerprint, difference: Difference) -> Result<()>;
    fn remove(&mut self, key: &Fingerprint) -> Result<Option<Difference>>;
    fn is_empty(&self) -> bool;
    fn all(&self) -> impl Iterator<Item = Result<Difference>>;
}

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
pub struct Comparison<U> {
    is_compacted: bool,
    likeness: Likeness,
    unexplained: U,
    hasher: RandomState,
}

impl Likeness {
    fn note(&mut self, difference: Difference) {
        self.differing += 1;
        self.first = Some(self.first.map_or(difference, |first| first.min(difference)));
    }
}

impl<U: Unexplained> Comparison<U> {
    pub fn new(is_compacted: bool, unexplained: U) -> Self {
        Self { is_compacted, likeness: Likeness::default(), unexplained, hasher: RandomState::new() }
    }

    fn fingerprint(&self, record: &Record) -> Fingerprint {
        let [high, low] = [0u8, 1].map(|salt| u128::from(self.hasher.hash_one((salt, &record.key))));
        (high << 64 | low).to_be_bytes()
    }

    pub fn on_both(&mut self, original: &Record, copy: &Record) -> Result<()> {
        if original == copy {
            self.likeness.same += 1;
        } else {
            self.likeness.note(Difference { offset: original.offset, mismatch: Mismatch::Different });
        }
        self.on_beyond(original)
    }

    pub fn on_lone(&mut self, record: &Record, mismatch: Mismatch) -> Result<()> {
        let difference = Difference { offset: record.offset, mismatch };
        if !self.is_compacted || record.key.is_none() {
            self.likeness.note(difference);
            return Ok(());
        }
        let key = self.fingerprint(record);
        if record.value.is_some() {
            return self.unexplained.insert(key, difference);
        }
        // The other side has dropped both. One that has the value and lacks the tombstone stays unexplained.
        match self.unexplained.remove(&key)? {
            Some(value) if value.mismatch != mismatch => self.unexplained.insert(key, value),
            _ => Ok(()),
        }
    }

    pub fn on_beyond(&mut self, record: &Record) -> Result<()> {
        if self.has_unexplained() {
            self.unexplained.remove(&self.fingerprint(record))?;
        }
        Ok(())
    }

    pub fn has_unexplained(&self) -> bool {
        !self.unexplained.is_empty()
    }

    pub fn finish(mut self) -> Result<Likeness> {
        for difference in self.unexplained.all() {
            self.likeness.note(difference?);
        }
        Ok(self.likeness)
    }
}

#[cfg(test)]
type InMemory = std::collections::HashMap<Fingerprint, Difference>;

#[cfg(test)]
impl Unexplained for InMemory {
    fn insert(&mut self, key: Fingerprint, difference: Difference) -> Result<()> {
        self.extend([(key, difference)]);
        Ok(())
    }

    fn remove(&mut self, key: &Fingerprint) -> Result<Option<Difference>> {
        Ok(Self::remove(self, key))
    }

    fn is_empty(&self) -> bool {
        Self::is_empty(self)
    }

    fn all(&self) -> impl Iterator<Item = Result<Difference>> {
        self.values().copied().map(Ok)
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
    let after_a_lone_value = |is_compacted, then: &dyn Fn(&mut Comparison<InMemory>) -> Result<()>| {
        let mut comparison = Comparison::new(is_compacted, InMemory::new());
        comparison.on_lone(&record(0, Some("old")), OnlyInCopy).unwrap();
        then(&mut comparison).unwrap();
        comparison.finish().unwrap().first.map(|first| first.mismatch)
    };
    let new = record(1, Some("new"));
    assert_eq!(after_a_lone_value(true, &|comparison| comparison.on_both(&new, &new)), None);
    assert_eq!(after_a_lone_value(false, &|comparison| comparison.on_both(&new, &new)), Some(OnlyInCopy));
    assert_eq!(after_a_lone_value(true, &|comparison| comparison.on_both(&new, &record(1, None))), Some(Different));
    assert_eq!(after_a_lone_value(true, &|_| Ok(())), Some(OnlyInCopy));
    for (side, verdict) in [(OnlyInCopy, None), (OnlyAtSource, Some(OnlyInCopy))] {
        assert_eq!(after_a_lone_value(true, &|comparison| comparison.on_lone(&record(1, None), side)), verdict);
    }
}
