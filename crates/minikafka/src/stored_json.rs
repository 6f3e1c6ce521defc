//! What nodes store, as JSON with the names of `stored.proto`.

use anyhow::{Context, Result};
use minikafka_client::api::Record;
use minikafka_metadata::Batch;
use minikafka_types::internal::GroupKey;
use minikafka_types::{OFFSETS_TOPIC, STORED_DESCRIPTORS, TRANSACTIONS_TOPIC};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::LazyLock;

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(STORED_DESCRIPTORS).expect("the build has made them"));

/// The kinds of record of which a snapshot has any number, with the names of their lists.
const LISTS: [(&str, &str); 12] = [
    ("broker", "brokers"),
    ("topic", "topics"),
    ("user", "users"),
    ("logouts", "logouts"),
    ("add_acl", "acls"),
    ("quota", "quotas"),
    ("runtime_settings", "runtime_settings"),
    ("mirror", "mirrors"),
    ("remote_log", "remote_logs"),
    ("restorable_topic", "restorable_topics"),
    ("remove_topic", "deleted_topic_ids"),
    ("event", "events"),
];

/// `name` is that of a message in `minikafka.internal.v1`.
pub fn message(name: &str, encoded: &[u8]) -> Result<Value> {
    let descriptor = POOL.get_message_by_name(&format!("minikafka.internal.v1.{name}")).context("no such message")?;
    let message = DynamicMessage::decode(descriptor, encoded).with_context(|| format!("a {name} is malformed"))?;
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// Without secrets.
pub fn batch(encoded: &[u8]) -> Result<Value> {
    message("MetadataBatch", &Batch::decode(encoded)?.without_secrets().encode())
}

/// A snapshot with its records sorted by kind, and each partition under its topic.
pub fn image(snapshot: &[u8]) -> Result<Value> {
    let mut batch = batch(snapshot)?;
    let mut image = Map::from_iter([("version".into(), batch["version"].take())]);
    let mut listed = BTreeMap::<String, Vec<Value>>::new();
    let mut partitions = BTreeMap::<Option<u64>, Vec<Value>>::new();
    let records: Vec<Map<String, Value>> = serde_json::from_value(batch["records"].take())?;
    for (kind, mut value) in records.into_iter().flatten() {
        match kind.as_str() {
            "partition" => partitions.entry(value["topic_id"].as_u64()).or_default().push(value),
            "voters" => drop(image.insert(kind, value["voters"].take())),
            _ if LISTS.iter().any(|(many, _)| *many == kind) => listed.entry(kind).or_default().push(value),
            _ => drop(image.insert(kind, value)),
        }
    }
    for topic in listed.get_mut("topic").into_iter().flatten() {
        topic["partitions"] = partitions.remove(&topic["id"].as_u64()).unwrap_or_default().into();
    }
    image.extend(LISTS.map(|(kind, name)| (name.into(), listed.remove(kind).unwrap_or_default().into())));
    Ok(image.into())
}

fn kind_of_value(key: &GroupKey) -> &'static str {
    match key {
        GroupKey { producer_id: Some(_), .. } => "PendingOffset",
        GroupKey { topic_id: Some(_), .. } => "StoredQueue",
        GroupKey { topic, .. } if topic.is_empty() => "StoredGroup",
        _ => "StoredOffset",
    }
}

/// Absent unless `topic` is a coordinator's.
pub fn coordinator_record(topic: &str, record: &Record) -> Result<Option<Value>> {
    let (key, kind) = match topic {
        OFFSETS_TOPIC => {
            let key = minikafka_groups::key_of(record)?;
            (message("GroupKey", &key.encode_to_vec())?, kind_of_value(&key))
        }
        TRANSACTIONS_TOPIC => (json!({ "transactional_id": minikafka_txn::id_of(record)? }), "StoredTransaction"),
        _ => return Ok(None),
    };
    let value = record.value.as_ref().map(|value| message(kind, value)).transpose()?;
    Ok(Some(
        json!({ "offset": record.offset, "timestamp": record.timestamp, "kind": kind, "key": key, "value": value }),
    ))
}
