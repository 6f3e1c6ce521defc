//! Raising the format level, and keeping out what does not fit it.

use crate::{Draft, Image, Sessions};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Heartbeat, Voter, metadata_record::Change};
use minikafka_types::{Millis, Result, TRANSACTIONS_TOPIC, ensure};

fn check_supports(heartbeat: &Heartbeat, level: FormatLevel) -> Result<()> {
    ensure!(
        heartbeat.max_format_level() >= level,
        UnsupportedVersion,
        "node {} runs release {}, which supports format level {} and not {level}: run a newer release there",
        heartbeat.node,
        heartbeat.report_or_first().release,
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
        let takes_name = current < FormatLevel::THIRD && level >= FormatLevel::THIRD;
        ensure!(
            !takes_name || self.image.topic(TRANSACTIONS_TOPIC).is_err(),
            InvalidRequest,
            "format level {level} needs the name of your topic {TRANSACTIONS_TOPIC}: copy its records, and delete it"
        );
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
        self.put(Change::FormatLevel(level.number()));
        self.seal_mirrors();
        self.add_event("format_level_raised", "", || format!("the format level is now {level}"));
        Ok(())
    }
}
