//! Questions about streams groups.

use super::make::*;
use super::script::{Script, wait_until};
use kafka_protocol::messages::streams_group_heartbeat_request::{Subtopology, TopicInfo, Topology};
use kafka_protocol::messages::{GroupId, StreamsGroupHeartbeatRequest};

fn own(group: &GroupId, ending: &str) -> TopicInfo {
    TopicInfo::default().with_name(name(&format!("{}-{ending}", group.0))).with_replication_factor(1)
}

/// It repartitions `filled` into a store.
fn join(group: &GroupId) -> StreamsGroupHeartbeatRequest {
    let subtopologies: Vec<Subtopology> = list![
        { subtopology_id: text("0"), source_topics: vec![name("filled")], repartition_sink_topics: vec![own(group, "moved").name] },
        {
            subtopology_id: text("1"),
            repartition_source_topics: vec![own(group, "moved")],
            state_changelog_topics: vec![own(group, "store")],
        },
    ];
    beat(group, 0)
        .with_rebalance_timeout_ms(60_000)
        .with_topology(Some(Topology::default().with_subtopologies(subtopologies)))
        .with_active_tasks(Some(Vec::new()))
        .with_standby_tasks(Some(Vec::new()))
        .with_warmup_tasks(Some(Vec::new()))
        .with_process_id(Some(text("p")))
        .with_client_tags(Some(Vec::new()))
}

fn beat(group: &GroupId, epoch: i32) -> StreamsGroupHeartbeatRequest {
    message!(StreamsGroupHeartbeatRequest { group_id: group.clone(), member_id: text("m"), member_epoch: epoch })
}

/// Its one member has all four tasks.
fn running(script: &mut Script) -> GroupId {
    let group = script.group();
    let mut request = join(&group);
    wait_until("given tasks", || {
        let answer = script.admin.call(0, &request);
        assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
        request = beat(&group, answer.member_epoch);
        answer.active_tasks.is_some_and(|tasks| tasks.len() == 2)
    });
    group
}

fn part(request: &mut StreamsGroupHeartbeatRequest, place: usize) -> &mut Subtopology {
    &mut request.topology.as_mut().unwrap().subtopologies[place]
}

pub fn ask(script: &mut Script) {
    type Edit = fn(&mut StreamsGroupHeartbeatRequest);
    let joins: [(&str, Edit); 8] = [
        ("a missing source", |request| part(request, 0).source_topics = vec![name("unknown")]),
        ("no topology", |request| request.topology = None),
        ("no timeout", |request| request.rebalance_timeout_ms = -1),
        ("only active tasks", |request| request.standby_tasks = None),
        ("a pattern", |request| part(request, 0).source_topic_regex = vec![text("f.*")]),
        ("a changelog with a size", |request| part(request, 1).state_changelog_topics[0].partitions = 2),
        ("a bad name", |request| part(request, 0).source_topics = vec![name("a b")]),
        ("an internal topic", |request| part(request, 0).source_topics = vec![name("__consumer_offsets")]),
    ];
    for (case, edit) in joins {
        script.case(&format!("joining with {case}"), |script, _| {
            let mut request = join(&script.group());
            edit(&mut request);
            request
        });
    }
    for epoch in [-1, -2, 99] {
        script.newest(&format!("a member in epoch {epoch}"), |script, _| beat(&running(script), epoch));
    }
    script.newest("joining a group with members", |script, _| join(&script.synced(None).group));
    let describe = |group| message!(StreamsGroupDescribeRequest { group_ids: vec![group] });
    script.case("an unknown group", |script, _| describe(script.group()));
    script.case("a classic group", |script, _| describe(script.group_with_offset()));
    script.case("a running application", |script, _| describe(running(script)));
}
