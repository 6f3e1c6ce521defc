//! A classic member's request to join, as far as it is the same whoever assigns.

use crate::change::Change;
use crate::consumer_protocol::metadata;
use crate::replies::Reply;
use crate::roster::{Profile, Roster};
use minikafka_types::internal::{self, Protocol};
use minikafka_types::{Result, Typed, ensure};

/// For what one member says of itself, and for what it is assigned.
pub const MAX_METADATA_BYTES: usize = 1 << 20;

pub struct Join {
    /// Its id is empty on the first attempt.
    pub profile: Profile,
    pub protocols: Vec<Protocol>,
    pub protocol_type: String,
    /// Random, for a member that has no id yet.
    pub fresh_id: String,
    /// The client can take an id and ask again, so that an abandoned attempt leaves no ghost.
    pub can_retry: bool,
    /// As a leader, the client can be told to watch the group's topics without assigning them.
    pub can_skip_assignment: bool,
    /// The client's own words for why it joins, or none.
    pub reason: String,
}

impl Join {
    pub(crate) fn check(&self, change: &Change) -> Result<()> {
        let least = change.limits.min_session_ms;
        let most = change.limits.max_session_ms;
        let is_sensible = (least..=most).contains(&self.profile.session_timeout_ms);
        ensure!(is_sensible, InvalidSessionTimeout, "session.timeout.ms must be between {least} and {most}");
        let stored = internal::Member { protocols: self.protocols.clone(), ..self.profile.stored() };
        let bytes = prost::Message::encoded_len(&stored.into_wire());
        ensure!(bytes <= MAX_METADATA_BYTES, InvalidRequest, "the member's metadata is over 1 MiB");
        Ok(())
    }

    /// `others` are the offers of the rest of the group.
    pub(crate) fn check_fits<'a>(
        &self,
        protocol_type: &str,
        others: impl Iterator<Item = &'a Vec<Protocol>> + Clone,
    ) -> Result<()> {
        let is_shared = |offer: &Protocol| others.clone().all(|other| metadata(other, &offer.name).is_some());
        ensure!(
            !protocol_type.is_empty() && self.protocol_type == protocol_type && self.protocols.iter().any(is_shared),
            InconsistentGroupProtocol,
            "the member shares no assignor with the rest of the group"
        );
        Ok(())
    }

    /// Gives a member that has none its id. It may have to ask again with that.
    pub(crate) fn admit<M>(
        &mut self,
        roster: &mut Roster<M>,
        replaced: Option<&M>,
        change: &Change,
    ) -> Result<Option<Reply>> {
        if !self.profile.id.is_empty() {
            return Ok(None);
        }
        let max = change.limits.max_members;
        let has_room = replaced.is_some() || roster.sessions.len() < max;
        ensure!(has_room, GroupMaxSizeReached, "the group has the {max} members that group.max.size allows");
        self.profile.id.clone_from(&self.fresh_id);
        if !self.can_retry || self.profile.instance_id.is_some() {
            return Ok(None);
        }
        roster.sessions.insert(self.fresh_id.clone(), change.now + self.profile.session_timeout_ms);
        Ok(Some(Reply::RetryWithId(self.fresh_id.clone())))
    }
}
