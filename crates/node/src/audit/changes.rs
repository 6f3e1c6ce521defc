//! What the trail says of each change. Fields are named one by one, so that no secret can come along.

use crate::call::{Change, Watched};
use minikafka_metadata::quotas::label;
use minikafka_types::api::*;
use minikafka_types::text::sample;
use serde_json::{Map, Value, json};

const CLUSTER: &str = "cluster";

pub(super) fn acl_json(acl: &Acl) -> Value {
    acl.to_string().into()
}

pub(super) fn offsets_json(offsets: &[GroupOffset]) -> Value {
    Map::from_iter(offsets.iter().map(|at| (format!("{}/{}", at.topic, at.partition), at.offset.into()))).into()
}

/// Each line gives the resource, what is watched and what was asked.
macro_rules! changes {
    ($($request:ty => |$it:ident| $resource:expr, $watched:expr, $asked:tt $(, { $($more:item)* })?;)*) => {
        $(impl Change for $request {
            fn resource(&self) -> String {
                let $it = self;
                let _ = $it;
                $resource.to_string()
            }

            fn watched(&self) -> Watched<'_> {
                let $it = self;
                let _ = $it;
                $watched
            }

            fn asked(&self) -> Value {
                let $it = self;
                let _ = $it;
                json!($asked)
            }

            $($($more)*)?
        })*
    };
}

changes! {
    CreateTopicRequest => |it| it.name, Watched::Topic(&it.name),
        {"partitions": it.partitions, "replicas": it.replication_factor, "configs": it.configs},
        { fn action(&self, _: &'static str) -> &'static str { "CreateTopic" } };
    DeleteTopicRequest => |it| it.name, Watched::Topic(&it.name), null;
    EraseTopicRequest => |it| it.name, Watched::Topic(&it.name), null;
    RestoreTopicRequest => |it| it.name, Watched::Topic(if it.new_name.is_empty() { &it.name } else { &it.new_name }),
        {"as": it.new_name};
    AlterTopicRequest => |it| it.name, Watched::Topic(&it.name), {"set": it.set, "unset": it.unset, "replace": it.replace};
    AddPartitionsRequest => |it| it.name, Watched::Topic(&it.name), {"total": it.total};
    SetReplicasRequest => |it| it.topic, Watched::Topic(&it.topic), {"replicas": it.replication_factor};
    TrimRequest => |it| format!("{}/{}", it.topic, it.partition),
        Watched::LogStart { topic: &it.topic, index: it.partition }, {"before": it.before};
    ReassignRequest => |it| format!("{}/{}", it.topic, it.partition),
        Watched::Partition { topic: &it.topic, index: it.partition }, {"to": it.to, "cancel": it.cancel};
    ElectRequest => |it| if it.topic.is_empty() { CLUSTER } else { &it.topic },
        it.partition.map_or(Watched::Placement, |index| Watched::Partition { topic: &it.topic, index }),
        {"partition": it.partition, "accept_data_loss": it.accept_data_loss};
    RebalanceRequest => |it| CLUSTER, Watched::Placement, null;
    DrainRequest => |it| format!("broker {}", it.broker), Watched::Broker(it.broker), null;
    ChangeQuorumRequest => |it| format!("controller {}", it.id), Watched::Voters, {"address": it.address};
    RaiseFormatLevelRequest => |it| CLUSTER, Watched::FormatLevel, {"level": it.level};
    AlterDiskRequest => |it| format!("broker {}", it.broker), Watched::Disks(it.broker), {"path": it.path, "action": it.action().as_str_name()};
    MoveReplicaRequest => |it| format!("{}/{}", it.topic, it.partition),
        Watched::Replica { broker: it.broker, topic: &it.topic, index: it.partition }, {"broker": it.broker, "path": it.path};
    AlterSettingsRequest => |it| it.group.clone().or(it.broker.map(|id| format!("broker {id}"))).unwrap_or(CLUSTER.into()),
        Watched::Settings { broker: it.broker, group: it.group.as_deref() },
        // A client that takes us for Kafka may send a keystore's password. Those that were taken are watched.
        {"set": Vec::from_iter(it.set.keys()), "unset": it.unset, "replace": it.replace};
    LogLevelsRequest => |it| format!("broker {}", it.broker), Watched::LogLevels(it.broker), {"set": it.set, "unset": it.unset};
    AlterUserRequest => |it| it.name, Watched::User(&it.name), {"sets_password": !it.set.is_empty()};
    ImportUsersRequest => |it| CLUSTER, Watched::Contents,
        {"users": Vec::from_iter(it.credentials.iter().map(|one| &one.user)), "replace": it.replace};
    AlterAclsRequest => |it| sample(&Vec::from_iter(it.add.iter().chain(&it.remove).map(|acl| &acl.name))), Watched::Acls(it),
        {"add": Vec::from_iter(it.add.iter().map(acl_json)), "remove": Vec::from_iter(it.remove.iter().map(acl_json))};
    AlterQuotaRequest => |it| label(&it.entity), Watched::Quota(&it.entity), {"set": it.set, "unset": it.unset};
    CommitOffsetsRequest => |it| it.group, Watched::Offsets(&it.group), {"offsets": offsets_json(&it.offsets)},
        { fn action(&self, method: &'static str) -> &'static str { if self.all_or_none { "ResetOffsets" } else { method } } };
    ResetShareOffsetsRequest => |it| it.group, Watched::ShareOffsets(&it.group), {"offsets": offsets_json(&it.offsets)};
    DeleteOffsetsRequest => |it| it.group, Watched::Offsets(&it.group), null;
    DeleteGroupRequest => |it| it.group, Watched::Offsets(&it.group), null;
    AbortTransactionRequest => |it| it.transactional_id, Watched::Transaction(&it.transactional_id), null;
    AbortInPartitionRequest => |it| format!("{}/{}", it.topic, it.partition),
        Watched::Producer { topic: &it.topic, index: it.partition, id: it.producer_id }, {"producer_id": it.producer_id};
    CreateMirrorRequest => |it| it.name, Watched::Mirror(&it.name), {"from": it.source.as_ref().map(|source| &source.brokers)};
    AlterMirrorRequest => |it| it.name, Watched::Mirror(&it.name),
        {"from": it.source.as_ref().map(|source| &source.brokers), "exclude_regex": it.exclude_regex, "accept_late": it.accept_late};
    DeleteMirrorRequest => |it| it.name, Watched::Mirror(&it.name), {"force": it.force};
    PromoteMirrorRequest => |it| it.name, Watched::Promotion(&it.name), {"topics": it.topics, "force": it.force},
        { fn is_only_a_lookup_if_unchanged(&self) -> bool { true } };
    RestoreClusterRequest => |it| CLUSTER, Watched::Contents, {"from": it.from, "before": it.before, "without_users": it.without_users};
    RecoverQuorumRequest => |it| CLUSTER, Watched::Voters, {"accept_data_loss": it.accept_data_loss};
    RegisterSchemaRequest => |it| it.subject, Watched::Subject(&it.subject), null,
        { fn is_only_a_lookup_if_unchanged(&self) -> bool { true } };
    DeleteSchemaRequest => |it| it.subject, Watched::Subject(&it.subject), {"version": it.version, "permanent": it.permanent};
    AlterSubjectRequest => |it| it.subject, Watched::SubjectConfig(&it.subject), {"change": it.change.as_ref().map(|change| format!("{change:?}"))};
    ImportSchemasRequest => |it| CLUSTER, Watched::Schemas, {"versions": it.versions.len()};
    AdoptSchemasRequest => |it| minikafka_types::SCHEMAS_TOPIC, Watched::Registry, {"release": it.release};
}
