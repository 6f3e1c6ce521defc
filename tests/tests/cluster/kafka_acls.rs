//! Every Kafka API, called by a user who has logged in and has no ACL.

use crate::kafka::{fetch, produce};
use crate::*;
use kafka_protocol::messages::UnregisterControllerRequest;
use kafka_protocol::messages::*;
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest};
use kafka_protocol::messages::{StreamsGroupDescribeRequest, StreamsGroupHeartbeatRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use minikafka_client::{Compression, Record};
use minikafka_record::records;
use minikafka_server::kafka::API_VERSIONS;
use minikafka_tests::connection::Connection;

/// A list of one element with its defaults, changed by `edit`.
fn one<T: Default>(list: &mut Vec<T>, edit: impl FnOnce(&mut T)) {
    list.push(T::default());
    edit(&mut list[0]);
}

#[tokio::test]
async fn every_api_refuses_a_user_without_acls_or_shows_nothing() {
    let cluster = minikafka_tests::secured::start(Shape::Single, "SASL_PLAINTEXT", &[]).await;
    cluster.cli("user create ann", b"hers\n");
    cluster.text("topic create t");
    cluster.text("group reset g --topic t --to start --execute");
    cluster.cli("produce t --atomic --transactional-id x", b"a\n");
    let mut kafka = Connection::to(&cluster.address(1));
    kafka.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    assert_eq!(kafka.call(2, &SaslAuthenticateRequest::default().with_auth_bytes("\0ann\0hers".into())).error_code, 0);
    assert!(kafka.call(5, &ListGroupsRequest::default()).groups.is_empty());
    assert!(kafka.call(12, &MetadataRequest::default().with_topics(None)).topics.is_empty());

    assert!(kafka.call(2, &ListTransactionsRequest::default()).transaction_states.is_empty());

    // Beside the two listings, these are open to all, as in Kafka.
    let mut tried = vec![
        ListGroupsRequest::KEY,
        ListTransactionsRequest::KEY,
        ApiVersionsRequest::KEY,
        DescribeClusterRequest::KEY,
        SaslHandshakeRequest::KEY,
        SaslAuthenticateRequest::KEY,
    ];
    let t = || TopicName("t".into());
    let g = || GroupId("g".into());
    let x = || TransactionalId("x".into());
    let mut served = Vec::new();
    macro_rules! refused {
        ($($kind:ident $version:literal |$request:ident| $edit:expr;)*) => {$(
            let mut request = $kind::default();
            let $request = &mut request;
            $edit;
            let answer = format!("{:?}", kafka.call($version, &request));
            served.extend((![29, 30, 31, 53].iter().any(|code| answer.contains(&format!("error_code: {code},")))).then_some(answer));
            tried.push($kind::KEY);
        )*};
    }
    refused! {
        ProduceRequest 9 |it| *it = produce(records::encode(&[Record::default()], Compression::None, 0));
        FetchRequest 12 |it| *it = fetch(0, 0);
        ListOffsetsRequest 7 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| topic.name = t()));
        OffsetForLeaderEpochRequest 4 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| topic.topic = t()));
        InitProducerIdRequest 4 |it| it.transactional_id = None;
        InitProducerIdRequest 4 |it| (it.transactional_id, it.transaction_timeout_ms) = (Some(x()), 1000);
        AddPartitionsToTxnRequest 3 |it| one(&mut it.v3_and_below_topics, |topic| (topic.name, topic.partitions) = (t(), vec![0]));
        AddOffsetsToTxnRequest 4 |it| (it.transactional_id, it.group_id) = (x(), g());
        TxnOffsetCommitRequest 5 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| (it.group_id, topic.name) = (g(), t())));
        EndTxnRequest 5 |it| it.transactional_id = x();
        DescribeProducersRequest 0 |it| one(&mut it.topics, |topic| (topic.name, topic.partition_indexes) = (t(), vec![0]));
        DescribeTransactionsRequest 0 |it| it.transactional_ids.push(x());
        WriteTxnMarkersRequest 1 |it| one(&mut it.markers, |marker| one(&mut marker.topics, |topic| (topic.name, topic.partition_indexes) = (t(), vec![0])));
        MetadataRequest 12 |it| one(it.topics.insert(Vec::new()), |topic| topic.name = Some(t()));
        DescribeTopicPartitionsRequest 0 |it| one(&mut it.topics, |topic| topic.name = t());
        FindCoordinatorRequest 3 |it| it.key = "g".into();
        JoinGroupRequest 9 |it| it.group_id = g();
        SyncGroupRequest 4 |it| it.group_id = g();
        HeartbeatRequest 4 |it| it.group_id = g();
        LeaveGroupRequest 5 |it| one(&mut it.members, |_| it.group_id = g());
        DescribeGroupsRequest 5 |it| it.groups.push(g());
        ConsumerGroupHeartbeatRequest 1 |it| (it.group_id, it.member_id, it.member_epoch) = (g(), "m".into(), 1);
        ConsumerGroupDescribeRequest 1 |it| it.group_ids.push(g());
        DeleteGroupsRequest 2 |it| it.groups_names.push(g());
        OffsetCommitRequest 8 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| (it.group_id, topic.name) = (g(), t())));
        OffsetFetchRequest 7 |it| (it.group_id, it.topics) = (g(), None);
        OffsetDeleteRequest 0 |it| it.group_id = g();
        CreateTopicsRequest 7 |it| one(&mut it.topics, |new| (new.name, new.num_partitions, new.replication_factor) = (t(), 1, 1));
        DeleteTopicsRequest 5 |it| it.topic_names.push(t());
        CreatePartitionsRequest 3 |it| one(&mut it.topics, |topic| (topic.name, topic.count) = (t(), 2));
        DeleteRecordsRequest 2 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| topic.name = t()));
        DescribeConfigsRequest 4 |it| one(&mut it.resources, |of| (of.resource_type, of.resource_name) = (2, t().0));
        AlterConfigsRequest 2 |it| one(&mut it.resources, |of| (of.resource_type, of.resource_name) = (2, t().0));
        IncrementalAlterConfigsRequest 1 |it| one(&mut it.resources, |of| (of.resource_type, of.resource_name) = (2, t().0));
        DescribeLogDirsRequest 4 |it| it.topics = None;
        AlterReplicaLogDirsRequest 2 |it| one(&mut it.dirs, |dir| one(&mut dir.topics, |topic| (topic.name, topic.partitions) = (t(), vec![0])));
        DescribeQuorumRequest 2 |it| one(&mut it.topics, |log| one(&mut log.partitions, |_| log.topic_name = TopicName("__cluster_metadata".into())));
        ElectLeadersRequest 2 |it| it.topic_partitions = None;
        AlterPartitionReassignmentsRequest 0 |it| one(&mut it.topics, |topic| one(&mut topic.partitions, |_| topic.name = t()));
        ListPartitionReassignmentsRequest 0 |it| it.topics = None;
        CreateAclsRequest 3 |it| one(&mut it.creations, |acl| {
            (acl.resource_type, acl.resource_name, acl.resource_pattern_type) = (2, t().0, 3);
            (acl.principal, acl.host, acl.operation, acl.permission_type) = ("User:ann".into(), "*".into(), 2, 3)
        });
        DescribeAclsRequest 3 |it| it.resource_type_filter = 1;
        DeleteAclsRequest 3 |it| one(&mut it.filters, |filter| filter.resource_type_filter = 1);
        DescribeUserScramCredentialsRequest 0 |it| it.users = None;
        AlterUserScramCredentialsRequest 0 |it| one(&mut it.deletions, |user| (user.name, user.mechanism) = (StrBytes::from("admin"), 1));
        ShareGroupHeartbeatRequest 1 |it| (it.group_id, it.member_id, it.member_epoch) = (g(), "m".into(), 1);
        ShareGroupDescribeRequest 1 |it| it.group_ids.push(g());
        ShareFetchRequest 2 |it| it.group_id = Some(g());
        ShareAcknowledgeRequest 2 |it| (it.group_id, it.share_session_epoch) = (Some(g()), 1);
        DescribeShareGroupOffsetsRequest 1 |it| one(&mut it.groups, |group| group.group_id = g());
        AlterShareGroupOffsetsRequest 0 |it| it.group_id = g();
        DeleteShareGroupOffsetsRequest 0 |it| it.group_id = g();
        StreamsGroupHeartbeatRequest 1 |it| (it.group_id, it.member_id, it.member_epoch) = (g(), "m".into(), 1);
        StreamsGroupDescribeRequest 1 |it| it.group_ids.push(g());
        DescribeClientQuotasRequest 1 |it| it.strict = false;
        AlterClientQuotasRequest 1 |it| one(&mut it.entries, |_| ());
        UpdateFeaturesRequest 2 |it| it.validate_only = true;
        ListConfigResourcesRequest 1 |it| it.resource_types.push(2);
        UnregisterBrokerRequest 0 |it| it.broker_id = 1.into();
        UnregisterControllerRequest 0 |it| it.controller_id = 1;
        AddRaftVoterRequest 0 |it| it.voter_id = 2;
        RemoveRaftVoterRequest 0 |it| it.voter_id = 1;
    }
    assert!(served.is_empty(), "{}", served.join("\n"));
    assert_eq!(Vec::from_iter(API_VERSIONS.iter().map(|api| api.0).filter(|key| !tried.contains(key))), [0; 0]);
}
