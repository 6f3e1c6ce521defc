//! Runs the scenarios in `scripts/`. `UPDATE_GOLDENFILES=1` writes their output anew, to be read before it is committed.
//!
//! A log is shown as its first offset and the leader epoch of each record: `5:[0 0 2]`.

use minikafka_replica::*;
use minikafka_types::guards::{Guard, without};
use minikafka_types::internal::{replica_chunk::Content, *};
use minikafka_types::{BrokerEpoch, LeaderEpoch, Millis, NodeId, Offset};
use std::collections::{BTreeMap, VecDeque};
use std::error::Error;

const MIN_ISR: usize = 2;
const MAX_LAG_MS: Millis = 1000;
/// More exchanges than any scenario needs.
const MAX_TRIPS: usize = 5;
const GUARDS: [Guard; 3] = [Guard::TruncateByEpoch, Guard::StepBackToCommonEpoch, Guard::RestartPastLeader];

#[derive(goldenscript::Command)]
enum Command {
    /// Gives a broker a log. Records before `first` have been deleted.
    Log {
        broker: NodeId,
        #[arg(optional)]
        epochs: Vec<LeaderEpoch>,
        #[arg(key, optional)]
        first: Offset,
    },
    /// The controller names a leader, with the other members of the ISR.
    Elect {
        leader: NodeId,
        #[arg(optional)]
        others: Vec<NodeId>,
        #[arg(key)]
        epoch: LeaderEpoch,
    },
    Append(usize),
    /// A follower tells the leader its position.
    Report(NodeId),
    /// The leader puts its next chunk on the wire.
    Send(NodeId),
    /// The oldest chunk on the wire arrives.
    Deliver(NodeId),
    /// Report, send and deliver, until nothing is left to say.
    Sync {
        follower: NodeId,
        #[arg(key)]
        without: Option<String>,
    },
    FillDisk(NodeId),
    /// Time passes, and the leader reviews the ISR.
    Review(#[arg(key = "after_ms", optional)] Millis),
    /// The controller confirms the leader's proposal.
    Confirm,
    Show,
}

#[derive(Default)]
struct Log {
    first: Offset,
    records: Vec<LeaderEpoch>,
    high_watermark: Offset,
    derived: DerivedState,
}

impl Log {
    fn end(&self) -> Offset {
        self.first + self.records.len() as i64
    }

    fn push(&mut self, epoch: LeaderEpoch) {
        self.derived.epochs.observe(epoch, self.end());
        self.records.push(epoch);
    }

    fn view(&self) -> LogView<'_> {
        LogView {
            first_stored: self.first,
            marks: Marks { start: self.first, high_watermark: self.high_watermark, all_compacted_to: Offset::ZERO },
            compacted_to: Offset::ZERO,
            saved_start: self.first,
            safe_end: self.end(),
            end: self.end(),
            first_cached: None,
            derived: &self.derived,
            condition: LogCondition::Sound,
        }
    }

    fn repair(&mut self, repair: Repair) -> String {
        match repair {
            Repair::TruncateTo(offset) => {
                self.records.truncate((offset - self.first) as usize);
                self.derived.truncate(offset);
                self.high_watermark = self.high_watermark.min(offset);
                format!("truncates to {offset}")
            }
            Repair::RestartAt { offset, snapshot } => {
                assert_eq!(self.records, []);
                let derived = DerivedState::from_snapshot(snapshot);
                *self = Self { first: offset, records: Vec::new(), high_watermark: offset, derived };
                format!("restarts at {offset}")
            }
        }
    }
}

impl std::fmt::Display for Log {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let records: Vec<_> = self.records.iter().map(LeaderEpoch::to_string).collect();
        write!(out, "{}:[{}]", self.first, records.join(" "))
    }
}

#[derive(Default)]
struct Cluster {
    partition: Partition,
    logs: BTreeMap<NodeId, Log>,
    leader: Option<Leader>,
    followers: BTreeMap<NodeId, Follower>,
    wires: BTreeMap<NodeId, VecDeque<ReplicaChunk>>,
    full: Vec<NodeId>,
    proposal: Vec<NodeId>,
    now: Millis,
    output: Vec<String>,
}

fn stream(follower: NodeId) -> Stream {
    Stream { number: follower.0 as u64, follower, broker_epoch: BrokerEpoch(1) }
}

impl Cluster {
    fn leading(&mut self) -> (&mut Leader, &mut Log) {
        (self.leader.as_mut().unwrap(), self.logs.get_mut(&self.partition.leader.unwrap()).unwrap())
    }

    fn elect(&mut self, id: NodeId, others: &[NodeId], leader_epoch: LeaderEpoch) {
        let replicas = self.logs.keys().copied().collect();
        let isr = [&[id], others].concat();
        self.partition = Partition { leader: Some(id), leader_epoch, replicas, isr, ..Default::default() };
        self.leader = Some(Leader::new(id, &self.partition, MIN_ISR, self.logs[&id].end(), self.now));
        for other in self.logs.keys().filter(|other| **other != id) {
            let last_round = self.followers.get(other).map(Follower::round).unwrap_or_default();
            self.followers.insert(*other, Follower::new(&self.partition, last_round));
        }
    }

    fn advance(&mut self) {
        let (leader, log) = self.leading();
        if let Some(committed) = leader.committed(log.end()).filter(|committed| *committed > log.high_watermark) {
            log.high_watermark = committed;
            self.output.push(format!("the leader commits up to {committed}"));
        }
    }

    fn report(&mut self, id: NodeId) {
        let position = self.followers.get_mut(&id).unwrap().position(&self.logs[&id].view()).unwrap();
        if position.restart {
            let ReplicaPosition { round, end_offset, last_epoch, .. } = position;
            self.output.push(format!("{id} asks in round {round}: my log ends at {end_offset}, in epoch {last_epoch}"));
        }
        let now = self.now;
        let (leader, log) = self.leading();
        if leader.on_position(stream(id), position, &log.view(), now).unwrap().advance {
            self.advance();
        }
    }

    fn send(&mut self, id: NodeId) {
        let (leader, log) = self.leading();
        let chunk = match leader.next_send(stream(id), &log.view(), Carrying::All) {
            Sending::Nothing | Sending::Later => return,
            Sending::Ready(chunk) => chunk,
            Sending::Batches { chunk, offsets, .. } => {
                leader.on_sent(stream(id), offsets.end);
                let records = log.records[(offsets.start - log.first) as usize..].iter().map(|epoch| epoch.0 as u8);
                ReplicaChunk { content: Some(Content::Batches(records.collect())), ..chunk }
            }
        };
        self.wires.entry(id).or_default().push_back(chunk);
    }

    fn deliver(&mut self, id: NodeId) {
        let chunk = self.wires.entry(id).or_default().pop_front().unwrap();
        let news = match &chunk.content {
            Some(Content::Batches(records)) => format!("records {:?}", &records[..]),
            Some(Content::Diverging(end)) => format!("\"my epoch {} ends at {}\"", end.epoch, end.offset),
            Some(Content::Reset(reset)) => format!("\"my log begins at {}\"", reset.offset),
            _ => format!("high watermark {}", chunk.high_watermark),
        };
        let room = if self.full.contains(&id) { Room::Full } else { Room::Enough };
        let follower = self.followers.get_mut(&id).unwrap();
        let log = self.logs.get_mut(&id).unwrap();
        let deed = match follower.on_chunk(chunk, &log.view(), room) {
            Step::Store { batches, marks } => {
                for epoch in batches.into_iter().flatten() {
                    log.push(LeaderEpoch(epoch.into()));
                }
                log.high_watermark = log.high_watermark.max(marks.high_watermark.min(log.end()));
                format!("has {log}")
            }
            Step::Repair(repair) => {
                follower.on_repaired(follower.round());
                log.repair(repair)
            }
            Step::Ignore => "ignores that".into(),
            Step::Refuse => "hangs up".into(),
            Step::AskAgain => "can do nothing".into(),
        };
        self.output.push(format!("{id} gets {news}, and {deed}"));
    }

    fn sync(&mut self, id: NodeId) {
        for _ in 0..MAX_TRIPS {
            self.report(id);
            self.send(id);
            if self.wires.entry(id).or_default().is_empty() {
                return;
            }
            self.deliver(id);
        }
        self.output.push("and so on".into());
    }

    fn review(&mut self) {
        let now = self.now;
        let full = self.full.clone();
        let peer = |id| Peer { live_epoch: Some(BrokerEpoch(1)), is_full: false, is_copying: !full.contains(&id) };
        let (leader, log) = self.leading();
        let Some(change) = leader.propose(log.high_watermark, MAX_LAG_MS, now, peer) else { return };
        self.proposal = change.isr.iter().map(|member| member.id).collect();
        self.proposal.sort_unstable();
        self.output.push(format!("the leader proposes the ISR {:?}", self.proposal));
    }

    fn confirm(&mut self) {
        self.partition.isr = std::mem::take(&mut self.proposal);
        self.partition.partition_epoch += 1;
        let partition = self.partition.clone();
        let now = self.now;
        let (leader, log) = self.leading();
        leader.update(&partition, MIN_ISR, log.end(), now);
        for follower in self.followers.values_mut() {
            follower.update(&partition);
        }
        self.advance();
    }

    fn append(&mut self, count: usize) {
        let epoch = self.partition.leader_epoch;
        let now = self.now;
        let (leader, log) = self.leading();
        for _ in 0..count {
            log.push(epoch);
        }
        leader.on_append(log.end(), now);
        self.advance();
    }
}

impl goldenscript::Runner for Cluster {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        match command {
            Command::Log { broker, epochs, first } => {
                let mut log = Log::default();
                for epoch in epochs {
                    log.push(*epoch);
                }
                log.records.drain(..first.0 as usize);
                log.derived.epochs.forget_before(*first);
                self.logs.insert(*broker, Log { first: *first, high_watermark: *first, ..log });
            }
            Command::Elect { leader, others, epoch } => self.elect(*leader, others, *epoch),
            Command::Append(count) => self.append(*count),
            Command::Report(id) => self.report(*id),
            Command::Send(id) => self.send(*id),
            Command::Deliver(id) => self.deliver(*id),
            Command::Sync { follower, without: None } => self.sync(*follower),
            Command::Sync { follower, without: Some(name) } => {
                let guard = GUARDS.into_iter().find(|guard| format!("{guard:?}") == *name).ok_or("no such guard")?;
                without(guard, || self.sync(*follower)).map_err(|_| "it panicked")?;
            }
            Command::FillDisk(id) => self.full.push(*id),
            Command::Review(after_ms) => {
                self.now += after_ms;
                self.review();
            }
            Command::Confirm => self.confirm(),
            Command::Show => self.output.extend(self.logs.iter().map(|(id, log)| format!("broker {id}: {log}"))),
        }
        Ok(std::mem::take(&mut self.output).join("\n"))
    }
}

#[test]
fn every_script_gives_its_expected_output() {
    let scripts: Vec<_> = std::fs::read_dir("tests/scripts").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        goldenscript::run(&mut Cluster::default(), script).unwrap();
    }
}
