//! Offsets that wait for the end of a transaction (KIP-447).
//!
//! Each is a record of its own. The marker replaces it with the real offset, or removes it, in one batch.

use crate::offsets::{Lookup, checked_offset, keys_of};
use crate::{Coordinator, Effects, Now};
use minikafka_types::api::{CommitOffsetsRequest, TopicPartition};
use minikafka_types::internal::{FencingToken, GroupKey, PendingOffset, ProducerIdAndEpoch};
use minikafka_types::transaction::Outcome;
use minikafka_types::when_broken;
use minikafka_types::{Code, Error, Result, Typed, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// For one transaction, so that the batch which ends it can always be written.
const MAX_PENDING_BYTES: usize = 16 << 20;

/// One partition, as one group reads it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub group: String,
    pub topic: String,
    pub partition: i32,
}

impl Place {
    fn key(&self, producer_id: i64) -> GroupKey {
        let Self { group, topic, partition } = self.clone();
        GroupKey { group, topic, partition, producer_id: Some(producer_id), topic_id: None }
    }

    fn weight(&self, pending: &PendingOffset) -> usize {
        100 + 2 * (self.group.len() + self.topic.len()) + pending.offset.metadata.len()
    }
}

#[derive(Default)]
struct OfProducer {
    places: BTreeSet<Place>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Pending {
    /// And then by producer.
    by_place: BTreeMap<Place, BTreeMap<i64, PendingOffset>>,
    by_producer: BTreeMap<i64, OfProducer>,
}

/// A transaction that has offsets here.
pub struct PendingTransaction {
    pub producer: ProducerIdAndEpoch,
    pub token: FencingToken,
    pub began_at: i64,
}

impl Pending {
    pub fn insert(&mut self, place: Place, producer_id: i64, pending: PendingOffset) {
        self.remove(&place, producer_id);
        let of_producer = self.by_producer.entry(producer_id).or_default();
        of_producer.bytes += place.weight(&pending);
        of_producer.places.insert(place.clone());
        self.by_place.entry(place).or_default().insert(producer_id, pending);
    }

    pub fn remove(&mut self, place: &Place, producer_id: i64) -> Option<PendingOffset> {
        let at_place = self.by_place.get_mut(place)?;
        let pending = at_place.remove(&producer_id)?;
        if at_place.is_empty() {
            self.by_place.remove(place);
        }
        let of_producer = self.by_producer.get_mut(&producer_id)?;
        of_producer.bytes -= place.weight(&pending);
        of_producer.places.remove(place);
        if of_producer.places.is_empty() {
            self.by_producer.remove(&producer_id);
        }
        Some(pending)
    }

    pub fn places_of(&self, group: &str) -> impl Iterator<Item = &Place> {
        let first = Place { group: group.into(), topic: String::new(), partition: i32::MIN };
        self.by_place.range(first..).map(|(place, _)| place).take_while(move |place| place.group == group)
    }

    /// Drops those up to `last_order`, which a later commit has made pointless.
    pub fn supersede(&mut self, place: &Place, last_order: u64, effects: &mut Effects) {
        let earlier = self.by_place.get(place).into_iter().flatten().filter(|(_, pending)| pending.order <= last_order);
        for producer_id in earlier.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove(place, producer_id);
            effects.store_under(place.key(producer_id), None);
        }
    }

    fn add(&mut self, place: Place, producer_id: i64, mut pending: PendingOffset, effects: &mut Effects) -> Result<()> {
        let bytes = self.by_producer.get(&producer_id).map_or(0, |known| known.bytes) + place.weight(&pending);
        ensure!(bytes <= MAX_PENDING_BYTES, InvalidCommitOffsetSize, "a transaction holds at most 16 MiB of offsets");
        let others = self.by_place.get(&place).into_iter().flat_map(BTreeMap::values);
        pending.order = others.map(|other| other.order + 1).max().unwrap_or(0);
        effects.store_under(place.key(producer_id), Some(pending.clone().encode()));
        self.insert(place, producer_id, pending);
        Ok(())
    }
}

impl Coordinator {
    /// `token` is the transaction coordinator's word, given since this machine was loaded, that the transaction is open.
    pub fn commit_in_transaction(
        &mut self,
        request: CommitOffsetsRequest,
        producer: ProducerIdAndEpoch,
        token: FencingToken,
        lookup: Lookup,
        now: Now,
    ) -> Result<Vec<Result<()>>> {
        let CommitOffsetsRequest { group: name, member_id, member_epoch, instance_id, offsets, all_or_none } = request;
        self.gate.on_enlisted(producer, token);
        self.gate.check(producer)?;
        let checked: Vec<_> = offsets.into_iter().map(|given| checked_offset(&name, given, lookup, now)).collect();
        crate::offsets::check_all(&checked, all_or_none)?;
        self.change(&name, now, |group, _| {
            group.check_has_offsets()?;
            // Producers from before KIP-447 say nothing of their consumer.
            let is_outsider = instance_id.is_none() && member_epoch < 0 && group.stored.members.is_empty();
            if !member_id.is_empty() && !is_outsider {
                let outcome = group.check_commit(&member_id, instance_id.as_deref(), member_epoch, keys_of(&checked));
                outcome.map_err(for_producers)?;
            }
            group.record_if_new();
            Ok(())
        })?;
        let store = |checked: Result<_>| {
            let (place, offset) = checked?;
            let pending = PendingOffset { offset, token, producer_epoch: producer.epoch, order: 0 };
            self.pending.add(place, producer.id, pending, &mut self.effects)
        };
        Ok(checked.into_iter().map(store).collect())
    }

    /// Takes in a marker. One that was delayed leaves the offsets of later transactions alone.
    pub fn end_transaction(&mut self, producer_id: i64, token: FencingToken, outcome: Outcome) {
        self.gate.on_ended(producer_id, token);
        let places = self.pending.by_producer.get(&producer_id).map(|known| known.places.clone()).unwrap_or_default();
        for place in places {
            let mut is_of_later_transaction = self.pending.by_place[&place][&producer_id].token > token;
            when_broken!(DropRepeatedMarker => is_of_later_transaction = false);
            if is_of_later_transaction {
                continue;
            }
            let Some(pending) = self.pending.remove(&place, producer_id) else { continue };
            self.effects.store_under(place.key(producer_id), None);
            if outcome == Outcome::Commit {
                self.pending.supersede(&place, pending.order, &mut self.effects);
                self.store_offset(place, pending.offset);
            }
        }
    }

    /// The partitions whose offsets an open transaction may still change.
    pub fn unstable(&self, name: &str, lookup: Lookup) -> Vec<TopicPartition> {
        when_broken!(AwaitPendingOffsets => return Vec::new());
        let named = self.pending.places_of(name).filter_map(|place| {
            let topic_id = lookup(&place.topic, place.partition).ok()?.topic_id.0;
            Some(TopicPartition { topic: place.topic.clone(), partition: place.partition, topic_id })
        });
        named.collect()
    }

    pub fn pending_transactions(&self) -> Vec<PendingTransaction> {
        let described = self.pending.by_producer.iter().filter_map(|(id, known)| {
            let offsets = known.places.iter().map(|place| &self.pending.by_place[place][id]);
            let began_at = offsets.clone().map(|pending| pending.offset.committed_at).min()?;
            let latest = offsets.max_by_key(|pending| pending.token)?;
            let producer = ProducerIdAndEpoch { id: *id, epoch: latest.producer_epoch };
            Some(PendingTransaction { producer, token: latest.token, began_at })
        });
        described.collect()
    }
}

/// Producers know only the classic protocol's code for a member that is behind.
fn for_producers(error: Error) -> Error {
    if error.code == Code::StaleMemberEpoch { Error { code: Code::IllegalGeneration, ..error } } else { error }
}
