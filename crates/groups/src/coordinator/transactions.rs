//! The calls of transactions that commit offsets (KIP-447).

use super::Coordinator;
use super::offsets::{check_all, checked_offset, keys_of};
use crate::pending::PendingTransaction;
use crate::roster::Sender;
use crate::surroundings::Lookup;
use minikafka_types::api::{CommitOffsetsRequest, TopicPartition};
use minikafka_types::coordinator::Now;
use minikafka_types::internal::{FencingToken, PendingOffset, ProducerIdAndEpoch};
use minikafka_types::transaction::Outcome;
use minikafka_types::{Code, Error, Result, when_broken};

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
        check_all(&checked, all_or_none)?;
        self.change(&name, now, |group, change| {
            group.check_has_offsets()?;
            // Producers from before KIP-447 say nothing of their consumer.
            let is_outsider = instance_id.is_none() && member_epoch < 0 && !group.has_members();
            if !member_id.is_empty() && !is_outsider {
                let sender = Sender { member: &member_id, instance: instance_id.as_deref(), generation: member_epoch };
                group.check_commit(&sender, &keys_of(&checked)).map_err(for_producers)?;
            }
            group.record_if_new(change);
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
        for place in self.pending.places_of_producer(producer_id) {
            let mut is_of_later_transaction = self.pending.token_at(&place, producer_id) > Some(token);
            when_broken!(DropRepeatedMarker => is_of_later_transaction = false);
            if is_of_later_transaction {
                continue;
            }
            let Some(pending) = self.pending.remove(&place, producer_id) else { continue };
            self.effects.store_under(place.key(producer_id), None);
            if outcome == Outcome::Commit {
                self.pending.supersede(&place, pending.order, &mut self.effects);
                self.store_following_restores(place, pending.offset);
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
        self.pending.transactions()
    }
}

/// Producers know only the classic protocol's code for a member that is behind.
fn for_producers(error: Error) -> Error {
    if error.code == Code::StaleMemberEpoch { Error { code: Code::IllegalGeneration, ..error } } else { error }
}
