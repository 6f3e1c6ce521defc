//! Finding the coordinator of a group or of a transactional id.

use super::Caller;
use crate::coordinator::{Coordinators, GroupNews, Machine, partition_of};
use crate::group_events::GroupEvents;
use crate::markers::Markers;
use crate::{Node, broker::Broker, context::Context};
use minikafka_metadata::TopicImage;
use minikafka_runtime::{Task, detach, spawn};
use minikafka_types::api::CreateTopicRequest;
use minikafka_types::{Code, NodeId, OFFSETS_TOPIC, Result, TRANSACTIONS_TOPIC, error};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What only a broker has.
pub struct Coordination {
    pub groups: Arc<Coordinators<minikafka_groups::Coordinator>>,
    pub transactions: Arc<Coordinators<minikafka_txn::Coordinator>>,
    pub markers: Arc<Markers>,
    group_events: Arc<GroupEvents>,
}

impl Coordination {
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>) -> Self {
        let group_events = Arc::<GroupEvents>::default();
        let waiting = group_events.clone();
        let metrics = context.metrics.clone();
        let tell = move |_, news| match news {
            GroupNews::Event(event) => waiting.add(event),
            GroupNews::RecordsGivenUp(records) => drop(metrics.share_records_given_up.inc_by(records)),
        };
        let groups = Coordinators::new(context.clone(), broker.clone(), Arc::new(tell));
        let markers = Arc::new(Markers { context: context.clone(), broker: broker.clone(), groups: groups.clone() });
        let courier = markers.clone();
        let deliver = Arc::new(move |shard, decision| drop(detach(courier.clone().deliver(shard, decision))));
        Self { groups, transactions: Coordinators::new(context.clone(), broker, deliver), markers, group_events }
    }

    pub fn spawn_tasks(&self) -> [Task; 3] {
        [
            spawn(self.groups.clone().run()),
            spawn(self.transactions.clone().run()),
            spawn(self.group_events.clone().deliver(self.markers.broker.clone())),
        ]
    }
}

/// Whether only the cluster itself makes a topic of this name.
pub fn is_reserved(topic: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
}

impl Node {
    pub(crate) fn coordination(&self) -> Result<&Coordination> {
        self.coordination.as_ref().ok_or_else(|| error!(NotCoordinator, "node {} is not a broker", self.config().id))
    }

    /// The broker that coordinates `owner`. The machine's topic is made when the first one is asked for.
    pub(super) async fn coordinator_of<M: Machine>(&self, owner: &str) -> Result<NodeId> {
        let unavailable = |cause| error!(CoordinatorNotAvailable, "{} {owner:?} has no coordinator: {cause}", M::OWNER);
        if self.image().topic(M::TOPIC).is_err() {
            Box::pin(self.create_topic_of::<M>()).await.map_err(|error| unavailable(error.message))?;
        }
        let image = self.image();
        let index = partition_of::<M>(owner);
        let partition = image
            .topic(M::TOPIC)
            .and_then(|topic| topic.partition(index))
            .map_err(|error| unavailable(error.message))?;
        partition.leader.ok_or_else(|| unavailable(format!("{}/{index} is offline", M::TOPIC)))
    }

    async fn create_topic_of<M: Machine>(&self) -> Result<()> {
        let configs =
            [("cleanup.policy".into(), "compact".into()), ("segment.bytes".into(), M::SEGMENT_BYTES.to_string())];
        let request = CreateTopicRequest {
            name: M::TOPIC.into(),
            partitions: Some(M::PARTITIONS as i32),
            configs: configs.into(),
            ..Default::default()
        };
        match self.ask_controller(&Caller::node(), request.into()).await {
            Err(error) if error.code != Code::TopicAlreadyExists => return Err(error),
            _ => drop(self.context.image_where(1000, |image| image.topic(M::TOPIC).is_ok()).await),
        }
        Ok(())
    }

    /// The other brokers that lead partitions of a coordinators' topic.
    pub(super) fn other_coordinators(&self, topic: &TopicImage) -> Result<BTreeSet<NodeId>> {
        let offline = || error!(CoordinatorNotAvailable, "a partition of {} is offline", topic.name);
        let leaders = topic.partitions.iter().map(|partition| partition.leader.ok_or_else(offline));
        leaders.filter(|leader| *leader != Ok(self.config().id)).collect()
    }
}
