//! Every API of both protocols is asked for as much as it can be, of a node under a kernel cap on its memory.
//! Meanwhile another client writes, and must not be kept waiting.

use crate::*;
use kafka_protocol::messages::streams_group_heartbeat_request::{Subtopology, TopicInfo, Topology};
use kafka_protocol::messages::*;
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest};
use kafka_protocol::messages::{
    StreamsGroupDescribeRequest, StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse,
};
use kafka_protocol::protocol::StrBytes;
use minikafka_client::{Compression, Record, api, transport::connect};
use minikafka_record::records;
use minikafka_server::kafka::API_VERSIONS;
use minikafka_tests::connection::{Connection, encode};
use minikafka_tests::floods::{self, Flood};
use minikafka_tests::grpc::Raw;
use prost::Message;
use prost_types::{FileDescriptorSet, field_descriptor_proto::Label};
use std::io::{Read, Write};
use std::sync::mpsc::RecvTimeoutError;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

/// A node that may take 1 GB, with a topic `t` and a group `g` whose member and offset are as large as they can be.
pub async fn capped() -> Cluster {
    let mut cluster = Cluster::new(Shape::Single);
    cluster.spawn_node(1, cluster.node_command_after(1, "ulimit -d 1000000"));
    cluster.start_all().await;
    cluster.text("topic create t");
    let offsets = vec![api::GroupOffset { topic: "t".into(), metadata: "x".repeat(4096), ..Default::default() }];
    cluster.client().await.set_group_offsets("g", offsets).await.unwrap();
    let mut join = JoinGroupRequest::default().with_group_id(GroupId("g".into())).with_protocol_type("other".into());
    join.session_timeout_ms = 600_000;
    many(&mut join.protocols, 1, |offer| (offer.name, offer.metadata) = ("p".into(), vec![7; 1_000_000].into()));
    assert_eq!(Connection::to(&cluster.address(1)).call(1, &join).error_code, 0);
    cluster
}

/// Far beyond what the busiest machine needs, and far below what work that grows too fast takes.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Writes a record at a time, on a thread and a connection of its own.
pub struct Bystander {
    stop: std::sync::mpsc::Sender<()>,
    longest_wait: std::thread::JoinHandle<Duration>,
}

impl Bystander {
    pub fn beside(cluster: &Cluster) -> Self {
        cluster.text("topic create bystander");
        let mut kafka = Connection::to(&cluster.address(1));
        let mut request = ProduceRequest::default().with_acks(1).with_timeout_ms(30_000);
        let batch = records::encode(&[Record::default()], Compression::None, minikafka_runtime::wall_ms());
        many(&mut request.topic_data, 1, |topic| {
            topic.name = TopicName("bystander".into());
            many(&mut topic.partition_data, 1, |partition| partition.records = Some(batch.into()));
        });
        let (stop, stopped) = std::sync::mpsc::channel();
        let write = move || {
            let mut longest = Duration::ZERO;
            while stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                assert_eq!(kafka.call(9, &request).responses[0].partition_responses[0].error_code, 0);
                longest = longest.max(began.elapsed());
            }
            longest
        };
        Self { stop, longest_wait: std::thread::spawn(write) }
    }

    pub fn finish(self) {
        drop(self.stop);
        let longest = self.longest_wait.join().expect("the bystander's write failed");
        println!("the bystander waited {longest:?} at most");
        assert!(longest < LONGEST_WAIT, "the bystander waited {longest:?}");
    }
}

#[tokio::test]
async fn g7_no_api_in_the_table_ends_or_stalls_a_node() {
    let mut cluster = capped().await;
    let bystander = Bystander::beside(&cluster);
    let mut count = 0;
    for Flood { description, frame } in floods::all() {
        assert!(minikafka_server::kafka::parses(frame.clone().into()), "{description} would reach no handler");
        let mut kafka = Connection::to(&cluster.address(1));
        // Some make a call to the controller for each item, and go on beside the next.
        kafka.0.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let _ = kafka.send_bytes(&frame).and_then(|()| kafka.0.read(&mut [0]));
        assert!(cluster.http(1, "/healthz").contains(" 200 ") && cluster.is_running(1), "{description} ended the node");
        count += 1;
    }
    assert!(count > 3 * API_VERSIONS.len());
    bystander.finish();
}

#[tokio::test]
async fn g7_a_topology_that_is_chained_against_the_order_of_its_ids_stalls_nobody() {
    let cluster = capped().await;
    let bystander = Bystander::beside(&cluster);
    let link = |number: usize, copy: usize| TopicName(format!("{:x<40}-{number:03}-{copy}", "").into());
    let part = |number: usize| {
        let mut part = Subtopology::default().with_subtopology_id(format!("{number:03}").into());
        part.repartition_sink_topics = (0..8).map(|copy| link(number, copy)).collect();
        if number == 999 {
            part.source_topics = vec![TopicName("missing".into())];
        } else {
            let source = |copy| TopicInfo::default().with_name(link(number + 1, copy));
            part.repartition_source_topics = (0..8).map(source).collect();
        }
        part
    };
    let join = StreamsGroupHeartbeatRequest::default()
        .with_group_id(kafka_protocol::messages::GroupId("chain".into()))
        .with_member_id("m".into())
        .with_rebalance_timeout_ms(1000)
        .with_topology(Some(Topology::default().with_subtopologies((0..1000).map(part).collect())))
        .with_active_tasks(Some(Vec::new()))
        .with_standby_tasks(Some(Vec::new()))
        .with_warmup_tasks(Some(Vec::new()));
    // One for each thread that serves clients.
    let mut members =
        Vec::from_iter((0..available_parallelism().unwrap().get()).map(|_| Connection::to(&cluster.address(1))));
    for member in &mut members {
        member.send(1, &join);
    }
    for mut member in members {
        let answer: StreamsGroupHeartbeatResponse = member.receive(1);
        assert_eq!(answer.error_message, None);
    }
    bystander.finish();
}

/// Adds `count` equal elements.
fn many<T: Default + Clone>(list: &mut Vec<T>, count: usize, edit: impl FnOnce(&mut T)) {
    let mut element = T::default();
    edit(&mut element);
    list.resize(count, element);
}

/// Sends `frame` on several connections at once, and waits until each is answered or closed.
fn bear(cluster: &mut Cluster, what: &str, frame: &[u8], connections: usize) {
    let sized = [&(frame.len() as u32).to_be_bytes(), frame].concat();
    let mut open: Vec<_> = (0..connections).map(|_| Connection::to(&cluster.address(1))).collect();
    for kafka in &mut open {
        let _ = kafka.0.write_all(&sized);
    }
    for mut kafka in open {
        let waited = kafka.0.read(&mut [0]);
        assert!(!waited.is_err_and(|cause| cause.kind() == std::io::ErrorKind::WouldBlock), "{what} got no answer");
    }
    assert!(cluster.http(1, "/healthz").contains(" 200 ") && cluster.is_running(1), "{what} ended the node");
}

#[tokio::test]
async fn g7_no_kafka_request_that_is_served_takes_much_memory() {
    let mut cluster = capped().await;
    let bystander = Bystander::beside(&cluster);
    let long = StrBytes::from("\u{1}".repeat(30_000));
    macro_rules! walk {
        ($n:ident $t:ident $g:ident: $($kind:ident $version:literal $most:literal |$request:ident| $edit:expr;)*) => {$(
            // Many that are served, many under one long name, and too many.
            for (count, names) in [($most, ["t".into(), "g".into()]), (1200, [long.clone(), long.clone()]), (270_000, ["t".into(), "g".into()])] {
                #[allow(unused_variables)]
                let ($n, $t, $g): (usize, _, _) = (count, || TopicName(names[0].clone()), || GroupId(names[1].clone()));
                let mut request = $kind::default();
                let $request = &mut request;
                $edit;
                bear(&mut cluster, &format!("{} of {count}", stringify!($kind)), &encode($version, &request), 2);
            }
        )*};
    }
    walk! { n t g:
        ProduceRequest 9 100_000 |it| many(&mut it.topic_data, 1, |topic| many(&mut topic.partition_data, n, |_| (it.acks, topic.name) = (1, t())));
        FetchRequest 12 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.topic = t()));
        ListOffsetsRequest 7 1000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.name = t()));
        OffsetForLeaderEpochRequest 4 1000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.topic = t()));
        MetadataRequest 12 100_000 |it| many(it.topics.insert(Vec::new()), n, |topic| topic.name = Some(t()));
        DescribeTopicPartitionsRequest 0 100_000 |it| many(&mut it.topics, n, |topic| topic.name = t());
        FindCoordinatorRequest 4 1000 |it| it.coordinator_keys = vec![g().0; n];
        JoinGroupRequest 9 100_000 |it| many(&mut it.protocols, n, |_| it.group_id = g());
        SyncGroupRequest 5 100_000 |it| many(&mut it.assignments, n, |_| it.group_id = g());
        LeaveGroupRequest 5 1000 |it| many(&mut it.members, n, |_| it.group_id = g());
        DescribeGroupsRequest 5 3000 |it| it.groups = vec![g(); n];
        ConsumerGroupHeartbeatRequest 1 100_000 |it| it.subscribed_topic_names = Some(vec![t(); n]);
        ConsumerGroupDescribeRequest 1 3000 |it| it.group_ids = vec![g(); n];
        ListGroupsRequest 5 100_000 |it| it.states_filter = vec![g().0; n];
        DeleteGroupsRequest 2 1000 |it| it.groups_names = vec![g(); n];
        OffsetCommitRequest 8 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| (it.group_id, topic.name) = (g(), t())));
        OffsetFetchRequest 7 240_000 |it| many(it.topics.insert(Vec::new()), 1, |topic| (it.group_id, topic.name, topic.partition_indexes) = (g(), t(), vec![0; n]));
        OffsetDeleteRequest 0 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| (it.group_id, topic.name) = (g(), t())));
        CreateTopicsRequest 7 10 |it| many(&mut it.topics, n, |topic| topic.name = t());
        DeleteTopicsRequest 5 10 |it| it.topic_names = vec![TopicName(g().0); n];
        CreatePartitionsRequest 3 10 |it| many(&mut it.topics, n, |topic| topic.name = t());
        DeleteRecordsRequest 2 1000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.name = t()));
        DescribeConfigsRequest 4 240_000 |it| many(&mut it.resources, n, |of| (of.resource_type, of.resource_name) = (2, t().0));
        AlterConfigsRequest 2 10 |it| many(&mut it.resources, 1, |of| many(&mut of.configs, n, |_| of.resource_name = t().0));
        IncrementalAlterConfigsRequest 1 10 |it| many(&mut it.resources, 1, |of| many(&mut of.configs, n, |_| of.resource_name = t().0));
        DescribeLogDirsRequest 4 100_000 |it| many(it.topics.insert(Vec::new()), 1, |topic| (topic.topic, topic.partitions) = (t(), vec![0; n]));
        AlterReplicaLogDirsRequest 2 10 |it| many(&mut it.dirs, 1, |dir| many(&mut dir.topics, 1, |topic| (topic.name, topic.partitions) = (t(), vec![0; n])));
        DescribeQuorumRequest 2 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.topic_name = t()));
        ElectLeadersRequest 2 10 |it| many(it.topic_partitions.insert(Vec::new()), 1, |topic| (topic.topic, topic.partitions) = (t(), vec![0; n]));
        AlterPartitionReassignmentsRequest 0 10 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| topic.name = t()));
        ListPartitionReassignmentsRequest 0 100_000 |it| many(it.topics.insert(Vec::new()), 1, |topic| (topic.name, topic.partition_indexes) = (t(), vec![0; n]));
        CreateAclsRequest 3 100_000 |it| many(&mut it.creations, n, |acl| acl.resource_name = t().0);
        DeleteAclsRequest 3 1000 |it| many(&mut it.filters, n, |filter| filter.resource_name_filter = Some(t().0));
        DescribeUserScramCredentialsRequest 0 100_000 |it| many(it.users.insert(Vec::new()), n, |user| user.name = t().0);
        AlterUserScramCredentialsRequest 0 100_000 |it| many(&mut it.deletions, n, |user| user.name = t().0);
        AddPartitionsToTxnRequest 3 100_000 |it| many(&mut it.v3_and_below_topics, 1, |topic| (it.v3_and_below_transactional_id, topic.name, topic.partitions) = (g().0.into(), t(), vec![0; n]));
        TxnOffsetCommitRequest 3 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| (it.transactional_id, it.group_id, topic.name) = (g().0.into(), g(), t())));
        DescribeProducersRequest 0 1000 |it| many(&mut it.topics, 1, |topic| (topic.name, topic.partition_indexes) = (t(), vec![0; n]));
        ListTransactionsRequest 2 100_000 |it| it.state_filters = vec![g().0; n];
        DescribeTransactionsRequest 0 1000 |it| it.transactional_ids = vec![g().0.into(); n];
        ShareGroupHeartbeatRequest 1 100_000 |it| (it.group_id, it.member_id, it.subscribed_topic_names) = (g(), "m".into(), Some(vec![t(); n]));
        ShareGroupDescribeRequest 1 3000 |it| it.group_ids = vec![g(); n];
        ShareFetchRequest 2 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| (it.group_id, it.member_id) = (Some(g()), Some(t().0))));
        ShareAcknowledgeRequest 2 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| it.group_id = Some(g())));
        DescribeShareGroupOffsetsRequest 1 3000 |it| many(&mut it.groups, n, |group| group.group_id = g());
        AlterShareGroupOffsetsRequest 0 100_000 |it| many(&mut it.topics, 1, |topic| many(&mut topic.partitions, n, |_| (it.group_id, topic.topic_name) = (GroupId("shared".into()), t())));
        DeleteShareGroupOffsetsRequest 0 1000 |it| many(&mut it.topics, n, |topic| (it.group_id, topic.topic_name) = (GroupId("shared".into()), t()));
        StreamsGroupHeartbeatRequest 1 100_000 |it| many(it.client_tags.insert(Vec::new()), n, |_| (it.group_id, it.member_id, it.member_epoch) = (g(), "m".into(), 1));
        StreamsGroupDescribeRequest 1 3000 |it| it.group_ids = vec![g(); n];
        DescribeClientQuotasRequest 1 100_000 |it| many(&mut it.components, n, |part| part.entity_type = t().0);
        AlterClientQuotasRequest 1 10 |it| many(&mut it.entries, 1, |entry| many(&mut entry.entity, n, |part| part.entity_type = t().0));
        UpdateFeaturesRequest 1 100_000 |it| many(&mut it.feature_updates, n, |update| update.feature = t().0);
        ListConfigResourcesRequest 1 100_000 |it| it.resource_types = vec![2; n];
        AddRaftVoterRequest 0 100_000 |it| many(&mut it.listeners, n, |listener| listener.host = t().0);
        WriteTxnMarkersRequest 1 1000 |it| many(&mut it.markers, 1, |marker| many(&mut marker.topics, 1, |topic| (topic.name, topic.partition_indexes) = (t(), vec![0; n])));
    }
    bystander.finish();

    let request = DescribeGroupsRequest::default().with_groups(vec![GroupId("g".into()); 3000]);
    let groups = Connection::to(&cluster.address(1)).call(6, &request).groups;
    assert!(groups[0].members.len() == 1 && groups[2999].error_message.as_ref().unwrap().contains("ask for less"));
    bear(&mut cluster, "DescribeGroups from many", &encode(5, &request), 40);
}

/// For each list in a message, also within its parts: a message with `count` empty elements in that list.
fn floods(files: &FileDescriptorSet, type_name: &str, count: usize) -> Vec<Vec<u8>> {
    let mut messages = files.file.iter().flat_map(|file| &file.message_type);
    let Some(message) = messages.find(|message| type_name == format!(".minikafka.v1.{}", message.name())) else {
        return Vec::new();
    };
    let mut floods = Vec::new();
    for field in &message.field {
        let holding = |content: Vec<u8>| {
            let mut encoded = Vec::new();
            prost::encoding::bytes::encode(field.number() as u32, &content, &mut encoded);
            encoded
        };
        floods.extend((field.label() == Label::Repeated).then(|| holding(Vec::new()).repeat(count)));
        floods.extend(self::floods(files, field.type_name(), count).into_iter().map(holding));
    }
    floods
}

#[tokio::test]
async fn g7_no_grpc_request_takes_much_memory() {
    let mut cluster = capped().await;
    let files = FileDescriptorSet::decode(minikafka_types::DESCRIPTORS).unwrap();
    let bystander = Bystander::beside(&cluster);
    let mut sent = 0;
    for method in files.file.iter().flat_map(|file| &file.service).flat_map(|service| &service.method) {
        for flood in [200_000, 12_000_000].into_iter().flat_map(|count| floods(&files, method.input_type(), count)) {
            let mut stub = tonic::client::Grpc::new(connect(&cluster.address(1), &cluster.security).await.unwrap());
            stub.ready().await.unwrap();
            let path = format!("/minikafka.v1.MiniKafka/{}", method.name()).parse().unwrap();
            let is_huge = flood.len() > 1 << 20;
            let codec = tonic_prost::ProstCodec::<Raw, Raw>::default();
            let answer = stub.unary(tonic::Request::new(Raw(flood)), path, codec).await;
            assert!(cluster.is_running(1), "{} ended the node", method.name());
            assert!(!is_huge || answer.unwrap_err().message().contains("split it up"), "{}", method.name());
            sent += 1;
        }
    }
    assert!(sent >= 40, "only {sent} requests were made");
    bystander.finish();
}

#[tokio::test]
async fn g7_a_batch_that_unpacks_to_millions_of_records_is_served_in_parts() {
    let cluster = capped().await;
    let client = cluster.client().await;
    cluster.text("topic alter t -c max.message.bytes=60000000");
    let mut builder = records::Builder::default();
    for _ in 0..1_000_000 {
        builder.push(&Record::default(), minikafka_runtime::wall_ms());
    }
    let batch = builder.finish(Compression::Zstd).into();
    client.call(api::ProduceRequest { topic: "t".into(), batch, ..Default::default() }).await.unwrap();
    let fetched = client.call(api::FetchRequest { topic: "t".into(), ..Default::default() }).await.unwrap();
    assert!(fetched.next_offset < 1_000_000 && fetched.records.len() as i64 == fetched.next_offset);
}
