//! Offsets that wait for the end of a transaction (KIP-447).
//!
//! Each is a record of its own. The marker replaces it with the real offset, or removes it, in one batch.

use crate::effects::Effects;
use minikafka_types::internal::{FencingToken, GroupKey, PendingOffset, ProducerIdAndEpoch};
use minikafka_types::{Result, Typed, ensure};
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
    pub fn key(&self, producer_id: i64) -> GroupKey {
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

    pub fn add(
        &mut self,
        place: Place,
        producer_id: i64,
        mut pending: PendingOffset,
        effects: &mut Effects,
    ) -> Result<()> {
        let bytes = self.by_producer.get(&producer_id).map_or(0, |known| known.bytes) + place.weight(&pending);
        ensure!(bytes <= MAX_PENDING_BYTES, InvalidCommitOffsetSize, "a transaction holds at most 16 MiB of offsets");
        let others = self.by_place.get(&place).into_iter().flat_map(BTreeMap::values);
        pending.order = others.map(|other| other.order + 1).max().unwrap_or(0);
        effects.store_under(place.key(producer_id), Some(pending.clone().encode()));
        self.insert(place, producer_id, pending);
        Ok(())
    }

    pub fn places_of_producer(&self, producer_id: i64) -> BTreeSet<Place> {
        self.by_producer.get(&producer_id).map(|known| known.places.clone()).unwrap_or_default()
    }

    pub fn token_at(&self, place: &Place, producer_id: i64) -> Option<FencingToken> {
        Some(self.by_place.get(place)?.get(&producer_id)?.token)
    }

    pub fn transactions(&self) -> Vec<PendingTransaction> {
        let described = self.by_producer.iter().filter_map(|(id, known)| {
            let offsets = known.places.iter().map(|place| &self.by_place[place][id]);
            let began_at = offsets.clone().map(|pending| pending.offset.committed_at).min()?;
            let latest = offsets.max_by_key(|pending| pending.token)?;
            let producer = ProducerIdAndEpoch { id: *id, epoch: latest.producer_epoch };
            Some(PendingTransaction { producer, token: latest.token, began_at })
        });
        described.collect()
    }
}
