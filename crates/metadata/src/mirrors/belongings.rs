//! Making quotas, users and the settings of groups follow a mirror's source.
//!
//! What someone has set or removed here wins. A mirror knows its own work by a checksum of each thing that it has set.

use crate::credentials::users_of;
use crate::runtime_settings::Scope;
use crate::{Draft, Policy, group_config, quotas};
use minikafka_record::batch::crc32c;
use minikafka_types::Result;
use minikafka_types::api::{AlterQuotaRequest, AlterSettingsRequest, Quota};
use minikafka_types::internal::{Belongings, GroupSettings, Mirror, User};
use prost::Message;
use std::collections::BTreeMap;

const OF_GROUP: &str = "the settings of group ";

/// The group that a key of [`Mirror::brought`] is about, if any.
pub fn group_of_label(label: &str) -> Option<&str> {
    label.strip_prefix(OF_GROUP)
}

/// One that is empty does not exist.
trait Belonging: Message + Sized {
    fn label(&self) -> String;
    fn is_empty(&self) -> bool;

    fn checksum(&self) -> Option<u32> {
        (!self.is_empty()).then(|| crc32c(&self.encode_to_vec()))
    }
}

impl Belonging for Quota {
    fn label(&self) -> String {
        format!("the quotas of {}", quotas::label(&self.entity))
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

impl Belonging for User {
    fn label(&self) -> String {
        format!("the password of user {}", self.name)
    }

    fn is_empty(&self) -> bool {
        self.credentials.is_empty()
    }
}

impl Belonging for GroupSettings {
    fn label(&self) -> String {
        format!("{OF_GROUP}{}", self.group)
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

struct Following<'a> {
    draft: &'a mut Draft,
    brought: &'a mut BTreeMap<String, u32>,
    left_behind: Vec<String>,
}

impl Following<'_> {
    fn merge<B: Belonging>(&mut self, here: &B, at_source: B, put: impl FnOnce(&mut Draft, B) -> Result<()>) {
        let label = here.label();
        let wanted = at_source.checksum();
        if here.checksum() == wanted {
            return;
        }
        if here.checksum() != self.brought.get(&label).copied() {
            self.left_behind.extend(wanted.map(|_| format!("{label}: what was set here stays")));
            return;
        }
        match (put(self.draft, at_source), wanted) {
            (Err(cause), _) => self.left_behind.push(format!("{label}: {cause}")),
            (Ok(()), Some(checksum)) => drop(self.brought.insert(label, checksum)),
            (Ok(()), None) => drop(self.brought.remove(&label)),
        }
    }

    fn quotas(&mut self, at_source: &[Quota]) {
        let emptied = self.draft.image.listed_quotas().map(|quota| Quota { values: BTreeMap::new(), ..quota });
        let mut wanted = BTreeMap::from_iter(emptied.map(|quota| (quota.label(), quota)));
        for quota in at_source {
            match self.draft.image.quota_of(&quota.entity) {
                Ok(here) => drop(wanted.insert(here.label(), Quota { values: quota.values.clone(), ..here })),
                Err(cause) => self.left_behind.push(format!("{}: {cause}", quota.label())),
            }
        }
        for quota in wanted.into_values() {
            let here = self.draft.image.quota_of(&quota.entity).unwrap_or_default();
            let unset = here.values.keys().cloned().collect();
            self.merge(&here, quota, |draft, Quota { entity, values }| {
                draft.alter_quota(&AlterQuotaRequest { entity, set: values, unset, validate_only: false })
            });
        }
    }

    fn users(&mut self, mut at_source: BTreeMap<String, User>) {
        let nobody = |name: &String| User { name: name.clone(), ..User::default() };
        for name in self.draft.image.users.keys() {
            at_source.entry(name.clone()).or_insert_with(|| nobody(name));
        }
        for (name, user) in at_source {
            let here = self.draft.image.users.get(&name).map_or_else(|| nobody(&name), User::clone);
            self.merge(&here, user, Draft::put_user);
        }
    }

    fn group(&mut self, mut at_source: GroupSettings, policy: &Policy) {
        let label = at_source.label();
        at_source.values.retain(|name, value| {
            *value = value.trim().into();
            let refusal = group_config::check(name, value).err();
            refusal.inspect(|cause| self.left_behind.push(format!("one of {label}: {cause}"))).is_none()
        });
        let group = at_source.group.clone();
        let values = self.draft.image.runtime_settings.get(&Scope::Group(group.clone())).cloned().unwrap_or_default();
        self.merge(&GroupSettings { group, values }, at_source, |draft, GroupSettings { group, values }| {
            let request = AlterSettingsRequest { group: Some(group), set: values, replace: true, ..Default::default() };
            draft.alter_settings(&request, policy)
        });
    }
}

impl Draft {
    /// Returns what does not follow, and why.
    pub fn follow_belongings(&mut self, mut mirror: Mirror, at_source: &Belongings, policy: &Policy) -> Vec<String> {
        let mut following = Following { draft: self, brought: &mut mirror.brought, left_behind: Vec::new() };
        if let Some(source) = &at_source.quotas {
            following.quotas(&source.quotas);
        }
        if let Some(source) = &at_source.users {
            following.users(users_of(&source.credentials));
        }
        for group in &at_source.groups {
            following.group(group.clone(), policy);
        }
        let left_behind = following.left_behind;
        self.put_mirror(mirror);
        left_behind
    }
}
