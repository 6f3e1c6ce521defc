//! What clients have spent of their quotas. A client may overspend, and then waits until the debt is paid off.

use minikafka_metadata::quotas::{Allowance, Entity, Limit};
use minikafka_types::Millis;
use std::collections::BTreeMap;

/// What a client begins with.
const FIRST_CREDIT_SECONDS: f64 = 1.0;
/// Kafka averages over eleven windows of a second, so a client that has been quiet may take as much at once.
const MOST_CREDIT_SECONDS: f64 = 11.0;
const MAX_THROTTLE_MS: Millis = 60_000;
const IDLE_MS: Millis = 600_000;
/// Clients choose their own ids. Any beyond this many share one account.
const MAX_ACCOUNTS: usize = 50_000;

struct Account {
    /// In seconds of its quota.
    credit: f64,
    per_second: f64,
    used_at: Millis,
}

impl Account {
    fn credit_at(&self, now: Millis) -> f64 {
        self.credit + now.saturating_sub(self.used_at) as f64 / 1000.0
    }
}

#[derive(Default)]
pub struct Spending(BTreeMap<(Allowance, Entity), Account>);

impl Spending {
    /// Returns how long the client must now wait.
    pub fn spend(&mut self, allowance: Allowance, limit: Limit, amount: f64, now: Millis) -> Millis {
        let mut key = (allowance, limit.sharers);
        if self.0.len() >= MAX_ACCOUNTS && !self.0.contains_key(&key) {
            key.1 = Entity::default();
        }
        // As in Kafka, a first burst of changes to topics is let through whole.
        let first = if allowance == Allowance::Mutations { MOST_CREDIT_SECONDS } else { FIRST_CREDIT_SECONDS };
        let Limit { per_second, .. } = limit;
        let account = self.0.entry(key).or_insert(Account { credit: first, per_second, used_at: now });
        // A debt that was run up under another quota is forgiven.
        let least = if account.per_second == per_second { f64::MIN } else { 0.0 };
        let credit = account.credit_at(now).clamp(least, MOST_CREDIT_SECONDS) - amount / per_second;
        *account = Account { credit, per_second, used_at: now };
        ((-credit * 1000.0).ceil() as Millis).min(MAX_THROTTLE_MS)
    }

    pub fn forget_idle(&mut self, now: Millis) {
        self.0.retain(|_, account| now < account.used_at + IDLE_MS);
    }
}

#[test]
fn a_client_that_waits_as_told_gets_its_quota_whatever_the_size_of_its_requests() {
    let mut random = fastrand::Rng::with_seed(1);
    for largest in [100, 10_000, 500_000] {
        let mut spending = Spending::default();
        let (mut now, mut spent) = (0, 0.0);
        while now < 600_000 {
            let amount = f64::from(random.u32(1..largest));
            let limit = Limit { per_second: 20_000.0, sharers: Entity::default() };
            now += spending.spend(Allowance::ProducedBytes, limit, amount, now);
            spent += amount;
        }
        let rate = spent / now as f64 * 1000.0;
        assert!((19_900.0..20_100.0).contains(&rate), "{rate}");
    }
}
