//! The services of this cluster into which a mirror brings offsets and transactions.

use crate::context::Context;
use crate::coordinator::Locator;
use crate::fetch::Fetch;
use crate::groups::Groups;
use crate::transactions::Transactions;
use crate::{groups::topic_of, peers::unexpected};
use minikafka_groups::Coordinator;
use minikafka_runtime::within;
use minikafka_types::api::Done;
use minikafka_types::internal::{FollowOffsets, FollowTransactions, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::{Millis, NodeId, Result, error};
use std::sync::Arc;

const FOLLOW_MS: Millis = 5000;

pub struct Destination {
    pub(crate) context: Arc<Context>,
    pub(crate) locator: Locator,
    pub(crate) fetch: Arc<Fetch>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) transactions: Arc<Transactions>,
}

impl Destination {
    async fn ask_coordinator(&self, coordinator: NodeId, request: Body) -> Result<Done> {
        if coordinator != self.context.config.id {
            return match self.context.ask_broker(&self.context.data_peers, coordinator, request, FOLLOW_MS).await? {
                Answer::Done(done) => Ok(done),
                _ => Err(unexpected()),
            };
        }
        let served = match request {
            Body::FollowOffsets(request) => within(FOLLOW_MS, self.serve_follow_offsets(request)).await,
            Body::FollowTransactions(request) => within(FOLLOW_MS, self.serve_follow_transactions(request)).await,
            _ => return Err(unexpected()),
        };
        served.unwrap_or_else(|| Err(error!(TimedOut, "its coordinator did not answer")))
    }

    pub(crate) async fn follow_offsets(&self, request: FollowOffsets) -> Result<Done> {
        minikafka_groups::check_name(&request.group)?;
        let coordinator = self.locator.coordinator_of::<Coordinator>(&request.group).await?;
        self.ask_coordinator(coordinator, Body::FollowOffsets(request)).await
    }

    pub(crate) async fn follow_transactions(&self, request: FollowTransactions) -> Result<Done> {
        let Some(first) = request.transactions.first() else { return Ok(Done {}) };
        let coordinator = self.locator.coordinator_of::<minikafka_txn::Coordinator>(&first.transactional_id).await?;
        self.ask_coordinator(coordinator, Body::FollowTransactions(request)).await
    }

    pub(crate) async fn serve_follow_transactions(&self, request: FollowTransactions) -> Result<Done> {
        let shard = self.transactions.coordinators()?.shard(request.partition).await?;
        let follow_all = shard.run(|machine, now| {
            let outcomes = request.transactions.iter().map(|finished| machine.follow(&request.mirror, finished, now));
            Vec::from_iter(outcomes).into_iter().collect()
        });
        follow_all.await.map(|()| Done {})
    }

    pub(crate) async fn serve_follow_offsets(
        &self,
        FollowOffsets { group, offsets, is_share }: FollowOffsets,
    ) -> Result<Done> {
        let image = self.context.known_image()?;
        let lookup = |topic: &str, partition| image.topic(topic)?.partition(partition).cloned();
        // This broker may not have heard of a new topic yet, and the mirror coordinator must not count its offsets as followed.
        offsets.iter().try_for_each(|given| lookup(&given.topic, given.partition).map(drop))?;
        let shard = self.groups.shard(&group).await?;
        let follow = shard.run(|groups, now| match is_share {
            true => groups.follow_queues(&group, &offsets, &lookup, &|key| topic_of(&image, key), now),
            false => groups.follow(&group, offsets, &lookup, now),
        });
        follow.await.map(|()| Done {})
    }
}
