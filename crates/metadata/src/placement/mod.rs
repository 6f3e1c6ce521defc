//! Where replicas belong: evenly over brokers, on as many racks as possible, with as few moves as possible.

mod by_bytes;

use crate::{Image, Sizes, tally::final_replicas};
use minikafka_types::NodeId;
use minikafka_types::internal::PartitionKey;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(crate) const DEFAULT_REPLICAS: usize = 3;

type Counts = BTreeMap<NodeId, usize>;

struct Slot {
    key: PartitionKey,
    replicas: Vec<NodeId>,
    movable: bool,
}

/// The partitions where they will be once running moves end, and the load of the brokers that can take more.
struct Placement<'a> {
    image: &'a Image,
    /// Empty unless an operator is rebalancing.
    sizes: &'a Sizes,
    slots: Vec<Slot>,
    load: Counts,
    /// The preferred leaderships of partitions that have no slot here.
    led_elsewhere: Counts,
}

impl<'a> Placement<'a> {
    /// For new partitions alone.
    fn beside(image: &'a Image, brokers: impl Iterator<Item = NodeId>) -> Self {
        let load: Counts = brokers.map(|id| (id, image.tally.share(id).replicas)).collect();
        let led_elsewhere = load.keys().map(|id| (*id, image.tally.share(*id).preferred)).collect();
        static UNKNOWN: Sizes = Sizes(BTreeMap::new());
        Self { image, sizes: &UNKNOWN, slots: Vec::new(), load, led_elsewhere }
    }

    fn of_all(image: &'a Image, sizes: &'a Sizes, brokers: impl Iterator<Item = NodeId>) -> Self {
        let slots = image.partitions().map(|(_, partition)| Slot {
            key: partition.key(),
            replicas: final_replicas(partition).clone(),
            movable: partition.target.is_empty() && !partition.pinned && partition.leader.is_some(),
        });
        Self { slots: slots.collect(), sizes, led_elsewhere: Counts::new(), ..Self::beside(image, brokers) }
    }

    fn leaderships(&self, id: NodeId, led: &BTreeMap<NodeId, BTreeSet<usize>>) -> usize {
        led[&id].len() + self.led_elsewhere.get(&id).unwrap_or(&0)
    }

    /// How many of `replicas`, apart from `leaving`, share a rack with `id`.
    fn neighbours(&self, replicas: &[NodeId], leaving: Option<NodeId>, id: NodeId) -> usize {
        let rack = |id: NodeId| self.image.brokers.get(&id).and_then(|broker| broker.rack.as_ref());
        replicas
            .iter()
            .filter(|other| Some(**other) != leaving && rack(id).is_some() && rack(**other) == rack(id))
            .count()
    }

    fn best_home(&self, slot: usize, leaving: Option<NodeId>, own: &Counts) -> Option<NodeId> {
        let replicas = &self.slots[slot].replicas;
        let free = self.load.iter().filter(|(id, _)| !replicas.contains(id));
        let cost =
            |id: NodeId| (!self.image.is_live(id), self.neighbours(replicas, leaving, id), own.get(&id).copied());
        free.min_by_key(|(id, load)| (cost(**id), **load)).map(|(id, _)| *id)
    }

    fn shift(&mut self, slot: usize, from: Option<NodeId>, to: NodeId) {
        let replicas = &mut self.slots[slot].replicas;
        match replicas.iter_mut().find(|id| Some(**id) == from) {
            Some(place) => *place = to,
            None => replicas.push(to),
        }
        if let Some(count) = from.and_then(|from| self.load.get_mut(&from)) {
            *count -= 1;
        }
        *self.load.entry(to).or_default() += 1;
    }

    fn is_internal(&self, slot: &Slot) -> bool {
        self.image.is_internal(&self.image.topics[&slot.key.topic_id].name)
    }

    /// Without crowding a rack.
    fn can_shift(&self, slot: usize, from: NodeId, to: NodeId) -> bool {
        let Slot { replicas, movable, .. } = &self.slots[slot];
        let crowd = |id| self.neighbours(replicas, Some(from), id);
        *movable && replicas.contains(&from) && !replicas.contains(&to) && crowd(to) <= crowd(from)
    }

    fn spread_racks(&mut self) {
        for slot in 0..self.slots.len() {
            for from in self.slots[slot].replicas.clone() {
                let crowd = |id| self.neighbours(&self.slots[slot].replicas, Some(from), id);
                if self.slots[slot].movable
                    && crowd(from) > 0
                    && let Some(to) =
                        self.best_home(slot, Some(from), &Counts::new()).filter(|to| crowd(*to) < crowd(from))
                {
                    self.shift(slot, Some(from), to);
                }
            }
        }
    }

    /// Runs `even_out` on ordinary topics first. A coordinator that moves fails the calls of its groups for a moment.
    fn sparing_coordinators(&mut self, even_out: fn(&mut Self)) {
        let spared = Vec::from_iter(
            (0..self.slots.len()).filter(|at| self.slots[*at].movable && self.is_internal(&self.slots[*at])),
        );
        for movable in [false, true] {
            for at in &spared {
                self.slots[*at].movable = movable;
            }
            even_out(self);
        }
    }

    fn even_out_replicas(&mut self) {
        const LOOKAHEAD: usize = 64;
        if self.load.values().max() <= self.load.values().min().map(|least| least + 1).as_ref() {
            return;
        }
        let mut by_topic = BTreeMap::<_, i64>::new();
        for slot in &self.slots {
            for id in slot.replicas.iter() {
                *by_topic.entry((slot.key.topic_id, *id)).or_default() += 1;
            }
        }
        let mut cursor = 0;
        loop {
            let mut brokers: Vec<(usize, NodeId)> = self.load.iter().map(|(id, load)| (*load, *id)).collect();
            brokers.sort_unstable();
            let pairs = brokers.iter().rev().flat_map(|heavy| brokers.iter().map(move |light| (heavy, light)));
            let found = pairs.filter(|(heavy, light)| heavy.0 > light.0 + 1).find_map(|(&(_, from), &(_, to))| {
                let fits = |index: &usize| self.can_shift(*index, from, to);
                let count =
                    |index: usize, id| by_topic.get(&(self.slots[index].key.topic_id, id)).copied().unwrap_or(0);
                let candidates = (cursor..self.slots.len()).chain(0..cursor).filter(fits).take(LOOKAHEAD);
                // The smallest, so that this does not undo a trade of bytes of which only one half has begun.
                let merit = |index: &usize| {
                    (std::cmp::Reverse(self.sizes.of(self.slots[*index].key)), count(*index, from) - count(*index, to))
                };
                candidates.max_by_key(merit).map(|slot| (slot, from, to))
            });
            let Some((slot, from, to)) = found else { return };
            self.shift(slot, Some(from), to);
            *by_topic.entry((self.slots[slot].key.topic_id, from)).or_default() -= 1;
            *by_topic.entry((self.slots[slot].key.topic_id, to)).or_default() += 1;
            cursor = (slot + 1) % self.slots.len();
        }
    }

    /// Reorders replicas until preferred leaders are even, passing leadership along a chain where no direct swap helps.
    fn even_out_leaders(&mut self) {
        let mut led: BTreeMap<NodeId, BTreeSet<usize>> = self.load.keys().map(|id| (*id, BTreeSet::new())).collect();
        for (index, slot) in self.slots.iter().enumerate() {
            led.get_mut(&slot.replicas[0]).map(|slots| slots.insert(index));
        }
        loop {
            let least = led.keys().map(|id| self.leaderships(*id, &led)).min().unwrap_or(0);
            let mut heavy: Vec<NodeId> =
                led.keys().copied().filter(|id| self.leaderships(*id, &led) > least + 1).collect();
            heavy.sort_by_key(|id| std::cmp::Reverse(self.leaderships(*id, &led)));
            let Some(chain) = heavy.into_iter().find_map(|id| self.chain_to_lighter(id, &led)) else { return };
            for (slot, to) in chain {
                let replicas = &mut self.slots[slot].replicas;
                led.entry(replicas[0]).or_default().remove(&slot);
                led.entry(to).or_default().insert(slot);
                replicas.sort_by_key(|id| *id != to);
            }
        }
    }

    fn chain_to_lighter(&self, start: NodeId, led: &BTreeMap<NodeId, BTreeSet<usize>>) -> Option<Vec<(usize, NodeId)>> {
        let mut seen = BTreeSet::from([start]);
        let mut queue = VecDeque::from([(start, Vec::new())]);
        while let Some((from, chain)) = queue.pop_front() {
            for &slot in led[&from].iter().rev().filter(|slot| self.slots[**slot].movable) {
                for &to in self.slots[slot].replicas.iter().filter(|to| led.contains_key(to) && seen.insert(**to)) {
                    let longer = [chain.as_slice(), &[(slot, to)]].concat();
                    if self.leaderships(to, led) + 1 < self.leaderships(start, led) {
                        return Some(longer);
                    }
                    queue.push_back((to, longer));
                }
            }
        }
        None
    }
}

/// The replicas of `count` new partitions. Fenced brokers are used only where the live ones are too few.
pub fn spread(image: &Image, count: usize, factor: usize) -> Vec<Vec<NodeId>> {
    let mut layout = Placement::beside(image, image.staying_brokers().map(|broker| broker.id));
    let mut own = Counts::new();
    let mut leaders: BTreeMap<_, _> = layout.led_elsewhere.iter().map(|(id, others)| (*id, (0, *others))).collect();
    for slot in 0..count {
        layout.slots.push(Slot { key: PartitionKey::default(), replicas: Vec::new(), movable: true });
        for _ in 0..factor {
            if let Some(home) = layout.best_home(slot, None, &own) {
                layout.shift(slot, None, home);
                *own.entry(home).or_default() += 1;
            }
        }
        let replicas = &mut layout.slots[slot].replicas;
        replicas.sort_by_key(|id| leaders.get(id).copied().unwrap_or_default());
        let (led, _) = leaders.entry(replicas[0]).or_default();
        // Varying the successor spreads a dead broker's leaderships.
        replicas[1..].sort_unstable();
        replicas[1..].rotate_left(*led % (factor - 1).max(1));
        *led += 1;
    }
    layout.even_out_leaders();
    layout.slots.into_iter().map(|slot| slot.replicas).collect()
}

/// The changes that empty draining and `abandoned` brokers and, if asked to, even out the others.
pub fn plan(
    image: &Image,
    abandoned: &BTreeSet<NodeId>,
    even_out: bool,
    sizes: &Sizes,
) -> Vec<(PartitionKey, Vec<NodeId>)> {
    let mut layout =
        Placement::of_all(image, sizes, image.live_brokers().filter(|broker| !broker.draining).map(|broker| broker.id));
    let draining = |id: &NodeId| image.brokers.get(id).is_some_and(|broker| broker.draining);
    for (slot, (topic, partition)) in image.partitions().enumerate().filter(|(_, (_, state))| state.leader.is_some()) {
        let idle = partition.target.is_empty();
        for from in layout.slots[slot].replicas.clone() {
            let leaves = draining(&from) || (abandoned.contains(&from) && !partition.pinned);
            if leaves && let Some(to) = layout.best_home(slot, Some(from), &Counts::new()) {
                layout.shift(slot, Some(from), to);
            }
        }
        while idle
            && (topic.default_replicas || image.is_internal(&topic.name))
            && !partition.pinned
            && layout.slots[slot].replicas.len() < DEFAULT_REPLICAS
            && let Some(to) = layout.best_home(slot, None, &Counts::new())
        {
            layout.shift(slot, None, to);
        }
    }
    // A broker that is only restarting keeps its share.
    if even_out
        && image.brokers.values().all(|broker| !broker.fenced || broker.draining || abandoned.contains(&broker.id))
    {
        layout.spread_racks();
        // Also first, to finish a trade of which only the smaller half has begun.
        layout.even_out_bytes();
        layout.sparing_coordinators(Placement::even_out_replicas);
        layout.even_out_bytes();
        layout.sparing_coordinators(Placement::even_out_leaders);
    }
    let changed = layout
        .slots
        .into_iter()
        .zip(image.partitions())
        .filter(|(slot, (_, partition))| slot.replicas != *final_replicas(partition));
    changed.map(|(slot, _)| (slot.key, slot.replicas)).collect()
}
