//! Consumer groups as a [`Machine`].

use crate::config::NodeConfig;
use crate::coordinator::{Effects, Machine};
use minikafka_groups::{Coordinator, Now, Reply};
use minikafka_metadata::Image;
use minikafka_types::coordinator::Successors;
use minikafka_types::{LeaderEpoch, OFFSETS_TOPIC, Result, api::Event, api::Record};

pub enum GroupNews {
    Event(Event),
    RecordsGivenUp(u64),
}

impl Machine for Coordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const PARTITIONS: usize = 16;
    const SEGMENT_BYTES: usize = 8 << 20;
    const OWNER: &'static str = "group";

    type Reply = Reply;
    type SideEffect = GroupNews;

    fn new(config: &NodeConfig, _: LeaderEpoch) -> Self {
        Coordinator::new(config.groups)
    }

    fn replay(&mut self, record: Record, now: Now) -> Result<()> {
        Coordinator::replay(self, record, now)
    }

    fn owner_of(record: &Record) -> Result<String> {
        Ok(minikafka_groups::key_of(record)?.group)
    }

    fn take_effects(&mut self) -> Effects<Self> {
        let minikafka_groups::Effects { records, replies, events, records_given_up } =
            std::mem::take(&mut self.effects);
        let given_up = (records_given_up > 0).then_some(GroupNews::RecordsGivenUp(records_given_up));
        Effects { records, replies, side_effects: events.into_iter().map(GroupNews::Event).chain(given_up).collect() }
    }

    fn has_postponed(&self) -> bool {
        Coordinator::has_postponed(self)
    }

    fn store_postponed(&mut self) {
        Coordinator::store_postponed(self);
    }

    fn write_barrier(&mut self) {
        Coordinator::write_barrier(self);
    }

    fn follow_restores(&mut self, successors: &Successors, now: Now) {
        Coordinator::follow_restores(self, successors, now);
    }

    fn tick(&mut self, now: Now) {
        Coordinator::tick(self, now);
    }

    fn clean_up(&mut self, image: &Image, now: Now) {
        self.set_format_level(image.format_level);
        Coordinator::clean_up(self, |id| image.has_or_keeps(id), now);
    }
}
