//! What becomes of a damaged replica. Its broker and the controller go by these same rules.

use crate::Image;
use minikafka_types::{NodeId, internal::Partition};

fn is_counted_on(partition: &Partition, id: NodeId) -> bool {
    partition.isr.contains(&id) || partition.eligible.contains(&id)
}

/// Whether another copy could take the place of the damaged one on broker `id`.
pub fn can_be_replaced(image: &Image, partition: &Partition, id: NodeId) -> bool {
    if partition.isr.iter().any(|member| *member != id) {
        return true;
    }
    // Those outside the ISR count too: they may never join it, if they need the damaged batch for that.
    let mut outsiders = partition.eligible.iter().chain(&partition.last_known_eligible);
    is_counted_on(partition, id) && outsiders.any(|other| *other != id && image.is_live(*other))
}

/// Whether broker `id` may now set its copy aside, and fetch a new one.
pub fn may_discard(partition: &Partition, id: NodeId) -> bool {
    partition.leader.is_some() && !is_counted_on(partition, id)
}
