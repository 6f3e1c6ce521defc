//! Between our values and Kafka's.

use super::Exchange;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{BrokerId, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use minikafka_node::TopicRef;
use minikafka_types::api::{BrokerInfo, MetadataRequest, Operation, Resource};
use minikafka_types::{Code, Error, Result, ensure, error, text::host_and_port};
use std::collections::BTreeSet;
use uuid::Uuid;

/// Builds a message of the `kafka_protocol` crate, whose structs allow no literals.
macro_rules! build {
    ($kind:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut built = <$kind>::default();
        $(built.$field = $value;)*
        built
    }};
}
pub(super) use build;

/// Where the leaders are that an answer hints at. Produce and Fetch each have a `$kind` of their own.
macro_rules! hinted_endpoints {
    ($kind:ty, $exchange:expr, $leaders:expr) => {{
        let live = Box::pin($exchange.live_brokers()).await.into_iter();
        Vec::from_iter(live.filter(|broker| $leaders.contains(&kafka_protocol::messages::BrokerId(broker.id))).map(
            |broker| {
                let (host, port) = endpoint(&broker.address);
                build!($kind { node_id: broker.id.into(), host: host, port: port, rack: broker.rack.map(text) })
            },
        ))
    }};
}
pub(super) use hinted_endpoints;

/// In place of authorized operations.
pub const NOT_ASKED: i32 = i32::MIN;

pub fn frame<R: Encodable + HeaderVersion>(correlation: i32, version: i16, response: &R) -> Result<Vec<Bytes>> {
    let encode = || {
        let mut out = BytesMut::with_capacity(response.compute_size(version)? + 16);
        out.put_u32(0);
        build!(ResponseHeader { correlation_id: correlation }).encode(&mut out, R::header_version(version))?;
        response.encode(&mut out, version).map(|()| out)
    };
    let mut out = encode().map_err(|cause| error!(Unknown, "cannot encode a response: {cause}"))?;
    let size = out.len() as u32 - 4;
    out[..4].copy_from_slice(&size.to_be_bytes());
    Ok(vec![out.freeze()])
}

pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn name(name: impl Into<String>) -> TopicName {
    TopicName(text(name))
}

pub fn owned(text: &Option<StrBytes>) -> Option<String> {
    text.as_ref().map(ToString::to_string)
}

/// Kafka refuses a thing that one request names twice.
pub struct Repeated<K>(BTreeSet<K>);

impl<K: Ord> Repeated<K> {
    pub fn among(keys: impl IntoIterator<Item = K>) -> Self {
        let mut seen = BTreeSet::new();
        Self(keys.into_iter().filter_map(|key| seen.replace(key)).collect())
    }

    pub fn check(&self, key: &K) -> Result<()> {
        ensure!(!self.0.contains(key), InvalidRequest, "the request names it more than once");
        Ok(())
    }
}

/// Leaves the first of the items with one key, and says which keys had more.
pub fn distinct<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) -> Repeated<K> {
    let repeated = Repeated::among(items.iter().map(&key));
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    repeated
}

pub fn message<T>(outcome: &Result<T>) -> Option<StrBytes> {
    outcome.as_ref().err().map(|error| text(&error.message[..error.message.floor_char_boundary(2000)]))
}

pub fn uuid(id: u64) -> Uuid {
    Uuid::from_u64_pair(id, id)
}

pub fn topic_id(uuid: Uuid) -> u64 {
    uuid.as_u64_pair().0
}

pub fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

pub fn endpoint(address: &str) -> (StrBytes, i32) {
    host_and_port(address).map_or((text(""), -1), |(host, port)| (text(host), port.into()))
}

/// Gathers runs of items that have the same topic.
pub fn by_topic<K: PartialEq, T>(items: impl IntoIterator<Item = (K, T)>) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut topics: Vec<(K, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut().filter(|(last, _)| *last == topic) {
            Some((_, items)) => items.push(item),
            None => topics.push((topic, vec![item])),
        }
    }
    topics.into_iter()
}

/// The result for each of `count` items, from an answer for all of them.
pub fn each<T: Clone>(answer: Result<Vec<Result<T>>>, count: usize) -> std::vec::IntoIter<Result<T>> {
    answer.unwrap_or_else(|error| vec![Err(error); count]).into_iter()
}

impl Exchange {
    /// Requests name a topic either way.
    pub(super) fn topic_name(&self, name: Option<&TopicName>, id: Uuid) -> Result<String> {
        if id.is_nil() {
            return Ok(name.map(|name| name.to_string()).unwrap_or_default());
        }
        Ok(self.node.fetch.name_of(&TopicRef::Id(id.as_u128()))?.to_string())
    }

    /// The name of a topic that was asked for by its id, unless the caller may not know of it.
    pub(super) fn visible_name(&self, id: Uuid) -> Result<String> {
        let name = self.topic_name(None, id)?;
        let hidden = |refusal| Error { message: "no ACL allows it to be described".into(), ..refusal };
        self.node.authorizer.require(&self.caller, Operation::Describe, Resource::Topic, &name).map_err(hidden)?;
        Ok(name)
    }

    pub(super) async fn live_brokers(&self) -> Vec<BrokerInfo> {
        self.call(MetadataRequest { brokers_only: true, ..Default::default() }).await.unwrap_or_default().brokers
    }

    /// The leader and its epoch, for a client that has come to the wrong broker.
    pub(super) fn leader_hint(&self, error: &Error, topic: &str, partition: i32) -> Option<(BrokerId, i32)> {
        let is_elsewhere = matches!(error.code, Code::NotLeader | Code::FencedLeaderEpoch | Code::LeaderNotAvailable);
        let image = is_elsewhere.then(|| self.node.image())?;
        let state = image.topic(topic).ok()?.partition(partition).ok()?;
        Some((BrokerId(state.leader.map_or(-1, |leader| leader.0)), state.leader_epoch.0))
    }
}
