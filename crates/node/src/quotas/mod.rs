//! Holding callers to their quotas. The broker that a call came in on counts it, also if it passes the call on.

mod calls;
mod spending;

use crate::call::TopicChange;
use crate::caller::Caller;
use crate::context::Context;
use minikafka_metadata::quotas::{Allowance, Limit, Spender};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::api::CreateTopicRequest;
use minikafka_types::{Millis, Result, ensure};
use parking_lot::Mutex;
use spending::Spending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// As in Kafka, a connection that would have to wait longer is closed.
const MAX_CONNECTION_DELAY_MS: Millis = 1000;
/// Waiting callers look again this often, so that a raised quota frees them.
const LOOK_AGAIN_MS: Millis = 1000;
const MAX_HOLD_MS: Millis = 60_000;

pub struct Quotas {
    context: Arc<Context>,
    spending: Mutex<Spending>,
}

impl Quotas {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, spending: Mutex::default() }
    }

    pub(crate) fn forget_idle(&self) {
        self.spending.lock().forget_idle(now_ms());
    }

    /// Whether single calls of this caller are counted. Kafka's front end meters whole requests, which may be many calls.
    pub(crate) fn meter_calls_of(&self, caller: &Caller) -> bool {
        !caller.routes_itself && !self.context.applied.borrow().quotas.is_empty()
    }

    fn limit(&self, caller: &Caller, allowance: Allowance) -> Option<Limit> {
        let user = caller.principal.strip_prefix("User:")?;
        let spender = Spender { user, client_id: caller.client_id(), ip: &caller.host };
        self.context.applied.borrow().limit(allowance, spender)
    }

    /// Returns how long the caller must now wait.
    fn spend(&self, caller: &Caller, allowance: Allowance, amount: f64) -> Millis {
        let Some(limit) = self.limit(caller, allowance).filter(|_| !caller.forwarded) else { return 0 };
        self.spending.lock().spend(allowance, limit, amount, now_ms())
    }

    pub(crate) fn charge(&self, caller: &Caller, allowance: Allowance, amount: f64) {
        let throttle_ms = self.spend(caller, allowance, amount);
        if throttle_ms > 0 {
            let until = now_ms() + throttle_ms;
            let added = until.saturating_sub(caller.throttled_until.fetch_max(until, Relaxed));
            self.context.metrics.throttled(allowance, added.min(throttle_ms));
        }
    }

    /// Waits while the caller is in debt. Kafka's clients wait on their connections instead.
    pub(crate) async fn await_credit(&self, caller: &Caller, allowance: Allowance) {
        if caller.routes_itself {
            return;
        }
        let mut held_ms = 0;
        while let debt_ms @ 1.. = self.spend(caller, allowance, 0.0).min(LOOK_AGAIN_MS)
            && held_ms < MAX_HOLD_MS
        {
            sleep_ms(debt_ms).await;
            held_ms += debt_ms;
        }
    }

    /// A fetch gets at most a second of its quota, so that records come evenly.
    pub(crate) fn fetch_room(&self, caller: &Caller, asked: usize) -> usize {
        self.limit(caller, Allowance::FetchedBytes).map_or(asked, |limit| asked.min(limit.per_second as usize))
    }

    /// Runs `work`, and charges the time for which it had a thread.
    pub async fn timed<T>(&self, caller: &Caller, work: impl Future<Output = T>) -> T {
        let is_limited = self.limit(caller, Allowance::RequestTime).is_some();
        let mut busy = Duration::ZERO;
        let mut work = std::pin::pin!(work);
        let polled = std::future::poll_fn(|context| {
            let began = is_limited.then(tokio::time::Instant::now);
            let poll = work.as_mut().poll(context);
            busy += began.map_or(Duration::ZERO, |began| began.elapsed());
            poll
        });
        let outcome = polled.await;
        if is_limited {
            self.charge(caller, Allowance::RequestTime, 100.0 * busy.as_secs_f64());
        }
        outcome
    }

    pub(crate) fn partitions_asked(&self, topic: &CreateTopicRequest) -> usize {
        match topic.assignment.len() {
            0 => topic.partitions.unwrap_or(self.context.config.policy.default_partitions).max(1) as usize,
            assigned => assigned,
        }
    }

    /// KIP-599: the change that overspends is let through, and later ones are refused.
    pub(crate) fn admit_mutation(&self, caller: &Caller, partitions: usize) -> Result<()> {
        let is_in_debt = self.spend(caller, Allowance::Mutations, 0.0) > 0;
        let counted = if is_in_debt { 0 } else { partitions.min(self.context.config.policy.max_partitions) };
        self.charge(caller, Allowance::Mutations, counted as f64);
        ensure!(!is_in_debt, Overloaded, "the quota controller_mutation_rate is used up; try again later");
        Ok(())
    }

    pub(crate) fn admit_change(&self, caller: &Caller, change: TopicChange) -> Result<()> {
        let present = |name: &str| self.context.image().topic(name).map_or(0, |topic| topic.partitions.len());
        let partitions = match change {
            TopicChange::Trial | TopicChange::OfEachTopic => return Ok(()),
            TopicChange::Create(topic) => self.partitions_asked(topic),
            TopicChange::Grow { topic, total } => (total.max(0) as usize).saturating_sub(present(topic)),
            TopicChange::Delete(topic) => present(topic),
        };
        self.admit_mutation(caller, partitions)
    }

    /// Holds a client's new connection back, or refuses it, while its address opens too many.
    pub async fn admit_connection(&self, caller: &Caller) -> Result<()> {
        let delay_ms = self.spend(caller, Allowance::Connections, 1.0);
        if delay_ms > MAX_CONNECTION_DELAY_MS {
            self.spend(caller, Allowance::Connections, -1.0);
        }
        ensure!(delay_ms <= MAX_CONNECTION_DELAY_MS, Overloaded, "the quota connection_creation_rate is used up");
        if delay_ms > 0 {
            self.context.metrics.throttled(Allowance::Connections, delay_ms);
            sleep_ms(delay_ms).await;
        }
        Ok(())
    }
}
