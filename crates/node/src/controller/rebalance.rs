//! An operator's rebalance, for which the brokers are asked how large their partitions are.

use super::Admin;
use crate::caller::Caller;
use crate::forwarding::Forwarder;
use minikafka_metadata::{Image, Sizes};
use minikafka_runtime::{compute, now_ms, within};
use minikafka_types::api::{DescribeReplicasRequest, RebalanceRequest, RebalanceResponse};
use minikafka_types::{Millis, NodeId, Result, error};

const MEASURE_MS: Millis = 10_000;

impl Admin {
    /// A broker that does not answer fails it, since its partitions must not pass for empty ones.
    async fn measure(&self, image: &Image) -> Result<Sizes> {
        let forwarder = Forwarder { context: self.context.clone() };
        let caller = Caller::node();
        let ask = async |id: NodeId| {
            let request = DescribeReplicasRequest { broker: id.0, ..Default::default() };
            let answer = within(MEASURE_MS, forwarder.forward(&caller, id, request)).await;
            answer.unwrap_or_else(|| Err(error!(TimedOut, "broker {id} does not say how large its partitions are")))
        };
        let asked = Vec::from_iter(image.live_brokers().map(|broker| ask(broker.id)));
        let mut sizes = Sizes::default();
        for replica in futures::future::try_join_all(asked).await?.into_iter().flat_map(|answer| answer.replicas) {
            let Ok(partition) = image.topic(&replica.topic).and_then(|topic| topic.partition(replica.partition)) else {
                continue;
            };
            let largest = sizes.0.entry(partition.key()).or_default();
            *largest = replica.bytes.max(*largest);
        }
        Ok(sizes)
    }

    pub async fn rebalance(&self, request: &RebalanceRequest) -> Result<RebalanceResponse> {
        let controller = self.active()?;
        let image = controller.image();
        let sizes = if request.progress_only { None } else { Some(self.measure(&image).await?) };
        let mut upkeep = controller.turn.lock().await;
        let image = controller.image();
        let policy = &self.context.config.policy;
        Ok(compute(image.is_large(), || upkeep.rebalance(&image, policy, sizes, request.execute, now_ms())))
    }
}
