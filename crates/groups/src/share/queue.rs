//! One partition as a share group sees it: which records are taken, by whom and how often.

use minikafka_types::api::{Acknowledgement, LogLoss, Verdict};
use minikafka_types::internal::{Death, Delivery, FetchableOffsets, StoredQueue, StoredSpan};
use minikafka_types::losses::rewound;
use minikafka_types::when_broken;
use minikafka_types::{Millis, Result, ensure, error};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A group's settings.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lock_ms: Millis,
    pub delivery_limit: u32,
    /// How many records of one partition may be unfinished.
    pub max_locks: i64,
    pub has_dead_letters: bool,
    pub may_renew: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub holder: Arc<str>,
    pub retry_token: u64,
    pub ends_at: Millis,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Available,
    Held(Lock),
    /// It waits to be written to the dead-letter topic.
    Dead(Death),
}

#[derive(Clone, Debug, PartialEq)]
struct Span {
    end: i64,
    deliveries: u32,
    state: State,
}

impl Span {
    fn lock(&self) -> Option<&Lock> {
        if let State::Held(lock) = &self.state { Some(lock) } else { None }
    }

    fn is_held_by(&self, member: &str) -> bool {
        self.lock().is_some_and(|lock| *lock.holder == *member)
    }

    fn in_state(self, state: State) -> Option<Self> {
        Some(Self { state, ..self })
    }

    /// As if it had not been taken the last time.
    fn given_back(self) -> Option<Self> {
        Some(Self { deliveries: self.deliveries.saturating_sub(1), state: State::Available, ..self })
    }

    fn given_up(self, death: Death, rules: &Rules) -> Option<Self> {
        self.in_state(State::Dead(death)).filter(|_| rules.has_dead_letters)
    }
}

/// Records that no member will be given again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GivenUp {
    pub records: u64,
    /// These two are of the first.
    pub offset: i64,
    pub death: Death,
}

const ALL: Range<i64> = 0..i64::MAX;

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub topic: String,
    /// No record from here on has been taken. Any before it that is in no span is done with.
    next: i64,
    /// By first offset.
    spans: BTreeMap<i64, Span>,
    /// What a successor gives the locks.
    lock_ms: Millis,
    /// The leader epoch of the last loss that it has gone back for.
    loss_epoch: i32,
    /// How many partitions the topic had when the group began to read it.
    pub first_partitions: Option<i32>,
    /// Since this was last taken.
    pub given_up: Option<GivenUp>,
    pub used_at: i64,
    /// A mirror has brought it, and no member has come to it yet.
    pub is_followed: bool,
    /// It is not as it was stored.
    pub is_changed: bool,
}

impl Queue {
    /// `offset` is one in the log as it is after `losses`.
    pub fn beginning_at(topic: String, offset: i64, losses: &[LogLoss]) -> Self {
        let loss_epoch = losses.last().map_or(0, |loss| loss.leader_epoch);
        Self {
            topic,
            next: offset,
            spans: BTreeMap::new(),
            lock_ms: 0,
            loss_epoch,
            first_partitions: None,
            given_up: None,
            used_at: 0,
            is_followed: false,
            is_changed: true,
        }
    }

    /// Every lock begins anew.
    pub fn restored(stored: StoredQueue, now: Millis) -> Self {
        let span = |span: StoredSpan| {
            let state = match span.death() {
                Death::None if span.holder.is_empty() => State::Available,
                Death::None => State::Held(Lock {
                    holder: span.holder.into(),
                    retry_token: span.retry_token,
                    ends_at: now.saturating_add(stored.lock_ms),
                }),
                death => State::Dead(death),
            };
            (span.first_offset, Span { end: span.end_offset, deliveries: span.deliveries, state })
        };
        let is_sound = |span: &StoredSpan| {
            when_broken!(KeepUnaccepted => return false);
            (0..span.end_offset).contains(&span.first_offset)
        };
        let spans = stored.spans.into_iter().filter(is_sound).map(span).collect();
        let StoredQueue {
            topic,
            next_offset: next,
            lock_ms,
            loss_epoch,
            first_partitions,
            used_at,
            followed: is_followed,
            ..
        } = stored;
        Self {
            topic,
            next,
            spans,
            lock_ms,
            loss_epoch,
            first_partitions,
            given_up: None,
            used_at,
            is_followed,
            is_changed: false,
        }
    }

    pub fn stored(&mut self) -> StoredQueue {
        self.join_alike();
        let span = |(first, span): (&i64, &Span)| StoredSpan {
            first_offset: *first,
            end_offset: span.end,
            deliveries: span.deliveries,
            holder: span.lock().map_or("", |lock| &lock.holder).into(),
            retry_token: span.lock().map_or(0, |lock| lock.retry_token),
            death: if let State::Dead(death) = span.state { death } else { Death::None }.into(),
        };
        StoredQueue {
            topic: self.topic.clone(),
            next_offset: self.next,
            spans: self.spans.iter().map(span).collect(),
            lock_ms: self.lock_ms,
            loss_epoch: self.loss_epoch,
            first_partitions: self.first_partitions,
            used_at: self.used_at,
            followed: self.is_followed,
        }
    }

    fn join_alike(&mut self) {
        for (first, span) in std::mem::take(&mut self.spans) {
            match self.spans.values_mut().next_back() {
                Some(last) if last.end == first && (last.deliveries, &last.state) == (span.deliveries, &span.state) => {
                    last.end = span.end;
                }
                _ => drop(self.spans.insert(first, span)),
            }
        }
    }

    /// Every record before this is done with.
    pub fn start(&self) -> i64 {
        self.spans.keys().next().copied().unwrap_or(self.next)
    }

    fn unfinished(&self) -> i64 {
        self.spans.iter().map(|(first, span)| span.end - first).sum()
    }

    /// How many records after the start are done with.
    pub fn settled(&self) -> i64 {
        self.next - self.start() - self.unfinished()
    }

    fn split_at(&mut self, offset: i64) {
        if let Some((_, span)) = self.spans.range_mut(..offset).next_back().filter(|(_, span)| span.end > offset) {
            let rest = span.clone();
            span.end = offset;
            self.spans.insert(offset, rest);
        }
    }

    /// Replaces, or with `None` finishes, what `applies` to among `offsets`.
    fn edit(&mut self, offsets: Range<i64>, applies: impl Fn(&Span) -> bool, edit: impl Fn(Span) -> Option<Span>) {
        if offsets.is_empty() {
            return;
        }
        self.split_at(offsets.start);
        self.split_at(offsets.end);
        for (first, span) in Vec::from_iter(self.spans.extract_if(offsets, |_, span| applies(span))) {
            self.spans.extend(edit(span).map(|span| (first, span)));
            self.is_changed = true;
        }
    }

    pub fn release_all_of(&mut self, member: &str) {
        self.edit(ALL, |span| span.is_held_by(member), |span| span.in_state(State::Available));
    }

    pub fn has_expired_locks(&self, now: Millis) -> bool {
        self.spans.values().filter_map(Span::lock).any(|lock| now >= lock.ends_at)
    }

    pub fn expire_locks(&mut self, now: Millis) {
        let is_over = |span: &Span| span.lock().is_some_and(|lock| now >= lock.ends_at);
        self.edit(ALL, is_over, |span| span.in_state(State::Available));
    }

    pub fn give_back(&mut self, member: &str, offsets: Range<i64>) {
        self.edit(offsets, |span| span.is_held_by(member), Span::given_back);
    }

    /// Gives back what an earlier try of the same fetch has taken.
    pub fn undo(&mut self, lock: &Lock) {
        let is_same = |old: &Lock| old.retry_token != 0 && old.retry_token == lock.retry_token;
        self.edit(ALL, |span| span.is_held_by(&lock.holder) && span.lock().is_some_and(is_same), Span::given_back);
    }

    /// For offsets that hold no record, whoever has them by now.
    pub fn finish(&mut self, offsets: Range<i64>) {
        self.edit(offsets, |_| true, |_| None);
    }

    fn check(&self, member: &str, acknowledgement: &Acknowledgement, rules: &Rules) -> Result<()> {
        let Acknowledgement { first_offset: first, last_offset: last, .. } = *acknowledgement;
        let verdict = acknowledgement.verdict();
        ensure!(verdict != Verdict::Unknown, InvalidRequest, "{} is no verdict", acknowledgement.verdict);
        ensure!(
            verdict != Verdict::Renew || rules.may_renew,
            InvalidRecordState,
            "share.renew.acknowledge.enable is off"
        );
        ensure!(last < self.next, InvalidRequest, "offset {last} of {} has not been delivered", self.topic);
        // Those that are done with pass, so that a retry after a lost answer succeeds.
        let mut touched = self.spans.range(..=last).rev().take_while(|(_, span)| span.end > first);
        let is_repeated = |span: &Span| verdict == Verdict::Reject && span.state == State::Dead(Death::Rejected);
        match touched.find(|(_, span)| !span.is_held_by(member) && !is_repeated(span)) {
            None => Ok(()),
            Some((from, _)) => Err(error!(
                InvalidRecordState,
                "the member does not hold offset {} of {}: its lock has run out",
                first.max(*from),
                self.topic
            )),
        }
    }

    /// All of them count, or none.
    pub fn acknowledge(&mut self, member: &str, all: &[Acknowledgement], rules: &Rules, now: Millis) -> Result<()> {
        for acknowledgement in all {
            self.check(member, acknowledgement, rules)?;
        }
        let was_changed = self.is_changed;
        for acknowledgement in all {
            let judge = |span: Span| match acknowledgement.verdict() {
                Verdict::Accept | Verdict::Unknown => None,
                Verdict::Release => span.in_state(State::Available),
                Verdict::Reject => span.given_up(Death::Rejected, rules),
                Verdict::Renew => span.in_state(State::Held(Lock {
                    holder: member.into(),
                    retry_token: 0,
                    ends_at: now + rules.lock_ms,
                })),
            };
            let offsets = acknowledgement.first_offset..acknowledgement.last_offset + 1;
            if acknowledgement.verdict() == Verdict::Reject {
                self.count_given_up(offsets.clone(), |span| span.is_held_by(member), Death::Rejected);
            }
            self.edit(offsets, |span| span.is_held_by(member), judge);
        }
        when_broken!(StoreAcceptance => self.is_changed = false);
        self.is_changed |= was_changed;
        Ok(())
    }

    fn count_given_up(&mut self, offsets: Range<i64>, applies: impl Fn(&Span) -> bool, death: Death) {
        self.split_at(offsets.start);
        self.split_at(offsets.end);
        for (first, span) in self.spans.range(offsets).filter(|(_, span)| applies(span)) {
            let given_up = self.given_up.get_or_insert(GivenUp { records: 0, offset: *first, death });
            given_up.records += (span.end - first) as u64;
        }
    }

    pub fn give_up_exhausted(&mut self, rules: &Rules) {
        let is_exhausted = |span: &Span| span.state == State::Available && span.deliveries >= rules.delivery_limit;
        self.count_given_up(ALL, is_exhausted, Death::DeliveredTooOften);
        self.edit(ALL, is_exhausted, |span| span.given_up(Death::DeliveredTooOften, rules));
    }

    /// Forgets the records that the log has lost, since their offsets now stand for others.
    pub fn rewind(&mut self, losses: &[LogLoss]) {
        let Some(latest) = losses.last().filter(|loss| loss.leader_epoch > self.loss_epoch) else { return };
        self.next = rewound(self.next, self.loss_epoch, losses);
        self.finish(self.next..i64::MAX);
        self.loss_epoch = latest.leader_epoch;
        self.is_changed = true;
    }

    /// Whether `fetchable` is that of a deposed leader, which may still offer what was lost.
    pub fn is_past(&self, fetchable: &FetchableOffsets) -> bool {
        fetchable.leader_epoch.is_some_and(|epoch| epoch < self.loss_epoch)
    }

    /// Forgets what retention has taken.
    pub fn trim(&mut self, start: i64) {
        self.finish(0..start);
        self.is_changed |= self.next < start;
        self.next = self.next.max(start);
    }

    fn fresh(&self, fetchable: &FetchableOffsets, rules: &Rules) -> i64 {
        fetchable.end_offset.saturating_sub(self.next).min(rules.max_locks - self.unfinished()).max(0)
    }

    /// A new leader may not know yet that all of them are committed.
    fn available(&self, fetchable: &FetchableOffsets) -> impl Iterator<Item = (&i64, &Span)> {
        self.spans.iter().filter(|(_, span)| span.state == State::Available && span.end <= fetchable.end_offset)
    }

    pub fn has_more(&self, fetchable: &FetchableOffsets, rules: &Rules) -> bool {
        self.available(fetchable).next().is_some() || self.fresh(fetchable, rules) > 0
    }

    /// Locks up to `room` records, the oldest first, and takes them off it.
    pub fn take(&mut self, lock: &Lock, fetchable: &FetchableOffsets, room: &mut Room, rules: &Rules) -> Vec<Delivery> {
        let mut taken = Vec::new();
        for (first, span) in self.available(fetchable) {
            // On its last try a record goes alone, so that one which kills its worker takes no others with it.
            let is_last_try = span.deliveries + 1 >= rules.delivery_limit;
            let count = if is_last_try { room.take_only_one() } else { room.take(span.end - first) };
            if count > 0 {
                taken.push(Delivery { first_offset: *first, end_offset: first + count, count: span.deliveries + 1 });
            }
        }
        if let count @ 1.. = room.take(self.fresh(fetchable, rules)) {
            taken.push(Delivery { first_offset: self.next, end_offset: self.next + count, count: 1 });
            self.spans.insert(self.next, Span { end: self.next + count, deliveries: 0, state: State::Available });
            self.next += count;
        }
        for Delivery { first_offset, end_offset, count } in &taken {
            let held = |span| Some(Span { deliveries: *count, state: State::Held(lock.clone()), ..span });
            self.edit(*first_offset..*end_offset, |_| true, held);
            self.lock_ms = rules.lock_ms;
        }
        taken
    }

    pub fn dead(&self) -> impl Iterator<Item = (Delivery, Death)> {
        self.spans.iter().filter_map(|(first, span)| match span.state {
            State::Dead(death) => {
                Some((Delivery { first_offset: *first, end_offset: span.end, count: span.deliveries }, death))
            }
            _ => None,
        })
    }

    pub fn bury(&mut self, offsets: Range<i64>) {
        self.edit(offsets, |span| matches!(span.state, State::Dead(_)), |_| None);
    }
}

/// How many more records one fetch takes.
pub struct Room {
    left: i64,
    is_untouched: bool,
}

impl Room {
    pub fn new(records: u32) -> Self {
        Self { left: records.into(), is_untouched: true }
    }

    fn take(&mut self, wanted: i64) -> i64 {
        let count = wanted.min(self.left);
        self.left -= count;
        self.is_untouched &= count == 0;
        count
    }

    fn take_only_one(&mut self) -> i64 {
        if !self.is_untouched {
            return 0;
        }
        let count = self.take(1);
        self.left = 0;
        count
    }
}
