//! Finding this node's replica of a partition that a call names.

use crate::access::Authorizer;
use crate::broker::{Broker, Replica};
use crate::caller::Caller;
use crate::context::Context;
use minikafka_types::api::{Operation, Resource};
use minikafka_types::{Result, error};
use std::sync::Arc;

#[derive(Clone)]
pub struct LocalReplicas {
    pub(crate) context: Arc<Context>,
    pub(crate) authorizer: Authorizer,
    /// Absent on a node that is only a controller.
    pub(crate) broker: Option<Arc<Broker>>,
}

impl LocalReplicas {
    pub(crate) fn broker(&self) -> Result<&Arc<Broker>> {
        self.broker.as_ref().ok_or_else(|| error!(NotLeader, "node {} is not a broker", self.context.config.id))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Replica>> {
        self.broker.as_ref().map_or(Vec::new(), |broker| broker.all_replicas())
    }

    /// The replica of a partition that this broker leads, for a caller who may do `operation` with it.
    pub(crate) fn led(
        &self,
        caller: &Caller,
        operation: Operation,
        topic: &str,
        partition: i32,
    ) -> Result<Arc<Replica>> {
        self.authorizer.require(caller, operation, Resource::Topic, topic)?;
        self.led_replica(topic, partition)
    }

    /// For a caller whose access has been checked.
    pub(crate) fn led_replica(&self, topic: &str, partition: i32) -> Result<Arc<Replica>> {
        let image = self.context.known_image()?;
        let topic = image.topic(topic)?;
        self.broker()?.led(&image, topic, topic.partition(partition)?)
    }
}
