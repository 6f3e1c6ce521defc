//! Questions about topics and the cluster.

use super::make::*;
use super::script::{Script, Topic};
use kafka_protocol::messages::*;

pub fn create(topic: &str, partitions: i32, replicas: i16) -> CreateTopicsRequest {
    message!(CreateTopicsRequest {
        timeout_ms: 30_000,
        topics: list![{ name: name(topic), num_partitions: partitions, replication_factor: replicas }],
    })
}

pub fn delete(topic: &TopicName, version: i16) -> DeleteTopicsRequest {
    message!(DeleteTopicsRequest {
        timeout_ms: 30_000,
        topic_names: when(version < 6, vec![topic.clone()]),
        topics: if version >= 6 { list![{ name: Some(topic.clone()) }] } else { Vec::new() },
    })
}

pub fn grow(topic: &TopicName, count: i32) -> CreatePartitionsRequest {
    message!(CreatePartitionsRequest {
        timeout_ms: 30_000,
        topics: list![{ name: topic.clone(), count: count, assignments: None }]
    })
}

pub fn metadata(topic: &str, version: i16) -> MetadataRequest {
    message!(MetadataRequest {
        topics: Some(list![{ name: Some(name(topic)) }]),
        allow_auto_topic_creation: version < 4
    })
}

/// These come first, while there are few topics.
pub fn ask_about_all(script: &mut Script) {
    script.case("all topics", |_, version| MetadataRequest::default().with_topics((version == 0).then(Vec::new)));
    script.case("all topics", |_, _| DescribeTopicPartitionsRequest::default());
}

pub fn ask(script: &mut Script) {
    describing(script);
    creating(script);
    deleting(script);
    growing(script);
    leading(script);
}

fn describing(script: &mut Script) {
    script.case("the versions", |_, _| {
        message!(ApiVersionsRequest { client_software_name: text("a"), client_software_version: text("1") })
    });
    script.newest("a bad name", |_, _| {
        message!(ApiVersionsRequest { client_software_name: text("a b"), client_software_version: text("1") })
    });
    for topic in ["filled", "unknown", "a/b", ""] {
        script.case(&format!("{topic:?}"), |_, version| metadata(topic, version));
        script.case(&format!("{topic:?}"), |_, _| {
            message!(DescribeTopicPartitionsRequest { topics: list![{ name: name(topic) }] })
        });
    }
    script.case("with operations", |_, version| {
        let request = metadata("filled", version).with_include_topic_authorized_operations(true);
        request.with_include_cluster_authorized_operations(version <= 10)
    });
    script.case("an unknown topic with operations", |_, version| {
        metadata("unknown", version).with_include_topic_authorized_operations(true)
    });
    for (case, topic) in [("by id", script.filled.clone()), ("by an unknown id", Topic::unknown())] {
        script.case(case, |_, _| message!(MetadataRequest { topics: Some(list![{ name: None, topic_id: topic.id }]) }));
    }
    let cursor = |topic, partition| {
        describe_topic_partitions_request::Cursor::default()
            .with_topic_name(name(topic))
            .with_partition_index(partition)
    };
    let pages = [
        ("a first page", None),
        ("a last page", Some(cursor("filled", 1))),
        ("past the end", Some(cursor("filled", 9))),
    ];
    for (case, cursor) in pages
        .into_iter()
        .chain([("a foreign cursor", Some(cursor("other", 0))), ("a negative cursor", Some(cursor("filled", -1)))])
    {
        script.case(case, |_, _| {
            message!(DescribeTopicPartitionsRequest {
                topics: list![{ name: name("filled") }],
                response_partition_limit: 1,
                cursor: cursor.clone()
            })
        });
    }
    script.case("the brokers", |_, _| message!(DescribeClusterRequest { include_cluster_authorized_operations: true }));
    for kind in [2, 9] {
        script.case(&format!("endpoints of type {kind}"), |_, _| {
            message!(DescribeClusterRequest { endpoint_type: kind })
        });
    }
    for topic in ["filled", "unknown"] {
        script.case(topic, |_, _| {
            message!(DescribeLogDirsRequest { topics: Some(list![{ topic: name(topic), partitions: vec![0, 1, 2] }]) })
        });
        script.case(topic, |_, _| {
            message!(AlterReplicaLogDirsRequest {
                dirs: list![{ path: "/nowhere".into(), topics: list![{ name: name(topic), partitions: vec![0] }] }]
            })
        });
    }
    for topic in ["__cluster_metadata", "filled"] {
        script.case(topic, |_, _| {
            message!(DescribeQuorumRequest {
                topics: list![{ topic_name: name(topic), partitions: list![{ partition_index: 0 }] }]
            })
        });
    }
}

fn creating(script: &mut Script) {
    script.case("a topic", |script, _| create(&script.fresh_name(), 3, 1));
    script.case("with defaults", |script, _| create(&script.fresh_name(), -1, -1));
    script.case("only to validate", |script, _| create(&script.fresh_name(), 3, 1).with_validate_only(true));
    script.case("a topic twice", |script, _| {
        let mut request = create(&script.fresh_name(), 1, 1);
        request.topics.extend_from_within(..);
        request
    });
    for topic in ["filled", "a/b", "", "..", &"x".repeat(250), "__cluster_metadata", "__consumer_offsets"] {
        script.case(&format!("the name {:.20}", topic), |_, _| create(topic, 1, 1));
    }
    script.newest("a name that collides", |script, _| {
        let stem = script.fresh_name();
        script.topic_named(&format!("{stem}.a"), &[]);
        create(&format!("{stem}_a"), 1, 1).with_validate_only(true)
    });
    for (partitions, replicas) in [(0, 1), (-2, 1), (1, 0), (1, -2), (1, 2), (0, 0)] {
        script.newest(&format!("{partitions} partitions of {replicas}"), |script, _| {
            create(&script.fresh_name(), partitions, replicas)
        });
    }
    type BrokersOfPartitions<'a> = &'a [(i32, &'a [i32])];
    let layouts: [(&str, i32, BrokersOfPartitions); 8] = [
        ("a layout", -1, &[(1, &[1]), (0, &[1])]),
        ("a layout and a count", 1, &[(0, &[1])]),
        ("a layout with a gap", -1, &[(0, &[1]), (2, &[1])]),
        ("a layout with a partition twice", -1, &[(0, &[1]), (0, &[1])]),
        ("a layout with a broker twice", -1, &[(0, &[1, 1])]),
        ("a layout with an unknown broker", -1, &[(0, &[9])]),
        ("a layout without brokers", -1, &[(0, &[])]),
        ("a layout from 1", -1, &[(1, &[1])]),
    ];
    for (case, count, layout) in layouts {
        script.newest(case, |script, _| {
            let mut request = create(&script.fresh_name(), count, -1).with_validate_only(true);
            for (partition, brokers) in layout {
                let given =
                    create_topics_request::CreatableReplicaAssignment::default().with_partition_index(*partition);
                request.topics[0]
                    .assignments
                    .push(given.with_broker_ids(brokers.iter().map(|id| BrokerId(*id)).collect()));
            }
            request
        });
    }
    for (key, value) in
        [("retention.ms", Some("5")), ("retention.ms", Some("soon")), ("retention.ms", None), ("colour", Some("red"))]
    {
        script.newest(&format!("with {key}={value:?}"), |script, _| {
            let mut request = create(&script.fresh_name(), 1, 1);
            request.topics[0].configs = list![{ name: text(key), value: value.map(text) }];
            request
        });
    }
}

fn deleting(script: &mut Script) {
    script.case("a topic", |script, version| delete(&script.topic(&[]).name, version));
    for topic in ["unknown", "a/b", ""] {
        script.case(&format!("{topic:?}"), |_, version| delete(&name(topic), version));
    }
    script.case("a topic twice", |script, version| {
        let mut request = delete(&script.filled.name, version);
        request.topics.extend_from_within(..);
        request.topic_names.extend_from_within(..);
        request
    });
    let by = |topic: Option<TopicName>, id| {
        message!(DeleteTopicsRequest { timeout_ms: 30_000, topics: list![{ name: topic.clone(), topic_id: id }] })
    };
    script.newest("by id", |script, _| by(None, script.topic(&[]).id));
    script.newest("by an unknown id", |_, _| by(None, Topic::unknown().id));
    script.newest("by nothing", |_, _| by(None, Default::default()));
    script.newest("by name and id", |script, _| by(Some(script.filled.name.clone()), script.filled.id));
}

fn growing(script: &mut Script) {
    script.case("to 3", |script, _| grow(&script.topic(&[]).name, 3));
    for count in [2, 1, -1] {
        script.case(&format!("to {count}"), |script, _| grow(&script.filled.name, count));
    }
    script.case("an unknown topic", |_, _| grow(&name("unknown"), 3));
    script.case("a topic twice", |script, _| {
        let mut request = grow(&script.filled.name, 3).with_validate_only(true);
        request.topics.extend_from_within(..);
        request
    });
    for (count, brokers) in [(3, &[1][..]), (4, &[1]), (3, &[9]), (3, &[1, 1]), (3, &[])] {
        script.newest(&format!("to {count} on {brokers:?}"), |script, _| {
            let mut request = grow(&script.filled.name, count).with_validate_only(true);
            request.topics[0].assignments =
                Some(list![{ broker_ids: brokers.iter().map(|id| BrokerId(*id)).collect() }]);
            request
        });
    }
}

fn leading(script: &mut Script) {
    for (topic, kind) in [("filled", 0), ("filled", 1), ("filled", 5), ("unknown", 0)] {
        script.case(&format!("type {kind} for {topic}"), |_, _| {
            message!(ElectLeadersRequest {
                election_type: kind,
                topic_partitions: Some(list![{ topic: name(topic), partitions: vec![0, 2] }])
            })
        });
    }
    let moves =
        [("filled", 0, Some(&[1][..])), ("filled", 0, None), ("filled", 0, Some(&[9])), ("filled", 0, Some(&[]))];
    for (topic, partition, to) in moves.into_iter().chain([("filled", 2, Some(&[1][..])), ("unknown", 0, Some(&[1]))]) {
        script.case(&format!("{topic}/{partition} to {to:?}"), |_, _| {
            let replicas = to.map(|ids| ids.iter().map(|id| BrokerId(*id)).collect::<Vec<_>>());
            message!(AlterPartitionReassignmentsRequest {
                topics: list![{ name: name(topic), partitions: list![{ partition_index: partition, replicas: replicas.clone() }] }],
            })
        });
    }
    script.case("all", |_, _| ListPartitionReassignmentsRequest::default());
    script.case("an unknown topic", |_, _| {
        message!(ListPartitionReassignmentsRequest {
            topics: Some(list![{ name: name("unknown"), partition_indexes: vec![0] }])
        })
    });
}
