//! The controller role: a member of the quorum that, while it leads, decides and commits.

mod admin;
mod calls;
mod founding;
mod home;
mod membership;
mod rebalance;
mod recovery;
mod sessions;
mod succession;
mod transport;
mod upgrade;

pub use admin::{Admin, Intent};
pub use home::{CurrentController, METADATA_DIR, NewLog};
pub use succession::Suspicion;

use crate::log_dirs::LogDir;
use crate::{context::Context, log_dirs::StartError, log_dirs::fresh_cluster_id, peers::Peers};
use home::Home;
use minikafka_metadata::{Draft, Fit, Image, Leadership, Sessions, Upkeep, Verdicts};
use minikafka_quorum::Quorum;
use minikafka_runtime::{blocking, compute, now_ms, random, sleep_ms, spawn, wall_ms, within};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{controller_request::Call, *};
use minikafka_types::{Result, TopicId, ensure, error};
use parking_lot::Mutex;
use std::sync::{Arc, atomic::AtomicU64};
use tokio::sync::{Notify, watch};

const TICK_MS: u64 = 100;
const SHORTEN_MS: u64 = 3000;

pub struct Controller {
    context: Arc<Context>,
    pub quorum: Quorum,
    /// Of its log.
    home: Arc<LogDir>,
    /// True once another has taken its place in this process.
    retired: watch::Sender<bool>,
    sessions: Arc<Mutex<Sessions>>,
    streams: AtomicU64,
    /// Held from a decision until its commit, so that each one sees the last.
    turn: tokio::sync::Mutex<Upkeep>,
    /// Held through a change of voters.
    changing_voters: tokio::sync::Mutex<()>,
    /// The epoch, while this is the active controller.
    active: watch::Sender<Option<u64>>,
    suspicion: watch::Sender<Suspicion>,
    news: Notify,
    heartbeats: Notify,
}

struct Decided<T> {
    result: T,
    /// The metadata version that holds the decision.
    version: u64,
}

impl Controller {
    async fn start(context: Arc<Context>, new_log: Option<NewLog>) -> Result<Arc<Self>, StartError> {
        let sessions = Arc::new(Mutex::new(Sessions::new(&context.config.policy, now_ms())));
        let peers = Peers::new(context.network.clone(), context.log_dirs.shared_belonging(), &context.config);
        let transport = Arc::new(transport::VoterTransport { peers, sessions: sessions.clone() });
        let unusable = |cause| StartError(format!("cannot open the metadata log: {cause}"));
        let own = context.clone();
        let Home { dir: home, storage } =
            blocking(move || Home::find(&own)?.renewed(&own, new_log)).await.map_err(unusable)?;
        context.log_dirs.set_metadata_home(&home);
        let quorum = Quorum::start(context.config.id, storage, transport, context.decoded_metadata.clone()).await;
        let quorum = quorum.map_err(unusable)?;
        let image = quorum.applied.borrow().image.clone();
        // Before anyone can call it, since a founder's log is the first to be of the new generation.
        if image.generation() > context.log_dirs.generation() {
            let joined = context.log_dirs.join_cluster(image.cluster_id.clone(), image.generation()).await;
            joined.map_err(|cause| StartError(format!("cannot update meta.properties: {cause}")))?;
        }
        context.hear_of(image.recovery.as_deref());
        Ok(Arc::new(Self {
            home,
            retired: Default::default(),
            quorum,
            sessions,
            context,
            streams: AtomicU64::new(0),
            turn: Default::default(),
            changing_voters: Default::default(),
            active: Default::default(),
            suspicion: Default::default(),
            news: Notify::new(),
            heartbeats: Notify::new(),
        }))
    }

    pub fn voter(&self) -> Voter {
        Voter {
            raft_id: self.quorum.raft_id,
            address: self.context.config.controller_address.clone().unwrap_or_default(),
        }
    }

    fn image(&self) -> Arc<Image> {
        self.quorum.applied.borrow().image.clone()
    }

    fn is_active(&self) -> bool {
        self.active.borrow().is_some()
    }

    fn set_active(&self, epoch: Option<u64>) {
        self.active.send_if_modified(|active| std::mem::replace(active, epoch) != epoch);
    }

    /// Afterwards its log is not written any more, unless that is on a disk that has failed.
    async fn retire(&self) {
        self.set_active(None);
        self.retired.send_replace(true);
        self.quorum.stop().await;
        let quorum = self.quorum.clone();
        let close = move || {
            quorum.close_storage();
            Ok(())
        };
        let _ = self.home.run(minikafka_runtime::DiskAccess::Sync, close).await;
    }

    /// Returns why its log cannot go on.
    async fn run(self: Arc<Self>) -> String {
        let ticker = self.clone();
        let _tasks = [
            spawn(self.clone().keep_voters()),
            spawn(self.clone().replace_dead_leaders()),
            spawn(self.clone().revive_offline_partitions()),
            spawn(self.clone().keep_log_short()),
            spawn(self.clone().erase_dropped_secrets()),
            // On its own, so that a slow commit does not pass for a stall of the whole process.
            spawn(async move {
                loop {
                    ticker.tick();
                    sleep_ms(TICK_MS).await;
                }
            }),
        ];
        loop {
            let raft_status = self.quorum.raft_status();
            if let Some(cause) = &raft_status.failure {
                self.set_active(None);
                return format!("the metadata log failed: {cause}");
            }
            let outcome = match *self.active.borrow() {
                _ if !raft_status.leading => None,
                epoch => Some(epoch == Some(raft_status.term)),
            };
            let outcome = match outcome {
                None => {
                    self.set_active(None);
                    Ok(())
                }
                Some(false) => self.take_over(&raft_status).await,
                Some(true) => self.govern(&raft_status).await,
            };
            if let Err(error) = outcome {
                tracing::debug!("the controller could not act: {error}");
                sleep_ms(10).await;
            }
            tokio::select! {
                () = self.news.notified() => {}
                () = self.quorum.changed(&raft_status) => {}
            }
        }
    }

    async fn keep_log_short(self: Arc<Self>) {
        loop {
            sleep_ms(SHORTEN_MS).await;
            self.quorum.shorten_log().await;
        }
    }

    async fn erase_dropped_secrets(self: Arc<Self>) {
        let mut applied = self.quorum.applied.clone();
        let mut erased_to = None;
        while let Ok(index) =
            applied.wait_for(|now| now.secrets_dropped_at > erased_to).await.map(|now| now.secrets_dropped_at)
        {
            while !self.quorum.erase_history(index.unwrap_or(0)).await {
                sleep_ms(TICK_MS).await;
            }
            erased_to = index;
        }
    }

    fn tick(&self) {
        let misses = {
            let mut sessions = self.sessions.lock();
            sessions.tick(now_ms());
            sessions.misses(now_ms())
        };
        if self.context.status.borrow().misses != misses {
            self.context.edit_status(|status| status.misses = misses);
        }
        if self.is_active() && !self.quorum.raft_status().leading {
            self.set_active(None);
        }
        self.news.notify_one();
    }

    /// One batch announces the new epoch and fences whoever is known to be dead.
    async fn take_over(&self, raft_status: &minikafka_quorum::RaftStatus) -> Result<()> {
        self.set_active(None);
        self.sessions.lock().on_take_over(now_ms());
        let mut common_level = FormatLevel::NEWEST;
        if self.image().format_level < FormatLevel::OLDEST_RUNNING {
            common_level = self.common_level(&raft_status.voters).await;
        }
        let decision = |draft: &mut Draft, upkeep: &mut Upkeep| {
            let last_words = self.sessions.lock().last_words(draft.image.controller.id, now_ms());
            *upkeep = Upkeep::default();
            if draft.image.cluster_id.is_empty() {
                draft.found(fresh_cluster_id(), common_level.max(FormatLevel::OLDEST_RUNNING));
            } else if draft.image.format_level < FormatLevel::OLDEST_RUNNING {
                self.raise_old_cluster(draft, common_level)?;
            }
            draft.take_over(self.context.config.id, raft_status.term, last_words);
            draft.set_voters(raft_status.voters.clone());
            self.judge_brokers(draft);
            draft.seal_mirrors();
            let config = &self.context.config;
            let is_locked_out = config
                .access
                .as_ref()
                .map_or(draft.image.users.is_empty(), |access| !access.has_super_user_in(&draft.image));
            if let Some(user) = config.first_user.as_ref().filter(|_| is_locked_out) {
                draft.alter_user(user)?;
            }
            Ok(())
        };
        self.commit(decision).await?;
        self.set_active(Some(raft_status.term));
        Ok(())
    }

    async fn govern(&self, raft_status: &minikafka_quorum::RaftStatus) -> Result<()> {
        let image = self.image();
        let now = now_ms();
        let conditions = self.sessions.lock().conditions();
        let due = self.turn.try_lock().is_ok_and(|mut upkeep| upkeep.is_due(&image, &conditions, now));
        let voters_moved = !raft_status.changing && raft_status.voters != image.voters;
        if !due && !voters_moved && Verdicts::find(&image, &self.sessions.lock(), now).is_empty() {
            return Ok(());
        }
        let decision = |draft: &mut Draft, upkeep: &mut Upkeep| {
            self.judge_brokers(draft);
            if voters_moved {
                draft.set_voters(raft_status.voters.clone());
            }
            if due {
                upkeep.review(draft, &self.context.config.policy, now_ms());
            }
            Ok(())
        };
        self.decide(decision).await.map(drop)
    }

    /// Fences the dead and admits the ready.
    fn judge_brokers(&self, draft: &mut Draft) {
        let verdicts = Verdicts::find(&draft.image, &self.sessions.lock(), now_ms());
        verdicts.carry_out(draft);
    }

    fn ensure_active(&self) -> Result<()> {
        ensure!(self.is_active(), NotController, "node {} is not the active controller", self.context.config.id);
        Ok(())
    }

    /// Commits what `decision` does to a draft.
    async fn decide<T>(&self, mut decision: impl FnMut(&mut Draft, &mut Upkeep) -> Result<T>) -> Result<Decided<T>> {
        self.commit(|draft, upkeep| self.ensure_active().and_then(|()| decision(draft, upkeep))).await
    }

    async fn commit<T>(&self, mut decision: impl FnMut(&mut Draft, &mut Upkeep) -> Result<T>) -> Result<Decided<T>> {
        let mut upkeep = self.turn.lock().await;
        loop {
            let image = self.image();
            let mut draft = Draft::new(&image, wall_ms());
            draft.conditions = self.sessions.lock().conditions();
            draft.sealing_key.clone_from(&self.context.config.sealing_key);
            let result = compute(image.is_large(), || decision(&mut draft, &mut upkeep))?;
            let Some(batch) = draft.finish() else { return Ok(Decided { result, version: image.version }) };
            // If an earlier leader's batch took the version, decide again on what that made.
            if self.quorum.commit(batch).await.inspect_err(|_| self.set_active(None))? == Fit::Follows {
                return Ok(Decided { result, version: image.version + 1 });
            }
        }
    }

    pub async fn serve_broker(&self, request: ControllerRequest) -> Result<ControllerResponse> {
        let id = request.broker;
        let call = request.call.ok_or_else(|| error!(UnsupportedVersion, "unknown controller call"))?;
        // Nothing will be committed, so the answer needs another proof that it is not a deposed controller's.
        if call == Call::Reports(ReplicaReports::default()) {
            self.quorum.confirm_leadership().await?;
        }
        let decision = |draft: &mut Draft, upkeep: &mut Upkeep| {
            if !matches!(call, Call::Register(_)) {
                draft.check_broker_epoch(id, request.broker_epoch)?;
            }
            match &call {
                Call::Register(Register { broker, clean_epoch }) => {
                    let sessions = self.sessions.lock();
                    if let Some(old) = draft.image.brokers.get(&broker.id) {
                        sessions.check_newcomer(broker, old, now_ms())?;
                    }
                    sessions.check_address(broker, &draft.image, now_ms())?;
                    drop(sessions);
                    self.judge_brokers(draft);
                    draft.register(broker.clone(), *clean_epoch);
                }
                Call::Reports(reports) => {
                    // A dead follower is no reason for its leader to give way.
                    self.judge_brokers(draft);
                    if draft.take_reports(id, reports) == Leadership::GaveWay {
                        upkeep.gave_way(id, now_ms());
                    }
                }
                Call::Stop(_) => draft.stop(id),
                Call::EndSession(session) => draft.end_session(session)?,
                Call::Mirror(change) => {
                    draft.change_mirror(change, &self.context.config.policy, || TopicId(random() | 1))?
                }
                Call::Bucket(change) => draft.change_bucket(id, change, &self.context.config.policy)?,
                Call::EndInDeleted(request) => draft.end_in_deleted(request)?,
                Call::ProducerIds(_) => return draft.allocate_producer_ids(),
            }
            Ok(0..0)
        };
        let Decided { result: ids, version } = self.decide(decision).await?;
        let is_restore = matches!(call, Call::Bucket(BucketChange { kind: Some(bucket_change::Kind::Restore(_)) }));
        if is_restore || matches!(call, Call::Mirror(_) | Call::EndSession(_)) {
            self.await_brokers(version).await;
        }
        Ok(ControllerResponse { version, first_producer_id: ids.start, end_producer_id: ids.end })
    }

    /// Passes the quorum's leadership to another live voter, if this one has it.
    pub async fn step_aside(&self) {
        let raft_status = self.quorum.raft_status();
        let live = self.live_controllers();
        let successor =
            raft_status.voters.iter().find(|voter| voter.raft_id != self.quorum.raft_id && live.contains(voter));
        if let Some(successor) = successor.filter(|_| raft_status.leading) {
            self.quorum.hand_over(successor.raft_id).await;
            let mut view = self.context.view.subscribe();
            let replaced =
                view.wait_for(|view| view.active().is_some_and(|(_, link)| link.node != self.context.config.id));
            within(1000, async { drop(replaced.await) }).await;
        }
    }
}
