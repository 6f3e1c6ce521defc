//! A node's own part in a recovery: it testifies, and then founds the new generation, joins it, or stops.

use crate::broker::Broker;
use crate::context::Context;
use crate::controller::{CurrentController, NewLog};
use bytes::Bytes;
use minikafka_metadata::{Batch, Image};
use minikafka_runtime::{compute, sleep_ms, within};
use minikafka_types::internal::{self, ControllerTestimony, Founding, Recovery, Testimony};
use minikafka_types::{Millis, Result, ensure, error};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A controller stays active for its lease, and a session is given up only after its timeout.
const LINGER_MS: Millis = 1000;
const RETRY_MS: Millis = 200;

#[derive(Clone)]
pub struct Survivor {
    pub(crate) context: Arc<Context>,
    pub(crate) broker: Option<Arc<Broker>>,
    pub(crate) controller: Option<CurrentController>,
    /// Held while it changes its generation.
    pub(crate) changing: Arc<tokio::sync::Mutex<()>>,
}

impl Survivor {
    /// Its voter's last entries count too, since the others may have committed them.
    pub(super) async fn newest_image(&self) -> Result<Arc<Image>> {
        let mut newest = self.context.received.borrow().clone();
        if newest.version == 0 {
            newest = self.context.log_dirs.load_kept().await.unwrap_or_default().into();
        }
        let is_ahead = self.context.status.borrow().is_ahead;
        if let Some(controller) = self.controller.as_ref().filter(|_| !is_ahead) {
            let logged = controller.get().quorum.newest_image().map_err(|cause| error!(Storage, "{cause}"))?;
            newest = std::cmp::max_by_key(newest, logged.into(), |image| image.rank());
        }
        Ok(newest)
    }

    pub async fn snapshot(&self) -> Result<Bytes> {
        let image = self.newest_image().await?;
        Ok(compute(image.is_large(), || image.snapshot().encode()))
    }

    /// Without a quorum, the newest that it has.
    pub(super) async fn export(&self) -> Result<Bytes> {
        let image = if self.context.is_in_touch() { self.context.known_image()? } else { self.newest_image().await? };
        ensure!(image.version > 0, LeaderNotAvailable, "node {} has no metadata", self.context.config.id);
        Ok(compute(image.is_large(), || image.snapshot().without_secrets().encode()))
    }

    async fn hears_quorum(&self) -> bool {
        let mut view = self.context.view.subscribe();
        let is_lost = async { drop(view.wait_for(|view| view.active().is_none()).await) };
        within(self.context.config.policy.session_timeout_ms + LINGER_MS, is_lost).await.is_none()
    }

    fn addresses(&self, image: &Image) -> Vec<String> {
        let brokers = image.brokers.values().filter_map(|broker| broker.addresses.get(&broker.peer_listener));
        let callers = self.controller.iter().flat_map(|controller| controller.get().live_controllers());
        let voters = self.context.voters().into_iter().chain(image.voters.clone()).chain(callers);
        let known = brokers.chain(self.context.config.controller_addresses()).cloned();
        BTreeSet::from_iter(known.chain(voters.map(|voter| voter.address))).into_iter().collect()
    }

    pub async fn testify(&self) -> Result<Testimony> {
        let hears_quorum = self.hears_quorum().await;
        let image = self.newest_image().await?;
        let Context { config, log_dirs, .. } = &*self.context;
        let of_controller = |controller: &CurrentController| {
            let status = controller.get().quorum.raft_status();
            let configured_voters = config.voters.iter().map(|(id, _)| *id).collect();
            let internal::Voter { raft_id, address } = controller.get().voter();
            ControllerTestimony { raft_id, address, term: status.term, voters: status.voters, configured_voters }
        };
        let internal::Survivor { node, storage_id, seen_version } = self.context.as_survivor();
        Ok(Testimony {
            node,
            storage_id,
            seen_version,
            hears_quorum,
            cluster_id: log_dirs.cluster_id(),
            generation: log_dirs.generation(),
            image: image.rank(),
            recovery: image.recovery.as_deref().cloned(),
            addresses: self.addresses(&image),
            is_ahead: self.context.status.borrow().is_ahead,
            ending: self.context.ending.borrow().clone(),
            broker: self.broker.as_ref().map(|broker| broker.testify(&image)),
            controller: self.controller.as_ref().map(of_controller),
        })
    }

    /// The one write that replaces its log is where a recovery takes effect. All else follows by itself.
    pub async fn found(&self, founding: Founding) -> Result<()> {
        let _turn = self.changing.lock().await;
        let id = self.context.config.id;
        let controller =
            self.controller.as_ref().ok_or_else(|| error!(InvalidRequest, "node {id} is no controller"))?;
        let image = Image::from_snapshot(&Batch::decode(&founding.image)?);
        let recovery = image.recovery.as_ref().ok_or_else(|| error!(InvalidRequest, "the image is of no recovery"))?;
        let log_dirs = &self.context.log_dirs;
        let is_as_planned = log_dirs.generation() == founding.earlier_generation
            && [String::new(), image.cluster_id.clone()].contains(&log_dirs.cluster_id())
            && self.context.check_admission(recovery).is_ok();
        ensure!(is_as_planned, NotController, "node {id} has changed since the recovery was planned");
        tracing::warn!("founding generation {} of the cluster, as its only voter", recovery.generation);
        controller.begin_again(NewLog::Founding(founding)).await
    }

    /// Acts on each later generation that the node hears of.
    pub async fn follow_generations(self) {
        let mut heard = self.context.recovery.subscribe();
        loop {
            let recovery = heard.borrow_and_update().clone();
            if let Some(recovery) = recovery
                && let Err(error) = self.join(&recovery).await
            {
                tracing::warn!("cannot join the recovered cluster yet: {error}");
                sleep_ms(RETRY_MS).await;
                continue;
            }
            let _ = heard.changed().await;
        }
    }

    /// Its voter goes first, so that the new quorum never counts on one that is about to be replaced.
    async fn join(&self, recovery: &Recovery) -> Result<()> {
        let _turn = self.changing.lock().await;
        let log_dirs = &self.context.log_dirs;
        if recovery.generation <= log_dirs.generation() || log_dirs.cluster_id().is_empty() {
            return Ok(());
        }
        if let Err(refusal) = self.context.check_admission(recovery) {
            self.context.fail(refusal.message);
            return Ok(());
        }
        tracing::info!("joining generation {} of the cluster", recovery.generation);
        if let Some(controller) = &self.controller {
            controller.begin_again(NewLog::Empty).await?;
        }
        let joined = log_dirs.join_cluster(log_dirs.cluster_id(), recovery.generation).await;
        joined.map_err(|cause| error!(Storage, "cannot update meta.properties: {cause}"))
    }
}
