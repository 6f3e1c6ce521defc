//! What follows from the testimonies of the nodes that answer.

use super::generations::check_admission;
use crate::Image;
use minikafka_types::api::{NodePresence, Presence};
use minikafka_types::internal::{Survivor, Testimony, Voter};
use minikafka_types::{NodeId, Result, ensure, error, text::list, when_broken};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub struct Inquiry {
    testimonies: BTreeMap<NodeId, Testimony>,
    newest: NodeId,
    /// The quorum has come back with less than some node has seen, as from an old backup.
    has_outdated_quorum: bool,
}

fn survivor(testimony: &Testimony) -> Survivor {
    Survivor { node: testimony.node, storage_id: testimony.storage_id, seen_version: testimony.seen_version }
}

impl Inquiry {
    /// `cluster_id` is that of the node which asks, and empty if its directory is.
    pub fn new(mut answers: Vec<Testimony>, cluster_id: &str) -> Result<Self> {
        answers.retain(|one| cluster_id.is_empty() || one.cluster_id.is_empty() || one.cluster_id == cluster_id);
        let clusters = BTreeSet::from_iter(answers.iter().map(|one| &one.cluster_id).filter(|id| !id.is_empty()));
        ensure!(
            clusters.len() < 2,
            InvalidRequest,
            "nodes of the clusters {} answer: ask one of the cluster that is to be recovered",
            list(clusters)
        );
        let has_outdated_quorum = answers.iter().any(|one| one.is_ahead);
        let sources = answers.iter().filter(|one| one.image.version > 0 && one.is_ahead == has_outdated_quorum);
        let mut newest = sources.clone().max_by_key(|one| (one.image, Reverse(one.node)));
        when_broken!(RecoverFromNewest => newest = sources.clone().find(|one| one.controller.is_some()));
        // Worth a retry, which goes to another node.
        let newest = newest.map(|one| one.node).ok_or_else(|| {
            let ids = list(answers.iter().map(|one| one.node));
            error!(
                NotController,
                "none of the nodes that answer ({ids}) has any metadata: start the survivors, and ask one"
            )
        })?;
        let testimonies = answers.into_iter().map(|one| (one.node, one)).collect();
        Ok(Self { testimonies, newest, has_outdated_quorum })
    }

    /// Of the node with the newest metadata.
    pub fn newest(&self) -> &Testimony {
        &self.testimonies[&self.newest]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Testimony> + Clone {
        self.testimonies.values()
    }

    pub(super) fn presence(&self, testimony: &Testimony) -> Presence {
        let recovery = self.newest().recovery.as_ref().filter(|recovery| recovery.generation > testimony.generation);
        let is_left_out = recovery.is_some_and(|recovery| check_admission(recovery, survivor(testimony)).is_err());
        // It may have stored other records under the same epochs.
        let serves_outdated_quorum = self.has_outdated_quorum && !testimony.is_ahead && testimony.broker.is_some();
        if testimony.cluster_id.is_empty() {
            Presence::Empty
        } else if is_left_out || serves_outdated_quorum {
            Presence::Outdated
        } else {
            Presence::Survived
        }
    }

    /// The nodes of the new generation.
    pub(super) fn members(&self) -> impl Iterator<Item = &Testimony> + Clone {
        self.all().filter(|one| self.presence(one) != Presence::Outdated)
    }

    /// Each may join unless it comes to see more of the old generation, as it would if that got its quorum back.
    pub(super) fn survivors(&self, first_version: u64) -> Vec<Survivor> {
        let admitted = |one: &Testimony| match self.has_outdated_quorum && !one.is_ahead {
            true => Survivor { seen_version: first_version - 1, ..survivor(one) },
            false => survivor(one),
        };
        self.members().map(admitted).collect()
    }

    /// A voter's log knows of a change of voters before any image does.
    pub(super) fn voters<'a>(&'a self, image: &'a Image) -> &'a [Voter] {
        let logs = self.members().filter(|one| one.image >= image.rank()).filter_map(|one| one.controller.as_ref());
        logs.map(|controller| &controller.voters[..]).find(|voters| !voters.is_empty()).unwrap_or(&image.voters)
    }

    fn has_its_log(&self, voter: &Voter) -> bool {
        let controller = self.testimonies.get(&voter.node()).and_then(|one| one.controller.as_ref());
        let is_whole = controller.is_some_and(|it| it.raft_id == voter.raft_id && !it.voters.is_empty());
        is_whole && !self.has_outdated_quorum
    }

    pub(super) fn check_quorum_is_lost(&self, image: &Image) -> Result<()> {
        when_broken!(RecoverOnlyWithoutQuorum => return Ok(()));
        if let Some(heard_by) = self.members().find(|one| one.hears_quorum && !self.has_outdated_quorum) {
            let id = heard_by.node;
            return Err(error!(InvalidRequest, "a quorum answers node {id}, so there is nothing to recover"));
        }
        // A quorum that has only just come back is heard by nobody yet.
        let is_still = image.rank() == self.newest().image;
        ensure!(is_still, NotController, "the metadata has changed while the nodes were asked: try again");
        let voters = self.voters(image);
        let left = Vec::from_iter(voters.iter().filter(|voter| self.has_its_log(voter)).map(Voter::node));
        ensure!(
            2 * left.len() <= voters.len(),
            InvalidRequest,
            "controllers {} answer with their logs, and are a quorum: wait a moment, or let them reach each other",
            list(left)
        );
        Ok(())
    }

    /// When the quorum ended, if `image` is known to hold all that it decided.
    pub(super) fn ended_at(&self, image: &Image) -> Option<i64> {
        when_broken!(DoubtUnseenEnd => return Some(0));
        let newest_seen = self.members().map(|one| one.seen_version).max()?;
        let witnesses = self.members().filter(|one| one.seen_version == newest_seen);
        let endings = Vec::from_iter(witnesses.filter_map(|one| one.ending.as_ref()));
        let has_ended = |voter: &Voter| endings.iter().any(|ending| ending.voters.contains(&voter.raft_id));
        let voters = self.voters(image);
        let unseen = voters.iter().filter(|voter| !self.has_its_log(voter) && !has_ended(voter)).count();
        let is_whole = image.version >= newest_seen && 2 * unseen <= voters.len();
        endings.iter().map(|ending| ending.time).max().filter(|_| is_whole)
    }

    /// A controller that has voted before, if there is one.
    pub(super) fn founder(&self, image: &Image) -> Result<&Testimony> {
        let controllers = self.members().filter(|one| one.controller.is_some());
        let has_voted = |one: &Testimony| self.voters(image).iter().any(|voter| voter.node() == one.node);
        controllers.max_by_key(|one| (has_voted(one), one.image, Reverse(one.node))).ok_or_else(|| {
            error!(
                InvalidRequest,
                "no controller answers that could found the quorum: start one with an empty directory, at an address in \
                 controller.quorum.voters"
            )
        })
    }

    /// Every node that answers, or that `image` knows.
    pub(super) fn roll_call(&self, image: &Image) -> Vec<NodePresence> {
        let voters = BTreeSet::from_iter(self.voters(image).iter().map(Voter::node));
        let ids = BTreeSet::from_iter(image.brokers.keys().chain(&voters).chain(self.testimonies.keys()));
        let describe = |id: &NodeId| {
            let testimony = self.testimonies.get(id);
            let roles = [
                ("broker", testimony.map_or(image.brokers.contains_key(id), |one| one.broker.is_some())),
                ("controller", testimony.map_or(voters.contains(id), |one| one.controller.is_some())),
            ];
            NodePresence {
                id: id.0,
                roles: roles.into_iter().filter(|(_, has_it)| *has_it).map(|(role, _)| role.into()).collect(),
                presence: testimony.map_or(Presence::Down, |one| self.presence(one)).into(),
                metadata_version: testimony.map(|one| one.image.version).filter(|version| *version > 0),
            }
        };
        ids.into_iter().map(describe).collect()
    }
}

#[test]
fn q1_metadata_that_has_changed_since_the_testimonies_shows_a_quorum() {
    let mut image = Image::default();
    image.version = 7;
    let testimony = Testimony { cluster_id: "c".into(), image: image.rank(), ..Default::default() };
    let inquiry = Inquiry::new(vec![testimony], "c").unwrap();
    inquiry.check_quorum_is_lost(&image).unwrap();
    image.version += 1;
    assert!(inquiry.check_quorum_is_lost(&image).unwrap_err().message.contains("has changed"));
}
