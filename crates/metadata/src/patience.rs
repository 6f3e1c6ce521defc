//! How long a node may be silent before that is unusual, going by the delays that were really seen.

use crate::Policy;
use minikafka_types::Millis;

/// Of the session timeout, even a node that was always punctual gets this many eighths.
const LEAST_EIGHTHS: Millis = 3;
/// Times the longest recent gap between two messages.
const GAP_FACTOR: Millis = 3;
const ROUND_TRIPS: Millis = 6;
/// A gap counts for one or two of these.
const MEMORY_MS: Millis = 300_000;

#[derive(Clone, Copy)]
pub struct Patience {
    least_ms: Millis,
    timeout_ms: Millis,
    /// In the last span of [`MEMORY_MS`], and in this one.
    longest_gaps_ms: [Millis; 2],
    span: u64,
    /// A gap that begins before this belongs to the last outage.
    mending_until: Millis,
}

impl Patience {
    pub fn new(policy: &Policy) -> Self {
        let timeout_ms = policy.session_timeout_ms;
        let least_ms = if policy.judges_hangs_early { timeout_ms / 8 * LEAST_EIGHTHS } else { timeout_ms };
        Self { least_ms, timeout_ms, longest_gaps_ms: [0; 2], span: 0, mending_until: 0 }
    }

    /// A gap that outlasts the timeout was an outage, which no patience would have covered. It ends raggedly: TCP
    /// delivers what was stuck at one time, and the node dials again at another.
    pub fn after_gap(mut self, gap_ms: Millis, now: Millis) -> Self {
        if std::mem::replace(&mut self.span, now / MEMORY_MS) != self.span {
            self.longest_gaps_ms = [self.longest_gaps_ms[1], 0];
        }
        if gap_ms >= self.timeout_ms {
            self.mending_until = now + self.timeout_ms;
        } else if now.saturating_sub(gap_ms) >= self.mending_until {
            self.longest_gaps_ms[1] = self.longest_gaps_ms[1].max(gap_ms);
        }
        self
    }

    /// For a node that sends a message every `interval_ms`.
    pub fn limit_ms(&self, interval_ms: Millis, round_trip_ms: Millis) -> Millis {
        let [earlier, recent] = self.longest_gaps_ms;
        let of_gaps = self.least_ms.max(GAP_FACTOR.saturating_mul(earlier.max(recent).max(interval_ms)));
        of_gaps.saturating_add(ROUND_TRIPS.saturating_mul(round_trip_ms)).min(self.timeout_ms)
    }
}

#[test]
fn delays_and_distance_earn_patience_for_a_while_and_outages_do_not() {
    let punctual = Patience::new(&Policy::default()).after_gap(200, 0);
    assert_eq!(
        [punctual.limit_ms(200, 0), punctual.limit_ms(200, 100), punctual.limit_ms(200, 500)],
        [750, 1350, 2000]
    );
    let back = punctual.after_gap(5000, 5000);
    assert_eq!([5900, 9000].map(|now| back.after_gap(900, now).limit_ms(200, 0)), [750, 2000]);
    assert_eq!(punctual.limit_ms(500, 0), 1500, "a long interval counts before any gap was seen");
    let late = punctual.after_gap(500, 0).after_gap(200, MEMORY_MS);
    assert_eq!([late.limit_ms(200, 0), late.after_gap(200, 2 * MEMORY_MS).limit_ms(200, 0)], [1500, 750]);
    assert_eq!(Patience::new(&Policy { judges_hangs_early: false, ..Policy::default() }).limit_ms(200, 0), 2000);
}
