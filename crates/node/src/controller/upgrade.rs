//! The format level at which a cluster is founded, or to which a very old one is raised.

use super::Controller;
use minikafka_metadata::Draft;
use minikafka_runtime::now_ms;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::Voter;
use minikafka_types::{Result, error};

impl Controller {
    /// The highest format level that all of `voters` which answer support, and all nodes that call this one.
    pub(super) async fn common_level(&self, voters: &[Voter]) -> FormatLevel {
        let asked = voters.iter().map(|voter| self.context.control_peers.identify(&voter.address));
        let answers = futures::future::join_all(asked).await.into_iter().flatten();
        let of_voters = answers.map(|voter| FormatLevel::new(voter.max_format_level));
        let sessions = self.sessions.lock();
        let of_callers = sessions.live(now_ms()).map(|session| session.heartbeat.max_format_level());
        of_voters.chain(of_callers).fold(FormatLevel::NEWEST, Ord::min)
    }

    /// That would stop every node of an older release, so while one of them runs this node stops instead.
    pub(super) fn raise_old_cluster(&self, draft: &mut Draft, common_level: FormatLevel) -> Result<()> {
        if common_level < FormatLevel::NEWEST {
            let refusal = draft.image.format_level.too_old_to_roll();
            self.context.fail(refusal.clone());
            return Err(error!(UnsupportedVersion, "{refusal}"));
        }
        draft.raise_old_cluster();
        Ok(())
    }
}
