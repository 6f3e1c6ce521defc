//! Users, ACLs and quotas.

use minikafka_types::api::{self, EntityPart};
use serde::Serialize;
use std::collections::BTreeMap;

/// `user import`.
#[derive(Serialize)]
pub struct Imported<'a> {
    pub imported: &'a [String],
    /// They were there already.
    pub kept: &'a [String],
}

/// `acl list`: a list of these.
#[derive(Serialize)]
pub struct Acl<'a> {
    pub principal: String,
    /// allow or deny.
    pub permission: &'a str,
    pub operation: String,
    pub resource: String,
    /// literal or prefixed.
    pub pattern: &'a str,
    pub name: String,
    pub host: String,
}

/// `acl add` and `acl remove`.
#[derive(Serialize)]
pub struct AclsChanged {
    pub added: usize,
    pub removed: usize,
}

fn by_kind(entity: &[EntityPart]) -> BTreeMap<&str, Option<&str>> {
    entity.iter().map(|part| (part.kind.as_str(), part.name.as_deref())).collect()
}

/// `quota list`: a list of these.
#[derive(Serialize)]
pub struct Quota<'a> {
    /// By user, client-id or ip. Null stands for any.
    pub entity: BTreeMap<&'a str, Option<&'a str>>,
    pub quotas: &'a BTreeMap<String, f64>,
}

impl<'a> From<&'a api::Quota> for Quota<'a> {
    fn from(quota: &'a api::Quota) -> Self {
        Self { entity: by_kind(&quota.entity), quotas: &quota.values }
    }
}

/// `quota set` and `quota remove`.
#[derive(Serialize)]
pub struct QuotaChanged<'a> {
    pub entity: BTreeMap<&'a str, Option<&'a str>>,
}

impl<'a> From<&'a [EntityPart]> for QuotaChanged<'a> {
    fn from(entity: &'a [EntityPart]) -> Self {
        Self { entity: by_kind(entity) }
    }
}
