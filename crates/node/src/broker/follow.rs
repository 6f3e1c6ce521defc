//! The follower's end of a replication stream, which carries many partitions of one leader.

use super::{Broker, dirty_set::DirtySet};
use crate::log_dirs::LogDir;
use crate::peers::{receive, unexpected};
use minikafka_replica::{Inbox, Room};
use minikafka_runtime::sleep_ms;
use minikafka_types::internal::{ReplicaFetch, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::{NodeId, Result};
use std::sync::Arc;

const REDIAL_MS: u64 = 50;
/// After a full disk, whose end nothing announces.
const ROOM_CHECK_MS: u64 = 500;

fn room_on(dir: &LogDir) -> Room {
    if dir.takes_records() { Room::Enough } else { Room::Full }
}

impl Broker {
    pub(super) async fn follow(
        self: Arc<Self>,
        leader: NodeId,
        address: String,
        dir: Arc<LogDir>,
        fetcher: Arc<DirtySet>,
    ) {
        while !dir.has_failed() {
            if let Err(error) = self.pull(&address, &dir, &fetcher).await {
                tracing::debug!("not copying from broker {leader}: {error}");
            }
            sleep_ms(if room_on(&dir) == Room::Full { ROOM_CHECK_MS } else { REDIAL_MS }).await;
        }
    }

    /// Returns when the disk fills or has room again: once records have been dropped, later ones no longer fit.
    async fn pull(&self, address: &str, dir: &LogDir, fetcher: &Arc<DirtySet>) -> Result<()> {
        let peers = &self.context().data_peers;
        let mut conversation = peers.dial(address).await?;
        for replica in self.all_replicas() {
            replica.on_new_stream(fetcher);
        }
        let mut inbox = Inbox::default();
        let room = room_on(dir);
        while room_on(dir) == room && !dir.has_failed() {
            if let Some(fetch) = self.next_fetch(fetcher, inbox.take_answers(), room) {
                peers.send(&conversation, Body::ReplicaFetch(fetch)).await?;
            }
            let answer = tokio::select! {
                biased;
                answer = receive(&mut conversation) => answer?,
                () = fetcher.woken() => continue,
                () = sleep_ms(ROOM_CHECK_MS), if room == Room::Full => continue,
            };
            let Answer::ReplicaData(data) = answer else { return Err(unexpected()) };
            if room_on(dir) != room {
                break;
            }
            for (key, chunk) in inbox.open(data)? {
                if let Some(replica) = self.replica(key) {
                    replica.await_room(self.context().config.policy.replica_lag_ms).await;
                    replica.on_chunk(fetcher, chunk, room)?;
                }
            }
        }
        Ok(())
    }

    fn next_fetch(&self, fetcher: &Arc<DirtySet>, answers: u32, room: Room) -> Option<ReplicaFetch> {
        let positions: Vec<_> =
            fetcher.take().into_iter().filter_map(|key| self.replica(key)?.position(fetcher)).collect();
        (!positions.is_empty() || answers > 0).then(|| ReplicaFetch {
            broker: self.shared.broker_id(),
            broker_epoch: self.epoch().unwrap_or_default(),
            metadata_version: self.context().received.borrow().version,
            positions,
            disk_full: room == Room::Full,
            answers,
        })
    }
}
