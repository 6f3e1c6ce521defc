//! A simulated cluster as a mirror's source. It stands in for Kafka's protocol, which real processes test.

use super::net::{MIRROR, Net, Socket};
use async_trait::async_trait;
use minikafka_mirror::*;
use minikafka_node::{SourceBroker, Sources};
use minikafka_runtime::Duplex;
use minikafka_types::api::*;
use minikafka_types::rpc::{Call, Request, Response};
use minikafka_types::{Error, Offset, Result, error};
use std::sync::Arc;

pub struct Neighbour(pub Option<Arc<Net>>);

struct Session(Duplex<Request, Result<Response>>);

#[async_trait]
impl Sources for Neighbour {
    async fn dial(&self, address: &str, _: &MirrorSource) -> Result<Box<dyn SourceBroker>> {
        let net = self.0.clone().ok_or_else(|| error!(Network, "there is no other cluster"))?;
        Ok(Box::new(Session(Socket(net, MIRROR).session(address).await?)))
    }
}

impl Session {
    async fn call<C: Call>(&mut self, request: C) -> Result<C::Response> {
        let _ = self.0.sender.send(request.into()).await;
        C::unwrap(self.0.receiver.recv().await.ok_or_else(|| error!(Network, "the connection closed"))??)
    }

    async fn offset(&mut self, of: &SourcePartition, seek: Seek, isolation: Isolation) -> Result<Offset> {
        let query = OffsetQuery {
            topic: of.topic.clone(),
            partition: of.index,
            seek: seek.into(),
            leader_epoch: Some(of.leader_epoch),
            isolation: isolation.into(),
            timestamp: 0,
        };
        let found = self.call(ListOffsetsRequest { queries: vec![query], direct: true }).await?.offsets.remove(0);
        Error::check(found.error).map(|()| Offset(found.offset))
    }

    async fn bounds_of(&mut self, partition: &SourcePartition) -> Result<Bounds> {
        Ok(Bounds {
            start: self.offset(partition, Seek::Start, Isolation::Uncommitted).await?,
            last_stable_offset: self.offset(partition, Seek::End, Isolation::Committed).await?,
            high_watermark: self.offset(partition, Seek::End, Isolation::Uncommitted).await?,
        })
    }
}

fn source_setting(setting: SettingValue) -> SourceSetting {
    let origin = match setting.source() {
        SettingSource::Topic => Origin::Topic,
        SettingSource::Default => Origin::BuiltIn,
        _ => Origin::Broker,
    };
    SourceSetting { name: setting.name, value: setting.value, origin }
}

#[async_trait]
impl SourceBroker for Session {
    async fn layout(&mut self) -> Result<Layout> {
        let MetadataResponse { cluster_id, brokers, topics, .. } = self.call(MetadataRequest::default()).await?;
        let described = |topic: TopicInfo| {
            let leaders = topic
                .partitions
                .iter()
                .map(|one| SourceLeader { broker: one.leader, epoch: one.leader_epoch })
                .collect();
            (
                topic.name,
                SourceTopic { id: topic.id.to_be_bytes().to_vec().into(), is_internal: topic.internal, leaders },
            )
        };
        let brokers = brokers.into_iter().map(|broker| (broker.id, broker.address)).collect();
        Ok(Layout { cluster_id, brokers, topics: topics.into_iter().map(described).collect() })
    }

    async fn settings(&mut self, topics: Vec<String>) -> Result<Vec<Result<Vec<SourceSetting>>>> {
        let mut answers = Vec::new();
        for topic in topics {
            let described = self.call(DescribeSettingsRequest { topic, ..Default::default() }).await;
            answers.push(described.map(|described| described.settings.into_iter().map(source_setting).collect()));
        }
        Ok(answers)
    }

    async fn bounds(&mut self, partitions: Vec<SourcePartition>) -> Result<Vec<Result<Bounds>>> {
        let mut answers = Vec::new();
        for partition in &partitions {
            answers.push(self.bounds_of(partition).await);
        }
        if self.0.receiver.is_closed() { Err(error!(Network, "the connection closed")) } else { Ok(answers) }
    }

    /// By name, as from a Kafka before 3.1.
    async fn fetch(&mut self, wanted: Vec<SourceFetch>, limits: FetchLimits) -> Result<Vec<Result<Fetched>>> {
        let position = |SourceFetch { partition, offset }| Position {
            topic: partition.topic,
            partition: partition.index,
            offset: offset.0,
            leader_epoch: Some(partition.leader_epoch),
            max_bytes: limits.partition_bytes,
        };
        let request = FetchBatchesRequest {
            positions: wanted.into_iter().map(position).collect(),
            max_wait_ms: limits.wait_ms,
            max_bytes: limits.bytes,
            min_bytes: 1,
            isolation: Isolation::Uncommitted.into(),
            as_stored: true,
            rack: String::new(),
        };
        let fetched = |part: PartitionBatches| {
            let [start, last_stable_offset, high_watermark] =
                [part.start_offset, part.last_stable_offset, part.high_watermark].map(Offset);
            Error::check(part.error).map(|()| Fetched {
                bounds: Bounds { start, last_stable_offset, high_watermark },
                batches: part.batches,
            })
        };
        Ok(self.call(request).await?.partitions.into_iter().map(fetched).collect())
    }

    async fn groups(&mut self) -> Result<Vec<SourceGroup>> {
        let mut groups = Vec::new();
        for GroupInfo { group, .. } in
            self.call(ListGroupsRequest { details: false, local: true, ..Default::default() }).await?.groups
        {
            let offsets = self.call(FetchOffsetsRequest { group: group.clone() }).await.map(|found| found.offsets);
            groups.push(SourceGroup { name: group, offsets });
        }
        Ok(groups)
    }

    async fn acls(&mut self) -> Result<Vec<Acl>> {
        Ok(self.call(ListAclsRequest {}).await?.acls)
    }
}
