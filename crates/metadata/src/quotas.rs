//! Kafka's quotas, and which of them binds a client.

use crate::{Draft, Image};
use minikafka_types::api::{AlterQuotaRequest, EntityPart, Quota};
use minikafka_types::internal::metadata_record::Change;
use minikafka_types::{Result, ensure, error, text::list};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
pub const IP: &str = "ip";
const MAX_ENTITIES: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;

/// What a quota limits, for each second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    ProducedBytes,
    FetchedBytes,
    /// Hundredths of a second on one thread.
    RequestTime,
    /// Partitions that are created or deleted.
    Mutations,
    Connections,
}

impl Allowance {
    pub const ALL: [Self; 5] =
        [Self::ProducedBytes, Self::FetchedBytes, Self::RequestTime, Self::Mutations, Self::Connections];

    pub fn key(self) -> &'static str {
        match self {
            Self::ProducedBytes => "producer_byte_rate",
            Self::FetchedBytes => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Mutations => "controller_mutation_rate",
            Self::Connections => "connection_creation_rate",
        }
    }

    fn check(self, value: f64) -> Result<()> {
        let key = self.key();
        ensure!(value > 0.0 && value.is_finite(), InvalidRequest, "{key} must be above 0, not {value}");
        let takes_fractions = matches!(self, Self::RequestTime | Self::Mutations);
        ensure!(takes_fractions || value.fract() == 0.0, InvalidRequest, "{key} must be a whole number, not {value}");
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    /// The entity has no such part.
    #[default]
    Absent,
    Default,
    Given(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    user: Name,
    client_id: Name,
    ip: Name,
}

impl Entity {
    fn parse(parts: &[EntityPart]) -> Result<Self> {
        let mut entity = Self::default();
        for EntityPart { kind, name } in parts {
            let slot = match kind.as_str() {
                USER => &mut entity.user,
                CLIENT_ID => &mut entity.client_id,
                IP => &mut entity.ip,
                _ => {
                    return Err(error!(
                        InvalidRequest,
                        "a quota is for a {USER}, a {CLIENT_ID} or an {IP}, not a {kind:?}"
                    ));
                }
            };
            ensure!(*slot == Name::Absent, InvalidRequest, "the entity has more than one {kind}");
            let fits = name.as_ref().is_none_or(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
            ensure!(fits, InvalidRequest, "a name has 1 to {MAX_NAME_BYTES} bytes");
            *slot = name.clone().map_or(Name::Default, Name::Given);
        }
        ensure!(!parts.is_empty(), InvalidRequest, "a quota is for a {USER}, a {CLIENT_ID} or an {IP}");
        ensure!(
            entity.ip == Name::Absent || parts.len() == 1,
            InvalidRequest,
            "an {IP} goes with no user or client id"
        );
        if let Name::Given(text) = &mut entity.ip {
            let address: IpAddr = text.parse().map_err(|_| error!(InvalidRequest, "{text:?} is not an IP address"))?;
            *text = address.to_canonical().to_string();
        }
        Ok(entity)
    }

    fn parts(&self) -> Vec<EntityPart> {
        let part = |(kind, name): (&str, &Name)| match name {
            Name::Absent => None,
            Name::Default => Some(EntityPart { kind: kind.into(), name: None }),
            Name::Given(name) => Some(EntityPart { kind: kind.into(), name: Some(name.clone()) }),
        };
        [(USER, &self.user), (CLIENT_ID, &self.client_id), (IP, &self.ip)].into_iter().filter_map(part).collect()
    }

    fn allowance(&self, key: &str) -> Result<Allowance> {
        let is_of_address = self.ip != Name::Absent;
        let mut own = Allowance::ALL.into_iter().filter(|one| (*one == Allowance::Connections) == is_of_address);
        let keys = list(own.clone().map(Allowance::key));
        own.find(|one| one.key() == key)
            .ok_or_else(|| error!(InvalidRequest, "{key:?} is not among its quotas: {keys}"))
    }
}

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
