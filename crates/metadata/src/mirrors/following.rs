//! Taking in what brokers have found at a mirror's source. Each step may come twice, or late.

use super::{Tied, tied};
use crate::topic_config::{self, COPIED_DEFAULTS};
use crate::{Draft, Policy, TopicConfig};
use minikafka_types::api::{Acl, AddPartitionsRequest, AlterAclsRequest, CreateTopicRequest, MirrorState};
use minikafka_types::internal::{copy_report::Finding, *};
use minikafka_types::{Result, TopicId, ensure};
use std::collections::{BTreeMap, HashSet};

impl Draft {
    pub(super) fn follow_plan(
        &mut self,
        mut mirror: Mirror,
        plan: &MirrorPlan,
        policy: &Policy,
        mut fresh_id: impl FnMut() -> TopicId,
    ) {
        if mirror.promoted {
            return;
        }
        for name in &plan.withdrawn {
            mirror.refused.remove(name);
        }
        for planned in plan.topics.iter().filter(|planned| mirror.left_out.binary_search(&planned.name).is_err()) {
            let image = self.image.clone();
            let name = &planned.name;
            if let Some(tied) = image.tied_topic(&mirror.name, name) {
                let followed = self.attempt(false, |draft| draft.follow_topic(tied, planned, policy));
                let objection = followed.err().map_or(String::new(), |error| error.message);
                self.revise_mirroring(&mirror.name, tied.topic.id, |mirroring| {
                    if objection.is_empty() {
                        mirroring.unknown_settings.clone_from(&planned.unknown_settings);
                    }
                    mirroring.objection = objection;
                });
                continue;
            }
            match self.attempt(false, |draft| draft.create_copy(&mirror.name, planned, policy, fresh_id())) {
                Ok(()) => drop(mirror.refused.remove(name)),
                Err(error) if mirror.refused.get(name) == Some(&error.message) => {}
                Err(error) => {
                    self.add_event("mirror_stopped", name, || {
                        format!("mirror {} cannot copy topic {name}: {error}", mirror.name)
                    });
                    mirror.refused.insert(name.clone(), error.message);
                }
            }
        }
        self.put_mirror(mirror);
    }

    fn create_copy(&mut self, mirror: &str, planned: &PlannedTopic, policy: &Policy, fresh_id: TopicId) -> Result<()> {
        let PlannedTopic { name, source_id, partitions, configs, objection, unknown_settings } = planned.clone();
        ensure!(objection.is_empty(), InvalidConfig, "{objection}");
        ensure!(
            self.image.topic(&name).is_err(),
            TopicAlreadyExists,
            "a topic of this name exists here: leave it out with --exclude, or copy it by a mirror with a --prefix"
        );
        let request = CreateTopicRequest { name, partitions: Some(partitions), configs, ..Default::default() };
        self.create_topic(&request, policy, fresh_id)?;
        let mirroring = Mirroring {
            mirror: mirror.into(),
            source_id,
            unknown_settings,
            began_at: self.wall_ms,
            ..Default::default()
        };
        self.put_mirroring(&self.image.topics[&fresh_id].clone(), Some(mirroring));
        Ok(())
    }

    fn follow_topic(&mut self, Tied { topic, mirroring }: Tied, planned: &PlannedTopic, policy: &Policy) -> Result<()> {
        let PlannedTopic { name, configs, objection, .. } = planned;
        ensure!(objection.is_empty(), InvalidConfig, "{objection}");
        if mirroring.is_promoted() {
            return Ok(());
        }
        if topic.own_configs() != *configs {
            configs.iter().try_for_each(|(key, value)| topic_config::check(key, value))?;
            TopicConfig::resolve([configs]).check_together()?;
            let mut record = Topic { configs: configs.clone(), inherited: Vec::new(), ..topic.record() };
            self.image.inherit(&mut record, &COPIED_DEFAULTS, policy);
            self.put_topic(record);
            self.add_event("topic_changed", name, || format!("topic {name} has taken new settings from its source"));
        }
        if planned.partitions > topic.partitions.len() as i32 {
            self.grow_topic(
                &AddPartitionsRequest { name: name.clone(), total: planned.partitions, ..Default::default() },
                policy,
            )?;
        }
        Ok(())
    }

    /// Does nothing unless the topic is still being mirrored.
    fn revise_mirroring(&mut self, mirror: &str, id: TopicId, revise: impl FnOnce(&mut Mirroring)) {
        let Some(topic) = self.image.topics.get(&id).cloned() else { return };
        let Some(Tied { mirroring: old, .. }) = tied(&topic, mirror).filter(|tied| !tied.mirroring.is_promoted())
        else {
            return;
        };
        let mut new = old.clone();
        revise(&mut new);
        let name = &topic.name;
        let reason = new.reason();
        match new.state() {
            _ if reason == old.reason() => {}
            MirrorState::Stopped => {
                self.add_event("mirror_stopped", name, || format!("mirror {mirror} has stopped topic {name}: {reason}"))
            }
            _ if old.state() == MirrorState::Stopped => {
                self.add_event("mirror_changed", name, || format!("mirror {mirror} goes on with topic {name}"))
            }
            _ => self.add_event("mirror_changed", name, || format!("topic {name} of mirror {mirror}: {reason}")),
        }
        self.put_mirroring(&topic, Some(new));
    }

    pub(super) fn take_copy_reports(&mut self, mirror: &str, reports: &[CopyReport]) {
        let mut by_topic = BTreeMap::<TopicId, Vec<&CopyReport>>::new();
        for report in reports {
            by_topic.entry(report.key.topic_id).or_default().push(report);
        }
        for (id, reports) in by_topic {
            self.revise_mirroring(mirror, id, |mirroring| {
                reports.into_iter().for_each(|report| take_in(mirroring, report))
            });
        }
    }

    /// Records stay on record even once the source has let them expire, since they are then lost for good.
    pub(super) fn note_latecomers(&mut self, mirror: Mirror, Latecomers { records, topics }: &Latecomers) {
        let image = self.image.clone();
        for (name, &late_records) in records {
            let tied = image.tied_topic(&mirror.name, name).filter(|tied| tied.mirroring.late_records < late_records);
            let Some(Tied { topic, mirroring }) = tied else { continue };
            if mirroring.late_records == 0 {
                self.add_event("mirror_changed", name, || {
                    format!("the source of mirror {} has records in {name} from after the promotion", mirror.name)
                });
            }
            self.put_mirroring(topic, Some(Mirroring { late_records, ..mirroring.clone() }));
        }
        self.put_mirror(Mirror { late_topics: topics.clone(), ..mirror });
    }

    /// ACLs that were here before the source had them are not the mirror's, and stay.
    pub(super) fn follow_acls(&mut self, mut mirror: Mirror, at_source: &[Acl]) -> Result<()> {
        if mirror.promoted {
            return Ok(());
        }
        let here = self.image.acls.clone();
        let mut present: HashSet<&Acl> = here.iter().collect();
        let wanted: HashSet<&Acl> = at_source.iter().collect();
        let remove = Vec::from_iter(mirror.acls.extract_if(.., |acl| !wanted.contains(acl)));
        let add = Vec::from_iter(at_source.iter().filter(|acl| present.insert(acl)).cloned());
        if add.is_empty() && remove.is_empty() {
            return Ok(());
        }
        mirror.acls.retain(|acl| !add.contains(acl));
        mirror.acls.extend(add.clone());
        self.alter_acls(&AlterAclsRequest { add, remove })?;
        self.put_mirror(mirror);
        Ok(())
    }
}

fn take_in(mirroring: &mut Mirroring, report: &CopyReport) {
    let partition = report.key.index;
    if mirroring.divergences.get(&partition).is_some_and(|divergence| divergence.is_final) {
        return;
    }
    match &report.finding {
        Some(Finding::Divergence(divergence)) => drop(mirroring.divergences.insert(partition, divergence.clone())),
        Some(Finding::CurrentAt(time)) => drop(mirroring.current_at.insert(partition, *time)),
        Some(Finding::Agreement(_)) => drop(mirroring.divergences.remove(&partition)),
        Some(Finding::Resumption(resumption)) if resumption.offset > mirroring.resumption(partition).offset => {
            mirroring.resumptions.insert(partition, *resumption);
        }
        _ => {}
    }
}
