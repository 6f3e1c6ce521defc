//! How long a node's messages take, and from that, how long it needs to connect again.

use minikafka_types::Millis;
use minikafka_types::when_broken;
use std::collections::VecDeque;

const SAMPLES: usize = 5;
/// To hear of the break, for TCP, TLS and HTTP/2, and for the first heartbeat, with one to spare.
const TRIPS_TO_RECONNECT: u64 = 6;

/// The median of the latest round trips, which one slow answer does not move.
#[derive(Default)]
pub struct RoundTrip(VecDeque<Millis>);

impl RoundTrip {
    pub fn observe(&mut self, took: Millis) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(took);
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn ms(&self) -> Millis {
        let mut sorted = Vec::from(self.0.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied().unwrap_or(0)
    }
}

/// How long a live node may need to restore a connection that broke, on top of any fixed grace.
pub fn reconnect_ms(round_trip_ms: Millis) -> Millis {
    when_broken!(FitGraceToRoundTrip => return 0);
    round_trip_ms.saturating_mul(TRIPS_TO_RECONNECT)
}
