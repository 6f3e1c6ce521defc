//! Checking, making, changing, promoting and describing mirrors, for an operator.

use super::{Destination, Mirrors, check::Check, coordinator::MirrorCoordinator, source::SourceCluster};
use crate::access::Authorizer;
use crate::caller::Caller;
use crate::context::Context;
use crate::forwarding::Forwarder;
use crate::local_replicas::LocalReplicas;
use crate::settings::Settings;
use futures::future::join_all;
use minikafka_metadata::mirrors::{check, check_source};
use minikafka_mirror::{Selection, SourceMetadata};
use minikafka_runtime::within;
use minikafka_types::api::*;
use minikafka_types::internal::{Mirror, mirror_change::Kind};
use minikafka_types::{Millis, Result, ensure, error};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A broker that takes longer is left out of a description.
const DESCRIBE_MS: Millis = 3000;
/// The mirror coordinator goes on with the topics of a large source after the call has returned.
const FIRST_ROUND_MS: Millis = 10_000;
/// A source that takes longer has been switched off, as it should be by then.
const LAST_LOOK_MS: Millis = 8000;

fn merge(mirror: &mut MirrorInfo, other: MirrorInfo) {
    mirror.problems.extend(other.problems);
    mirror.findings.extend(other.findings);
    if mirror.groups_wait_for.is_empty() {
        mirror.groups_wait_for = other.groups_wait_for;
    }
    if other.groups_followed_at > mirror.groups_followed_at {
        mirror.groups = other.groups;
        mirror.groups_followed_at = other.groups_followed_at;
    }
    let mut others = BTreeMap::from_iter(other.topics.into_iter().map(|topic| (topic.name.clone(), topic)));
    for topic in &mut mirror.topics {
        let other = others.remove(&topic.name).unwrap_or_default();
        topic.late_records = topic.late_records.max(other.late_records);
        topic.partitions.extend(other.partitions);
        topic.partitions.sort_by_key(|partition| partition.partition);
        topic.partitions.dedup_by_key(|partition| partition.partition);
    }
}

pub struct MirrorAdmin {
    pub(crate) context: Arc<Context>,
    pub(crate) authorizer: Authorizer,
    pub(crate) forwarder: Forwarder,
    pub(crate) replicas: LocalReplicas,
    pub(crate) settings: Settings,
    pub(crate) destination: Arc<Destination>,
    /// Absent on a node that is only a controller.
    pub(crate) running: Option<Arc<Mirrors>>,
}

impl MirrorAdmin {
    pub(crate) fn mirrors(&self) -> Result<&Arc<Mirrors>> {
        self.running.as_ref().ok_or_else(|| error!(NotLeader, "node {} is not a broker", self.context.config.id))
    }

    /// Its failure is one that no client retries, so that a wrong address or password is told at once.
    async fn probe(&self, mirror: &Mirror) -> Result<(SourceCluster, Arc<SourceMetadata>)> {
        // With the key, whoever had a sealed login could have it sent to any address.
        let source = SourceCluster::new(self.mirrors()?.sources.clone(), mirror, None);
        let unusable =
            |cause| error!(InvalidConfig, "broker {} cannot use the source: {cause}", self.context.config.id);
        let layout = source.layout().await.map_err(unusable)?;
        Ok((source, layout))
    }

    fn mirror_from(&self, request: CreateMirrorRequest) -> Result<Mirror> {
        let CreateMirrorRequest {
            name,
            source,
            topic_regex,
            bytes_per_second,
            acls,
            configs,
            retry_token,
            exclude_regex,
            prefix,
        } = request;
        self.context.known_image()?;
        if acls {
            self.authorizer.check_is_on()?;
        }
        let mirror = Mirror {
            name,
            exclude_regex,
            prefix,
            source: source.unwrap_or_default(),
            topic_regex,
            bytes_per_second,
            configs,
            retry_token,
            follows_acls: acls,
            ..Default::default()
        };
        check(&mirror)?;
        Selection::of(&mirror)?;
        self.context.image().allows_terms_of(&mirror)?;
        Ok(mirror)
    }

    pub(crate) async fn check_mirror(
        &self,
        caller: &Caller,
        request: CheckMirrorRequest,
    ) -> Result<CheckMirrorResponse> {
        let name = format!("check-{:x}", minikafka_runtime::random());
        let mut mirror = self.mirror_from(CreateMirrorRequest { name, ..request.mirror.unwrap_or_default() })?;
        let (source, layout) = self.probe(&mirror).await?;
        mirror.source_cluster_id = layout.cluster_id.clone();
        let may_compare = self.authorizer.require_on_cluster(caller, Operation::DescribeConfigs);
        let own = may_compare.and_then(|()| self.settings.describe_settings(&DescribeSettingsRequest::default()));
        let own_settings = own.unwrap_or_default().settings;
        let image = self.context.image();
        let check = Check {
            source: &source,
            layout: &layout,
            mirror: &mirror,
            image: &image,
            config: &self.context.config,
            own_settings,
        };
        Ok(CheckMirrorResponse { findings: check.run().await? })
    }

    pub(crate) async fn create_mirror(&self, request: CreateMirrorRequest) -> Result<Done> {
        let mut mirror = self.mirror_from(request)?;
        let name = mirror.name.clone();
        let (_, layout) = self.probe(&mirror).await?;
        mirror.source_cluster_id = layout.cluster_id.clone();
        self.replicas.broker()?.change_mirror(&name, Kind::Create(mirror)).await?;
        let link = self.mirrors()?.link(&name)?;
        // What fails here is tried again, and shown in the mirror's status.
        within(
            FIRST_ROUND_MS,
            MirrorCoordinator { destination: &self.destination, link: &link }.follow_topics(&layout),
        )
        .await;
        Ok(Done {})
    }

    pub(crate) async fn alter_mirror(&self, request: AlterMirrorRequest) -> Result<Done> {
        let image = self.context.known_image()?;
        let expected = &image.mirror(&request.name)?.source_cluster_id;
        let terms = Mirror {
            source: request.source.clone().unwrap_or_default(),
            topic_regex: request.topic_regex().into(),
            exclude_regex: request.exclude_regex().into(),
            accepts_late: request.accept_late(),
            ..Default::default()
        };
        Selection::of(&terms)?;
        image.allows_terms_of(&terms)?;
        if let Some(source) = &request.source {
            check_source(source)?;
            let found = self.probe(&terms).await?.1.cluster_id.clone();
            ensure!(found == *expected, InvalidConfig, "that is cluster {found:?}, but the mirror copies {expected:?}");
        }
        self.replicas.broker()?.change_mirror(&request.name.clone(), Kind::Alter(request)).await.map(|()| Done {})
    }

    pub(crate) async fn delete_mirror(&self, request: DeleteMirrorRequest) -> Result<Done> {
        self.context.known_image()?.mirror(&request.name)?;
        if !request.force {
            let link = self.mirrors()?.link(&request.name)?;
            let look = async {
                MirrorCoordinator { destination: &self.destination, link: &link }
                    .watch_for_latecomers(&*link.source.layout().await?)
                    .await
            };
            within(LAST_LOOK_MS, look).await;
        }
        self.replicas.broker()?.change_mirror(&request.name.clone(), Kind::Delete(request)).await.map(|()| Done {})
    }

    pub(crate) async fn promote_mirror(&self, request: PromoteMirrorRequest) -> Result<PromoteMirrorResponse> {
        let link = self.mirrors()?.link(&request.name)?;
        MirrorCoordinator { destination: &self.destination, link: &link }.promote(&request).await
    }

    pub(crate) async fn describe_mirrors(
        &self,
        caller: &Caller,
        request: DescribeMirrorsRequest,
    ) -> Result<DescribeMirrorsResponse> {
        let image = self.context.known_image()?;
        let chosen =
            if request.name.is_empty() { image.mirrors.values().collect() } else { vec![image.mirror(&request.name)?] };
        let mut mirrors = Vec::new();
        for mirror in chosen {
            let mut described = self.mirrors()?.link(&mirror.name)?.describe(&image, mirror);
            self.authorizer.hide_in_mirror(caller, &mut described);
            mirrors.push(described);
        }
        if request.local || mirrors.is_empty() {
            return Ok(DescribeMirrorsResponse { mirrors });
        }
        let local = DescribeMirrorsRequest { local: true, ..request };
        let others = image.live_brokers().filter(|broker| broker.id != self.context.config.id);
        let answers = join_all(
            others.map(|broker| within(DESCRIBE_MS, self.forwarder.forward(caller, broker.id, local.clone()))),
        )
        .await;
        for other in answers.into_iter().flatten().flatten().flat_map(|answer| answer.mirrors) {
            if let Some(mirror) = mirrors.iter_mut().find(|mirror| mirror.name == other.name) {
                merge(mirror, other);
            }
        }
        Ok(DescribeMirrorsResponse { mirrors })
    }
}
