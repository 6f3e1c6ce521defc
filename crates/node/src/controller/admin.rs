//! The changes that callers ask of the active controller. Each returns once every live broker knows of it.

use super::{Controller, CurrentController};
use crate::{broker::SEALED_MS, caller::Caller, context::Context};
use minikafka_metadata::{Draft, Holdings, Image, Policy, TopicImage, Uploaded};
use minikafka_runtime::{now_ms, random, wall_ms};
use minikafka_types::api::*;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer};
use minikafka_types::{NodeId, Result, TopicId, ensure, error};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Commit,
    ValidateOnly,
}

impl Intent {
    pub fn of(validate_only: bool) -> Self {
        if validate_only { Self::ValidateOnly } else { Self::Commit }
    }
}

#[derive(Clone)]
pub struct Admin {
    pub context: Arc<Context>,
    /// Absent on a node that is only a broker.
    pub controller: Option<CurrentController>,
}

/// Never 0, which stands for none.
fn fresh_topic_id() -> TopicId {
    TopicId(random() | 1)
}

impl Admin {
    pub fn controller(&self) -> Result<Arc<Controller>> {
        let id = self.context.config.id;
        self.controller
            .as_ref()
            .map(CurrentController::get)
            .ok_or_else(|| error!(NotController, "node {id} is not a controller"))
    }

    pub fn active(&self) -> Result<Arc<Controller>> {
        let controller = self.controller()?;
        controller.ensure_active().map(|()| controller)
    }

    pub async fn change<T>(&self, intent: Intent, decision: impl Fn(&mut Draft, &Policy) -> Result<T>) -> Result<T> {
        let controller = self.active()?;
        let policy = &self.context.config.policy;
        let result = match intent {
            Intent::ValidateOnly => decision(&mut Draft::new(&controller.image(), wall_ms()), policy)?,
            Intent::Commit => controller.decide(|draft, _| decision(draft, policy)).await?.result,
        };
        controller.await_brokers(controller.image().version).await;
        Ok(result)
    }

    /// A change without a result.
    pub async fn alter(&self, intent: Intent, decision: impl Fn(&mut Draft, &Policy) -> Result<()>) -> Result<Done> {
        self.change(intent, decision).await.map(|()| Done {})
    }

    /// A change of what topics are set to, or of their defaults.
    pub async fn configure(
        &self,
        intent: Intent,
        decision: impl Fn(&mut Draft, &Policy) -> Result<()>,
    ) -> Result<Done> {
        let guarded = |draft: &mut Draft, policy: &Policy| {
            let before = draft.image.clone();
            decision(draft, policy)?;
            before.check_protection(&draft.image, &self.context.config.topic_defaults)
        };
        self.alter(intent, guarded).await
    }

    pub async fn create_topic(&self, request: &CreateTopicRequest) -> Result<CreateTopicResponse> {
        self.active()?.await_newcomers().await;
        let create = |draft: &mut Draft, policy: &Policy| draft.create_topic(request, policy, fresh_topic_id());
        self.change(Intent::of(request.validate_only), create).await
    }

    pub async fn create_topics(&self, topics: &[CreateTopicRequest]) -> Result<Vec<TopicOutcome>> {
        self.active()?.await_newcomers().await;
        let create = |draft: &mut Draft, policy: &Policy| Ok(draft.create_topics(topics, policy, fresh_topic_id));
        Ok(self.change(Intent::Commit, create).await?.into_iter().map(Into::into).collect())
    }

    pub async fn adopt_schemas(&self, request: &AdoptSchemasRequest) -> Result<Done> {
        self.active()?.await_newcomers().await;
        let decide = |draft: &mut Draft, policy: &Policy| match request.release {
            true => draft.release_schemas_topic(),
            false => draft.adopt_schemas_topic(policy, fresh_topic_id()),
        };
        self.alter(Intent::Commit, decide).await
    }

    /// A bucket that fails does not keep a topic from being deleted, since that may be what frees the disks.
    pub async fn delete_topic(&self, name: &str) -> Result<Done> {
        let image = self.active()?.image();
        let policy = &self.context.config.policy;
        let mut sealed = None;
        let began = now_ms();
        if let Some(topic) = image.topic(name).ok().filter(|topic| image.is_tiered(topic) && policy.delete_delay_ms > 0)
        {
            // One that is refused must not hold writes up.
            Draft::new(&image, wall_ms()).delete_topic(name, Uploaded::Some, policy)?;
            sealed = self.have_uploaded(topic).await.then_some(topic);
        }
        let leaderships =
            |topic: &TopicImage| Vec::from_iter(topic.partitions.iter().map(|one| (one.key(), one.leader_epoch)));
        let delete = |draft: &mut Draft, policy: &Policy| {
            let present = leaderships(draft.image.topic(name)?);
            let is_sealed =
                sealed.is_some_and(|topic| leaderships(topic) == present) && now_ms() < began + SEALED_MS / 2;
            draft.delete_topic(name, if is_sealed { Uploaded::All } else { Uploaded::Some }, policy)
        };
        self.alter(Intent::Commit, delete).await
    }

    async fn have_uploaded(&self, topic: &TopicImage) -> bool {
        const UPLOAD_MS: u64 = 10_000;
        let context = &self.context;
        let ask = async |leader: Option<NodeId>| {
            context.ask_broker(&context.data_peers, leader?, Body::UploadTopic(topic.id), UPLOAD_MS).await.ok()
        };
        let leaders = BTreeSet::from_iter(topic.partitions.iter().map(|partition| partition.leader));
        let answers = futures::future::join_all(leaders.into_iter().map(ask)).await;
        answers.iter().all(Option::is_some)
    }

    pub async fn restore_topic(&self, request: &RestoreTopicRequest) -> Result<RestoreTopicResponse> {
        let image = self.active()?.image();
        let deleted = image.restorable(&request.name).map(|deleted| deleted.topic.id);
        let holdings = match deleted.filter(|id| image.keeps_on_disks(*id).is_some()) {
            Some(id) => self.holdings(&image, id).await,
            None => Holdings::new(),
        };
        let restore = |draft: &mut Draft, policy: &Policy| {
            let is_same = draft.image.restorable(&request.name).is_none_or(|now| Some(now.topic.id) == deleted);
            ensure!(is_same, InvalidRequest, "another topic of that name has just been deleted: try again");
            // A broker forgets what it holds when it restarts.
            let epoch_in = |image: &Image, id: &NodeId| image.brokers.get(id).map(|broker| broker.epoch);
            let mut holdings = holdings.clone();
            holdings.retain(|id, _| epoch_in(&image, id) == epoch_in(&draft.image, id));
            draft.restore_topic(request, &holdings, policy, fresh_topic_id())
        };
        self.change(Intent::Commit, restore).await
    }

    async fn holdings(&self, image: &Image, topic: TopicId) -> Holdings {
        const HOLD_MS: u64 = 10_000;
        let context = &self.context;
        let ask =
            async |id: NodeId| match context.ask_broker(&context.data_peers, id, Body::HoldTopic(topic), HOLD_MS).await
            {
                Ok(Answer::Held(held)) => Some((id, held.indexes)),
                _ => None,
            };
        let asked = Vec::from_iter(image.live_brokers().map(|broker| ask(broker.id)));
        futures::future::join_all(asked).await.into_iter().flatten().collect()
    }

    pub async fn elect(&self, request: &ElectRequest) -> Result<ElectResponse> {
        let log_ends = self.active()?.collect_log_ends().await;
        let elect = |draft: &mut Draft, _: &Policy| draft.elect(request, &log_ends.reports(&draft.image));
        Ok(ElectResponse { elected: self.change(Intent::Commit, elect).await? })
    }

    /// Returns the moves that it will take.
    pub async fn drain(&self, broker: NodeId) -> Result<RebalanceResponse> {
        let controller = self.active()?;
        controller.decide(|draft, _| draft.drain(broker)).await?;
        let policy = &self.context.config.policy;
        let moves = controller.turn.lock().await.evacuation(&controller.image(), policy, now_ms());
        controller.await_brokers(controller.image().version).await;
        Ok(moves)
    }

    pub async fn change_quorum(&self, request: &ChangeQuorumRequest) -> Result<Done> {
        let controller = self.active()?;
        controller.change_quorum(request).await?;
        controller.await_brokers(controller.image().version).await;
        Ok(Done {})
    }

    pub async fn raise_format_level(&self, request: &RaiseFormatLevelRequest) -> Result<Done> {
        let sessions = &self.active()?.sessions;
        let level = FormatLevel::new(request.level);
        let raise = |draft: &mut Draft, _: &Policy| draft.raise_format_level(level, &sessions.lock(), now_ms());
        self.alter(Intent::of(request.validate_only), raise).await
    }

    pub async fn alter_user(&self, caller: &Caller, request: &AlterUserRequest) -> Result<Done> {
        self.alter(Intent::Commit, |draft, _| self.alter_user_in(draft, caller, request)).await
    }

    /// Never locks the last super user out, and never deletes one that the next controller would bring back.
    fn alter_user_in(&self, draft: &mut Draft, caller: &Caller, request: &AlterUserRequest) -> Result<()> {
        let Some(access) = &self.context.config.access else { return draft.alter_user(request) };
        let had_one = access.has_super_user_in(&draft.image);
        draft.alter_user(request)?;
        // One with a certificate or a token has just shown that it can get in.
        let caller_remains = access.is_super_user(caller) && caller.principal != format!("User:{}", request.name);
        ensure!(
            !had_one || access.has_super_user_in(&draft.image) || (caller_remains && access.first_admin.is_none()),
            PolicyViolation,
            "user {:?} is the last super user with a password: first name another in super.users, and create it",
            request.name
        );
        Ok(())
    }
}
