//! One call's work on one group, and what of that is worth telling among the cluster's events.

use crate::limits::Limits;
use crate::replies::Reply;
use minikafka_types::api::Event;
use minikafka_types::coordinator::Ticket;
use minikafka_types::{Millis, Result};

/// Of anything that a client has chosen.
const QUOTED_BYTES: usize = 120;

pub struct Change {
    pub now: Millis,
    pub limits: Limits,
    /// The group has changed in a way that must outlive this coordinator.
    pub must_be_stored: bool,
    pub replies: Vec<(Ticket, Result<Reply>)>,
    news: Vec<Event>,
}

pub fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES)]
}

/// A member's own words, to follow ours.
pub fn saying(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(", saying {:?}", quoted(reason)) }
}

impl Change {
    pub fn new(now: Millis, limits: Limits) -> Self {
        Self { now, limits, must_be_stored: false, replies: Vec::new(), news: Vec::new() }
    }

    pub fn tell(&mut self, kind: &str, text: String) {
        self.news.push(Event { kind: kind.into(), text, ..Event::default() });
    }

    pub fn take_news(&mut self, name: &str) -> impl Iterator<Item = Event> {
        let named = move |event: Event| Event {
            group: name.into(),
            text: format!("group {}: {}", quoted(name), event.text),
            ..event
        };
        std::mem::take(&mut self.news).into_iter().map(named)
    }
}
