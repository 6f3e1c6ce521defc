//! Kafka's quotas, and which of them binds a client.

use crate::quota_entity::Name;
pub use crate::quota_entity::{Allowance, CLIENT_ID, Entity, IP, USER};
use crate::{Draft, Image};
use minikafka_types::api::{AlterQuotaRequest, EntityPart, Quota};
use minikafka_types::internal::metadata_record::Change;
use minikafka_types::{Result, ensure, text::list};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_ENTITIES: usize = 10_000;

/// How messages name an entity.
pub fn label(entity: &[EntityPart]) -> String {
    list(entity.iter().map(|EntityPart { kind, name }| match name {
        Some(name) => format!("{kind} {name}"),
        None => format!("any {kind}"),
    }))
}

/// A quota as it applies to one client.
#[derive(Debug, PartialEq)]
pub struct Limit {
    pub per_second: f64,
    /// All clients that are given the same one share the quota.
    pub sharers: Entity,
}

/// Who is to be limited.
#[derive(Clone, Copy)]
pub struct Spender<'a> {
    pub user: &'a str,
    pub client_id: &'a str,
    pub ip: &'a str,
}

impl Image {
    /// The most specific quota wins, and a user counts for more than a client id.
    pub fn limit(&self, allowance: Allowance, spender: Spender) -> Option<Limit> {
        if self.quotas.is_empty() {
            return None;
        }
        let choices = |name: &str| [Name::Given(name.into()), Name::Default, Name::Absent];
        let own =
            |chosen: &Name, name: &str| if *chosen == Name::Absent { Name::Absent } else { Name::Given(name.into()) };
        let found = |entity: &Entity| {
            let per_second = *self.quotas.get(entity)?.get(allowance.key())?;
            let sharers = Entity {
                user: own(&entity.user, spender.user),
                client_id: own(&entity.client_id, spender.client_id),
                ip: own(&entity.ip, spender.ip),
            };
            Some(Limit { per_second, sharers })
        };
        if allowance == Allowance::Connections {
            return choices(spender.ip).into_iter().find_map(|ip| found(&Entity { ip, ..Entity::default() }));
        }
        let mut entity = Entity::default();
        for user in choices(spender.user) {
            entity.user = user;
            for client_id in choices(spender.client_id) {
                entity.client_id = client_id;
                if let Some(limit) = found(&entity) {
                    return Some(limit);
                }
            }
        }
        None
    }

    pub fn listed_quotas(&self) -> impl Iterator<Item = Quota> {
        self.quotas.iter().map(|(entity, values)| Quota { entity: entity.parts(), values: values.clone() })
    }

    /// The entity as it is listed, with the quotas that it has.
    pub(crate) fn quota_of(&self, entity: &[EntityPart]) -> Result<Quota> {
        let entity = Entity::parse(entity)?;
        Ok(Quota { entity: entity.parts(), values: self.quotas.get(&entity).cloned().unwrap_or_default() })
    }

    pub(crate) fn put_quota(&mut self, quota: Quota) {
        let Ok(entity) = Entity::parse(&quota.entity) else { return };
        let all = Arc::make_mut(&mut self.quotas);
        if quota.values.is_empty() {
            all.remove(&entity);
        } else {
            all.insert(entity, quota.values);
        }
    }
}

impl Draft {
    pub fn alter_quota(&mut self, request: &AlterQuotaRequest) -> Result<()> {
        let entity = Entity::parse(&request.entity)?;
        let old = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut values: BTreeMap<String, f64> = old.clone();
        for key in &request.unset {
            entity.allowance(key)?;
            values.remove(key);
        }
        for (key, value) in &request.set {
            entity.allowance(key)?.check(*value)?;
            values.insert(key.clone(), *value);
        }
        if values == old {
            return Ok(());
        }
        let has_room = !old.is_empty() || self.image.quotas.len() < MAX_ENTITIES;
        ensure!(has_room, PolicyViolation, "a cluster has quotas for at most {MAX_ENTITIES} entities");
        let entity = entity.parts();
        let shown = list(values.iter().map(|(key, value)| format!("{key}={value}")));
        self.add_event("quota_changed", "", || format!("the quotas of {} are now: {shown}", label(&entity)));
        self.put(Change::Quota(Quota { entity, values }));
        Ok(())
    }
}

#[test]
fn quotas_bind_in_kafka_s_order_and_a_default_is_not_shared() {
    let part = |kind: &str, name: &str| EntityPart { kind: kind.into(), name: (name != "*").then(|| name.into()) };
    let in_order = [
        vec![part(USER, "ann"), part(CLIENT_ID, "app")],
        vec![part(USER, "ann"), part(CLIENT_ID, "*")],
        vec![part(USER, "ann")],
        vec![part(USER, "*"), part(CLIENT_ID, "app")],
        vec![part(USER, "*"), part(CLIENT_ID, "*")],
        vec![part(USER, "*")],
        vec![part(CLIENT_ID, "app")],
        vec![part(CLIENT_ID, "*")],
    ];
    let mut draft = Draft::new(&Image::default(), 0);

    let ann = Spender { user: "ann", client_id: "app", ip: "" };
    for (rank, entity) in in_order.into_iter().enumerate().rev() {
        let has_client_id = entity.iter().any(|part| part.kind == CLIENT_ID);
        let rate = 1.0 + rank as f64;
        let set = [(Allowance::ProducedBytes.key().into(), rate)].into();
        draft.alter_quota(&AlterQuotaRequest { entity, set, ..Default::default() }).unwrap();
        let image = Image::from_snapshot(&draft.image.snapshot());
        let limit = image.limit(Allowance::ProducedBytes, ann).unwrap();
        assert_eq!(limit.per_second, rate);
        let other = image.limit(Allowance::ProducedBytes, Spender { client_id: "other", ..ann }).unwrap();
        assert_eq!(other.sharers == limit.sharers, !has_client_id, "rank {rank}");
        assert_eq!(image.limit(Allowance::FetchedBytes, ann), None);
    }
}
