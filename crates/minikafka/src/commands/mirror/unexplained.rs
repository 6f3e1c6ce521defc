//! The keys that a comparison has seen on one side only. Those that do not fit in memory are kept on disk.

use minikafka_mirror::comparison::{Difference, Fingerprint, Mismatch, Unexplained};
use std::collections::HashMap;
use std::io;

/// About 280 MB, just short of where the table would double. sled is far slower, and takes 200 MB itself, so it pays no sooner.
const MAX_IN_MEMORY: usize = 7_000_000;
const CACHE_BYTES: u64 = 8 << 20;
const MISMATCHES: [Mismatch; 3] = [Mismatch::OnlyAtSource, Mismatch::OnlyInCopy, Mismatch::Different];

/// No key is both in memory and on disk.
pub struct SpillingKeys {
    in_memory: HashMap<Fingerprint, Difference>,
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
        Self { in_memory: HashMap::new(), max_in_memory: MAX_IN_MEMORY, spilled: None }
    }
}

impl Unexplained for SpillingKeys {
    fn insert(&mut self, key: Fingerprint, difference: Difference) -> io::Result<()> {
        self.remove(&key)?;
        if self.in_memory.len() < self.max_in_memory {
            self.in_memory.insert(key, difference);
            return Ok(());
        }
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert(Spilled::new()?),
        };
        spilled.tree.insert(key, encode(difference))?;
        spilled.count += 1;
        Ok(())
    }

    fn remove(&mut self, key: &Fingerprint) -> io::Result<Option<Difference>> {
        let in_memory = self.in_memory.remove(key);
        let Some(spilled) = self.spilled.as_mut().filter(|_| in_memory.is_none()) else { return Ok(in_memory) };
        let found = spilled.tree.remove(key)?;
        spilled.count -= usize::from(found.is_some());
        found.map(decode).transpose()
    }

    fn is_empty(&self) -> bool {
        self.in_memory.is_empty() && self.spilled.as_ref().is_none_or(|spilled| spilled.count == 0)
    }

    fn all(&self) -> impl Iterator<Item = io::Result<Difference>> {
        let spilled = self.spilled.iter().flat_map(|spilled| spilled.tree.iter().values());
        spilled.map(|value| decode(value?)).chain(self.in_memory.values().copied().map(Ok))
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
        assert!(keys.in_memory.len() <= 10 && keys.is_empty() == model.is_empty());
    }
    let all = std::collections::BTreeSet::from_iter(keys.all().map(Result::unwrap));
    assert_eq!(all, model.into_values().collect());
}
