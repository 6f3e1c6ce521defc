//! Questions about records: Produce, Fetch, offsets, trimming and producer ids.

use super::make::*;
use super::script::{Script, Topic, produce};
use bytes::Bytes;
use kafka_protocol::messages::*;
use minikafka_record::compression::Compression;
use minikafka_record::records;
use minikafka_types::api::Record;

pub fn fetch(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    message!(FetchRequest {
        topics: list![{
            topic: topic.name.clone(),
            topic_id: topic.id,
            partitions: list![{ partition: partition, fetch_offset: offset, partition_max_bytes: 1 << 20 }],
        }],
    })
}

pub fn list_offsets(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    message!(ListOffsetsRequest {
        replica_id: BrokerId(-1),
        timeout_ms: 30_000,
        topics: list![{ name: topic.name.clone(), partitions: list![{ partition_index: partition, timestamp: timestamp }] }],
    })
}

pub fn end_of_epoch(topic: &Topic, partition: i32, epoch: i32, current: i32) -> OffsetForLeaderEpochRequest {
    message!(OffsetForLeaderEpochRequest {
        replica_id: BrokerId(-1),
        topics: list![{
            topic: topic.name.clone(),
            partitions: list![{ partition: partition, leader_epoch: epoch, current_leader_epoch: current }],
        }],
    })
}

pub fn delete_records(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    message!(DeleteRecordsRequest {
        timeout_ms: 30_000,
        topics: list![{ name: topic.name.clone(), partitions: list![{ partition_index: partition, offset: offset }] }],
    })
}

pub fn ask(script: &mut Script) {
    producing(script);
    sequences(script);
    fetching(script);
    fetch_sessions(script);
    offsets(script);
    trimming(script);
}

fn plain() -> Bytes {
    batch(TIME, 2, Compression::None)
}

fn producing(script: &mut Script) {
    script.case("a batch", |script, _| produce(&script.topic(&[]), 0, plain()));
    script.case("zstd", |script, _| produce(&script.topic(&[]), 0, batch(TIME, 9, Compression::Zstd)));
    script.case("an unknown topic", |_, _| produce(&Topic::unknown(), 0, plain()));
    script.case("the offsets topic", |_, version| {
        let topic = Topic { name: name("__consumer_offsets"), id: Default::default() };
        produce(&if version < 13 { topic } else { Topic::unknown() }, 0, plain())
    });
    let plain_topic = script.topic(&[]);
    for partition in [2, -1] {
        script.case(&format!("partition {partition}"), |_, _| produce(&plain_topic, partition, plain()));
    }
    script.case("acks 2", |_, _| produce(&plain_topic, 0, plain()).with_acks(2));

    let mut flipped = plain().to_vec();
    flipped[70] ^= 1;
    let mut old_format = plain().to_vec();
    old_format[16] = 1;
    let late = [record(TIME), record(TIME * 1000), record(TIME), record(TIME * 1000)];
    let refused: [(&str, Bytes); 12] = [
        ("no bytes", Bytes::new()),
        ("half a header", plain().slice(..30)),
        ("half a batch", plain().slice(..100)),
        ("a bad CRC", flipped.into()),
        ("format 1", old_format.into()),
        ("two batches", [plain(), plain()].concat().into()),
        ("a wrong count", batch_with(|header| header.count = 3)),
        ("an unknown codec", batch_with(|header| header.attributes = 6)),
        ("false gzip", batch_with(|header| header.attributes = 1)),
        ("a control batch", batch_with(|header| header.attributes = 0x20)),
        ("a producer without a sequence", sequenced(5, 0, -1)),
        ("timestamps in microseconds", records::encode(&late, Compression::None, 0).into()),
    ];
    for (case, records) in refused {
        script.case(case, |_, _| produce(&plain_topic, 0, records.clone()));
    }

    let keyless = records::encode(&[record(TIME), Record { key: None, ..record(TIME) }], Compression::None, 0);
    let settings = [
        ("max.message.bytes", "100", plain()),
        ("cleanup.policy", "compact", keyless.into()),
        ("message.timestamp.before.max.ms", "1000", plain()),
        ("message.timestamp.type", "LogAppendTime", batch(TIME * 1000, 2, Compression::None)),
        ("max.decompressed.message.bytes", "50", batch(TIME, 9, Compression::Gzip)),
        ("max.decompressed.message.bytes", "500", batch(TIME, 9, Compression::Gzip)),
        ("min.insync.replicas", "2", plain()),
    ];
    for (key, value, records) in settings {
        script.newest(&format!("under {key}={value}"), |script, _| produce(&script.topic(&[(key, value)]), 0, records));
    }
    script.newest("a base offset of 5", |script, _| {
        produce(&script.topic(&[]), 0, batch_with(|header| header.base_offset = minikafka_types::Offset(5)))
    });
}

fn sequences(script: &mut Script) {
    script.case("an id", |_, _| message!(InitProducerIdRequest { transactional_id: None }));
    script.case("an id in place of an old one", |script, _| {
        message!(InitProducerIdRequest {
            transactional_id: None,
            producer_id: script.producer_id().into(),
            producer_epoch: 0
        })
    });
    script.case("an id with an epoch alone", |_, _| {
        message!(InitProducerIdRequest { transactional_id: None, producer_epoch: 3 })
    });
    script.case("an empty transactional id", |_, _| {
        message!(InitProducerIdRequest { transactional_id: Some(text("").into()) })
    });
    // After sequences 0 to 3 in epoch 1.
    let followers =
        [("the next", 1, 4), ("a retry", 1, 0), ("a gap", 1, 6), ("an overlap", 1, 3), ("an old epoch", 0, 4)];
    for (case, epoch, sequence) in followers.into_iter().chain([("a new epoch", 2, 0), ("a gap in a new epoch", 2, 4)])
    {
        script.newest(&format!("a sequence: {case}"), |script, _| {
            let topic = script.topic(&[]);
            let id = script.producer_id();
            script.write(&topic, sequenced(id, 1, 0));
            script.write(&topic, sequenced(id, 1, 2));
            produce(&topic, 0, sequenced(id, epoch, sequence))
        });
    }
    script.newest("a sequence: not 0, in an empty log", |script, _| {
        produce(&script.topic(&[]), 0, sequenced(script.producer_id(), 0, 40))
    });
    script.newest("a sequence: not 0, after other producers", |script, _| {
        let topic = script.topic(&[]);
        script.fill(&topic);
        produce(&topic, 0, sequenced(script.producer_id(), 0, 40))
    });
}

fn fetching(script: &mut Script) {
    let filled = script.filled.clone();
    for offset in [0, 4, 9, 10, -1] {
        script.case(&format!("from {offset}"), |_, _| fetch(&filled, 0, offset));
    }
    for partition in [1, 2] {
        script.case(&format!("partition {partition}"), |_, _| fetch(&filled, partition, 0));
    }
    script.case("an unknown topic", |_, _| fetch(&Topic::unknown(), 0, 0));
    script.case("committed", |_, _| fetch(&filled, 0, 6).with_isolation_level(1));
    script.case("no topics", |_, _| FetchRequest::default());
    script.case("at most 1 byte", |_, _| fetch(&filled, 0, 0).with_max_bytes(1));
    script.case("an unknown session", |_, _| fetch(&filled, 0, 6).with_session_id(77).with_session_epoch(3));
    script.case("a later epoch", |_, _| {
        let mut request = fetch(&filled, 0, 6);
        request.topics[0].partitions[0].current_leader_epoch = 1;
        request
    });
    for (codec, given) in
        [("zstd", Compression::None), ("uncompressed", Compression::Gzip), ("lz4", Compression::Snappy)]
    {
        let topic = script.topic(&[("compression.type", codec)]);
        script.write(&topic, batch(TIME, 9, given));
        script.case(&format!("under compression.type={codec}"), |_, _| fetch(&topic, 0, 0));
    }
}

/// A session over both partitions, whose next request has epoch 1 and names nothing.
fn in_session(script: &mut Script, topic: &Topic, offset: i64, version: i16) -> FetchRequest {
    let mut opening = fetch(topic, 0, offset).with_session_epoch(0);
    opening.topics.extend(fetch(topic, 1, 0).topics);
    let id = script.admin.call(version, &opening).session_id;
    message!(FetchRequest { session_id: id, session_epoch: 1 })
}

fn fetch_sessions(script: &mut Script) {
    let filled = script.filled.clone();
    let forget = |partitions: Vec<i32>| -> Vec<fetch_request::ForgottenTopic> {
        list![{ topic: filled.name.clone(), topic_id: filled.id, partitions: partitions.clone() }]
    };
    for version in [7, 12, 13, 18] {
        let mut ask = |case: &str, prepare: &dyn Fn(&mut Script) -> FetchRequest| {
            let request = prepare(script);
            script.ask(case, version, &request);
        };
        let at_end = |script: &mut Script| in_session(script, &filled, 9, version);
        let at_start = |script: &mut Script| in_session(script, &filled, 0, version);
        ask("opening a session", &|_| fetch(&filled, 0, 6).with_session_epoch(0));
        ask("opening an empty session", &|_| FetchRequest::default().with_session_epoch(0));
        ask("a session without news", &at_end);
        ask("a session that has not moved on", &at_start);
        ask("a session that has moved on", &|script| at_start(script).with_topics(fetch(&filled, 0, 9).topics));
        ask("a session that goes back", &|script| at_end(script).with_topics(fetch(&filled, 0, 6).topics));
        ask("a session with an error", &|script| in_session(script, &filled, 10, version));
        ask("a session that grows", &|script| at_end(script).with_topics(fetch(&filled, 2, 0).topics));
        ask("a session that shrinks", &|script| at_start(script).with_forgotten_topics_data(forget(vec![0])));
        ask("a session that empties", &|script| at_start(script).with_forgotten_topics_data(forget(vec![0, 1])));
        ask("a wrong session epoch", &|script| at_end(script).with_session_epoch(2));
        ask("a closed session", &|script| {
            let next = at_end(script);
            script.admin.call(version, &next.clone().with_session_epoch(-1));
            next
        });
        ask("a session of the other naming", &|script| {
            in_session(script, &filled, 9, if version < 13 { 13 } else { 12 })
        });
        ask("a session after a write", &|script| {
            let topic = script.topic(&[]);
            let next = in_session(script, &topic, 0, version);
            script.fill(&topic);
            next
        });
    }
}

fn offsets(script: &mut Script) {
    let filled = script.filled.clone();
    for timestamp in [-1, -2, -3, -4, -5, -6, -9, 0, TIME + 105, TIME + 220, TIME + 221] {
        for partition in [0, 1] {
            script
                .case(&format!("time {timestamp} in {partition}"), |_, _| list_offsets(&filled, partition, timestamp));
        }
    }
    script.case("partition 2", |_, _| list_offsets(&filled, 2, -1));
    script.case("an unknown topic", |_, _| list_offsets(&Topic::unknown(), 0, -1));
    script.case("a later epoch", |_, _| {
        let mut request = list_offsets(&filled, 0, -1);
        request.topics[0].partitions[0].current_leader_epoch = 1;
        request
    });
    script.case("a partition twice", |_, _| {
        let mut request = list_offsets(&filled, 0, -1);
        request.topics[0].partitions.extend_from_within(..);
        request
    });

    let unknown = Topic::unknown();
    let epochs =
        [(&filled, 0, 0, -1), (&filled, 0, 1, -1), (&filled, 0, -1, -1), (&filled, 1, 0, 0), (&filled, 0, 0, 1)];
    for (topic, partition, epoch, current) in epochs.into_iter().chain([(&filled, 2, 0, -1), (&unknown, 0, 0, -1)]) {
        script.case(&format!("epoch {epoch} of {}/{partition}, in {current}", topic.name.as_str()), |_, _| {
            end_of_epoch(topic, partition, epoch, current)
        });
    }
}

fn trimming(script: &mut Script) {
    for offset in [4, -1, 10, -2] {
        script.case(&format!("before {offset}"), |script, _| {
            let topic = script.topic(&[]);
            script.fill(&topic);
            delete_records(&topic, 0, offset)
        });
    }
    script.case("an unknown topic", |_, _| delete_records(&Topic::unknown(), 0, 0));
    script.case("partition 2", |script, _| delete_records(&script.filled, 2, 0));
    script
        .newest("a compacted topic", |script, _| delete_records(&script.topic(&[("cleanup.policy", "compact")]), 0, 0));

    let trimmed = script.topic(&[]);
    script.fill(&trimmed);
    script.admin.call(2, &delete_records(&trimmed, 0, 4));
    script.newest("before the start", |_, _| delete_records(&trimmed, 0, 2));
    for offset in [3, 4] {
        script.newest(&format!("from {offset}, trimmed to 4"), |_, _| fetch(&trimmed, 0, offset));
    }
    for timestamp in [-2, 0] {
        script.newest(&format!("time {timestamp}, trimmed to 4"), |_, _| list_offsets(&trimmed, 0, timestamp));
    }
    script.newest("a batch, trimmed to 4", |_, _| produce(&trimmed, 0, plain()));
}
