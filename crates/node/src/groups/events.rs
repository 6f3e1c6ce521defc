//! Carries what happens to this broker's groups to the controller, which adds it to the cluster's events.

use crate::broker::Broker;
use minikafka_runtime::{sleep_ms, wall_ms};
use minikafka_types::{Millis, api::Event, text::printable};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::Notify;

/// So that restless groups cost the metadata log little.
const GATHER_MS: Millis = 500;
const MAX_WAITING: usize = 200;
const MAX_WAITING_PER_GROUP: usize = 12;
/// Enough to outlast an election.
const ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct GroupEvents {
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

#[derive(Default)]
struct Waiting {
    events: Vec<Event>,
    left_out: usize,
}

impl GroupEvents {
    pub fn add(&self, event: Event) {
        let Waiting { events, left_out } = &mut *self.waiting.lock();
        let alike = events.iter().filter(|other| other.group == event.group && other.kind == event.kind).count();
        if events.len() < MAX_WAITING && alike < MAX_WAITING_PER_GROUP {
            events.push(Event { time: wall_ms(), ..event });
        } else {
            *left_out += 1;
        }
        self.arrived.notify_one();
    }

    fn take(&self) -> Vec<Event> {
        let Waiting { mut events, left_out } = std::mem::take(&mut *self.waiting.lock());
        if let Some(last) = events.last_mut().filter(|_| left_out > 0) {
            last.text += &format!(" (and {left_out} more changes to groups)");
        }
        events
    }

    pub async fn deliver(self: Arc<Self>, broker: Arc<Broker>) {
        loop {
            self.arrived.notified().await;
            sleep_ms(GATHER_MS).await;
            let events = self.take();
            if !events.is_empty() && !was_reported(&broker, &events).await {
                // Every node logs the events that the controller has taken.
                for event in events {
                    tracing::info!("{}", printable(&event.text));
                }
            }
        }
    }
}

async fn was_reported(broker: &Broker, events: &[Event]) -> bool {
    for _ in 0..ATTEMPTS {
        match broker.report_group_events(events.to_vec()).await {
            Ok(()) => return true,
            Err(error) if error.outcome_unknown => break,
            Err(_) => sleep_ms(GATHER_MS).await,
        }
    }
    false
}
