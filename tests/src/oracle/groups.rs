//! Questions about groups and their offsets.

use super::make::*;
use super::script::{Member, Script, commit, join, sync};
use kafka_protocol::messages::*;

pub fn fetch_offsets(group: &GroupId, topic: Option<&str>, version: i16) -> OffsetFetchRequest {
    let mut request = OffsetFetchRequest::default();
    if version < 8 {
        request.group_id = group.clone();
        request.topics = match topic {
            Some(topic) => Some(list![{ name: name(topic), partition_indexes: vec![0, 1, 2] }]),
            None => None,
        };
    } else {
        request.groups = list![{ group_id: group.clone(), topics: None }];
        if let Some(topic) = topic {
            request.groups[0].topics = Some(list![{ name: name(topic), partition_indexes: vec![0, 1, 2] }]);
        }
    }
    request
}

pub fn delete_offset(group: &GroupId, topic: &str, partition: i32) -> OffsetDeleteRequest {
    message!(OffsetDeleteRequest {
        group_id: group.clone(),
        topics: list![{ name: name(topic), partitions: list![{ partition_index: partition }] }]
    })
}

pub fn beat(group: &GroupId, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let joins = epoch == 0;
    message!(ConsumerGroupHeartbeatRequest {
        group_id: group.clone(),
        member_id: text(member),
        member_epoch: epoch,
        rebalance_timeout_ms: if joins { 60_000 } else { -1 },
        subscribed_topic_names: joins.then(|| vec![name("filled")]),
        topic_partitions: joins.then(Vec::new),
    })
}

/// The only member of a group in which the server assigns.
fn assigned(script: &mut Script) -> Member {
    let group = script.group();
    let joined = script.admin.call(1, &beat(&group, "m", 0));
    assert_eq!(joined.error_code, 0);
    Member { group, id: text("m"), generation: joined.member_epoch }
}

type Prepare = fn(&mut Script) -> Member;

fn outside(group: GroupId) -> Member {
    Member { group, id: text(""), generation: -1 }
}

/// The states that a group and the one who asks about it can be in.
const SITUATIONS: [(&str, Prepare); 12] = [
    ("a member", |script| script.synced(None)),
    ("a member before its assignment", |script| script.joined(None)),
    ("a member of a later generation", |script| Member { generation: 7, ..script.synced(None) }),
    ("a member without a generation", |script| Member { generation: -1, ..script.synced(None) }),
    ("an unknown member", |script| Member { id: text("nobody"), ..script.synced(None) }),
    ("an outsider", |script| outside(script.synced(None).group)),
    ("a member that the server assigns to", assigned),
    ("an empty group", |script| outside(script.group_with_offset())),
    ("a member of an empty group", |script| Member {
        group: script.group_with_offset(),
        id: text("nobody"),
        generation: 1,
    }),
    ("an unknown group", |script| outside(script.group())),
    ("a member of an unknown group", |script| Member { group: script.group(), id: text("nobody"), generation: 1 }),
    ("no group", |_| outside(group(""))),
];

/// This comes first, while there are few groups.
pub fn ask_about_all(script: &mut Script) {
    script.case("all", |_, _| ListGroupsRequest::default());
    script.case("stable ones", |_, _| message!(ListGroupsRequest { states_filter: vec![text("stable")] }));
    script.case("classic ones", |_, _| message!(ListGroupsRequest { types_filter: vec![text("Classic")] }));
}

pub fn prepare(script: &mut Script) {
    script.synced(None);
    script.group_with_offset();
    assigned(script);
}

pub fn ask(script: &mut Script) {
    for (key, kind) in [("g", 0), ("", 0), ("g", 9)] {
        script.case(&format!("{key:?} of type {kind}"), |_, version| {
            message!(FindCoordinatorRequest {
                key: when(version < 4, text(key)),
                coordinator_keys: when(version >= 4, vec![text(key)]),
                key_type: kind
            })
        });
    }
    for (case, prepare) in SITUATIONS {
        in_situation(script, case, prepare);
    }
    joining(script);
    assigning(script);
    offsets(script);
}

fn in_situation(script: &mut Script, case: &str, prepare: Prepare) {
    script.case(case, |script, _| sync(&prepare(script)));
    script.case(case, |script, _| {
        let Member { group, id, generation } = prepare(script);
        message!(HeartbeatRequest { group_id: group, member_id: id, generation_id: generation })
    });
    script.case(case, |script, version| {
        let Member { group, id, .. } = prepare(script);
        let mut request = message!(LeaveGroupRequest { group_id: group, member_id: when(version < 3, id.clone()) });
        if version >= 3 {
            request.members = list![{ member_id: id.clone() }];
        }
        request
    });
    script.case(case, |script, _| {
        let Member { group, id, generation } = prepare(script);
        commit(&group, &name("filled"), 0, 5).with_member_id(id).with_generation_id_or_member_epoch(generation)
    });
    if case.contains("member of") || case.contains("generation") || case.contains("unknown member") {
        return;
    }
    script.case(case, |script, version| fetch_offsets(&prepare(script).group, Some("filled"), version));
    script.case(case, |script, _| delete_offset(&prepare(script).group, "filled", 0));
    script.case(case, |script, _| message!(DeleteGroupsRequest { groups_names: vec![prepare(script).group] }));
    script.case(case, |script, version| {
        message!(DescribeGroupsRequest {
            groups: vec![prepare(script).group],
            include_authorized_operations: version >= 3
        })
    });
    script.case(case, |script, _| {
        message!(ConsumerGroupDescribeRequest {
            group_ids: vec![prepare(script).group],
            include_authorized_operations: true
        })
    });
}

fn joining(script: &mut Script) {
    script.case("a new group", |script, _| join(&script.group(), ""));
    script.case("no group", |_, _| join(&group(""), ""));
    script.case("an unknown member", |script, _| join(&script.synced(None).group, "nobody"));
    script.case("a member of an unknown group", |script, _| join(&script.group(), "nobody"));
    script.case("the leader again", |script, _| {
        let member = script.synced(None);
        join(&member.group, &member.id)
    });
    script.case("a short session", |script, _| join(&script.group(), "").with_session_timeout_ms(5));
    script.case("a long session", |script, _| join(&script.group(), "").with_session_timeout_ms(1_800_001));
    script.case("no protocol", |script, _| join(&script.group(), "").with_protocols(Vec::new()));
    script.case("no protocol type", |script, _| join(&script.group(), "").with_protocol_type(text("")));
    script.case("another protocol type", |script, _| {
        join(&script.synced(None).group, "").with_protocol_type(text("connect"))
    });
    let instance = || Some(text("one"));
    script.case("a static member", |script, _| join(&script.group(), "").with_group_instance_id(instance()));
    script.case("a static leader that is back", |script, _| {
        join(&script.synced(Some("one")).group, "").with_group_instance_id(instance())
    });
    script.case("a static member's double", |script, _| {
        join(&script.synced(Some("one")).group, "nobody").with_group_instance_id(instance())
    });
    script.case("an unknown instance", |script, _| {
        let Member { group, id, generation } = script.synced(None);
        message!(HeartbeatRequest {
            group_id: group,
            member_id: id,
            generation_id: generation,
            group_instance_id: instance()
        })
    });
    script.case("by instance", |script, _| {
        message!(LeaveGroupRequest {
            group_id: script.synced(Some("one")).group,
            members: list![{ group_instance_id: instance() }]
        })
    });
    script.newest("no protocol", |script, _| sync(&script.joined(None)).with_protocol_name(None));
    script.newest("another protocol", |script, _| sync(&script.joined(None)).with_protocol_name(Some(text("sticky"))));
    script.newest("another protocol type", |script, _| {
        sync(&script.joined(None)).with_protocol_type(Some(text("connect")))
    });
}

fn assigning(script: &mut Script) {
    type Edit = fn(&mut ConsumerGroupHeartbeatRequest);
    let joins: [(&str, Edit); 11] = [
        ("a join", |_| ()),
        ("a join without an id", |request| request.member_id = text("")),
        ("a join without a group", |request| request.group_id = group("")),
        ("a join without topics", |request| request.subscribed_topic_names = None),
        ("a join without a timeout", |request| request.rebalance_timeout_ms = -1),
        ("a join without its partitions", |request| request.topic_partitions = None),
        ("a join with an empty instance", |request| request.instance_id = Some(text(""))),
        ("a join with an empty rack", |request| request.rack_id = Some(text(""))),
        ("a join with an unknown assignor", |request| request.server_assignor = Some(text("dice"))),
        ("a join with a bad pattern", |request| request.subscribed_topic_regex = Some(text("("))),
        ("a join for an unknown topic", |request| request.subscribed_topic_names = Some(vec![name("unknown")])),
    ];
    for (case, edit) in joins {
        script.case(case, |script, _| {
            let mut request = beat(&script.group(), "m", 0);
            edit(&mut request);
            request
        });
    }
    script.case("a beat", |script, _| {
        let member = assigned(script);
        beat(&member.group, "m", member.generation)
    });
    for (member, epoch) in [("m", 9), ("m", -1), ("m", -2), ("m", -3), ("nobody", 1), ("nobody", -1)] {
        script.case(&format!("{member} in epoch {epoch}"), |script, _| beat(&assigned(script).group, member, epoch));
    }
    script.case("a member of an unknown group", |script, _| beat(&script.group(), "m", 1));
    script.case("a later member epoch", |script, _| {
        commit(&assigned(script).group, &name("filled"), 0, 5)
            .with_member_id(text("m"))
            .with_generation_id_or_member_epoch(9)
    });
    for member in ["m", "nobody"] {
        script.newest(&format!("{member} in a later epoch"), |script, version| {
            let mut request = fetch_offsets(&assigned(script).group, None, version);
            request.groups[0].member_id = Some(text(member));
            request.groups[0].member_epoch = 9;
            request
        });
    }
}

fn offsets(script: &mut Script) {
    for (topic, partition, offset) in [("unknown", 0, 1), ("filled", 2, 1), ("filled", 0, -5)] {
        script.case(&format!("{offset} in {topic}/{partition}"), |script, _| {
            commit(&script.group(), &name(topic), partition, offset)
        });
    }
    script.case("long metadata", |script, _| {
        let mut request = commit(&script.group(), &name("filled"), 0, 1);
        request.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
        request
    });
    script.case("all", |script, version| {
        fetch_offsets(&script.group_with_offset(), (version < 2).then_some("filled"), version)
    });
    script.case("an unknown topic", |script, version| {
        fetch_offsets(&script.group_with_offset(), Some("unknown"), version)
    });
    script.case("with an epoch and metadata", |script, version| {
        let group = script.group();
        let mut request = commit(&group, &name("filled"), 1, 3);
        request.topics[0].partitions[0].committed_leader_epoch = 2;
        request.topics[0].partitions[0].committed_metadata = Some(text("note"));
        script.admin.call(8, &request);
        fetch_offsets(&group, Some("filled"), version)
    });
    for (topic, partition) in [("filled", 1), ("filled", 2), ("unknown", 0)] {
        script.case(&format!("{topic}/{partition}"), |script, _| {
            delete_offset(&script.group_with_offset(), topic, partition)
        });
    }
}
