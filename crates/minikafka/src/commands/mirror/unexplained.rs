//! The keys that a comparison has seen on one side only. Beyond a few, they are kept on disk.

use minikafka_mirror::comparison::{Difference, Fingerprint, Mismatch, Unexplained};
use std::collections::HashMap;
use std::io;

/// About 25 MB.
const MAX_IN_MEMORY: usize = 400_000;
const CACHE_BYTES: u64 = 8 << 20;
const MISMATCHES: [Mismatch; 3] = [Mismatch::OnlyAtSource, Mismatch::OnlyInCopy, Mismatch::Different];

/// No key is both in memory and on disk.
pub struct SpillingKeys {
    recent: HashMap<Fingerprint, Difference>,
    max_in_memory: usize,
    spilled: Option<Spilled>,
}

/// It needs no durability: after a crash the comparison is run again.
struct Spilled {
    tree: sled::Db,
    count: usize,
    _directory: tempfile::TempDir,
}

fn encode(difference: Difference) -> Vec<u8> {
    [&difference.offset.to_be_bytes()[..], &[difference.mismatch as u8]].concat()
}

fn decode(value: sled::IVec) -> io::Result<Difference> {
    let fields = value
        .split_first_chunk()
        .and_then(|(offset, rest)| Some((offset, MISMATCHES.get(usize::from(*rest.first()?))?)));
    let (offset, mismatch) = fields.ok_or_else(|| io::Error::other("the list of keys on disk is damaged"))?;
    Ok(Difference { offset: i64::from_be_bytes(*offset), mismatch: *mismatch })
}

impl Spilled {
    fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("minikafka-verify-").tempdir()?;
        let tree = sled::Config::new().path(directory.path()).cache_capacity(CACHE_BYTES).open()?;
        Ok(Self { tree, count: 0, _directory: directory })
    }
}

impl Default for SpillingKeys {
    fn default() -> Self {
        Self { recent: HashMap::new(), max_in_memory: MAX_IN_MEMORY, spilled: None }
    }
}

impl SpillingKeys {
    /// In key order, so that each page of the tree is read and written once.
    fn spill(&mut self) -> io::Result<()> {
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert(Spilled::new()?),
        };
        let mut sorted = Vec::from_iter(self.recent.drain());
        sorted.sort_unstable();
        spilled.count += sorted.len();
        sorted
            .into_iter()
            .try_for_each(|(key, difference)| Ok(spilled.tree.insert(key, encode(difference)).map(drop)?))
    }
}

impl Unexplained for SpillingKeys {
    fn insert(&mut self, key: Fingerprint, difference: Difference) -> io::Result<()> {
        self.remove(&key)?;
        self.recent.insert(key, difference);
        if self.recent.len() >= self.max_in_memory { self.spill() } else { Ok(()) }
    }

    fn remove(&mut self, key: &Fingerprint) -> io::Result<Option<Difference>> {
        let recent = self.recent.remove(key);
        let Some(spilled) = self.spilled.as_mut().filter(|_| recent.is_none()) else { return Ok(recent) };
        let found = spilled.tree.remove(key)?;
        spilled.count -= usize::from(found.is_some());
        found.map(decode).transpose()
    }

    fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.spilled.as_ref().is_none_or(|spilled| spilled.count == 0)
    }

    fn all(&self) -> impl Iterator<Item = io::Result<Difference>> {
        let spilled = self.spilled.iter().flat_map(|spilled| spilled.tree.iter().values());
        spilled.map(|value| decode(value?)).chain(self.recent.values().copied().map(Ok))
    }
}

#[test]
fn it_answers_as_a_map_does_while_most_keys_are_on_disk() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys = SpillingKeys { max_in_memory: 10, ..Default::default() };
    let mut model = HashMap::new();
    for offset in 0..3000 {
        let key = random.u128(..300).to_be_bytes();
        if random.bool() {
            let difference = Difference { offset, mismatch: MISMATCHES[random.usize(..3)] };
            keys.insert(key, difference).unwrap();
            model.insert(key, difference);
        } else {
            assert_eq!(keys.remove(&key).unwrap(), model.remove(&key));
        }
        assert!(keys.recent.len() < 10 && keys.is_empty() == model.is_empty());
    }
    let all = std::collections::BTreeSet::from_iter(keys.all().map(Result::unwrap));
    assert_eq!(all, model.into_values().collect());
}
