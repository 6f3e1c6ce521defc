//! The messages under a voter's keys.

use crate::journal::Contents;
use crate::keys::{IDENTITY_KEY, VERSION_KEY};
use prost::Message;
use std::io;

/// All that is stored, as it was read from the disk.
pub struct Stored(pub Contents);

impl Stored {
    pub fn identity(&self) -> io::Result<u64> {
        self.get(IDENTITY_KEY)?.ok_or_else(|| io::Error::other("the metadata log has lost its identity"))
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        Ok(self.0.get(key).map(|value| M::decode(&value[..])).transpose()?)
    }

    /// The values whose keys begin with `prefix`, in key order.
    pub fn scan<M: Message + Default>(&self, prefix: &[u8]) -> io::Result<Vec<M>> {
        let found = self.0.iter().filter(|(key, _)| key.starts_with(prefix));
        found.map(|(_, value)| Ok(M::decode(&value[..])?)).collect()
    }
}

pub fn fresh_contents() -> Contents {
    // Never 0, which stands for a voter that has not been seen yet.
    let identity = minikafka_runtime::random() | 1;
    [(VERSION_KEY, 1), (IDENTITY_KEY, identity)].map(|(key, number)| (key.to_vec(), number.encode_to_vec())).into()
}
