//! Short ways to write Kafka's messages, whose structs allow no literals.

use bytes::Bytes;
use kafka_protocol::messages::{GroupId, TopicName};
use kafka_protocol::protocol::StrBytes;
use minikafka_record::batch::Header;
use minikafka_record::compression::Compression;
use minikafka_record::records;
use minikafka_types::api::Record;

/// The first timestamp of every batch that does not say otherwise.
pub const TIME: i64 = 1_700_000_000_000;

pub fn edited<T: Default>(edits: &[&dyn Fn(&mut T)]) -> Vec<T> {
    let made = edits.iter().map(|edit| {
        let mut item = T::default();
        edit(&mut item);
        item
    });
    made.collect()
}

/// A list of structs, whose type follows from the field that it goes into.
macro_rules! list {
    ($({ $($field:ident: $value:expr),* $(,)? }),* $(,)?) => {
        $crate::oracle::make::edited(&[$(&|item| { $(item.$field = $value;)* }),*])
    };
}

macro_rules! message {
    ($kind:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = kafka_protocol::messages::$kind::default();
        $(message.$field = $value;)*
        message
    }};
}

pub(crate) use {list, message};

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn group(name: &str) -> GroupId {
    GroupId(text(name))
}

/// For a field that only some versions have.
pub fn when<T: Default>(condition: bool, value: T) -> T {
    if condition { value } else { T::default() }
}

pub fn record(timestamp: i64) -> Record {
    Record {
        key: Some("k".into()),
        value: Some(vec![b'v'; 100].into()),
        timestamp: Some(timestamp),
        ..Record::default()
    }
}

/// Records that are 10 ms apart.
pub fn batch(first_timestamp: i64, count: i64, compression: Compression) -> Bytes {
    let records: Vec<_> = (0..count).map(|number| record(first_timestamp + 10 * number)).collect();
    records::encode(&records, compression, 0).into()
}

/// A batch of two records with a header that `edit` has changed, and a CRC that fits.
pub fn batch_with(edit: impl FnOnce(&mut Header)) -> Bytes {
    let mut data = batch(TIME, 2, Compression::None).to_vec();
    let mut header = Header::parse(&data).unwrap();
    edit(&mut header);
    header.seal(&mut data);
    data.into()
}

pub fn sequenced(producer_id: i64, epoch: i16, sequence: i32) -> Bytes {
    batch_with(|header| {
        header.producer_id = producer_id;
        header.producer_epoch = epoch;
        header.base_sequence = sequence;
    })
}
