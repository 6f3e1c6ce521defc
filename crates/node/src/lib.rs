//! A running node: the tasks that drive the pure crates, behind one API that knows no wire protocol.

mod api;
mod broker;
mod budget;
mod config;
mod context;
mod controller;
mod coordinator;
mod directory;
mod findings;
mod foreign_cluster;
#[path = "groups/events.rs"]
mod group_events;
#[path = "transactions/markers.rs"]
mod markers;
mod metrics;
mod mirrors;
mod observer;
mod peers;
mod readiness;
mod space;
#[path = "quotas/spending.rs"]
mod spending;
mod voter_settings;

pub use api::{Caller, LogLevels, Named, OnBehalf, PendingProduce, fresh_member_id, whole_name_pattern};
pub use api::{Errand, ShareAnswer, ShareRequest, Shared};
pub use api::{Naming, SessionAnswer, SessionRequest, Source, Terms, TopicRef, Wanted};
pub use broker::{Replica, ReplicaFacts};
pub use budget::{Account, Budget, Charge};
pub use config::{Access, NodeConfig, Seams};
pub use directory::StartError;
pub use minikafka_groups::{Assignments, Join, Joined, Migration, Reply, Sender, streams};
pub use minikafka_metadata::quotas;
pub use mirrors::{SourceBroker, Sources};
pub use peers::{Conversation, Network, Reception};

use crate::{api::Coordination, broker::Broker, context::Context, controller::Controller, directory::Directory};
use futures::future::BoxFuture;
use minikafka_metadata::Image;
use minikafka_runtime::{Task, blocking, now_ms, sleep_ms, spawn, spawn_on};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{BrokerEpoch, Result, ensure, error};
use std::sync::{Arc, atomic::AtomicU64};

pub struct Node {
    context: Arc<Context>,
    controller: Option<Arc<Controller>>,
    broker: Option<Arc<Broker>>,
    coordination: Option<Coordination>,
    mirrors: Option<Arc<mirrors::Mirrors>>,
    /// When the log may next say that transactions need a higher format level.
    next_level_warning: AtomicU64,
    log_levels: tokio::sync::watch::Sender<LogLevels>,
    _tasks: Vec<Task>,
}

/// For the simulator's checks.
pub struct Inspection {
    /// The newest metadata that has arrived.
    pub image: Arc<Image>,
    pub broker_epoch: Option<BrokerEpoch>,
    pub replicas: Vec<Arc<Replica>>,
}

async fn keep_house(context: Arc<Context>) {
    loop {
        let began = now_ms();
        sleep_ms(1000).await;
        context.metrics.tick((now_ms() - began).max(1));
        minikafka_types::buffers::trim();
        context.fetch_sessions.drop_idle();
        context.share_sessions.drop_idle();
        context.decoded_metadata.trim();
        context.spending.lock().forget_idle(now_ms());
    }
}

impl Node {
    /// For answers that clients have not read yet. Large fetches wait while it is used up.
    pub fn answer_budget(&self) -> &Arc<Budget> {
        &self.context.answer_budget
    }

    /// Opens the data directory and starts the node's roles. It does not wait for the cluster.
    pub fn start(config: NodeConfig, seams: Seams) -> BoxFuture<'static, Result<Arc<Self>, StartError>> {
        Box::pin(async move {
            let Seams { network, sources, disk, raft_lookups, control } = seams;
            let path = config.directory.clone();
            let id = config.id;
            let directory = blocking(move || Directory::open(disk, path, id)).await?;
            let context = Arc::new(Context::new(config, directory, network));
            observer::refuse_foreign_cluster_at_start(&context).await?;

            space::make_room_to_start(&context).await;

            let mut tasks = vec![spawn(space::watch(context.clone())), spawn(keep_house(context.clone()))];
            let mut controller = None;
            let mut broker = None;
            if context.config.controller_address.is_some() {
                let started = spawn_on(&control, Controller::start(context.clone(), raft_lookups)).await?;
                tasks.push(spawn_on(&control, started.clone().run()));
                controller = Some(started);
            }
            if context.config.is_broker {
                let opened = Broker::open(context.clone()).await?;
                tasks.extend(opened.spawn_tasks(&control));
                broker = Some(opened);
            }
            tasks.push(spawn_on(&control, observer::run(context.clone(), controller.clone())));
            let coordination = broker.clone().map(|broker| Coordination::new(&context, broker));
            tasks.extend(coordination.iter().flat_map(Coordination::spawn_tasks));
            let log_levels = tokio::sync::watch::Sender::new(LogLevels::new(&context.config.log_filter));
            let mut node = Self {
                context,
                controller,
                broker,
                coordination,
                mirrors: None,
                next_level_warning: 0.into(),
                log_levels,
                _tasks: tasks,
            };
            Ok(Arc::new_cyclic(|weak| {
                if let Some(broker) = &node.broker {
                    let mirrors = mirrors::Mirrors::new(node.context.clone(), broker.clone(), sources, weak.clone());
                    node._tasks.push(spawn(mirrors.clone().run()));
                    node.mirrors = Some(mirrors);
                    node._tasks.push(spawn(api::watch_transactions(weak.clone())));
                    node._tasks.push(spawn(api::deliver_dead_letters(weak.clone())));
                }
                node
            }))
        })
    }

    pub fn config(&self) -> &NodeConfig {
        &self.context.config
    }

    /// The metadata that this node answers from.
    pub fn image(&self) -> Arc<Image> {
        self.context.image()
    }

    /// Returns once the users are no longer `known`.
    pub async fn users_change(&self, known: &Arc<std::collections::BTreeMap<String, User>>) {
        let _ = self.context.applied.subscribe().wait_for(|image| !Arc::ptr_eq(&image.users, known)).await;
    }

    /// Absent unless it is a controller.
    pub fn raft_id(&self) -> Option<u64> {
        self.controller.as_ref().map(|controller| controller.quorum.raft_id)
    }

    pub fn inspect(&self) -> Inspection {
        let broker = self.broker.as_ref();
        Inspection {
            image: self.context.received.borrow().clone(),
            broker_epoch: broker.and_then(|broker| broker.epoch()),
            replicas: broker.map_or(Vec::new(), |broker| broker.all_replicas()),
        }
    }

    /// Says how many connections a listener has, for the metrics.
    pub fn report_connections(&self, listener: &str, count: usize) {
        self.context.metrics.connections_to(listener).set(count as i64);
    }

    /// Returns when the node has met something that it cannot go on with.
    pub async fn failure(&self) -> String {
        let mut status = self.context.status.subscribe();
        let failed = status.wait_for(|status| status.failure.is_some()).await;
        failed.ok().and_then(|status| status.failure.clone()).unwrap_or_default()
    }

    /// Hands over every leadership, then syncs the logs.
    pub async fn stop(&self) {
        if let Some(controller) = &self.controller {
            controller.step_aside().await;
        }
        if let Some(broker) = &self.broker {
            broker.stop().await;
        }
        if let Some(controller) = &self.controller {
            controller.step_aside().await;
            controller.quorum.stop().await;
        }
        observer::remember(&self.context).await;
    }

    /// Carries one conversation that another node began.
    pub async fn serve_peer(self: Arc<Self>, mut peer: Reception) {
        while let Some(request) = peer.receiver.recv().await {
            let body = match self.answer_peer(request, &mut peer).await {
                Ok(None) => return,
                Ok(Some(body)) => body,
                Err(error) => Answer::Error(error.into()),
            };
            if peer.sender.send(PeerResponse { body: Some(body) }).await.is_err() {
                return;
            }
        }
    }

    /// `None` means that the request began a stream, which has now ended.
    async fn answer_peer(&self, request: PeerRequest, peer: &mut Reception) -> Result<Option<Answer>> {
        let id = self.config().id;
        let ours = self.context.directory.cluster_id();
        let theirs = &request.cluster_id;
        let compatible =
            ours.is_empty() || theirs.is_empty() || ours == *theirs || matches!(request.body, Some(Body::Identify(_)));
        let is_raft = matches!(request.body, Some(Body::Raft(_)));
        if !theirs.is_empty() && ours != *theirs && (ours.is_empty() || is_raft) {
            self.context.note_call_from(theirs);
        }
        ensure!(compatible, InconsistentClusterId, "node {id} belongs to cluster {ours}, not to {theirs:?}");
        let controller =
            || self.controller.as_ref().ok_or_else(|| error!(NotController, "node {id} is not a controller"));
        Ok(Some(
            match request
                .body
                .ok_or_else(|| error!(UnsupportedVersion, "node {id} does not know this kind of request"))?
            {
                Body::Identify(_) => Answer::Identity(Identity {
                    node: id,
                    raft_id: self.raft_id().unwrap_or(0),
                    formed: !ours.is_empty()
                        || self.controller.as_ref().is_some_and(|controller| controller.quorum.raft_status().formed),
                    cluster_id: ours,
                    max_format_level: minikafka_types::format::FormatLevel::NEWEST.number(),
                    knows_active_controller: self.context.view.borrow().active().is_some(),
                }),
                Body::Raft(request) => Answer::Raft(controller()?.quorum.serve(request).await?),
                Body::Heartbeat(first) => return controller()?.serve_session(first, peer).await.map(|()| None),
                Body::Controller(request) => Answer::Controller(controller()?.serve_broker(request).await?),
                Body::ReplicaFetch(first) => return self.broker()?.feed(first, peer).await.map(|()| None),
                Body::LogEnds(request) => Answer::LogEnds(self.broker()?.log_ends(&request).await?),
                Body::Forwarded(call) => Answer::Forwarded(self.serve_forwarded(call).await?),
                Body::Enlist(request) => Answer::Enlisted(self.serve_enlist(request).await?),
                Body::Markers(request) => Answer::Markers(self.coordination()?.markers.write(request).await),
                Body::Queues(call) => Answer::Queues(self.serve_queues(call).await?),
                Body::FollowOffsets(request) => Answer::Done(self.serve_follow_offsets(request).await?),
                Body::FollowTransactions(request) => Answer::Done(self.serve_follow_transactions(request).await?),
                Body::SurveyTransactions(request) => Answer::TransactionSurvey(
                    self.mirrors()?.link(&request.mirror)?.survey_transactions(&request.in_doubt),
                ),
                Body::FindOwners(request) => Answer::Owners(self.serve_find_owners(request).await?),
            },
        ))
    }

    fn broker(&self) -> Result<&Arc<Broker>> {
        self.broker.as_ref().ok_or_else(|| error!(NotLeader, "node {} is not a broker", self.config().id))
    }
}
