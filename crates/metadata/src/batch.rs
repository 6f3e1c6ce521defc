//! Records that apply together: a `MetadataBatch`, in a form whose partitions images can share.

use bytes::{Buf, Bytes};
use minikafka_types::format::{FormatLevel, RELEASE};
use minikafka_types::internal::{MetadataRecord, Partition, metadata_record::Change};
use minikafka_types::{Result, Typed, ensure, error, wire};
use prost::encoding::{self, DecodeContext, decode_key, message, uint64};
use std::sync::Arc;

/// Field numbers, which the test below holds to the proto file.
const VERSION: u32 = 1;
const RECORDS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// Of the image that it produces.
    pub version: u64,
    pub(crate) edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    Partition(Arc<Partition>),
    Other(Box<Change>),
}

impl From<Change> for Edit {
    fn from(change: Change) -> Self {
        match change {
            Change::Partition(partition) => Self::Partition(Arc::new(partition)),
            other => Self::Other(Box::new(other)),
        }
    }
}

fn check_level(level: u32) -> Result<()> {
    ensure!(
        FormatLevel::new(level) <= FormatLevel::NEWEST,
        UnsupportedVersion,
        "the cluster is at format level {level}, and release {RELEASE} supports up to {}: run a newer release",
        FormatLevel::NEWEST
    );
    Ok(())
}

/// A user keeps its name and its mechanisms.
pub(crate) fn without_secrets(mut change: Change) -> Change {
    match &mut change {
        Change::Mirror(mirror) => (mirror.source.password, mirror.source.identity) = Default::default(),
        Change::User(user) => user.credentials.values_mut().for_each(|credential| *credential = Default::default()),
        _ => {}
    }
    change
}

impl Batch {
    /// For showing it.
    pub fn without_secrets(self) -> Self {
        let bare = |edit| if let Edit::Other(change) = edit { without_secrets(*change).into() } else { edit };
        Self { version: self.version, edits: self.edits.into_iter().map(bare).collect() }
    }

    /// A record at a time, since a batch can be about every partition.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        uint64::encode(VERSION, &self.version, &mut out);
        for edit in &self.edits {
            let change = match edit {
                Edit::Partition(partition) => Change::Partition(Partition::clone(partition)),
                Edit::Other(change) => Change::clone(change),
            };
            message::encode(RECORDS, &MetadataRecord { change: Some(change) }.into_wire(), &mut out);
        }
        out.shrink_to_fit();
        out.into()
    }

    /// Fails if applying it would skip something that it says.
    pub fn decode(mut encoded: &[u8]) -> Result<Self> {
        let malformed = |cause| error!(InvalidRequest, "{cause}");
        let mut batch = Self::default();
        while encoded.has_remaining() {
            let (number, kind) = decode_key(&mut encoded).map_err(malformed)?;
            let context = DecodeContext::default();
            match number {
                VERSION => uint64::merge(kind, &mut batch.version, &mut encoded, context).map_err(malformed)?,
                RECORDS => {
                    let mut record = wire::MetadataRecord::default();
                    message::merge(kind, &mut record, &mut encoded, context).map_err(malformed)?;
                    batch.take_in(MetadataRecord::from_wire(record)?)?;
                }
                _ => encoding::skip_field(kind, number, &mut encoded, context).map_err(malformed)?,
            }
        }
        Ok(batch)
    }

    fn take_in(&mut self, record: MetadataRecord) -> Result<()> {
        let version = self.version;
        let change = record.change.ok_or_else(|| {
            error!(
                UnsupportedVersion,
                "metadata version {version} holds a record that release {RELEASE} does not know: run a newer release"
            )
        })?;
        if let Change::FormatLevel(level) = change {
            check_level(level)?;
        }
        self.edits.push(change.into());
        Ok(())
    }
}

#[test]
fn a_batch_is_encoded_as_the_proto_file_says() {
    let partition = Partition { index: 3, replicas: minikafka_types::NodeId::all(&[1, 2]), ..Default::default() };
    let changes = [Change::ClusterId("c".into()), Change::Partition(partition)];
    let batch = Batch { version: 7, edits: changes.clone().map(Edit::from).into() };
    let records = changes.map(|change| MetadataRecord { change: Some(change) }).into();
    let encoded = minikafka_types::internal::MetadataBatch { version: 7, records }.encode();
    assert_eq!(batch.encode(), encoded);
    assert_eq!(Batch::decode(&encoded).unwrap(), batch);
}
