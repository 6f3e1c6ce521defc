//! Whom a quota is for, and what it limits.

use minikafka_types::api::EntityPart;
use minikafka_types::{Result, ensure, error, text::list};
use std::net::IpAddr;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
pub const IP: &str = "ip";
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

    pub(crate) fn check(self, value: f64) -> Result<()> {
        let key = self.key();
        ensure!(value > 0.0 && value.is_finite(), InvalidRequest, "{key} must be above 0, not {value}");
        let takes_fractions = matches!(self, Self::RequestTime | Self::Mutations);
        ensure!(takes_fractions || value.fract() == 0.0, InvalidRequest, "{key} must be a whole number, not {value}");
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    /// The entity has no such part.
    #[default]
    Absent,
    Default,
    Given(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub(crate) user: Name,
    pub(crate) client_id: Name,
    pub(crate) ip: Name,
}

impl Entity {
    pub(crate) fn parse(parts: &[EntityPart]) -> Result<Self> {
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

    pub(crate) fn parts(&self) -> Vec<EntityPart> {
        let part = |(kind, name): (&str, &Name)| match name {
            Name::Absent => None,
            Name::Default => Some(EntityPart { kind: kind.into(), name: None }),
            Name::Given(name) => Some(EntityPart { kind: kind.into(), name: Some(name.clone()) }),
        };
        [(USER, &self.user), (CLIENT_ID, &self.client_id), (IP, &self.ip)].into_iter().filter_map(part).collect()
    }

    pub(crate) fn allowance(&self, key: &str) -> Result<Allowance> {
        let is_of_address = self.ip != Name::Absent;
        let mut own = Allowance::ALL.into_iter().filter(|one| (*one == Allowance::Connections) == is_of_address);
        let keys = list(own.clone().map(Allowance::key));
        own.find(|one| one.key() == key)
            .ok_or_else(|| error!(InvalidRequest, "{key:?} is not among its quotas: {keys}"))
    }
}
