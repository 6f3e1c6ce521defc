//! When a rolling restart may go on.

use crate::{Image, TopicImage};
use minikafka_types::internal::Partition;
use minikafka_types::{NodeId, text::sample};

/// What node `id` has yet to catch up on, of all that it can. `raft_id` is that of its controller.
///
/// It names no topic, since anyone may ask.
pub fn arrears(image: &Image, id: NodeId, raft_id: Option<u64>) -> Option<String> {
    let mut seats = image.voters.iter().filter(|voter| voter.node() == id).peekable();
    if raft_id.is_some() && seats.peek().is_some() && seats.all(|voter| Some(voter.raft_id) != raft_id) {
        return Some("the controller has not got its vote back yet".into());
    }
    // A replica that a move is adding has never counted, so nobody misses it.
    let is_owed = |partition: &Partition| partition.leader.is_some() && partition.present_replicas().contains(&id);
    let behind = image.partitions().filter(|(_, partition)| is_owed(partition) && !partition.isr.contains(&id)).count();
    (behind > 0).then(|| format!("{behind} of its replicas are not in sync yet"))
}

pub struct Hindrance {
    /// A few names.
    pub partitions: String,
    /// Each broker that could take its place was stopped on purpose.
    pub awaits_only_stopped: bool,
}

fn missing(partition: &Partition) -> impl Iterator<Item = &NodeId> {
    partition.present_replicas().iter().filter(|id| !partition.isr.contains(id))
}

/// The partitions that need broker `id` for their minimum now, and would not with all their replicas in sync.
pub fn hindrance(image: &Image, id: NodeId) -> Option<Hindrance> {
    let needs_it = |(topic, partition): &(&TopicImage, &Partition)| {
        partition.isr.contains(&id)
            && partition.isr.len() == topic.min_isr(partition)
            && missing(partition).next().is_some()
    };
    let needy: Vec<_> = image.partitions().filter(needs_it).collect();
    let was_stopped = |id: &NodeId| image.brokers.get(id).is_some_and(|broker| broker.stopping);
    (!needy.is_empty()).then(|| Hindrance {
        partitions: sample(&Vec::from_iter(needy.iter().map(|(topic, partition)| topic.label(partition)))),
        awaits_only_stopped: needy.iter().flat_map(|(_, partition)| missing(partition)).all(was_stopped),
    })
}
