//! Sharing out partitions among the members that subscribe to them.

use minikafka_types::TopicId;
use minikafka_types::internal::{Member, PartitionKey};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
struct Demand {
    partitions: i32,
    /// The places of the topic's subscribers among the members, in order.
    wanting: Vec<usize>,
}

fn demand(members: &[&mut Member]) -> BTreeMap<TopicId, Demand> {
    let mut topics = BTreeMap::<_, Demand>::new();
    for (number, member) in members.iter().enumerate() {
        for topic in &member.subscribed {
            let demand = topics.entry(topic.topic_id).or_default();
            demand.partitions = topic.partitions.max(demand.partitions);
            demand.wanting.push(number);
        }
    }
    topics
}

/// Even, and moving as few partitions as it can.
pub fn uniform(members: &mut [&mut Member]) {
    let topics = demand(members);
    let mut free: BTreeSet<_> = topics
        .iter()
        .flat_map(|(id, demand)| (0..demand.partitions).map(|index| PartitionKey { topic_id: *id, index }))
        .collect();
    for (number, member) in members.iter_mut().enumerate() {
        member.target.retain(|key| {
            topics.get(&key.topic_id).is_some_and(|demand| demand.wanting.binary_search(&number).is_ok())
                && free.remove(key)
        });
    }
    let lightest = |members: &[&mut Member], key: PartitionKey| {
        topics[&key.topic_id].wanting.iter().copied().min_by_key(|number| members[*number].target.len())
    };
    for key in free {
        if let Some(number) = lightest(members, key) {
            members[number].target.push(key);
        }
    }
    loop {
        let mut heaviest: Vec<usize> = (0..members.len()).collect();
        heaviest.sort_by_key(|number| std::cmp::Reverse(members[*number].target.len()));
        let least = heaviest.last().map_or(0, |number| members[*number].target.len());
        let shift = heaviest.into_iter().take_while(|from| members[*from].target.len() > least + 1).find_map(|from| {
            let lighter = |to: &usize| members[*to].target.len() + 1 < members[from].target.len();
            members[from]
                .target
                .iter()
                .enumerate()
                .rev()
                .find_map(|(place, key)| Some((from, place, lightest(members, *key).filter(lighter)?)))
        });
        let Some((from, place, to)) = shift else { break };
        let key = members[from].target.swap_remove(place);
        members[to].target.push(key);
    }
    for member in members.iter_mut() {
        member.target.sort_unstable();
    }
}

/// The same stretch of every topic goes to the same member, so that topics can be joined by key.
pub fn range(members: &mut [&mut Member]) {
    members.sort_by(|one, other| one.instance_id.cmp(&other.instance_id));
    for member in members.iter_mut() {
        member.target.clear();
    }
    for (topic_id, Demand { partitions: count, wanting }) in demand(members) {
        for index in 0..count {
            members[wanting[index as usize * wanting.len() / count as usize]]
                .target
                .push(PartitionKey { topic_id, index });
        }
    }
}

/// For share groups: each member gets an equal stretch of every topic, and every partition that its stretch touches.
pub fn overlapping(members: &mut [&mut Member]) {
    for member in members.iter_mut() {
        member.target.clear();
    }
    for (topic_id, Demand { partitions, wanting }) in demand(members) {
        let count = partitions as usize;
        for (rank, number) in wanting.iter().enumerate() {
            let stretch = rank * count / wanting.len()..((rank + 1) * count).div_ceil(wanting.len());
            members[*number].target.extend(stretch.map(|index| PartitionKey { topic_id, index: index as i32 }));
        }
    }
}
