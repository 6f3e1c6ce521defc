//! Members of both protocols come and go at random.

use super::*;
use crate::consumer_protocol::{MAX_ITEMS, assignment, classic_partitions};
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Eager,
    Cooperative,
    New,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Joins,
    Waits,
    Syncs,
    Reads,
}

struct Client {
    id: String,
    is_known: bool,
    style: Style,
    stage: Stage,
    epoch: i32,
    owned: Vec<TopicPartition>,
    /// What it has to assign, as a leader.
    by_member: Vec<(String, bytes::Bytes)>,
}

#[derive(Default)]
struct Play {
    coordinator: Coordinator,
    clients: Vec<Client>,
    started: u64,
}

fn partition(partition: i32) -> TopicPartition {
    TopicPartition { topic: "t".into(), partition, topic_id: 1 }
}

impl Play {
    fn start(&mut self, style: Style) {
        self.started += 1;
        let id = self.started.to_string();
        self.clients.push(Client {
            id,
            is_known: false,
            style,
            stage: Stage::Joins,
            epoch: 0,
            owned: Vec::new(),
            by_member: Vec::new(),
        });
    }

    fn stop(&mut self, place: usize) {
        let client = self.clients.remove(place);
        let _ = self.coordinator.leave("g", &client.id, None, "", at(0));
        self.hear();
    }

    /// As a cooperative leader does, it gives away nothing that somebody still has.
    fn assign(&self, joined: &Joined) -> Vec<(String, bytes::Bytes)> {
        let share = |(rank, (id, ..)): (usize, &(String, _, _))| {
            let is_free =
                |index: &i32| self.clients.iter().all(|one| one.id == *id || !one.owned.contains(&partition(*index)));
            let own = (0..12).filter(|index| *index as usize % joined.members.len() == rank).filter(is_free);
            (id.clone(), assignment(&Vec::from_iter(own.map(partition))))
        };
        joined.members.iter().enumerate().map(share).collect()
    }

    fn hear(&mut self) {
        for (ticket, reply) in std::mem::take(&mut self.coordinator.effects.replies) {
            let by_member = if let Ok(Reply::Joined(joined)) = &reply { self.assign(joined) } else { Vec::new() };
            let Some(client) = self.clients.iter_mut().find(|client| client.id == ticket.to_string()) else { continue };
            client.stage = match reply {
                Ok(Reply::Joined(joined)) => {
                    client.epoch = joined.generation;
                    client.by_member = by_member;
                    Stage::Syncs
                }
                Ok(Reply::Synced { assignment, .. }) => {
                    let given = classic_partitions(&assignment, &Cell::new(MAX_ITEMS));
                    let before =
                        std::mem::replace(&mut client.owned, given.iter().map(|at| partition(at.partition)).collect());
                    if before.iter().all(|at| client.owned.contains(at)) { Stage::Reads } else { Stage::Joins }
                }
                Err(error) if error.code == Code::RebalanceInProgress => Stage::Joins,
                other => panic!("{other:?}"),
            };
        }
    }

    fn step(&mut self, place: usize) {
        let Self { coordinator, clients, .. } = self;
        let client = &mut clients[place];
        let ticket = client.id.parse().unwrap();
        let sender = Sender { member: &client.id, instance: None, generation: client.epoch };
        match (client.style, client.stage) {
            (Style::New, _) => {
                let reader = beat(
                    coordinator,
                    ticket as usize,
                    &Reader { epoch: client.epoch, owned: client.owned.clone(), has_reported: false },
                    0,
                )
                .unwrap();
                (client.epoch, client.owned) = (reader.epoch, reader.owned);
            }
            (style, Stage::Joins) => {
                client.owned.retain(|_| style == Style::Cooperative);
                let owned = assignment(&client.owned);
                let metadata = [&[0, 1, 0, 0, 0, 1, 0, 1, b't', 0, 0, 0, 0], &owned[2..]].concat().into();
                let profile = Profile {
                    id: if std::mem::replace(&mut client.is_known, true) { client.id.clone() } else { String::new() },
                    session_timeout_ms: 5000,
                    rebalance_timeout_ms: 5000,
                    ..Default::default()
                };
                let fresh_id = client.id.clone();
                let join = Join {
                    profile,
                    protocols: vec![Protocol { name: "range".into(), metadata }],
                    protocol_type: "consumer".into(),
                    fresh_id,
                    can_retry: false,
                    can_skip_assignment: false,
                    reason: String::new(),
                };
                client.stage = Stage::Waits;
                coordinator.join("g", join, &AROUND, ticket, at(0));
            }
            (_, Stage::Syncs) => {
                client.stage = Stage::Waits;
                let given = Assignments { by_member: std::mem::take(&mut client.by_member), ..Default::default() };
                coordinator.sync("g", &sender, given, ticket, at(0));
            }
            (_, Stage::Reads) => match coordinator.classic_heartbeat("g", &sender, &AROUND, at(0)) {
                Err(error) if error.code == Code::RebalanceInProgress => client.stage = Stage::Joins,
                outcome => outcome.unwrap(),
            },
            (_, Stage::Waits) => {}
        }
        self.hear();
        let owned = Vec::from_iter(self.clients.iter().flat_map(|client| &client.owned).map(|at| at.partition));
        assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "a partition has two readers");
    }

    fn settle(&mut self) -> GroupInfo {
        for place in (0..self.clients.len()).cycle().take(30 * self.clients.len()) {
            self.step(place);
        }
        let loads = Vec::from_iter(self.clients.iter().map(|client| client.owned.len()));
        assert!(
            loads.iter().sum::<usize>() == 12 && loads.iter().all(|load| *load <= 12usize.div_ceil(loads.len())),
            "{loads:?}"
        );
        self.coordinator.describe("g", &lookup).unwrap()
    }
}

#[test]
fn a_group_changes_its_protocol_and_back_and_no_partition_ever_has_two_readers() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let classic = if random.bool() { Style::Eager } else { Style::Cooperative };
        let mut play = Play::default();
        for _ in 0..3 {
            play.start(classic);
        }
        assert!(play.settle().classic);
        for style in [Style::New, classic] {
            for _ in 0..3 {
                play.stop(0);
                play.start(style);
                for _ in 0..random.usize(..20) {
                    play.step(random.usize(..3));
                }
            }
            let group = play.settle();
            assert_eq!((group.classic, &group.state[..]), (style != Style::New, "Stable"), "seed {seed}");
        }
    }
}

#[test]
fn members_do_not_mix_against_the_policy() {
    let limits = Limits { migration: Migration { up: false, down: true }, ..Limits::default() };
    let coordinator = &mut Coordinator::new(limits);
    join(coordinator, "a", false, None, 0);
    let topics = Some(TopicNames::default());
    let request = GroupHeartbeatRequest { group: "g".into(), member_id: "b".into(), topics, ..Default::default() };
    let refusal = coordinator.heartbeat(request, &AROUND, at(0)).unwrap_err();
    assert_eq!(refusal.code, Code::InconsistentGroupProtocol);
}
