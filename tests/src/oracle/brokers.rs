//! The brokers that are asked: node 1, which is also the controller, and at times node 2.

use crate::processes::{CLIENT_PORT, Cluster, Running};
use crate::{NodeNumber, Shape, apache};
use std::collections::BTreeMap;

/// What so few nodes need, and what spares waits.
const FOR_KAFKA: [&str; 20] = [
    "share.coordinator.state.topic.replication.factor=1",
    "share.coordinator.state.topic.min.isr=1",
    "share.coordinator.state.topic.num.partitions=1",
    "group.share.assignment.interval.ms=0",
    "group.share.assignor.offload.enable=false",
    "group.streams.assignment.interval.ms=0",
    "group.streams.assignor.offload.enable=false",
    "group.streams.initial.rebalance.delay.ms=0",
    "offsets.topic.replication.factor=1",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    "transaction.state.log.num.partitions=1",
    "offsets.topic.num.partitions=2",
    "broker.heartbeat.interval.ms=300",
    "broker.session.timeout.ms=9000",
    "controller.quorum.append.linger.ms=0",
    "group.coordinator.append.linger.ms=0",
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.assignor.offload.enable=false",
    "log.initial.task.delay.ms=86400000",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Kafka,
    Minikafka,
}

pub struct Brokers {
    side: Side,
    settings: Vec<String>,
    kafka: BTreeMap<NodeNumber, Running>,
    settings_files: BTreeMap<NodeNumber, String>,
    pub cluster: Cluster,
}

impl Brokers {
    pub fn new(side: Side, settings: &[&str]) -> Self {
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        Self {
            side,
            settings,
            kafka: BTreeMap::new(),
            settings_files: BTreeMap::new(),
            cluster: Cluster::new(Shape::Single),
        }
    }

    pub fn start(&mut self, id: NodeNumber) {
        let only_a_broker = [
            "process.roles=broker".into(),
            format!("listeners=PLAINTEXT://{{ip}}:{CLIENT_PORT}"),
            format!("controller.quorum.voters={}", self.cluster.voter(1)),
            "controller.quorum.bootstrap.servers=".into(),
        ];
        self.cluster.settings = [&self.settings[..], if id == 1 { &[][..] } else { &only_a_broker }].concat();
        if self.side == Side::Minikafka {
            return self.cluster.start_node(id);
        }
        let file = self.settings_files.entry(id).or_insert_with(|| apache::format(&self.cluster, id, &FOR_KAFKA));
        self.kafka.insert(id, apache::start("-XX:TieredStopAtLevel=1 -XX:+UseSerialGC", file));
    }

    pub fn kill(&mut self, id: NodeNumber) {
        self.kafka.remove(&id);
        self.cluster.kill(id);
    }
}
