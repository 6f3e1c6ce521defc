//! A node's sessions with the voters: heartbeats go out, and committed metadata comes in.

use crate::context::{Context, Link};
use crate::peers::{receive, unexpected};
use crate::{
    controller::CurrentController, controller::Suspicion, findings::Concern, foreign_cluster, log_dirs::StartError,
    voter_settings,
};
use bytes::Bytes;
use minikafka_metadata::{Batch, Image, Patience, RoundTrip, health::problem};
use minikafka_quorum::LONG_WORK_BYTES;
use minikafka_runtime::{Task, compute, now_ms, sleep_ms, spawn, within};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{Code, Millis, NodeId, Result, ensure, error, text::printable};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const REDIAL_MS: u64 = 50;
const FIRST_LOOK_MS: u64 = 300;
const LOOK_AGAIN_MS: u64 = 1000;

/// The configured and the remembered controllers that answer, apart from this node.
async fn ask_around(context: &Context) -> Vec<(String, Identity)> {
    let remembered = context.log_dirs.voters().into_iter().filter(|voter| voter.node() != context.config.id);
    let mut others = BTreeSet::from_iter(
        context.config.controller_addresses().cloned().chain(remembered.map(|voter| voter.address)),
    );
    others.retain(|address| Some(address) != context.config.controller_address.as_ref());
    let ask = async |address: String| context.data_peers.identify(&address).await.ok().map(|other| (address, other));
    futures::future::join_all(others.into_iter().map(ask)).await.into_iter().flatten().collect()
}

/// Does not wait long: the question is put again until the node has found its cluster.
pub async fn refuse_foreign_cluster_at_start(context: &Context) -> Result<(), StartError> {
    if context.log_dirs.cluster_id().is_empty() {
        return Ok(());
    }
    let answers = within(FIRST_LOOK_MS, ask_around(context)).await.unwrap_or_default();
    let of_its_cluster = answers.iter().filter(|(_, other)| other.cluster_id == context.log_dirs.cluster_id());
    for recovery in of_its_cluster.filter_map(|(_, other)| other.recovery.as_ref()) {
        context.check_admission(recovery).map_err(|refusal| StartError(refusal.message))?;
    }
    foreign_cluster::refuse(context, &answers)
}

/// Whichever of the two is of the earlier generation then joins the later, or stops.
async fn compare_generations(context: &Context, address: &str) {
    let known = context.recovery.borrow().clone();
    if let Ok(other) = context.control_peers.identify_and_tell(address, known).await
        && other.cluster_id == context.log_dirs.cluster_id()
    {
        context.hear_of(other.recovery.as_ref());
    }
}

/// Explains why a node does not find its cluster, or finds two.
async fn watch_for_other_clusters(context: Arc<Context>) {
    loop {
        sleep_ms(LOOK_AGAIN_MS).await;
        if context.received.borrow().version == 0 {
            let answers = ask_around(&context).await;
            voter_settings::check_for_founders(&context, &answers);
            if let Err(StartError(cause)) = foreign_cluster::refuse(&context, &answers) {
                context.fail(cause);
            }
            continue;
        }
        let finding = context.calling_cluster().map(|other| {
            problem(
                format!("another cluster, {other}, counts node {} among its voters", context.config.id),
                "clients that were given this node may write to either cluster",
                "if the node belongs to that cluster, stop it, set its directory aside and start it with an empty one \
                 while that cluster runs; otherwise stop that cluster or mend its addresses"
                    .into(),
            )
        });
        context.report(Concern::SecondCluster, finding);
    }
}

/// Keeps a session with every voter, and with every configured address while no controller is active.
pub async fn run(context: Arc<Context>, controller: Option<CurrentController>) {
    let mut view = context.view.subscribe();
    let mut received = context.received.subscribe();
    let mut sessions = BTreeMap::<String, Task>::new();
    let _tasks = [spawn(log_events(context.clone())), spawn(watch_for_other_clusters(context.clone()))];
    let _remembering = crate::remembering::spawn_tasks(&context);
    loop {
        let own = context.config.controller_address.as_ref();
        let mut voters = context.voters();
        let active = view.borrow_and_update().active().map(|(address, _)| address.clone());
        let adrift_since = context.adrift_since.lock().unwrap_or_else(now_ms);
        *context.adrift_since.lock() = active.is_none().then_some(adrift_since);
        voters.extend(view.borrow().0.values().filter(|_| active.is_none()).flat_map(|link| link.voters.clone()));
        if active.is_none() {
            // The controllers that call this one may be all that it knows of its cluster.
            voters.extend(controller.iter().flat_map(|controller| controller.get().live_controllers()));
        }
        let address =
            |voter: Voter| own.filter(|_| voter.node() == context.config.id).cloned().unwrap_or(voter.address);
        let mut wanted: BTreeSet<String> = voters.into_iter().map(address).collect();
        if active.is_none() || received.borrow().voters.is_empty() {
            wanted.extend(context.config.controller_addresses().cloned());
            wanted.extend(context.recovery.borrow().as_ref().map(|recovery| recovery.founder_address.clone()));
            wanted.extend(context.invitation.lock().clone());
        }
        // A session that is given up looks like a death to its controller.
        wanted.extend(active.clone());
        sessions.retain(|address, _| wanted.contains(address));
        context.view.send_if_modified(|view| view.0.extract_if(.., |address, _| !wanted.contains(address)).count() > 0);
        for address in wanted {
            sessions
                .entry(address.clone())
                .or_insert_with(|| spawn(keep_session(context.clone(), controller.clone(), address)));
        }
        tokio::select! {
            _ = view.changed() => {}
            _ = received.changed() => {}
            () = sleep_ms(2 * REDIAL_MS), if active.is_none() => {}
        }
    }
}

/// Logs each event once, and checks the settings against the voters.
async fn log_events(context: Arc<Context>) {
    let mut received = context.received.subscribe();
    let mut logged = None;
    while received.changed().await.is_ok() {
        let image = received.borrow_and_update().clone();
        if logged.is_none() {
            tracing::info!("joined cluster {} at format level {}", printable(&image.cluster_id), image.format_level);
            context.report(Concern::NoCluster, None);
        }
        voter_settings::compare_with_stored(&context, &image);
        let seen = logged.replace(image.last_event()).unwrap_or(image.last_event());
        for event in image.events.iter().filter(|event| event.sequence > seen) {
            tracing::info!(kind = event.kind, "{}", printable(&event.text));
        }
    }
}

/// What one session has learnt of its controller, and of the way there.
struct Contact {
    round_trip: RoundTrip,
    patience: Patience,
    /// When the last heartbeat that was answered was sent. A node that was paused reads old answers, but sends none.
    answered: Millis,
}

async fn keep_session(context: Arc<Context>, controller: Option<CurrentController>, address: String) {
    let mut reported = None;
    let policy = &context.config.policy;
    let mut contact = Contact { round_trip: RoundTrip::default(), patience: Patience::new(policy), answered: 0 };
    loop {
        let Err(error) = converse(&context, controller.as_ref(), &address, &mut contact).await;
        let mut lost = None;
        context.view.send_if_modified(|view| {
            lost = view.0.remove(&address);
            lost.is_some()
        });
        if let Some(link) = &lost {
            let has_ended = error.code == Code::Network && now_ms() < contact.answered + policy.session_timeout_ms;
            context.witness(|witness| witness.on_lost(link.raft_id, has_ended.then(now_ms)));
        }
        if error.code == Code::NotController {
            compare_generations(&context, &address).await;
        }
        if error.code == Code::DuplicateNodeId {
            return context.fail(error.message);
        }
        if !error.code.is_retriable() {
            context.edit_status(|status| status.was_refused = true);
        }
        if reported.replace(error.code) != Some(error.code) && error.code != Code::Network || lost.is_some() {
            tracing::warn!("no session with the controller at {address}: {}", printable(&error.message));
        }
        match (lost, &controller) {
            (Some(link), Some(controller)) if error.code == Code::Network => {
                controller.get().suspect(Suspicion::connection_closed(link.node, contact.round_trip.ms(), policy))
            }
            _ if context.status.borrow().is_ahead => sleep_ms(LOOK_AGAIN_MS).await,
            (Some(_), _) => {}
            (None, _) => sleep_ms(REDIAL_MS).await,
        }
    }
}

async fn converse(
    context: &Arc<Context>,
    controller: Option<&CurrentController>,
    address: &str,
    Contact { round_trip, patience, answered }: &mut Contact,
) -> Result<std::convert::Infallible> {
    let peers = &context.control_peers;
    let config = &context.config;
    let dialled = now_ms();
    let mut conversation = peers.dial(address).await?;
    if !round_trip.is_known() {
        // A dial takes at least two.
        round_trip.observe((now_ms() - dialled) / 2);
    }
    let mut status = context.status.subscribe();
    let mut applied = context.applied.subscribe();
    let mut heard = now_ms();
    loop {
        let own = status.borrow_and_update().clone();
        let received = context.received.borrow().mark();
        let heartbeat = Heartbeat {
            seen: Some(std::cmp::max_by_key(context.log_dirs.seen(), received, |mark| mark.version)),
            sent_at: Some(now_ms()),
            round_trip_ms: round_trip.ms(),
            node: config.id,
            incarnation: context.incarnation,
            metadata_version: received.version,
            applied_version: applied.borrow_and_update().version,
            caught_up: own.caught_up,
            condition: Some(own.condition),
            report: Some(own.findings.report(config.id)),
            sickness: own
                .failure
                .or(own.stalled.then(|| "its disk or its request threads have stalled".into()))
                .or(own.is_ahead.then(|| "it has seen metadata that the controllers lack".into()))
                .unwrap_or_default(),
            controller: controller.map(|controller| controller.get().voter()),
            misses: own.misses,
            is_ahead: own.is_ahead,
            interval_ms: Some(config.heartbeat_ms),
            broker: config.is_broker,
            founds_alone: config.founds_alone(),
        };
        within(config.heartbeat_ms, peers.send(&conversation, Body::Heartbeat(heartbeat))).await.transpose()?;
        let mut pause = std::pin::pin!(sleep_ms(config.heartbeat_ms));
        loop {
            tokio::select! {
                biased;
                answer = receive(&mut conversation) => {
                    let Answer::Session(update) = answer? else { return Err(unexpected()) };
                    if let Some(sent_at) = update.answers {
                        round_trip.observe(now_ms().saturating_sub(sent_at));
                        *answered = sent_at;
                    }
                    take_in(context, address, update).await?;
                    *patience = patience.after_gap(now_ms() - heard, now_ms());
                    heard = now_ms();
                }
                _ = status.changed() => break,
                _ = applied.changed() => break,
                () = &mut pause => break,
            }
        }
        let quiet = now_ms() - heard;
        ensure!(quiet < config.policy.session_timeout_ms, TimedOut, "it has been silent for {quiet} ms");
        // Early enough for a new controller to be in place when the silent one's brokers must be fenced.
        let suspicious_ms =
            (config.policy.session_timeout_ms * 3 / 5).max(3 * config.heartbeat_ms) + 2 * round_trip.ms();
        if quiet >= suspicious_ms.min(patience.limit_ms(config.heartbeat_ms, round_trip.ms()))
            && let Some(node) = mark_silent(context, address)
            && let Some(controller) = controller
        {
            controller.get().suspect(Suspicion::silent(node, round_trip.ms()));
        }
    }
}

/// Returns the node at `address`, unless it was known to be silent.
fn mark_silent(context: &Context, address: &str) -> Option<NodeId> {
    let mut node = None;
    context.view.send_if_modified(|view| {
        if let Some(link) = view.0.get_mut(address).filter(|link| !link.is_silent) {
            link.is_silent = true;
            node = Some(link.node);
        }
        node.is_some()
    });
    node
}

/// The image that an update leads to.
fn advance(context: &Context, snapshot: Option<Bytes>, batches: &[Bytes]) -> Result<Arc<Image>> {
    let mut image = context.received.borrow().clone();
    let before = image.version;
    let snapshot = snapshot.map(|encoded| Batch::decode(&encoded)).transpose()?;
    if let Some(snapshot) = snapshot.filter(|snapshot| snapshot.version > before) {
        image = Arc::new(Image::from_snapshot(&snapshot));
    }
    for encoded in batches {
        let batch = context.decoded_metadata.get(encoded)?;
        if batch.version > before {
            Arc::make_mut(&mut image).apply(&batch);
        }
    }
    Ok(image)
}

/// A controller of this release raises such a level before it becomes active.
fn refuse_old_level(image: Arc<Image>) -> Result<Arc<Image>> {
    let is_served = image.version == 0 || image.format_level >= FormatLevel::OLDEST_RUNNING;
    ensure!(is_served, UnsupportedVersion, "{}", image.format_level.too_old_to_roll());
    Ok(image)
}

/// The node acts on nothing from a quorum that has lost metadata, and stays up so that a recovery can ask it.
fn stand_aloof(context: &Context, cause: &str) -> minikafka_types::Error {
    context.edit_status(|status| status.is_ahead = true);
    let advice = "put the controllers' latest directories back, or if those are gone, run `minikafka quorum recover`";
    let finding = problem(cause.into(), "it does not follow them, so no leader can be replaced", advice.into());
    context.report(Concern::LostMetadata, Some(finding));
    error!(InvalidRequest, "{cause}")
}

async fn take_in(context: &Arc<Context>, address: &str, update: SessionUpdate) -> Result<()> {
    let SessionUpdate {
        cluster_id,
        node,
        active_epoch,
        batches,
        snapshot,
        voters,
        live_controllers,
        reports,
        dismissal,
        answers: _,
        generation,
        raft_id,
        is_empty,
        is_outdated,
    } = update;
    if let Some(cause) = dismissal.as_ref().filter(|_| is_outdated) {
        return Err(stand_aloof(context, cause));
    }
    let is_long = snapshot.iter().chain(&batches).map(Bytes::len).sum::<usize>() > LONG_WORK_BYTES;
    let advanced = match dismissal {
        Some(cause) => Err(error!(InvalidRequest, "{cause}")),
        None => compute(is_long, || advance(context, snapshot, &batches)),
    };
    let advanced = advanced.and_then(refuse_old_level).inspect_err(|error| context.fail(error.message.clone()))?;
    if active_epoch.is_some() && context.log_dirs.cluster_id().is_empty() {
        let joined = context.log_dirs.join_cluster(cluster_id.clone(), generation).await;
        joined.map_err(|cause| error!(Storage, "cannot note the cluster id on disk: {cause}"))?;
    }
    let foreign = active_epoch.is_some() && cluster_id != context.log_dirs.cluster_id();
    ensure!(!foreign, InconsistentClusterId, "it runs another cluster, {cluster_id}");
    if active_epoch.is_some() {
        ensure!(
            generation == context.log_dirs.generation(),
            NotController,
            "it runs another generation of the cluster"
        );
        context.hear_of(advanced.recovery.as_deref());
        if context.status.borrow().is_ahead {
            context.edit_status(|status| status.is_ahead = false);
            context.report(Concern::LostMetadata, None);
        }
    }
    context.received.send_if_modified(|image| {
        let is_newer = advanced.version > image.version;
        if is_newer {
            *image = advanced;
        }
        is_newer
    });
    let image = context.received.borrow().clone();
    if !context.config.is_broker {
        context.applied.send_if_modified(|applied| std::mem::replace(applied, image.clone()).version != image.version);
    }
    let unchanged = || context.view.borrow().0.get(address).map(|link| link.reports.clone());
    let link = Link {
        is_silent: false,
        reports: reports.map(|new| new.reports).or_else(unchanged).unwrap_or_default(),
        node,
        raft_id,
        is_empty,
        active_epoch: active_epoch.filter(|epoch| *epoch >= image.controller.epoch),
        voters,
        live_controllers: live_controllers.clone(),
    };
    context.view.send_if_modified(|view| view.0.insert(address.into(), link.clone()) != Some(link));
    context.witness(|witness| {
        witness.on_heard(raft_id, active_epoch.map(|_| now_ms()));
        witness.on_told_of(&live_controllers, now_ms());
    });
    Ok(())
}
