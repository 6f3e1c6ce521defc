//! The backup's coordinator: it takes every broker through a cut, and stores the restore point that names it all.

use super::Archive;
use super::cuts::STEP_MS;
use super::troubles::Activity;
use crate::peers::{Conversation, receive, unexpected};
use futures::future::try_join_all;
use minikafka_metadata::{Image, TopicChange};
use minikafka_runtime::{compute, now_ms, random, wall_ms, within};
use minikafka_tier::seal;
use minikafka_types::internal::{bucket_change::Kind, peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{Millis, NodeId, Result, ensure, error};
use prost::Message;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

/// Before the one that is answered with the broker's part.
const STEPS: usize = 3;
const TAILS_MS: Millis = 300_000;
/// A failover voids a cut. More attempts than these wait the whole interval, since each can hold transactions up.
const QUICK_RETRIES: usize = 2;
const QUICK_RETRY_MS: Millis = 1000;
/// A point is stored this often though nothing has changed, so that a restore can tell how old it is.
const REPEAT_MS: Millis = 300_000;

struct LastPoint {
    /// Of all but its time.
    digest: u64,
    stored_at: Millis,
}

/// A deposed leader's cut could lack committed records, and a new partition the outputs that went with an offset.
fn has_same_leaders(before: &Image, after: &Image) -> bool {
    after.topics_changed_since(before).into_iter().all(|TopicChange { before, after }| {
        before.zip(after).is_some_and(|(before, after)| {
            let [before, after] =
                [before, after].map(|topic| topic.partitions.iter().map(|partition| partition.leader_epoch));
            before.eq(after)
        })
    })
}

impl Archive {
    pub(super) async fn make_points(self: Arc<Self>) {
        let interval_ms = self.context.config.bucket.backup_interval_ms;
        let mut last = None;
        let mut failures = 0;
        let mut pause_ms = interval_ms.min(QUICK_RETRY_MS);
        loop {
            self.pause(pause_ms).await;
            let began = now_ms();
            let is_its_turn = self.coordinates_backup();
            let outcome = if is_its_turn { self.make_point(&mut last).await } else { Ok(()) };
            failures = if self.troubles.note(Activity::Backup, outcome) { 0 } else { failures + 1 };
            last.take_if(|_| !is_its_turn);
            pause_ms = match !is_its_turn || (1..=QUICK_RETRIES).contains(&failures) {
                true => interval_ms.min(QUICK_RETRY_MS),
                false => interval_ms.saturating_sub(now_ms() - began).max(interval_ms / 10),
            };
        }
    }

    async fn make_point(&self, last: &mut Option<LastPoint>) -> Result<()> {
        let time = wall_ms();
        self.broker.confirm_metadata().await?;
        let image = self.context.image();
        let cuts = self.cut_everywhere(&image).await?;
        let mut point = compute(image.is_large(), || self.point_of(&image, cuts))?;
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(seal(point.clone()));
        if last.as_ref().is_none_or(|last| last.digest != digest || now_ms() >= last.stored_at + REPEAT_MS) {
            point.time = time;
            *last = None;
            self.bucket.requests.put(&self.names().point(image.version, time, random()), vec![seal(point)]).await?;
            *last = Some(LastPoint { digest, stored_at: now_ms() });
        }
        self.broker.change_bucket(Kind::RestorePoint(time)).await
    }

    fn point_of(&self, image: &Image, cuts: Vec<BrokerCut>) -> Result<RestorePoint> {
        let mut point = RestorePoint { metadata: image.for_backup(), ..Default::default() };
        for cut in cuts {
            point.logs.extend(cut.logs.into_iter().filter(|log| image.partition(log.key).is_some()));
            point.tails.extend(cut.tails);
        }
        let partitions = image.partitions().filter(|(topic, _)| image.is_backed_up(topic)).count();
        ensure!(point.logs.len() == partitions, NotLeader, "a partition has changed its leader");
        let users = Users { users: image.users.values().cloned().collect() }.encode_to_vec();
        let key = self.context.config.sealing_key.as_ref().filter(|_| !image.users.is_empty());
        point.are_users_sealed = key.is_some();
        point.users = match key {
            Some(key) => key.seal(users).into(),
            None => users.into(),
        };
        Ok(point)
    }

    async fn cut_everywhere(&self, image: &Image) -> Result<Vec<BrokerCut>> {
        let leaders: Option<BTreeSet<NodeId>> = image.partitions().map(|(_, partition)| partition.leader).collect();
        let leaders = leaders.ok_or_else(|| error!(LeaderNotAvailable, "a partition is offline"))?;
        let mut conversations = try_join_all(leaders.iter().map(|id| self.dial(image, *id))).await?;
        for _ in 0..STEPS {
            self.begin_step(&conversations, image).await?;
            let answers = within(3 * STEP_MS, try_join_all(conversations.iter_mut().map(receive))).await;
            answers.ok_or_else(|| error!(TimedOut, "a broker is slow to cut"))??;
        }
        self.begin_step(&conversations, image).await?;
        self.broker.confirm_metadata().await?;
        ensure!(has_same_leaders(image, &self.context.image()), NotLeader, "partitions have changed during the cut");
        let is_one_gone = |later: &Image| leaders.iter().any(|id| later.live_epoch(*id) != image.live_epoch(*id));
        let answers = tokio::select! {
            biased;
            answers = try_join_all(conversations.iter_mut().map(receive)) => answers?,
            _ = self.context.image_where(TAILS_MS, is_one_gone) => return Err(error!(TimedOut, "a broker has not uploaded its tails")),
        };
        answers
            .into_iter()
            .map(|answer| if let Answer::Cut(cut) = answer { Ok(cut) } else { Err(unexpected()) })
            .collect()
    }

    async fn dial(&self, image: &Image, id: NodeId) -> Result<Conversation> {
        let address = image.brokers.get(&id).and_then(|broker| broker.addresses.get(&broker.peer_listener));
        self.context
            .data_peers
            .dial(address.ok_or_else(|| error!(LeaderNotAvailable, "broker {id} is not serving"))?)
            .await
    }

    async fn begin_step(&self, conversations: &[Conversation], image: &Image) -> Result<()> {
        for conversation in conversations {
            self.context.data_peers.send(conversation, Body::Cut(CutStep { metadata_version: image.version })).await?;
        }
        Ok(())
    }
}
