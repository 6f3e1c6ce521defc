//! Describing and listing transactions, without what the caller may not know of.

use super::Transactions;
use crate::call::MAX_LISTING_BYTES;
use crate::caller::Caller;
use crate::coordinator::{Reading, partition_of};
use minikafka_txn::Coordinator;
use minikafka_types::api::*;
use minikafka_types::internal::PartitionKey;
use minikafka_types::{Result, TRANSACTIONS_TOPIC, ensure};
use std::collections::BTreeSet;

impl Transactions {
    pub(crate) async fn describe_transaction(&self, caller: &Caller, id: &str) -> Result<TransactionInfo> {
        let image = self.context.image();
        let name = |key: PartitionKey| {
            let (topic, _) = image.partition(key).filter(|(topic, _)| self.authorizer.sees(caller, &topic.name))?;
            Some(TopicPartition { topic: topic.name.clone(), partition: key.index, topic_id: key.topic_id.0 })
        };
        let index = partition_of::<Coordinator>(id);
        let described = self.coordinators()?.read(index, Reading::Description, |all| all.describe(id, name));
        Ok(TransactionInfo { coordinator: self.context.config.id.0, ..described.await? })
    }

    pub(crate) async fn list_transactions(
        &self,
        caller: &Caller,
        request: ListTransactionsRequest,
    ) -> Result<ListTransactionsResponse> {
        let image = self.context.known_image()?;
        let topic = image.topic(TRANSACTIONS_TOPIC).ok().filter(|topic| image.is_internal(&topic.name));
        let Some(topic) = topic else { return Ok(ListTransactionsResponse::default()) };
        let is_visible = |info: &TransactionInfo| {
            let id = info.producer.as_ref().map_or("", |producer| &producer.transactional_id);
            self.authorizer.may(caller, Operation::Describe, Resource::TransactionalId, id)
        };
        let mut listing = ListTransactionsResponse::default();
        let coordinators = self.coordinators()?;
        for index in coordinators.led(topic)? {
            let is_wanted = |info: &TransactionInfo| !request.unfinished_only || info.state().is_unfinished();
            let list = |all: &Coordinator| Ok(Vec::from_iter(all.list().filter(is_wanted)));
            let listed = coordinators.read(index, Reading::Description, list).await?;
            let own = |info| TransactionInfo { coordinator: self.context.config.id.0, ..info };
            listing.transactions.extend(listed.into_iter().filter(is_visible).map(own));
            let fits = prost::Message::encoded_len(&listing) <= MAX_LISTING_BYTES;
            ensure!(fits, MessageTooLarge, "the transactional ids are too many to list");
        }
        for leader in if request.local { BTreeSet::new() } else { self.locator.other_coordinators(topic)? } {
            let theirs =
                self.forwarder.forward(caller, leader, ListTransactionsRequest { local: true, ..request }).await?;
            listing.transactions.extend(theirs.transactions);
        }
        Ok(listing)
    }
}
