//! Where a voter keeps its log, vote and snapshot.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::{io, path::Path};

/// A key with its new value, or with none to remove it.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

pub trait Storage: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    /// The values whose keys begin with `prefix`, in key order.
    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>>;
    /// All or nothing, and synced before it returns.
    fn write(&self, writes: Vec<Write>) -> io::Result<()>;
}

pub struct SledStorage(sled::Db);

impl SledStorage {
    pub fn open(dir: &Path) -> io::Result<Self> {
        Ok(Self(sled::Config::new().path(dir).cache_capacity(1 << 20).flush_every_ms(None).open()?))
    }
}

impl Storage for SledStorage {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.0.scan_prefix(prefix).values().map(|value| Ok(value?.to_vec())).collect()
    }

    fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.0.apply_batch(batch)?;
        Ok(self.0.flush().map(drop)?)
    }
}

/// For the simulator.
#[derive(Default)]
pub struct MemoryStorage(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

impl Storage for MemoryStorage {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        Ok(self.0.lock().iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, value)| value.clone()).collect())
    }

    fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let mut values = self.0.lock();
        for (key, value) in writes {
            match value {
                Some(value) => values.insert(key, value),
                None => values.remove(&key),
            };
        }
        Ok(())
    }
}
