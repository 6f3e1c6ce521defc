//! Making the offsets of groups, and finished transactions, follow a mirror's source. [`Snapshot`] says when they may.

use super::MirrorCoordinator;
use super::round::{Backlog, Followed};
use crate::caller::Caller;
use crate::coordinator::partition_of;
use futures::{StreamExt, stream};
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_mirror::plan::{self, Ends};
use minikafka_mirror::{Selection, Snapshot, SourceGroup, SourceMetadata};
use minikafka_runtime::wall_ms;
use minikafka_types::api::{Isolation, ListOffsetsRequest, OffsetQuery, Seek};
use minikafka_types::internal::{FinishedTransaction, FollowOffsets, FollowTransactions};
use minikafka_types::{Code, Error, Offset, Result, ensure};
use std::collections::BTreeMap;

const GROUPS_AT_ONCE: usize = 16;
const TRANSACTIONS_PER_CALL: usize = 2000;
const MAX_REFUSALS: usize = 10;
/// No transaction stays open for longer, by Kafka's default.
const LONG_WAIT_MS: i64 = 900_000;

impl MirrorCoordinator<'_> {
    /// Of a promoted topic, they are where its own records may begin.
    pub(super) async fn ends(self, topics: &[Tied<'_>], isolation: Isolation) -> Result<Ends> {
        let copied = || topics.iter().filter(|tied| !tied.mirroring.is_promoted()).map(|tied| tied.topic);
        let end_of = |topic: &str, partition| OffsetQuery {
            topic: topic.into(),
            partition,
            seek: Seek::End.into(),
            isolation: isolation.into(),
            ..Default::default()
        };
        let queries =
            copied().flat_map(|topic| topic.partitions.iter().map(|partition| end_of(&topic.name, partition.index)));
        let request = ListOffsetsRequest { queries: queries.collect(), direct: false };
        let found = Box::pin(self.destination.fetch.list_offsets(&Caller::node(), request)).await.offsets;
        let mut found =
            found.into_iter().map(|found| if found.error.is_none() { Offset(found.offset) } else { Offset::NONE });
        let mut ends = Ends::from_iter(
            copied().map(|topic| (topic.name.clone(), found.by_ref().take(topic.partitions.len()).collect())),
        );
        for Tied { topic, mirroring } in topics.iter().filter(|tied| tied.mirroring.is_promoted()) {
            ends.insert(topic.name.clone(), mirroring.promoted_ends.clone());
        }
        Ok(ends)
    }

    fn promoted_topics(self, image: &Image) -> usize {
        image.topics_tied_to(&self.link.name).filter(|tied| tied.mirroring.is_promoted()).count()
    }

    /// Adds where the topics end now. The layout is read again, in case one has been made, or made anew, meanwhile.
    pub(super) async fn with_ends(
        self,
        mut groups: Vec<SourceGroup>,
        transactions: Vec<FinishedTransaction>,
        read_at: i64,
    ) -> Result<Snapshot> {
        let layout = self.link.source.layout().await?;
        let image = self.link.context.image();
        let mirror = image.mirror(&self.link.name)?;
        let topics = plan::outputs(&image, mirror, &layout, &Selection::of(mirror)?);
        let mut source_ends = Ends::new();
        for (topic, bounds) in self.link.source.bounds(&layout, &topics).await {
            let ends: Result<_> = bounds.into_iter().map(|bounds| Ok(bounds?.high_watermark)).collect();
            source_ends.insert(topic, ends?);
        }
        let is_shared =
            |topic: &str| image.tied_topic(&mirror.name, topic).is_some_and(|tied| plan::shares_offsets(tied, &layout));
        for offsets in groups.iter_mut().flat_map(|group| &mut group.offsets) {
            offsets.retain(|offset| is_shared(&offset.topic));
        }
        Ok(Snapshot { read_at, groups, transactions, source_ends, promoted_topics: self.promoted_topics(&image) })
    }

    pub(super) async fn read_snapshot(self, layout: &SourceMetadata) -> Result<Snapshot> {
        let read_at = wall_ms();
        let source = &self.link.source;
        let takes_over = self.link.context.image().mirror(&self.link.name)?.takes_over();
        let transactions = async { if takes_over { source.transactions(layout).await } else { Ok(None) } };
        let copied_before = self.stable_ends().await?;
        let (mut groups, transactions) = futures::try_join!(source.groups(layout), transactions)?;
        for group in &mut groups {
            group.place_drained(&copied_before);
        }
        self.with_ends(groups, transactions.unwrap_or_default(), read_at).await
    }

    pub(super) async fn stable_ends(self) -> Result<Ends> {
        let image = self.link.context.image();
        self.ends(&Vec::from_iter(image.topics_tied_to(&self.link.name)), Isolation::Committed).await
    }

    /// Takes `fresh` if the copies allow it, and otherwise the one that waits, if they allow that.
    pub(super) async fn follow_groups(self, fresh: Snapshot, backlog: &mut Backlog) -> Result<()> {
        let stable_ends = self.stable_ends().await?;
        let promoted_topics = self.promoted_topics(&self.link.context.image());
        if fresh.promoted_topics != promoted_topics {
            return Ok(());
        }
        let mut waiting = backlog.waiting.take().filter(|waiting| waiting.promoted_topics == promoted_topics);
        if let Some(waiting) = &mut waiting {
            waiting.fit_to(&fresh);
        }
        let (due, rest) = match waiting {
            _ if fresh.awaited(&stable_ends).is_none() => (Some(fresh), None),
            Some(waiting) if waiting.awaited(&stable_ends).is_none() => (Some(waiting), Some(fresh)),
            waiting => (None, waiting.or(Some(fresh))),
        };
        let awaited = rest.as_ref().filter(|_| due.is_none()).and_then(|rest| rest.awaited(&stable_ends));
        self.link.round.lock().followed.awaited = awaited.cloned();
        let is_overdue = awaited.is_some() && rest.as_ref().is_some_and(|rest| wall_ms() - rest.read_at > LONG_WAIT_MS);
        backlog.waiting = rest;
        ensure!(!is_overdue, OffsetNotAvailable, "their offsets have long waited for the copy of a topic");
        match due {
            Some(due) => self.apply(due, backlog).await,
            None => Ok(()),
        }
    }

    /// Follows all that it can, and then fails if a later round may do better.
    pub(super) async fn apply(self, snapshot: Snapshot, backlog: &mut Backlog) -> Result<()> {
        let image = self.link.context.image();
        let ends = self.ends(&Vec::from_iter(image.topics_tied_to(&self.link.name)), Isolation::Uncommitted).await?;
        let calls = Vec::from_iter(snapshot.groups.into_iter().map(|group| self.follow_group(group, &ends)));
        let mut outcomes: Vec<_> = stream::iter(calls).buffer_unordered(GROUPS_AT_ONCE).collect().await;
        outcomes.push(self.follow_transactions(snapshot.transactions, backlog).await.map(|()| false));

        let mut followed = Followed { as_of: Some(snapshot.read_at), ..Followed::default() };
        for outcome in outcomes {
            match outcome {
                Ok(reads_here) => followed.groups += u32::from(reads_here),
                Err(error) if error.code.is_retriable() || error.code == Code::UnsupportedVersion => return Err(error),
                Err(error) => followed.refusals.push(error.message),
            }
        }
        followed.refusals.sort();
        followed.refusals.truncate(MAX_REFUSALS);
        self.link.round.lock().followed = followed;
        Ok(())
    }

    /// Says whether the group reads any of the mirror's topics.
    async fn follow_group(self, SourceGroup { name, is_share, offsets }: SourceGroup, ends: &Ends) -> Result<bool> {
        let named = |cause: Error| Error { message: format!("group {name:?}: {cause}"), ..cause };
        let offsets = plan::offsets(offsets.map_err(named)?, ends);
        if offsets.is_empty() {
            return Ok(false);
        }
        if is_share {
            self.link.context.image().allows_whole_mirrors().map_err(named)?;
        }
        Box::pin(self.destination.follow_offsets(FollowOffsets { group: name.clone(), offsets, is_share }))
            .await
            .map_err(named)?;
        Ok(true)
    }

    async fn follow_transactions(self, finished: Vec<FinishedTransaction>, backlog: &mut Backlog) -> Result<()> {
        // It is named among the mirror's findings.
        if self.link.context.image().allows_whole_mirrors().is_err() {
            return Ok(());
        }
        let mut taken = std::mem::take(&mut backlog.transactions);
        let mut by_partition = BTreeMap::<i32, Vec<FinishedTransaction>>::new();
        for transaction in finished {
            let id = &transaction.transactional_id;
            match taken.remove_entry(id).filter(|(_, known)| *known == transaction) {
                Some((id, known)) => drop(backlog.transactions.insert(id, known)),
                None => {
                    by_partition.entry(partition_of::<minikafka_txn::Coordinator>(id)).or_default().push(transaction)
                }
            }
        }
        let mut outcome = Ok(());
        for (partition, news) in by_partition {
            for some in news.chunks(TRANSACTIONS_PER_CALL) {
                let request =
                    FollowTransactions { mirror: self.link.name.clone(), partition, transactions: some.to_vec() };
                match Box::pin(self.destination.follow_transactions(request)).await {
                    Ok(_) => {
                        backlog.transactions.extend(some.iter().map(|one| (one.transactional_id.clone(), one.clone())))
                    }
                    Err(cause) => outcome = Err(Error { message: format!("transactional ids: {cause}"), ..cause }),
                }
            }
        }
        outcome
    }
}
