//! The calls about mirrors.

use super::{Caller, whole_name_pattern};
use crate::coordinator::partition_of;
use crate::mirrors::{Mirrors, Source, Steward};
use crate::{Node, peers::unexpected};
use futures::future::join_all;
use minikafka_groups::Coordinator;
use minikafka_metadata::mirrors::{check, check_source};
use minikafka_mirror::Layout;
use minikafka_runtime::within;
use minikafka_types::api::*;
use minikafka_types::internal::{
    FollowOffsets, Mirror, mirror_change::Kind, peer_request::Body, peer_response::Body as Answer,
};
use minikafka_types::{Millis, Result, ensure, error};
use std::collections::BTreeMap;
use std::sync::Arc;

const FOLLOW_MS: Millis = 5000;
/// A broker that takes longer is left out of a description.
const DESCRIBE_MS: Millis = 3000;
/// The steward goes on with the topics of a large source after the call has returned.
const FIRST_ROUND_MS: Millis = 10_000;

fn merge(mirror: &mut MirrorInfo, other: MirrorInfo) {
    mirror.problems.extend(other.problems);
    if other.groups_followed_at > mirror.groups_followed_at {
        mirror.groups = other.groups;
        mirror.groups_followed_at = other.groups_followed_at;
    }
    let mut led = BTreeMap::from_iter(other.topics.into_iter().map(|topic| (topic.name, topic.partitions)));
    for topic in &mut mirror.topics {
        topic.partitions.extend(led.remove(&topic.name).into_iter().flatten());
        topic.partitions.sort_by_key(|partition| partition.partition);
        topic.partitions.dedup_by_key(|partition| partition.partition);
    }
}

impl Node {
    pub(crate) fn mirrors(&self) -> Result<&Arc<Mirrors>> {
        self.mirrors.as_ref().ok_or_else(|| error!(NotLeader, "node {} is not a broker", self.config().id))
    }

    /// Its failure is one that no client retries, so that a wrong address or password is told at once.
    async fn probe(&self, source: &MirrorSource) -> Result<Layout> {
        // With the key, whoever had a sealed login could have it sent to any address.
        let layout = Source::new(self.mirrors()?.sources.clone(), source.clone(), None, None).layout().await;
        layout.map_err(|cause| error!(InvalidConfig, "broker {} cannot use the source: {cause}", self.config().id))
    }

    pub(super) async fn create_mirror(&self, request: CreateMirrorRequest) -> Result<Done> {
        let CreateMirrorRequest { name, source, topic_regex, bytes_per_second, acls, configs, retry_token } = request;
        self.known_image()?.allows_mirrors()?;
        let has_authorizer = self.config().access.is_some();
        ensure!(
            has_authorizer || !acls,
            SecurityDisabled,
            "ACLs would have no effect: set authorizer.class.name on every node"
        );
        let mut mirror = Mirror {
            name: name.clone(),
            source: source.unwrap_or_default(),
            topic_regex,
            bytes_per_second,
            configs,
            retry_token,
            follows_acls: acls,
            ..Default::default()
        };
        check(&mirror)?;
        whole_name_pattern(&mirror.topic_regex)?;
        let layout = self.probe(&mirror.source).await?;
        mirror.source_cluster_id = layout.cluster_id.clone();
        self.broker()?.change_mirror(&name, Kind::Create(mirror)).await?;
        let link = self.mirrors()?.link(&name)?;
        // What fails here is tried again, and shown in the mirror's status.
        within(FIRST_ROUND_MS, Steward { node: self, link: &link }.follow_topics(&layout)).await;
        Ok(Done {})
    }

    pub(super) async fn alter_mirror(&self, request: AlterMirrorRequest) -> Result<Done> {
        let image = self.known_image()?;
        let expected = &image.mirror(&request.name)?.source_cluster_id;
        whole_name_pattern(request.topic_regex.as_deref().unwrap_or_default())?;
        if let Some(source) = &request.source {
            check_source(source)?;
            let found = self.probe(source).await?.cluster_id;
            ensure!(found == *expected, InvalidConfig, "that is cluster {found:?}, but the mirror copies {expected:?}");
        }
        self.broker()?.change_mirror(&request.name.clone(), Kind::Alter(request)).await.map(|()| Done {})
    }

    pub(super) async fn delete_mirror(&self, request: DeleteMirrorRequest) -> Result<Done> {
        self.known_image()?.mirror(&request.name)?;
        self.broker()?.change_mirror(&request.name.clone(), Kind::Delete(request)).await.map(|()| Done {})
    }

    pub(super) async fn promote_mirror(
        &self,
        caller: &Caller,
        request: PromoteMirrorRequest,
    ) -> Result<PromoteMirrorResponse> {
        let image = self.known_image()?;
        image.mirror(&request.name)?;
        if let Some(steward) = image.steward().filter(|steward| *steward != self.config().id && !caller.forwarded) {
            return self.forward(caller, steward, request).await;
        }
        let link = self.mirrors()?.link(&request.name)?;
        Steward { node: self, link: &link }.promote(&request).await
    }

    pub(crate) async fn describe_mirrors(
        &self,
        caller: &Caller,
        request: DescribeMirrorsRequest,
    ) -> Result<DescribeMirrorsResponse> {
        let image = self.known_image()?;
        let chosen =
            if request.name.is_empty() { image.mirrors.values().collect() } else { vec![image.mirror(&request.name)?] };
        let mut mirrors = Vec::new();
        for mirror in chosen {
            let mut described = self.mirrors()?.link(&mirror.name)?.describe(&image, mirror);
            self.hide_in_mirror(caller, &mut described);
            mirrors.push(described);
        }
        if request.local || mirrors.is_empty() {
            return Ok(DescribeMirrorsResponse { mirrors });
        }
        let local = DescribeMirrorsRequest { local: true, ..request };
        let others = image.live_brokers().filter(|broker| broker.id != self.config().id);
        let answers =
            join_all(others.map(|broker| within(DESCRIBE_MS, self.forward(caller, broker.id, local.clone())))).await;
        for other in answers.into_iter().flatten().flatten().flat_map(|answer| answer.mirrors) {
            if let Some(mirror) = mirrors.iter_mut().find(|mirror| mirror.name == other.name) {
                merge(mirror, other);
            }
        }
        Ok(DescribeMirrorsResponse { mirrors })
    }

    pub(crate) async fn follow_offsets(&self, request: FollowOffsets) -> Result<Done> {
        minikafka_groups::check_name(&request.group)?;
        let coordinator = self.coordinator_of::<Coordinator>(&request.group).await?;
        if coordinator == self.config().id {
            let late = || Err(error!(TimedOut, "its coordinator did not answer"));
            return within(FOLLOW_MS, self.serve_follow_offsets(request)).await.unwrap_or_else(late);
        }
        match self
            .context
            .ask_broker(&self.context.data_peers, coordinator, Body::FollowOffsets(request), FOLLOW_MS)
            .await?
        {
            Answer::Done(done) => Ok(done),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn serve_follow_offsets(&self, FollowOffsets { group, offsets }: FollowOffsets) -> Result<Done> {
        let image = self.known_image()?;
        let lookup = |topic: &str, partition| image.topic(topic)?.partition(partition).cloned();
        // This broker may not have heard of a new topic yet, and the steward must not count its offsets as followed.
        offsets.iter().try_for_each(|given| lookup(&given.topic, given.partition).map(drop))?;
        let shard = self.coordinators()?.shard(partition_of::<Coordinator>(&group)).await?;
        shard.run(|groups, now| groups.follow(&group, offsets, &lookup, now)).await.map(|()| Done {})
    }
}
