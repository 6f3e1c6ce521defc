//! Questions about share groups.

use super::make::*;
use super::script::{Script, commit, join, wait_until};
use super::settings::alter;
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, GroupId, ShareGroupHeartbeatRequest};
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest};

const GROUP: i8 = 32;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;

fn beat(group: &GroupId, epoch: i32) -> ShareGroupHeartbeatRequest {
    let topics = (epoch == 0).then(|| vec![name("filled")]);
    message!(ShareGroupHeartbeatRequest {
        group_id: group.clone(),
        member_id: text("m"),
        member_epoch: epoch,
        subscribed_topic_names: topics
    })
}

pub fn reset(group: &GroupId, topic: &str, partition: i32, offset: i64) -> AlterShareGroupOffsetsRequest {
    message!(AlterShareGroupOffsetsRequest {
        group_id: group.clone(),
        topics: list![{ topic_name: name(topic), partitions: list![{ partition_index: partition, start_offset: offset }] }],
    })
}

/// Without members, at offset 3 of the filled partition.
pub fn positioned(script: &mut Script) -> GroupId {
    let group = script.group();
    wait_until("positioned", || {
        let answer = script.admin.call(0, &reset(&group, "filled", 0, 3));
        answer.error_code == 0 && answer.responses[0].partitions[0].error_code == 0
    });
    group
}

/// Its member has both partitions of the filled topic. Returns the member's epoch too.
fn joined(script: &mut Script) -> (GroupId, i32) {
    let group = script.group();
    let mut epoch = 0;
    wait_until("assigned", || {
        let answer = script.admin.call(1, &beat(&group, epoch));
        epoch = answer.member_epoch;
        answer.assignment.is_some_and(|assignment| !assignment.topic_partitions.is_empty())
    });
    (group, epoch)
}

/// The two calls each have types of their own, with the same fields.
macro_rules! asked {
    ($script:ident, $batches:ident, $module:ident) => {{
        let batch = |&(first, last, kinds): &(i64, i64, &[i8])| {
            let batch = kafka_protocol::messages::$module::AcknowledgementBatch::default();
            batch.with_first_offset(first).with_last_offset(last).with_acknowledge_types(kinds.into())
        };
        let batches = Vec::from_iter($batches.iter().map(batch));
        list![{ topic_id: $script.filled.id, partitions: list![{ acknowledgement_batches: batches.clone() }] }]
    }};
}

pub fn fetch(script: &Script, group: &GroupId, epoch: i32, batches: &[(i64, i64, &[i8])]) -> ShareFetchRequest {
    message!(ShareFetchRequest {
        group_id: Some(group.clone()),
        member_id: Some(text("AAAAAAAAAAAAAAAAAAAAAg")),
        share_session_epoch: epoch,
        max_wait_ms: 3000,
        min_bytes: 1,
        max_records: 3,
        batch_size: 3,
        topics: asked!(script, batches, share_fetch_request)
    })
}

/// A member holds offsets 3 to 5, and its session is in epoch 1.
fn holding(script: &mut Script) -> GroupId {
    let group = positioned(script);
    let request = fetch(script, &group, 0, &[]);
    wait_until("given records", || {
        let answer = script.admin.call(1, &request);
        answer.responses.iter().flat_map(|topic| &topic.partitions).any(|at| !at.acquired_records.is_empty())
    });
    group
}

type Verdicts = &'static [(i64, i64, &'static [i8])];

const VERDICTS: [(&str, Verdicts); 9] = [
    ("all accepted", &[(3, 5, &[ACCEPT])]),
    ("all released", &[(3, 5, &[RELEASE])]),
    ("each its own", &[(3, 5, &[REJECT, ACCEPT, 0])]),
    ("before the start", &[(0, 2, &[ACCEPT])]),
    ("beyond what was taken", &[(6, 8, &[ACCEPT])]),
    ("out of order", &[(5, 5, &[ACCEPT]), (3, 3, &[ACCEPT])]),
    ("backwards", &[(5, 3, &[ACCEPT])]),
    ("too few types", &[(3, 5, &[ACCEPT, ACCEPT])]),
    ("an unknown type", &[(3, 5, &[9])]),
];

fn acknowledge(script: &Script, group: &GroupId, epoch: i32, verdicts: Verdicts) -> ShareAcknowledgeRequest {
    let ShareFetchRequest { group_id, member_id, .. } = fetch(script, group, epoch, verdicts);
    message!(ShareAcknowledgeRequest {
        group_id: group_id,
        member_id: member_id,
        share_session_epoch: epoch,
        topics: asked!(script, verdicts, share_acknowledge_request)
    })
}

fn offsets(group: &GroupId, topic: Option<&str>) -> DescribeShareGroupOffsetsRequest {
    use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic as Topic;
    let topics = topic.map(|topic| vec![Topic::default().with_topic_name(name(topic)).with_partitions(vec![0, 1])]);
    message!(DescribeShareGroupOffsetsRequest { groups: list![{ group_id: group.clone(), topics: topics.clone() }] })
}

fn records(script: &mut Script) {
    script.case("a first fetch", |script, _| {
        let group = positioned(script);
        fetch(script, &group, 0, &[])
    });
    for epoch in [1, 5, -1, 0] {
        script.newest(&format!("session epoch {epoch}"), |script, _| {
            let group = holding(script);
            fetch(script, &group, epoch, VERDICTS[0].1)
        });
        script.newest(&format!("session epoch {epoch}"), |script, _| {
            let group = holding(script);
            acknowledge(script, &group, epoch, VERDICTS[0].1)
        });
    }
    script.case("no session", |script, _| fetch(script, &group("nobody"), 1, &[]));
    script.case("no session", |script, _| acknowledge(script, &group("nobody"), 1, VERDICTS[0].1));
    for (case, verdicts) in VERDICTS {
        script.newest(case, |script, _| {
            let group = holding(script);
            acknowledge(script, &group, 1, verdicts)
        });
    }
    for (case, verdicts) in &VERDICTS[..3] {
        script.newest(&format!("after {case}"), |script, _| {
            let group = holding(script);
            let request = acknowledge(script, &group, 1, verdicts);
            assert_eq!(script.admin.call(1, &request).responses[0].partitions[0].error_code, 0);
            fetch(script, &group, 2, &[])
        });
    }
}

type Situation = (&'static str, fn(&mut Script) -> GroupId);

const SITUATIONS: [Situation; 4] = [
    ("an unknown group", Script::group),
    ("a classic group", Script::group_with_offset),
    ("a share group without members", positioned),
    ("a share group with a member", |script| joined(script).0),
];

pub fn ask(script: &mut Script) {
    records(script);
    for (case, prepare) in SITUATIONS {
        script.case(case, |script, _| message!(ShareGroupDescribeRequest { group_ids: vec![prepare(script)] }));
        script.case(case, |script, _| reset(&prepare(script), "filled", 0, 6));
        script.case(case, |script, _| {
            message!(DeleteShareGroupOffsetsRequest {
                group_id: prepare(script),
                topics: list![{ topic_name: name("filled") }]
            })
        });
    }
    for topic in [None, Some("filled"), Some("unknown")] {
        script.case(&format!("{topic:?} of a share group"), |script, _| offsets(&positioned(script), topic));
    }
    script.case("an unknown group", |script, _| offsets(&script.group(), None));
    script.newest("an unknown topic", |script, _| reset(&positioned(script), "unknown", 0, 0));
    script.newest("an unknown partition", |script, _| reset(&positioned(script), "filled", 9, 0));

    script.case("joining a classic group", |script, _| beat(&script.group_with_offset(), 0));
    script.case("joining without topics", |script, _| beat(&script.group(), 0).with_subscribed_topic_names(None));
    for epoch in [-1, -2, 99] {
        script.case(&format!("a member in epoch {epoch}"), |script, _| beat(&joined(script).0, epoch));
    }
    script.newest("joining a share group", |script, _| join(&joined(script).0, ""));
    script.newest("to a share group", |script, _| commit(&positioned(script), &name("filled"), 0, 1));
    let settings = [
        ("share.auto.offset.reset", "by_duration:PT1H"),
        ("share.auto.offset.reset", "by_duration:1h"),
        ("share.isolation.level", "read_committed"),
        ("share.record.lock.duration.ms", "5"),
        ("share.delivery.count.limit", "1"),
        ("errors.deadletterqueue.topic.name", "dlq.g"),
        ("errors.deadletterqueue.topic.name", "__dlq"),
    ];
    for (key, value) in settings {
        script.newest(&format!("{key}={value}"), |_, _| alter(GROUP, "shared", 0, key, Some(value)));
    }
}
