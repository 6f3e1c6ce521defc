//! Questions about requests that are waiting when something changes, and about limits of 0 and -1.

use super::make::*;
use super::script::{Script, Topic, join, wait_until};
use super::{groups, logs, shares, topics};
use kafka_protocol::messages::ShareFetchRequest;
use minikafka_record::compression::Compression;

const PATIENCE_MS: i32 = 50_000;

fn write(script: &mut Script, topic: &Topic) {
    script.write(topic, batch(TIME, 2, Compression::None));
}

fn delete(script: &mut Script, topic: &Topic) {
    assert_eq!(script.admin.call(5, &topics::delete(&topic.name, 5)).responses[0].error_code, 0);
    script.settle();
}

/// Which of these a request gets on either side depends on how far the deletion has come. All send a client to Metadata.
fn merge_codes_of_a_missing_topic(script: &mut Script) {
    let text = &mut script.answers.last_mut().unwrap().text;
    *text = match ["3", "6", "100"].iter().any(|code| text.contains(&format!("error_code={code} "))) {
        true => "the topic is not here".into(),
        false => text.clone(),
    };
}

fn fetches(script: &mut Script) {
    let patient = |topic: &Topic| logs::fetch(topic, 0, 0).with_max_wait_ms(PATIENCE_MS).with_min_bytes(1);
    let topic = script.topic(&[]);
    script.ask_while("a batch comes", &patient(&topic), |script| write(script, &topic));
    for round in 0..10 {
        let topic = script.topic(&[]);
        script.ask_while(&format!("topic {round} is deleted"), &patient(&topic), |script| delete(script, &topic));
        merge_codes_of_a_missing_topic(script);
    }
    let topic = script.topic(&[]);
    write(script, &topic);
    let greedy = patient(&topic).with_min_bytes(1 << 19).with_max_wait_ms(5000);
    script.ask_while("its offset is trimmed", &greedy, |script| {
        script.admin.call(2, &logs::delete_records(&topic, 0, 2));
    });
}

fn share_fetches(script: &mut Script) {
    let prepare = |script: &mut Script| {
        let (group, topic) = (shares::positioned(script), script.topic(&[]));
        assert_eq!(script.admin.call(0, &shares::reset(&group, &topic.name, 0, 0)).error_code, 0);
        let mut request = shares::fetch(script, &group, 0, &[]).with_max_wait_ms(10_000);
        request.topics[0].topic_id = topic.id;
        (request, topic)
    };
    let (request, topic) = prepare(script);
    script.ask_while("a batch comes", &request, |script| write(script, &topic));
    let (request, topic) = prepare(script);
    script.ask_while("its topic is deleted", &request, |script| delete(script, &topic));
    merge_codes_of_a_missing_topic(script);
}

fn joins(script: &mut Script) {
    let first = script.synced(None);
    let given = script.admin.call(5, &join(&first.group, "")).member_id;
    script.ask_while("the only other member leaves", &join(&first.group, &given), |script| {
        let beat = message!(HeartbeatRequest {
            group_id: first.group.clone(),
            generation_id: first.generation,
            member_id: first.id.clone()
        });
        wait_until("rebalancing", || script.admin.call(2, &beat).error_code != 0);
        script
            .admin
            .call(2, &message!(LeaveGroupRequest { group_id: first.group.clone(), member_id: first.id.clone() }));
    });
}

fn limits(script: &mut Script) {
    type Edit = fn(&mut ShareFetchRequest, i32);
    let of_share_fetch: [(&str, Edit); 4] = [
        ("max_records", |request, limit| request.max_records = limit),
        ("batch_size", |request, limit| request.batch_size = limit),
        ("max_bytes", |request, limit| request.max_bytes = limit),
        ("min_bytes", |request, limit| request.min_bytes = limit),
    ];
    for limit in [0, -1] {
        for (field, edit) in of_share_fetch {
            script.newest(&format!("{field} of {limit}"), |script, _| {
                let group = shares::positioned(script);
                let mut request = shares::fetch(script, &group, 0, &[]);
                edit(&mut request, limit);
                request
            });
        }
        let case = format!("a limit of {limit}");
        script.newest(&case, |_, _| {
            message!(DescribeTopicPartitionsRequest {
                topics: list![{ name: name("filled") }],
                response_partition_limit: limit
            })
        });
        script.newest(&case, |script, _| logs::list_offsets(&script.filled, 0, -1).with_timeout_ms(limit));
        script.newest(&case, |_, _| message!(ListTransactionsRequest { duration_filter: limit.into() }));
        script.newest(&case, |script, _| {
            groups::beat(&script.group(), "m", 0)
                .with_rebalance_timeout_ms(limit)
                .with_subscribed_topic_names(Some(Vec::new()))
        });
        script.newest(&case, |script, _| {
            message!(InitProducerIdRequest {
                transactional_id: Some(text(&script.fresh_name()).into()),
                transaction_timeout_ms: limit
            })
        });
    }
}

fn pattern_for_an_internal_topic(script: &mut Script) {
    let group = script.group();
    let mut beat = groups::beat(&group, "m", 0)
        .with_subscribed_topic_names(None)
        .with_subscribed_topic_regex(Some(text("__consumer_off.*")));
    wait_until("given the internal topic", || {
        let answer = script.admin.call(1, &beat);
        beat = groups::beat(&group, "m", answer.member_epoch);
        answer.assignment.is_some_and(|assignment| !assignment.topic_partitions.is_empty())
    });
}

pub fn ask(script: &mut Script) {
    super::transactions::prepare(script);
    fetches(script);
    share_fetches(script);
    joins(script);
    limits(script);
    pattern_for_an_internal_topic(script);
    script.newest("a rack", |_, _| super::settings::describe(4, "1", &["broker.rack"]));
    script.case("a topic that this creates", |script, version| {
        topics::metadata(&script.fresh_name(), version).with_allow_auto_topic_creation(true)
    });
}
