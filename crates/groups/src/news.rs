//! What happens to groups, in words for the cluster's events.

use crate::group::Group;
use crate::share::GivenUp;
use minikafka_types::Millis;
use minikafka_types::api::Event;
use minikafka_types::internal::{Death, Member, Phase};

/// Of anything that a client has chosen.
const QUOTED_BYTES: usize = 120;

fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES)]
}

/// Why a member is no longer in its group.
#[derive(Clone, Copy)]
pub enum Departure<'a> {
    /// With its own words, which may be empty.
    Left(&'a str),
    Overdue,
}

fn who(member: &Member) -> String {
    format!("member {} on {}", quoted(&member.id), member.host)
}

fn saying(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(", saying {:?}", quoted(reason)) }
}

/// Why a member that is in the group already makes it rebalance.
pub fn rejoining(member_id: &str, has_changed: bool, reason: &str) -> String {
    let what = if has_changed { "changed its subscription" } else { "asked for one" };
    format!("member {} {what}{}", quoted(member_id), saying(reason))
}

pub(crate) fn given_up(group: &str, topic: &str, partition: i32, given_up: GivenUp) -> Event {
    let GivenUp { records, offset, death } = given_up;
    let cause = if death == Death::Rejected { "was rejected" } else { "reached share.delivery.count.limit" };
    let text = format!(
        "group {}: gave up {records} of the records in {topic}/{partition}; the first, at offset {offset}, {cause}",
        quoted(group)
    );
    Event { kind: "records_given_up".into(), text, topic: topic.into(), group: group.into(), ..Event::default() }
}

impl Group {
    fn tell(&mut self, kind: &str, text: String) {
        self.news.push(Event { kind: kind.into(), text, ..Event::default() });
    }

    /// Returns the reason for the rebalance that may follow.
    pub(crate) fn tell_join(&mut self, member: &Member) -> String {
        let client = quoted(&member.client_id);
        self.tell("member_joined", format!("{} joined, with the client id {client:?}", who(member)));
        format!("member {} joined", quoted(&member.id))
    }

    /// Like [`Self::tell_join`], while the member's timers are still there.
    pub(crate) fn tell_departure(&mut self, id: &str, departure: Departure, now: Millis) -> Option<String> {
        let member = self.stored.members.get(id)?;
        if let Departure::Left(reason) = departure {
            self.tell("member_left", format!("{} left{}", who(member), saying(reason)));
            return Some(format!("member {} left", quoted(id)));
        }
        let patience = member.rebalance_timeout_ms;
        let why = if self.sessions.get(id).is_some_and(|ends| now >= *ends) {
            format!("it sent no heartbeat for {} ms", member.session_timeout_ms)
        } else if self.stored.server_assigns {
            format!("it did not hand partitions back within {patience} ms")
        } else if self.stored.phase == Phase::Joining {
            format!("it did not join the rebalance within {patience} ms")
        } else {
            format!("it did not ask for its partitions within {patience} ms")
        };
        self.tell("member_evicted", format!("{} was evicted: {why}", who(member)));
        Some(format!("member {} was evicted", quoted(id)))
    }

    pub(crate) fn tell_rebalance(&mut self, reason: &str) {
        if !self.stored.members.is_empty() {
            self.tell("group_rebalancing", format!("a rebalance began: {reason}"));
        }
    }

    pub(crate) fn take_news(&mut self, name: &str) -> impl Iterator<Item = Event> {
        let named = move |event: Event| Event {
            group: name.into(),
            text: format!("group {}: {}", quoted(name), event.text),
            ..event
        };
        std::mem::take(&mut self.news).into_iter().map(named)
    }
}
