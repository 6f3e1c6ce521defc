//! The values that the trail has from before a change and after it.

use super::changes::{acl_json, offsets_json};
use crate::call::Watched;
use crate::context::Context;
use minikafka_inspect::ask;
use minikafka_metadata::{Image, runtime_settings::Scope};
use minikafka_types::api::*;
use minikafka_types::rpc::Calls;
use minikafka_types::{Code, Error, Millis, NodeId, Result, SCHEMAS_TOPIC, Typed};
use serde_json::{Map, Value, json};

const LOOK_MS: Millis = 1000;

fn in_image(image: &Image, watched: &Watched) -> Option<Value> {
    Some(match *watched {
        Watched::Topic(name) => {
            let topic = image.topic(name).ok()?;
            let replicas = topic.replication_factor();
            let shape = [("partitions".into(), topic.partitions.len().into()), ("replicas".into(), replicas.into())];
            Map::from_iter(
                shape.into_iter().chain(topic.own_configs().into_iter().map(|(key, value)| (key, value.into()))),
            )
            .into()
        }
        Watched::Partition { topic, index } => {
            let partition = image.topic(topic).ok()?.partition(index).ok()?;
            let [replicas, target] = [&partition.replicas, &partition.target].map(|ids| ids.clone().into_wire());
            json!({"leader": partition.leader.map(|id| id.0), "replicas": replicas, "moving_to": target})
        }
        Watched::Settings { broker, group } => {
            json!(image.runtime_settings.get(&Scope::new(broker.map(NodeId), group.map(Into::into)))?)
        }
        Watched::User(name) => {
            let mechanisms =
                image.users.get(name)?.credentials.keys().filter_map(|code| Mechanism::try_from(*code).ok());
            json!({"mechanisms": Vec::from_iter(mechanisms.map(|mechanism| mechanism.as_str_name()))})
        }
        Watched::Acls(request) => {
            let present = request.add.iter().chain(&request.remove).filter(|acl| image.acls.contains(acl));
            present.map(acl_json).collect()
        }
        Watched::Quota(entity) => {
            let is_it = |quota: &Quota| {
                quota.entity.len() == entity.len() && entity.iter().all(|part| quota.entity.contains(part))
            };
            json!(image.listed_quotas().find(is_it)?.values)
        }
        Watched::Mirror(name) => {
            let mirror = image.mirrors.get(name)?;
            json!({"topic_regex": mirror.topic_regex, "bytes_per_second": mirror.bytes_per_second, "configs": mirror.configs})
        }
        Watched::Promotion(mirror) => {
            let states = image
                .topics_tied_to(mirror)
                .map(|tied| (tied.topic.name.clone(), tied.mirroring.state().as_str_name().into()));
            let whole = ("the whole mirror".into(), json!({"promoted": image.mirrors.get(mirror)?.promoted}));
            Map::from_iter(states.chain([whole])).into()
        }
        Watched::Placement => {
            let tally = &image.tally;
            json!({"offline": tally.offline, "not_on_preferred_leader": tally.displaced, "moving": tally.moving})
        }
        Watched::Contents => {
            json!({"topics": image.topics.size(), "users": image.users.len(), "acls": image.acls.len()})
        }
        Watched::Registry => json!({"is_ours": image.is_internal(SCHEMAS_TOPIC)}),
        Watched::Broker(id) => json!({"draining": image.brokers.get(&NodeId(id))?.draining}),
        Watched::Voters => json!(Vec::from_iter(image.voters.iter().map(|voter| &voter.address))),
        Watched::FormatLevel => image.format_level.number().into(),
        _ => return None,
    })
}

async fn offset_of(calls: &impl Calls, query: OffsetQuery) -> Result<i64> {
    let answer = ask(calls, ListOffsetsRequest { queries: vec![query], direct: false }, LOOK_MS).await?;
    let found = answer.offsets.into_iter().next().ok_or_else(crate::peers::unexpected)?;
    Error::check(found.error).map(|()| found.offset)
}

pub(super) async fn look_up(context: &Context, calls: &impl Calls, watched: &Watched<'_>) -> Result<Value> {
    Ok(match *watched {
        Watched::Offsets(group) => {
            let offsets = ask(calls, FetchOffsetsRequest { group: group.into() }, LOOK_MS).await?.offsets;
            offsets_json(&offsets)
        }
        Watched::ShareOffsets(group) => match ask(calls, DescribeGroupRequest { group: group.into() }, LOOK_MS).await {
            Err(error) if error.code == Code::GroupIdNotFound => Value::Null,
            described => offsets_json(&described?.offsets),
        },
        Watched::SubjectConfig(subject) => {
            let request = DescribeSubjectRequest { subject: subject.into() };
            let described = ask(calls, request, LOOK_MS).await?;
            json!({"compatibility": described.config.map(|config| config.compatibility), "mode": described.mode})
        }
        Watched::Disks(broker) => {
            let request = DescribeReplicasRequest { broker, totals_only: true, ..Default::default() };
            let disks = ask(calls, request, LOOK_MS).await?.disks;
            Map::from_iter(disks.iter().map(|disk| (disk.path.clone(), disk.state().as_str_name().into()))).into()
        }
        Watched::Replica { broker, topic, index } => {
            let request = DescribeReplicasRequest { broker, topic: topic.into(), ..Default::default() };
            let DescribeReplicasResponse { replicas, disks, .. } = ask(calls, request, LOOK_MS).await?;
            let path = |place: u32| disks.get(place as usize).map(|disk| &disk.path);
            let describe =
                |replica: &ReplicaInfo| json!({"path": path(replica.disk), "is_moving": replica.copy.is_some()});
            replicas.iter().find(|replica| replica.partition == index).map(describe).unwrap_or_default()
        }
        Watched::Transaction(id) => {
            let described = ask(calls, DescribeTransactionRequest { transactional_id: id.into() }, LOOK_MS).await?;
            json!({"state": described.state().as_str_name()})
        }
        Watched::Producer { topic, index, id } => {
            let request = DescribeProducersRequest { topic: topic.into(), partition: index, direct: false };
            let producers = ask(calls, request, LOOK_MS).await?.producers;
            let known = producers.iter().find(|known| known.producer_id == id);
            json!({"open_since_offset": known.and_then(|known| known.transaction_start)})
        }
        Watched::Schemas => {
            let query = OffsetQuery { topic: SCHEMAS_TOPIC.into(), seek: Seek::End.into(), ..Default::default() };
            let end = if context.image().topic(SCHEMAS_TOPIC).is_ok() { offset_of(calls, query).await? } else { 0 };
            json!({"end_offset": end})
        }
        Watched::LogLevels(broker) => {
            json!(ask(calls, LogLevelsRequest { broker, ..Default::default() }, LOOK_MS).await?.levels)
        }
        Watched::LogStart { topic, index } => {
            let query = OffsetQuery { topic: topic.into(), partition: index, ..Default::default() };
            json!({"start_offset": offset_of(calls, query).await?})
        }
        Watched::Subject(subject) => {
            let scope = Some(list_schemas_request::Scope::Exactly(true));
            let request = ListSchemasRequest { subject: subject.into(), scope, ..Default::default() };
            let versions = match ask(calls, request, LOOK_MS).await {
                Err(error) if error.code == Code::SubjectNotFound => Vec::new(),
                listed => listed?.versions,
            };
            Map::from_iter(versions.iter().map(|one| (format!("version {}", one.version), json!({"id": one.id}))))
                .into()
        }
        _ => in_image(&context.received.borrow(), watched).unwrap_or_default(),
    })
}
