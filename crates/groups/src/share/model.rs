//! A queue beside a model that keeps one entry for each record, under random calls.

use super::acquisition::Acquisition;
use super::queue::{Queue, Rules};
use minikafka_types::Millis;
use minikafka_types::api::{Acknowledgement, Verdict};
use minikafka_types::internal::{FetchableOffsets, QueueCall, QueueWork};

const MEMBERS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Available,
    Held { by: &'static str, until: Millis },
    Dead,
    Done,
}

#[derive(Clone, Copy, Debug)]
struct Record {
    deliveries: u32,
    fate: Fate,
}

impl Record {
    fn is_held_by(&self, member: &str) -> bool {
        matches!(self.fate, Fate::Held { by, .. } if by == member)
    }
}

struct Model {
    rules: Rules,
    /// By offset, all that were ever taken or trimmed.
    records: Vec<Record>,
}

impl Model {
    fn given_up(&self) -> Fate {
        if self.rules.has_dead_letters { Fate::Dead } else { Fate::Done }
    }

    fn edit(&mut self, applies: impl Fn(&Record) -> bool, fate: Fate) {
        self.records.iter_mut().filter(|record| applies(record)).for_each(|record| record.fate = fate);
    }

    fn start(&self) -> usize {
        self.records.iter().take_while(|record| record.fate == Fate::Done).count()
    }

    fn unfinished(&self) -> usize {
        self.records.iter().filter(|record| record.fate != Fate::Done).count()
    }

    /// Says whether it counts.
    fn acknowledge(&mut self, member: &'static str, given: &Acknowledgement, now: Millis) -> bool {
        let fate = match given.verdict() {
            Verdict::Release => Fate::Available,
            Verdict::Reject => self.given_up(),
            Verdict::Renew => Fate::Held { by: member, until: now + self.rules.lock_ms },
            Verdict::Accept | Verdict::Unknown => Fate::Done,
        };
        let Some(records) = self.records.get_mut(given.first_offset as usize..=given.last_offset as usize) else {
            return false;
        };
        if !records.iter().all(|record| record.is_held_by(member) || record.fate == Fate::Done) {
            return false;
        }
        records.iter_mut().filter(|record| record.is_held_by(member)).for_each(|record| record.fate = fate);
        true
    }

    /// The offsets that a fetch gets, each with its count of deliveries.
    fn take(&mut self, member: &'static str, log: &FetchableOffsets, room: usize, now: Millis) -> Vec<(i64, u32)> {
        let start = log.start_offset as usize;
        self.records.resize(self.records.len().max(start), Record { deliveries: 0, fate: Fate::Done });
        self.records[..start].iter_mut().for_each(|record| record.fate = Fate::Done);

        let is_last_try = |offset: &usize| self.records[*offset].deliveries + 1 >= self.rules.delivery_limit;
        let again =
            Vec::from_iter((0..self.records.len()).filter(|offset| self.records[*offset].fate == Fate::Available));
        let free_locks = self.rules.max_locks as usize - self.unfinished();
        let fresh = (self.records.len()..log.end_offset as usize).take(free_locks);
        let taken = match again.first().filter(|first| is_last_try(first)) {
            Some(alone) => vec![*alone],
            None => again.iter().copied().filter(|offset| !is_last_try(offset)).chain(fresh).take(room).collect(),
        };
        let hold = |offset: usize| {
            self.records.resize(self.records.len().max(offset + 1), Record { deliveries: 0, fate: Fate::Available });
            let record = &mut self.records[offset];
            *record = Record {
                deliveries: record.deliveries + 1,
                fate: Fate::Held { by: member, until: now + self.rules.lock_ms },
            };
            (offset as i64, record.deliveries)
        };
        taken.into_iter().map(hold).collect()
    }
}

struct Trial {
    random: fastrand::Rng,
    queue: Queue,
    model: Model,
    log: FetchableOffsets,
    now: Millis,
}

impl Trial {
    /// Never one that rejects a dead record again, which is allowed only if it died of a rejection.
    fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        let first = self.random.usize(self.model.start().saturating_sub(1)..=self.model.records.len());
        let last = first + self.random.usize(..3);
        let verdict = self.random.choice([Verdict::Accept, Verdict::Release, Verdict::Reject, Verdict::Renew])?;
        let has_dead = self.model.records.iter().take(last + 1).skip(first).any(|record| record.fate == Fate::Dead);
        let given = Acknowledgement { first_offset: first as i64, last_offset: last as i64, verdict: verdict.into() };
        Some(given).filter(|_| verdict != Verdict::Reject || !has_dead)
    }

    fn call(&mut self) {
        let member = MEMBERS[self.random.usize(..MEMBERS.len())];
        let work = QueueWork {
            acknowledgements: self.acknowledgement().into_iter().collect(),
            release_rest: self.random.u8(..8) == 0,
            fetchable: Some(self.log).filter(|_| self.random.u8(..3) == 0),
            ..Default::default()
        };
        let call = QueueCall { member_id: member.into(), max_records: self.random.u32(1..8), ..Default::default() };
        let rules = self.model.rules;
        let outcome = Acquisition::new(&call, &rules, self.now).unwrap().work_on(&mut self.queue, &work);

        let is_accepted = work.acknowledgements.iter().all(|given| self.model.acknowledge(member, given, self.now));
        assert_eq!(outcome.refusal.is_none(), is_accepted, "{work:?}");
        self.model.edit(|record| work.release_rest && record.is_held_by(member), Fate::Available);
        let is_exhausted =
            |record: &Record| record.fate == Fate::Available && record.deliveries >= rules.delivery_limit;
        self.model.edit(is_exhausted, self.model.given_up());
        let expected = work.fetchable.map(|log| self.model.take(member, &log, call.max_records as usize, self.now));
        let delivered = outcome
            .deliveries
            .iter()
            .flat_map(|run| (run.first_offset..run.end_offset).map(|offset| (offset, run.count)));
        assert_eq!(Vec::from_iter(delivered), expected.unwrap_or_default());
    }

    fn pass_time(&mut self) {
        self.now += self.random.u64(..600);
        self.queue.expire_locks(self.now);
        let now = self.now;
        self.model.edit(|record| matches!(record.fate, Fate::Held { until, .. } if now >= until), Fate::Available);
    }

    fn change_coordinator(&mut self) {
        self.queue = Queue::restored(self.queue.stored(), self.now);
        for record in &mut self.model.records {
            if let Fate::Held { until, .. } = &mut record.fate {
                *until = self.now + self.model.rules.lock_ms;
            }
        }
    }

    fn bury(&mut self) {
        let dead = Vec::from_iter(self.queue.dead().flat_map(|(run, _)| run.first_offset..run.end_offset));
        let expected = (0..).zip(&self.model.records).filter(|(_, record)| record.fate == Fate::Dead);
        assert_eq!(dead, Vec::from_iter(expected.map(|(offset, _)| offset)));
        self.queue.bury(0..i64::MAX);
        self.model.edit(|record| record.fate == Fate::Dead, Fate::Done);
    }

    fn step(&mut self) {
        match self.random.u8(..20) {
            0..3 => self.log.end_offset += self.random.i64(0..7),
            3 => self.log.start_offset = self.log.end_offset.min(self.log.start_offset + self.random.i64(0..3)),
            4 | 5 => self.pass_time(),
            6 => self.change_coordinator(),
            7 => self.bury(),
            _ => self.call(),
        }
        let start = self.model.start();
        assert_eq!(self.queue.start(), start as i64);
        assert_eq!(self.queue.settled(), (self.model.records.len() - start - self.model.unfinished()) as i64);
    }
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let rules = Rules {
        lock_ms: 1000,
        delivery_limit: random.u32(2..5),
        max_locks: random.i64(4..20),
        has_dead_letters: random.bool(),
        may_renew: true,
    };
    let mut trial = Trial {
        random,
        queue: Queue::beginning_at("t".into(), 0, &[]),
        model: Model { rules, records: Vec::new() },
        log: FetchableOffsets::default(),
        now: 0,
    };
    for _ in 0..400 {
        trial.step();
    }
    assert!(trial.model.start() > 10, "the run of seed {seed} got nowhere");
}

#[test]
fn a_queue_does_what_a_table_of_its_records_would() {
    use minikafka_types::guards::{Guard, proven_by};
    proven_by(Guard::KeepUnaccepted, "assertion", || (0..200).for_each(run));
}
