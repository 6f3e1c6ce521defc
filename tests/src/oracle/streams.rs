//! Questions about streams groups.

use super::make::*;
use super::script::{Script, wait_until};
use kafka_protocol::protocol::StrBytes;
use minikafka_server::kafka::messages::streams::*;

fn own(name: &StrBytes, ending: &str) -> TopicInfo {
    TopicInfo { name: text(&format!("{name}-{ending}")), replication_factor: 1, ..Default::default() }
}

/// It repartitions `filled` into a store.
fn join(group: &StrBytes) -> StreamsGroupHeartbeatRequest {
    let first = GivenSubtopology {
        subtopology_id: text("0"),
        source_topics: vec![text("filled")],
        repartition_sink_topics: vec![own(group, "moved").name],
        ..Default::default()
    };
    let second = GivenSubtopology {
        subtopology_id: text("1"),
        repartition_source_topics: vec![own(group, "moved")],
        state_changelog_topics: vec![own(group, "store")],
        ..Default::default()
    };
    StreamsGroupHeartbeatRequest {
        rebalance_timeout_ms: 60_000,
        topology: Some(GivenTopology { epoch: 0, subtopologies: vec![first, second] }),
        active_tasks: Some(Vec::new()),
        standby_tasks: Some(Vec::new()),
        warmup_tasks: Some(Vec::new()),
        process_id: Some(text("p")),
        client_tags: Some(Vec::new()),
        ..beat(group, 0)
    }
}

fn beat(group: &StrBytes, member_epoch: i32) -> StreamsGroupHeartbeatRequest {
    StreamsGroupHeartbeatRequest { group_id: group.clone(), member_id: text("m"), member_epoch, ..Default::default() }
}

/// Its one member has all four tasks.
fn running(script: &mut Script) -> StrBytes {
    let group = script.group().0;
    let mut request = join(&group);
    wait_until("given tasks", || {
        let answer = script.admin.call(0, &request);
        assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
        request = beat(&group, answer.member_epoch);
        answer.active_tasks.is_some_and(|tasks| tasks.len() == 2)
    });
    group
}

fn part(request: &mut StreamsGroupHeartbeatRequest, place: usize) -> &mut GivenSubtopology {
    &mut request.topology.as_mut().unwrap().subtopologies[place]
}

pub fn ask(script: &mut Script) {
    type Edit = fn(&mut StreamsGroupHeartbeatRequest);
    let joins: [(&str, Edit); 8] = [
        ("a missing source", |request| part(request, 0).source_topics = vec![text("unknown")]),
        ("no topology", |request| request.topology = None),
        ("no timeout", |request| request.rebalance_timeout_ms = -1),
        ("only active tasks", |request| request.standby_tasks = None),
        ("a pattern", |request| part(request, 0).source_topic_regex = vec![text("f.*")]),
        ("a changelog with a size", |request| part(request, 1).state_changelog_topics[0].partitions = 2),
        ("a bad name", |request| part(request, 0).source_topics = vec![text("a b")]),
        ("an internal topic", |request| part(request, 0).source_topics = vec![text("__consumer_offsets")]),
    ];
    for (case, edit) in joins {
        script.case(&format!("joining with {case}"), |script, _| {
            let mut request = join(&script.group().0);
            edit(&mut request);
            request
        });
    }
    for epoch in [-1, -2, 99] {
        script.newest(&format!("a member in epoch {epoch}"), |script, _| beat(&running(script), epoch));
    }
    script.newest("joining a group with members", |script, _| join(&script.synced(None).group.0));
    let describe = |group| StreamsGroupDescribeRequest { group_ids: vec![group], ..Default::default() };
    script.case("an unknown group", |script, _| describe(script.group().0));
    script.case("a classic group", |script, _| describe(script.group_with_offset().0));
    script.case("a running application", |script, _| describe(running(script)));
}
