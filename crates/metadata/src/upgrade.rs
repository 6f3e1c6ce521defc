//! Raising the format level, and keeping out what does not fit it.

use crate::{Draft, Image, Sessions};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Heartbeat, Topic, Voter, metadata_record::Change};
use minikafka_types::{Millis, Result, TRANSACTIONS_TOPIC, ensure};

fn check_supports(heartbeat: &Heartbeat, level: FormatLevel) -> Result<()> {
    ensure!(
        heartbeat.max_format_level() >= level,
        UnsupportedVersion,
        "node {} runs release {}, which supports format level {} and not {level}: run a newer release there",
        heartbeat.node,
        heartbeat.release(),
        heartbeat.max_format_level()
    );
    Ok(())
}

impl Image {
    /// Refuses a node that is too old for this cluster.
    pub fn check_release(&self, heartbeat: &Heartbeat) -> Result<()> {
        check_supports(heartbeat, self.format_level)
    }
}

impl Draft {
    pub fn raise_format_level(&mut self, level: FormatLevel, sessions: &Sessions, now: Millis) -> Result<()> {
        let current = self.image.format_level;
        ensure!(level >= current, InvalidRequest, "the cluster is at format level {current}, which cannot be lowered");
        if level == current {
            return Ok(());
        }

        for id in self.image.brokers.keys().copied().chain(self.image.voters.iter().map(Voter::node)) {
            ensure!(
                sessions.live(now).any(|session| session.heartbeat.node == id),
                InvalidRequest,
                "node {id} is down, so its release is not known: start it, or take it out of the cluster"
            );
        }
        for session in sessions.live(now) {
            check_supports(&session.heartbeat, level)?;
        }
        self.set_format_level(level);
        Ok(())
    }

    /// For a cluster that was stopped below [`FormatLevel::OLDEST_RUNNING`]. No older release may be running.
    pub fn raise_old_cluster(&mut self) {
        let namesake = self.image.topic(TRANSACTIONS_TOPIC).ok();
        if let Some(namesake) = namesake.filter(|_| self.image.format_level < FormatLevel::TRANSACTIONS) {
            self.put(Change::Topic(Topic { predates_transactions: true, ..namesake.record() }));
        }
        self.set_format_level(FormatLevel::NEWEST);
    }

    fn set_format_level(&mut self, level: FormatLevel) {
        self.put(Change::FormatLevel(level.number()));
        self.seal_mirrors();
        self.add_event("format_level_raised", "", || format!("the format level is now {level}"));
    }
}
