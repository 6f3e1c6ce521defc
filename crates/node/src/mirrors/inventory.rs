//! Reading what a source keeps beside topics and offsets, and finding out what it hides.

use super::SourceCluster;
use super::questions::NAMES_PER_CALL;
use crate::config::NodeConfig;
use minikafka_metadata::{Image, mirrors::group_of_label};
use minikafka_mirror::{Origin, Selection, SettingsOf, SourceMetadata, sight};
use minikafka_types::api::{Acl, Fate, MirrorFinding, Resource};
use minikafka_types::internal::{Belongings, GroupSettings, Mirror, SourceQuotas, SourceUsers};
use minikafka_types::{Code, Result, text::sample};

/// A look at a source for one mirror, which need not exist yet.
pub struct Inventory<'a> {
    source: &'a SourceCluster,
    layout: &'a SourceMetadata,
    mirror: &'a Mirror,
    pub findings: Vec<MirrorFinding>,
    /// Records or offsets may be among what is hidden.
    pub hides_data: bool,
}

impl<'a> Inventory<'a> {
    pub fn new(source: &'a SourceCluster, layout: &'a SourceMetadata, mirror: &'a Mirror) -> Self {
        Self { source, layout, mirror, findings: Vec::new(), hides_data: false }
    }

    /// Absent if the source has no such thing, or will not show it. It fails if asking again may help.
    fn shown<T>(&mut self, what: &str, right: &str, answer: Result<T>) -> Result<Option<T>> {
        match answer {
            Ok(found) => return Ok(Some(found)),
            Err(error) if error.code.is_retriable() => return Err(error),
            Err(error) if [Code::SecurityDisabled, Code::UnsupportedVersion].contains(&error.code) => {}
            Err(error) => self.findings.push(Fate::Hidden.of(format!("{what}, which take {right}: {error}"))),
        }
        Ok(None)
    }

    /// Returns whether any name is hidden.
    async fn probe(&mut self, resource: Resource, what: &str, acls: &[Acl]) -> Result<bool> {
        let mut probes = sight::probes(resource, acls, &Selection::of(self.mirror)?);
        let mut hidden = Vec::new();
        for names in Vec::from_iter(probes.keys().cloned()).chunks(NAMES_PER_CALL) {
            let denied = self.source.ask_any(self.layout, |broker| broker.denied(resource, names.to_vec())).await;
            let denied = self.shown(what, "Describe", denied)?.unwrap_or_default();
            hidden.extend(denied.iter().filter_map(|name| probes.remove(name)));
        }
        if hidden.is_empty() {
            return Ok(false);
        }
        let which = if hidden.iter().any(|name| name == "*") {
            "that no ACL names".into()
        } else {
            format!("named {}", sample(&hidden))
        };
        self.findings.push(Fate::Hidden.of(format!("any {what} {which}: the mirror's user lacks Describe on them")));
        Ok(true)
    }

    /// Returns the ACLs, if they can be read.
    pub async fn find_hidden(&mut self) -> Result<Vec<Acl>> {
        let acls = self.source.ask_any(self.layout, |broker| broker.acls()).await;
        let acls = self.shown("the ACLs and so what they hide", "Describe on the cluster", acls)?.unwrap_or_default();
        self.hides_data |= self.probe(Resource::Topic, "topics", &acls).await?;
        self.hides_data |= self.probe(Resource::Group, "groups", &acls).await?;
        if self.mirror.takes_over() {
            self.probe(Resource::TransactionalId, "transactional ids", &acls).await?;
        }
        Ok(acls)
    }

    async fn group_settings(&mut self) -> Result<Vec<GroupSettings>> {
        let mut names = match self.source.ask_any(self.layout, |broker| broker.groups_with_settings()).await {
            Err(error) if !error.code.is_retriable() => {
                Vec::from_iter(self.source.groups(self.layout).await?.into_iter().map(|group| group.name))
            }
            listed => listed?,
        };
        names.extend(self.mirror.brought.keys().filter_map(|label| group_of_label(label)).map(String::from));
        names.sort();
        names.dedup();
        let answers = self.source.settings(self.layout, SettingsOf::Groups, &names).await;
        let mut groups = Vec::new();
        let mut hidden = Vec::new();
        for (group, answer) in self.shown("the settings of groups", "DescribeConfigs", answers)?.unwrap_or_default() {
            match answer {
                Ok(settings) => {
                    let own = settings.into_iter().filter(|setting| setting.origin == Origin::Own);
                    groups.push(GroupSettings {
                        group,
                        values: own.map(|setting| (setting.name, setting.value)).collect(),
                    });
                }
                Err(error) if error.code.is_retriable() => return Err(error),
                Err(error) if error.code == Code::GroupAuthorizationFailed => hidden.push(group),
                // Its groups have no settings.
                Err(_) => {}
            }
        }
        if !hidden.is_empty() {
            let text = format!("the settings of the groups {}, which take DescribeConfigs on them", sample(&hidden));
            self.findings.push(Fate::Hidden.of(text));
        }
        Ok(groups)
    }

    async fn users(&mut self, image: &Image, config: &NodeConfig) -> Result<Option<SourceUsers>> {
        let listed = self.source.ask_any(self.layout, |broker| broker.users()).await;
        let Some(users) = self.shown("the users", "Describe on the cluster", listed)? else { return Ok(None) };
        // Whoever runs the source must not become a super user here.
        let super_users = Vec::from_iter(
            config.access.iter().flat_map(|access| access.super_users.iter().chain(&access.first_admin)),
        );
        let (privileged, users): (Vec<_>, Vec<_>) =
            users.into_iter().partition(|user| super_users.contains(&&format!("User:{}", user.name)));
        let withheld = Vec::from_iter(users.iter().filter(|user| user.credentials.is_empty()));
        let is_missing = |name: &&String| !image.users.contains_key(*name);
        let reasons = [
            (
                Vec::from_iter(privileged.iter().map(|user| &user.name).filter(is_missing)),
                "are super users here: create them yourself",
            ),
            (
                Vec::from_iter(withheld.iter().map(|user| &user.name).filter(is_missing)),
                "have passwords that the source does not hand out: from Kafka, bring them with `minikafka user import`; \
                 at a minikafka, the mirror's user needs Alter on the cluster",
            ),
        ];
        for (names, reason) in reasons.into_iter().filter(|(names, _)| !names.is_empty()) {
            self.findings.push(Fate::StaysBehind.of(format!("the users {} {reason}", sample(&names))));
        }
        let is_whole = withheld.is_empty();
        Ok(is_whole.then(|| SourceUsers { credentials: users.into_iter().flat_map(|user| user.credentials).collect() }))
    }

    /// After a promotion only groups are still to move.
    pub async fn belongings(&mut self, image: &Image, config: &NodeConfig) -> Result<Belongings> {
        let mut belongings = Belongings::default();
        if self.mirror.takes_over() {
            belongings.groups = self.group_settings().await?;
        }
        if self.mirror.takes_over() && !self.mirror.promoted {
            let quotas = self.source.ask_any(self.layout, |broker| broker.quotas()).await;
            belongings.quotas = self
                .shown("the quotas", "DescribeConfigs on the cluster", quotas)?
                .map(|quotas| SourceQuotas { quotas });
            belongings.users = self.users(image, config).await?;
        }
        Ok(belongings)
    }
}
