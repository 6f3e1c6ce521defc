//! Puts questions to one broker, and keeps its answers.

use super::make::*;
use super::{Answer, normal};
use crate::connection::{Connection, try_encode};
use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use minikafka_record::compression::Compression;
use minikafka_server::kafka::{API_VERSIONS, Api};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};
use uuid::Uuid;

/// Who asks. They are told apart by their addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    /// In a cluster without ACLs.
    Anyone,
    Admin,
    /// May describe everything, and do nothing else.
    Onlooker,
    Stranger,
}

impl Asker {
    fn address(self) -> Ipv4Addr {
        match self {
            Self::Anyone | Self::Admin => Ipv4Addr::new(127, 0, 0, 1),
            Self::Onlooker => Ipv4Addr::new(127, 0, 0, 2),
            Self::Stranger => Ipv4Addr::new(127, 0, 0, 3),
        }
    }
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    pub fn unknown() -> Self {
        Self { name: name("unknown"), id: Uuid::from_u64_pair(7, 7) }
    }
}

#[derive(Clone)]
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub generation: i32,
}

pub struct Script {
    address: String,
    /// Prepares each case, with every right.
    pub admin: Connection,
    pub asker: Asker,
    asking: Option<Connection>,
    names_used: u32,
    /// Partition 0 has batches at 0, 3 and 6, and ends at 9. Partition 1 is empty. No case changes it.
    pub filled: Topic,
    pub answers: Vec<Answer>,
}

const SETTLE_TOPIC: &str = "settle";
const CHANGES_METADATA: [i16; 9] = [
    AlterClientQuotasRequest::KEY,
    CreateTopicsRequest::KEY,
    DeleteTopicsRequest::KEY,
    CreatePartitionsRequest::KEY,
    AlterConfigsRequest::KEY,
    IncrementalAlterConfigsRequest::KEY,
    CreateAclsRequest::KEY,
    DeleteAclsRequest::KEY,
    AlterUserScramCredentialsRequest::KEY,
];

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "still not {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn versions_of<R: Request>() -> std::ops::RangeInclusive<i16> {
    let (_, min, max) = API_VERSIONS.iter().find(|(key, ..)| *key == R::KEY).unwrap();
    *min.max(&R::VERSIONS.min)..=*max
}

pub fn produce(topic: &Topic, partition: i32, records: Bytes) -> ProduceRequest {
    message!(ProduceRequest {
        acks: -1,
        timeout_ms: 30_000,
        topic_data: list![{
            name: topic.name.clone(),
            topic_id: topic.id,
            partition_data: list![{ index: partition, records: Some(records.clone()) }],
        }],
    })
}

/// A classic consumer's subscription to one topic.
pub fn subscription(topic: &str) -> Bytes {
    [&[0, 0, 0, 0, 0, 1, 0, topic.len() as u8], topic.as_bytes(), &[0xff; 4]].concat().into()
}

pub fn join(group: &GroupId, member_id: &str) -> JoinGroupRequest {
    message!(JoinGroupRequest {
        group_id: group.clone(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 600_000,
        member_id: text(member_id),
        protocol_type: text("consumer"),
        protocols: list![{ name: text("range"), metadata: subscription("filled") }],
    })
}

pub fn sync(member: &Member) -> SyncGroupRequest {
    let nothing = Bytes::from_static(&[0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    message!(SyncGroupRequest {
        group_id: member.group.clone(),
        generation_id: member.generation,
        member_id: member.id.clone(),
        protocol_type: Some(text("consumer")),
        protocol_name: Some(text("range")),
        assignments: list![{ member_id: member.id.clone(), assignment: nothing.clone() }],
    })
}

pub fn commit(group: &GroupId, topic: &TopicName, partition: i32, offset: i64) -> OffsetCommitRequest {
    message!(OffsetCommitRequest {
        group_id: group.clone(),
        topics: list![{ name: topic.clone(), partitions: list![{ partition_index: partition, committed_offset: offset }] }],
    })
}

impl Script {
    /// Waits for the broker, and makes what every case may count on.
    pub fn begin(address: &str) -> Self {
        let create = message!(CreateTopicsRequest {
            topics: list![{ name: name(SETTLE_TOPIC), num_partitions: 1, replication_factor: 1 }],
            timeout_ms: 30_000,
        });
        wait_until("taking requests", || {
            let answer = Connection::between(Ipv4Addr::LOCALHOST, address).and_then(|mut to| to.try_call(7, &create));
            answer.is_ok_and(|answer| [0, 36].contains(&answer.topics[0].error_code))
        });
        let mut script = Self {
            address: address.into(),
            admin: Connection::to(address),
            asker: Asker::Anyone,
            asking: None,
            names_used: 0,
            filled: Topic::unknown(),
            answers: Vec::new(),
        };
        script.filled = script.topic_named("filled", &[]);
        script.fill(&script.filled.clone());
        let find = message!(FindCoordinatorRequest { key: text("g") });
        wait_until("a coordinator", || script.admin.call(3, &find).error_code == 0);
        wait_until("loaded", || script.admin.call(4, &ListGroupsRequest::default()).error_code == 0);
        script.settle();
        wait_until("loaded", || script.admin.call(4, &ListGroupsRequest::default()).error_code == 0);
        script.producer_id();
        script
    }

    pub fn ask_as(&mut self, asker: Asker) {
        self.asker = asker;
        self.asking = None;
    }

    /// Answers show all such names alike.
    pub fn fresh_name(&mut self) -> String {
        self.names_used += 1;
        format!("{}{:05}", normal::FRESH, self.names_used)
    }

    /// Kafka answers a change before its broker knows of it. It shows a later change first, and acts on it before the next.
    pub fn settle(&mut self) {
        for _ in 0..2 {
            self.names_used += 1;
            let value = text(&self.names_used.to_string());
            let key = text("delete.retention.ms");
            let alter = message!(IncrementalAlterConfigsRequest {
                resources: list![{
                    resource_type: 2,
                    resource_name: text(SETTLE_TOPIC),
                    configs: list![{ name: key.clone(), value: Some(value.clone()) }],
                }],
            });
            let describe = message!(DescribeConfigsRequest {
                resources: list![{ resource_type: 2, resource_name: text(SETTLE_TOPIC), configuration_keys: Some(vec![key.clone()]) }],
            });
            assert_eq!(self.admin.call(1, &alter).responses[0].error_code, 0);
            wait_until("settled", || {
                let shown = self.admin.call(4, &describe).results.remove(0).configs;
                shown.first().is_some_and(|setting| setting.value.as_ref() == Some(&value))
            });
        }
    }

    pub fn topic_named(&mut self, topic: &str, configs: &[(&str, &str)]) -> Topic {
        let mut create = message!(CreateTopicsRequest {
            topics: list![{ name: name(topic), num_partitions: 2, replication_factor: 1 }],
            timeout_ms: 30_000,
        });
        for (key, value) in [("retention.ms", "-1")].iter().chain(configs) {
            let config = create_topics_request::CreatableTopicConfig::default();
            create.topics[0].configs.push(config.with_name(text(key)).with_value(Some(text(value))));
        }
        let created = self.admin.call(7, &create).topics.remove(0);
        assert_eq!(created.error_code, 0, "{configs:?}: {:?}", created.error_message);
        self.settle();
        Topic { name: created.name, id: created.topic_id }
    }

    /// A new one with two partitions, which keeps its records for ever.
    pub fn topic(&mut self, configs: &[(&str, &str)]) -> Topic {
        let name = self.fresh_name();
        self.topic_named(&name, configs)
    }

    pub fn write(&mut self, topic: &Topic, records: Bytes) {
        let written = self.admin.call(9, &produce(topic, 0, records)).responses.remove(0).partition_responses.remove(0);
        assert_eq!(written.error_code, 0, "{:?}", written.error_message);
    }

    pub fn fill(&mut self, topic: &Topic) {
        for first_timestamp in [TIME, TIME + 200, TIME + 100] {
            self.write(topic, batch(first_timestamp, 3, Compression::None));
        }
    }

    pub fn producer_id(&mut self) -> i64 {
        let request = message!(InitProducerIdRequest { transactional_id: None });
        let mut id = -1;
        wait_until("given a producer id", || {
            id = self.admin.call(4, &request).producer_id.0;
            id >= 0
        });
        id
    }

    pub fn group(&mut self) -> GroupId {
        group(&self.fresh_name())
    }

    /// A group without members, at offset 4 of the filled partition.
    pub fn group_with_offset(&mut self) -> GroupId {
        let group = self.group();
        let answer = self.admin.call(8, &commit(&group, &self.filled.name, 0, 4));
        assert_eq!(answer.topics[0].partitions[0].error_code, 0);
        group
    }

    /// The only member of a classic group, which waits for its assignment.
    pub fn joined(&mut self, instance: Option<&str>) -> Member {
        let group = self.group();
        let request = join(&group, "").with_group_instance_id(instance.map(text));
        let joined = self.admin.call(if instance.is_some() { 5 } else { 3 }, &request);
        assert_eq!(joined.error_code, 0);
        Member { group, id: joined.member_id, generation: joined.generation_id }
    }

    pub fn synced(&mut self, instance: Option<&str>) -> Member {
        let member = self.joined(instance);
        assert_eq!(self.admin.call(3, &sync(&member)).error_code, 0);
        member
    }

    /// Asks one question, unless that version cannot put it.
    pub fn ask<R: Request<Response: std::fmt::Debug + 'static>>(&mut self, case: &str, version: i16, request: &R) {
        if try_encode(version, request).is_none() {
            return;
        }
        let reconnect = || Connection::between(self.asker.address(), &self.address).unwrap();
        let answered = self.asking.get_or_insert_with(reconnect).try_call(version, request);
        if answered.is_err() {
            self.asking = None;
        }
        let api = Api::with_key(R::KEY).unwrap();
        let text = answered.map_or("hangs up".into(), |response| normal::text(api, response));
        self.answers.push(Answer { question: format!("{:?} {api:?}: {case}", self.asker), version, text });
        if CHANGES_METADATA.contains(&R::KEY) {
            self.settle();
        }
    }

    /// Asks in the newest version, and makes `change` while the request waits.
    pub fn ask_while<R: Request<Response: std::fmt::Debug + 'static>>(
        &mut self,
        case: &str,
        request: &R,
        change: impl FnOnce(&mut Self),
    ) {
        let version = *versions_of::<R>().end();
        let mut waiting = Connection::to(&self.address);
        waiting.send(version, request);
        // Nothing shows that it has arrived. One that comes after the change gets the same answer.
        std::thread::sleep(Duration::from_millis(300));
        change(self);
        let api = Api::with_key(R::KEY).unwrap();
        let text = normal::text(api, waiting.receive::<R::Response>(version));
        self.answers.push(Answer {
            question: format!("{:?} {api:?}: waiting while {case}", self.asker),
            version,
            text,
        });
    }

    /// Asks in every version that is advertised. Those with few rights ask in the oldest and the newest.
    pub fn case<R: Request<Response: std::fmt::Debug + 'static>>(
        &mut self,
        case: &str,
        mut prepare: impl FnMut(&mut Self, i16) -> R,
    ) {
        let versions = versions_of::<R>();
        for version in versions.clone() {
            if matches!(self.asker, Asker::Anyone | Asker::Admin)
                || [versions.start(), versions.end()].contains(&&version)
            {
                let request = prepare(self, version);
                self.ask(case, version, &request);
            }
        }
    }

    /// For a rule that no version changes, and that takes long to prepare.
    pub fn newest<R: Request<Response: std::fmt::Debug + 'static>>(
        &mut self,
        case: &str,
        prepare: impl FnOnce(&mut Self, i16) -> R,
    ) {
        if matches!(self.asker, Asker::Anyone | Asker::Admin) {
            let version = *versions_of::<R>().end();
            let request = prepare(self, version);
            self.ask(case, version, &request);
        }
    }
}
