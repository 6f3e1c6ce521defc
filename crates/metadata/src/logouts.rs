//! Console sessions that have ended. A session is a signed cookie, so only its end is stored.

use crate::{Draft, Image};
use minikafka_types::Result;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{ConsoleSession, Logouts, metadata_record::Change};

/// For one user. The next logout ends all of that user's sessions instead.
const MAX_ENDED: usize = 100;

impl Image {
    /// A new session belongs to this one.
    pub fn session_generation(&self, user: &str) -> u64 {
        self.logouts.get(user).map_or(0, |logouts| logouts.generation)
    }

    pub fn has_ended(&self, session: &ConsoleSession) -> bool {
        let has_it =
            |logouts: &Logouts| logouts.generation > session.generation || logouts.ended.contains_key(&session.id);
        self.logouts.get(&session.user).is_some_and(has_it)
    }

    pub fn allows_logouts(&self) -> Result<()> {
        self.format_level.allows("logouts that hold on every node", FormatLevel::WHOLE_MIRRORS)
    }
}

impl Draft {
    pub fn end_session(&mut self, session: &ConsoleSession) -> Result<()> {
        /// Another node's clock may be behind, and still take the cookie.
        const SKEW_MS: i64 = 86_400_000;
        self.image.allows_logouts()?;
        let mut logouts = self.image.logouts.get(&session.user).cloned().unwrap_or_default();
        logouts.user.clone_from(&session.user);
        logouts.ended.retain(|_, expires_at| *expires_at > self.wall_ms - SKEW_MS);
        logouts.ended.insert(session.id, session.expires_at);
        if logouts.ended.len() > MAX_ENDED {
            logouts.generation += 1;
            logouts.ended.clear();
        }
        self.put(Change::Logouts(logouts));
        Ok(())
    }
}

#[test]
fn no_number_of_logouts_brings_a_session_back() {
    let mut draft = Draft::new(&Image::default(), 0);
    draft.found("c".into(), FormatLevel::NEWEST);
    let session = |id, generation| ConsoleSession { user: "ann".into(), id, generation, expires_at: 1000 };
    draft.end_session(&session(0, 0)).unwrap();
    assert_eq!([0, 1].map(|id| draft.image.has_ended(&session(id, 0))), [true, false]);
    for id in 1..150 {
        draft.end_session(&session(id, draft.image.session_generation("ann"))).unwrap();
    }
    let image = Image::from_snapshot(&draft.image.snapshot());
    assert!(image.logouts["ann"].ended.len() <= MAX_ENDED && image.has_ended(&session(0, 0)));
    assert!(!image.has_ended(&session(999, image.session_generation("ann"))));
}
