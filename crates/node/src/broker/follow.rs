//! The follower's end of a replication stream, for all partitions that one other broker leads.

use super::replica::{Replica, Role, State};
use super::{Broker, todo::Todo};
use crate::peers::{receive, unexpected};
use minikafka_log::Fault;
use minikafka_runtime::{sleep_ms, wall_ms};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, replica_chunk::Content, *};
use minikafka_types::{MAX_MESSAGE_BYTES, NodeId, Result, ensure};
use std::convert::Infallible;
use std::sync::Arc;

const REDIAL_MS: u64 = 50;
/// After a full disk, whose end nothing announces.
const ROOM_CHECK_MS: u64 = 500;

pub struct Following {
    /// Partitions whose position the leader should hear.
    pub fetcher: Arc<Todo>,
    /// The leader has been asked to check the log and send from its end.
    asked: bool,
}

impl Following {
    pub fn new(fetcher: Arc<Todo>) -> Self {
        Self { fetcher, asked: false }
    }
}

fn following<'a>(role: &'a mut Role, fetcher: &Arc<Todo>) -> Option<&'a mut Following> {
    match role {
        Role::Follower(following) if Arc::ptr_eq(&following.fetcher, fetcher) => Some(following),
        _ => None,
    }
}

impl Replica {
    fn position(&self, fetcher: &Arc<Todo>) -> Option<ReplicaPosition> {
        let State { log, role, partition, round, .. } = &mut *self.lock();
        // A damaged copy must not be counted as holding anything.
        let following = following(role, fetcher).filter(|_| log.damage().is_none())?;
        let restart = !std::mem::replace(&mut following.asked, true);
        *round += u64::from(restart);
        Some(ReplicaPosition {
            key: Some(self.key),
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            end_offset: log.end(),
            safe_offset: log.safe_end(),
            last_epoch: log.epochs().last(),
            start_offset: log.saved_start(),
            restart,
            round: *round,
        })
    }

    /// Returns false if it could not be stored for now. With `disk_full` it takes only what frees room.
    fn on_chunk(self: &Arc<Self>, fetcher: &Arc<Todo>, chunk: ReplicaChunk, disk_full: bool) -> bool {
        let state = &mut *self.lock();
        let current = chunk.round == state.round && chunk.leader_epoch == state.partition.leader_epoch
            || !holds(Guard::CheckLeaderEpoch);
        let Some(following) = following(&mut state.role, fetcher).filter(|following| following.asked && current) else {
            return true;
        };
        if chunk.content.is_some() {
            fetcher.add_quietly(self.key);
        }
        let log = &mut state.log;
        // A cut cannot stop halfway, so it begins only if there is room for a checkpoint.
        let cuts = matches!(chunk.content, Some(Content::Diverging(_) | Content::Reset(_)));
        if disk_full
            && cuts
            && let Err(fault) = log.save()
        {
            self.on_fault(state, fault);
            return false;
        }
        let outcome = match chunk.content {
            None | Some(Content::Part(_)) => Ok(()),
            Some(Content::Batches(_)) if disk_full => Ok(()),
            Some(Content::Batches(batches)) => match log.fit(batches) {
                Ok(batches) => log.append(batches, false, wall_ms()),
                Err(cause) => {
                    tracing::warn!("{self}: refused what the leader sent: {cause}");
                    return false;
                }
            },
            Some(Content::Diverging(common)) => {
                following.asked = false;
                let offset = log.epochs().truncation_point(common, log.end());
                if offset < log.first_stored() && holds(Guard::RestartPastLeader) {
                    tracing::info!("{self}: starting again, since the leader has none of this log");
                    return log.reset(0, LogSummary::default()).map_err(|fault| self.on_fault(state, fault)).is_ok();
                }
                tracing::info!(
                    "{self}: cutting the log from offset {} back to {offset}, to match the leader",
                    log.end()
                );
                return log.cut(offset).map_err(|fault| self.on_fault(state, fault)).is_ok();
            }
            Some(Content::Reset(Reset { offset, summary })) => {
                following.asked = false;
                tracing::info!("{self}: starting again at offset {offset}, where the leader's log begins");
                let sane = (0..1 << 56).contains(&offset).then_some(()).ok_or(Fault::Cold);
                return sane
                    .and_then(|()| log.reset(offset, summary.unwrap_or_default()))
                    .map_err(|fault| self.on_fault(state, fault))
                    .is_ok();
            }
        };
        if let Err(fault) = outcome {
            self.on_fault(state, fault);
            return false;
        }
        log.commit(chunk.high_watermark);
        log.advance_start(chunk.start_offset);
        self.after_change(state);
        true
    }
}

impl Broker {
    pub(super) async fn follow(self: Arc<Self>, leader: NodeId, address: String, fetcher: Arc<Todo>) {
        loop {
            let Err(error) = self.pull(&address, &fetcher).await;
            tracing::debug!("not copying from broker {leader}: {error}");
            sleep_ms(if self.context().is_disk_full() { ROOM_CHECK_MS } else { REDIAL_MS }).await;
        }
    }

    async fn pull(&self, address: &str, fetcher: &Arc<Todo>) -> Result<Infallible> {
        let (context, peers) = (self.context(), &self.context().data_peers);
        let mut conversation = peers.dial(address).await?;
        for replica in self.all_replicas() {
            if let Some(following) = following(&mut replica.lock().role, fetcher) {
                following.asked = false;
                fetcher.add_quietly(replica.key);
            }
        }
        let mut answers = 0;
        let mut parts = Vec::new();
        // Once records have been dropped, later ones no longer fit, so it lasts until the stream begins anew.
        let disk_full = context.is_disk_full();
        loop {
            let positions: Vec<_> =
                fetcher.take().into_iter().filter_map(|key| self.replica(key)?.position(fetcher)).collect();
            if !positions.is_empty() || answers > 0 {
                let (broker, broker_epoch, metadata_version) =
                    (context.config.id, self.epoch().unwrap_or(0), context.received.borrow().version);
                let fetch = ReplicaFetch {
                    broker,
                    broker_epoch,
                    metadata_version,
                    positions,
                    disk_full,
                    answers: std::mem::take(&mut answers),
                };
                peers.send(&conversation, Body::ReplicaFetch(fetch)).await?;
            }
            let answer = tokio::select! {
                biased;
                answer = receive(&mut conversation) => answer?,
                () = fetcher.woken() => continue,
                () = sleep_ms(ROOM_CHECK_MS), if disk_full => {
                    ensure!(context.is_disk_full(), Storage, "the disk has room again");
                    continue;
                }
            };
            ensure!(context.is_disk_full() == disk_full, Storage, "the disk has filled, or has room again");
            let Answer::ReplicaData(ReplicaData { chunks }) = answer else { return Err(unexpected()) };
            answers += u32::from(chunks.iter().any(|chunk| chunk.content.is_some()));
            for mut chunk in chunks {
                if let Some(Content::Part(part)) = &chunk.content {
                    ensure!(parts.len() + part.data.len() <= MAX_MESSAGE_BYTES, MessageTooLarge, "a batch has no end");
                    parts.extend_from_slice(&part.data);
                    if !part.last {
                        continue;
                    }
                    chunk.content = Some(Content::Batches(std::mem::take(&mut parts).into()));
                }
                let Some(replica) = self.replica(chunk.key.unwrap_or_default()) else { continue };
                let stored = if matches!(chunk.content, None | Some(Content::Batches(_))) {
                    replica.on_chunk(fetcher, chunk, disk_full)
                } else {
                    let fetcher = fetcher.clone();
                    self.shared.on_disk(move || replica.on_chunk(&fetcher, chunk, disk_full)).await
                };
                ensure!(stored, Storage, "a chunk could not be stored");
            }
        }
    }
}
