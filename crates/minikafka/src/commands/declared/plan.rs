//! The steps from what the cluster has to what a file declares.

use super::file::{self, Declared};
use super::present;
use crate::commands::topic::replication_factor;
use anyhow::{Context, Result, ensure};
use minikafka_client::{Client, Code, api::*};
use minikafka_inspect::records::at_risk;
use minikafka_metadata::quotas::label;
use minikafka_types::{rpc::Request, text::list};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct Step {
    pub change: Change,
    pub text: String,
    /// What it does to records.
    pub risk: Option<String>,
    pub request: Request,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Add,
    Alter,
    Delete,
}

pub struct Planner<'a> {
    pub client: &'a Client,
    /// Where the schemas' files are looked for.
    pub directory: &'a Path,
    pub steps: Vec<Step>,
}

fn acl_in_words(acl: &Acl) -> String {
    format!("acl: {acl}")
}

fn changes_in_words<T: std::fmt::Display>(old: &BTreeMap<String, T>, set: &BTreeMap<String, T>) -> String {
    list(set.iter().map(|(key, new)| match old.get(key) {
        Some(old) => format!("{key}: {old} -> {new}"),
        None => format!("{key}: {new}"),
    }))
}

fn keys_not_in<T>(old: &BTreeMap<String, T>, wanted: &BTreeMap<String, T>) -> Vec<String> {
    old.keys().filter(|key| !wanted.contains_key(*key)).cloned().collect()
}

impl Planner<'_> {
    fn push(&mut self, change: Change, text: String, risk: Option<String>, request: impl Into<Request>) {
        self.steps.push(Step { change, text, risk, request: request.into() });
    }

    async fn create_topic(&mut self, wanted: &file::Topic) -> Result<()> {
        let request = CreateTopicRequest {
            name: wanted.name.clone(),
            partitions: wanted.partitions,
            replication_factor: wanted.replicas,
            configs: wanted.configs.clone(),
            retry_token: minikafka_runtime::random() | 1,
            ..Default::default()
        };
        let trial = self.client.call(CreateTopicRequest { validate_only: true, ..request.clone() }).await?;
        let configs = wanted.configs.iter().map(|(key, value)| format!(", {key}: {value}")).collect::<String>();
        let text = format!(
            "topic {}: partitions: {}, replicas: {}{configs}",
            wanted.name, trial.partitions, trial.replication_factor
        );
        self.push(Change::Add, text, None, request);
        Ok(())
    }

    async fn alter_topic(&mut self, old: &TopicInfo, wanted: &file::Topic) -> Result<()> {
        let name = &wanted.name;
        let mut set = wanted.configs.clone();
        set.retain(|key, value| old.configs.get(key) != Some(value));
        let unset = keys_not_in(&old.configs, &wanted.configs);
        let texts = [changes_in_words(&old.configs, &set), list(&unset)];
        let request = AlterTopicRequest { name: name.clone(), ..Default::default() };
        let requests = [AlterTopicRequest { set, ..request.clone() }, AlterTopicRequest { unset, ..request }];
        for ((change, request), text) in [Change::Alter, Change::Delete].into_iter().zip(requests).zip(texts) {
            if request.set.is_empty() && request.unset.is_empty() {
                continue;
            }
            if change == Change::Alter {
                self.client.call(AlterTopicRequest { validate_only: true, ..request.clone() }).await?;
            }
            let risk = at_risk::by_altering(self.client, &request).await;
            self.push(change, format!("settings of topic {name}: {text}"), risk, request);
        }
        let count = old.partitions.len() as i32;
        if let Some(total) = wanted.partitions.filter(|total| *total != count) {
            ensure!(total > count, "it has {count} partitions, and cannot go down to {total}");
            let request = AddPartitionsRequest { name: name.clone(), total, ..Default::default() };
            self.client.call(AddPartitionsRequest { validate_only: true, ..request.clone() }).await?;
            self.push(Change::Alter, format!("topic {name}: partitions: {count} -> {total}"), None, request);
        }
        let replicas = replication_factor(old) as i32;
        if let Some(replication_factor) = wanted.replicas.filter(|wanted| *wanted != replicas) {
            let text = format!("topic {name}: replicas: {replicas} -> {replication_factor}");
            self.push(Change::Alter, text, None, SetReplicasRequest { topic: name.clone(), replication_factor });
        }
        Ok(())
    }

    async fn topics(&mut self, wanted: &[file::Topic]) -> Result<()> {
        let mut others = BTreeMap::from_iter(
            present::topics(self.client).await?.into_iter().map(|topic| (topic.name.clone(), topic)),
        );
        for topic in wanted {
            let planned = match others.remove(&topic.name) {
                Some(old) => self.alter_topic(&old, topic).await,
                None => self.create_topic(topic).await,
            };
            planned.with_context(|| format!("topic {}", topic.name))?;
        }
        for name in others.into_keys() {
            self.push(Change::Delete, format!("topic {name}"), None, DeleteTopicRequest { name });
        }
        Ok(())
    }

    /// Those that deny come first, and go last, so that nobody has more rights in between than before or after.
    async fn acls(&mut self, wanted: &[file::Acl]) -> Result<()> {
        let by_words = |rules: Vec<Acl>| {
            BTreeMap::from_iter(rules.into_iter().map(|rule| ((acl_in_words(&rule), rule.prefixed), rule)))
        };
        let old = by_words(self.client.call(ListAclsRequest {}).await?.acls);
        let wanted = by_words(wanted.iter().map(file::Acl::rules).collect::<Result<Vec<_>>>()?.concat());
        let mut added = Vec::from_iter(wanted.iter().filter(|(key, _)| !old.contains_key(key)));
        added.sort_by_key(|(_, rule)| !rule.deny);
        for ((text, _), rule) in added {
            self.push(
                Change::Add,
                text.clone(),
                None,
                AlterAclsRequest { add: vec![rule.clone()], remove: Vec::new() },
            );
        }
        for ((text, _), rule) in old.into_iter().filter(|(key, _)| !wanted.contains_key(key)) {
            self.push(Change::Delete, text, None, AlterAclsRequest { add: Vec::new(), remove: vec![rule] });
        }
        Ok(())
    }

    async fn quotas(&mut self, wanted: &[file::Quota]) -> Result<()> {
        let present = self.client.call(ListQuotasRequest {}).await?.quotas;
        let mut left = BTreeMap::from_iter(present.into_iter().map(|quota| (label(&quota.entity), quota)));
        for quota in wanted {
            let entity = quota.entity();
            let values = quota.values()?;
            let old = left.get_mut(&label(&entity));
            let before = old.as_ref().map(|old| old.values.clone()).unwrap_or_default();
            if let Some(old) = old {
                old.values.retain(|key, _| !values.contains_key(key));
            }
            let set = BTreeMap::from_iter(values.into_iter().filter(|(key, value)| before.get(key) != Some(value)));
            if !set.is_empty() {
                let text = format!("quota of {}: {}", label(&entity), changes_in_words(&before, &set));
                let request = AlterQuotaRequest { entity, set, ..Default::default() };
                self.client
                    .call(AlterQuotaRequest { validate_only: true, ..request.clone() })
                    .await
                    .context(text.clone())?;
                self.push(if before.is_empty() { Change::Add } else { Change::Alter }, text, None, request);
            }
        }
        for Quota { entity, values } in left.into_values().filter(|quota| !quota.values.is_empty()) {
            let unset = Vec::from_iter(values.into_keys());
            let text = format!("quota of {}: {}", label(&entity), list(&unset));
            self.push(Change::Delete, text, None, AlterQuotaRequest { entity, unset, ..Default::default() });
        }
        Ok(())
    }

    async fn is_registered(&self, subject: &str, schema: &Schema) -> Result<bool> {
        let request = FindSchemaRequest { subject: subject.into(), schema: Some(schema.clone()), ..Default::default() };
        match self.client.call(request).await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.code, Code::SubjectNotFound | Code::SchemaNotFound) => Ok(false),
            // What it references may be registered by an earlier step.
            Err(error) if !schema.references.is_empty() && !error.code.is_retriable() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn schemas(&mut self, wanted: &[file::Subject]) -> Result<()> {
        for file::Subject { subject, versions } in in_order_of_need(wanted, self.directory)? {
            for (place, version) in (1..).zip(versions) {
                let text = format!("schema {place} of subject {subject}");
                let schema = version.load(self.directory).context(text.clone())?;
                if !self.is_registered(subject, &schema).await.context(text.clone())? {
                    let request =
                        RegisterSchemaRequest { subject: subject.clone(), schema: Some(schema), ..Default::default() };
                    self.push(Change::Add, text, None, request);
                }
            }
        }
        let mut others =
            BTreeSet::from_iter(present::schema_versions(self.client, false).await?.into_iter().map(|one| one.subject));
        for subject in wanted {
            others.remove(&subject.subject);
        }
        for subject in others {
            self.push(
                Change::Delete,
                format!("subject {subject}"),
                None,
                DeleteSchemaRequest { subject, ..Default::default() },
            );
        }
        Ok(())
    }

    /// Schemas come before the topics that may check records against them.
    pub async fn plan(mut self, declared: &Declared) -> Result<Vec<Step>> {
        if let Some(subjects) = &declared.schemas {
            self.schemas(subjects).await?;
        }
        if let Some(topics) = &declared.topics {
            self.topics(topics).await?;
        }
        if let Some(quotas) = &declared.quotas {
            self.quotas(quotas).await?;
        }
        if let Some(acls) = &declared.acls {
            self.acls(acls).await?;
        }
        Ok(self.steps)
    }
}

/// Each after the subjects that it references. Those in a circle keep the order of the file.
fn in_order_of_need<'a>(subjects: &'a [file::Subject], directory: &Path) -> Result<Vec<&'a file::Subject>> {
    let mut waiting = Vec::new();
    for subject in subjects {
        let schemas = subject.versions.iter().map(|version| version.load(directory)).collect::<Result<Vec<_>>>();
        let references = schemas
            .with_context(|| format!("subject {}", subject.subject))?
            .into_iter()
            .flat_map(|schema| schema.references);
        waiting.push((
            subject,
            Vec::from_iter(references.map(|one| one.subject).filter(|other| *other != subject.subject)),
        ));
    }
    let mut ordered = Vec::new();
    loop {
        let unplaced = BTreeSet::from_iter(waiting.iter().map(|(subject, _)| &subject.subject));
        let placed = ordered.len();
        ordered.extend(waiting.extract_if(.., |(_, needs)| !needs.iter().any(|other| unplaced.contains(other))));
        if ordered.len() == placed {
            return Ok(ordered.into_iter().chain(waiting).map(|(subject, _)| subject).collect());
        }
    }
}
