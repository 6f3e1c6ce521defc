//! Traffic by topic, partition and client. What has none has no entry, and costs nothing.

use crate::caller::Caller;
use dashmap::DashMap;
use minikafka_types::{Millis, api::*};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const FORGET_AFTER_MS: Millis = 600_000;
/// Further clients share one entry.
const MAX_CLIENTS: usize = 2000;
const BUSIEST: usize = 20;

#[derive(Default)]
struct Account {
    total: Amounts,
    since_tick: Amounts,
    /// A moving average, in thousandths.
    rate: Amounts,
    quiet_ms: Millis,
}

impl Account {
    fn add(&mut self, amounts: Amounts) {
        self.total += amounts;
        self.since_tick += amounts;
        self.quiet_ms = 0;
    }

    /// Returns whether it is still worth keeping.
    fn tick(&mut self, elapsed_ms: Millis) -> bool {
        if self.quiet_ms == 0 || self.rate != Amounts::default() {
            let average = |rate: u64, amount: u64| (2 * rate + amount.saturating_mul(1_000_000) / elapsed_ms) / 3;
            self.rate = self.rate.combine(std::mem::take(&mut self.since_tick), average);
        }
        self.quiet_ms += elapsed_ms;
        self.quiet_ms < FORGET_AFTER_MS
    }

    fn traffic(&self) -> Option<Traffic> {
        let per_second = self.rate.combine(Amounts::default(), |thousandths, _| (thousandths + 500) / 1000);
        Some(Traffic { total: Some(self.total), per_second: Some(per_second) })
    }
}

#[derive(Default)]
struct TopicAccount {
    whole: Account,
    /// Boxed, since the map keeps room for eleven.
    partitions: BTreeMap<i32, Box<Account>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct ClientName {
    principal: String,
    host: String,
    client_id: String,
}

#[derive(Default)]
pub struct Ledger {
    topics: DashMap<String, TopicAccount>,
    clients: DashMap<ClientName, Account>,
    /// Counting the map would lock all of it.
    client_count: AtomicUsize,
}

fn rank(traffic: Option<Traffic>) -> Reverse<[u64; 2]> {
    let Traffic { total, per_second } = traffic.unwrap_or_default();
    Reverse([per_second, total].map(|amounts| amounts.unwrap_or_default().bytes()))
}

impl Ledger {
    pub fn add(&self, caller: &Caller, topic: &str, partition: i32, amounts: Amounts) {
        let mut account = self.topics.get_mut(topic).unwrap_or_else(|| self.topics.entry(topic.into()).or_default());
        account.whole.add(amounts);
        account.partitions.entry(partition).or_default().add(amounts);
        drop(account);

        let client_id = caller.client_id().into();
        let name = ClientName { principal: caller.principal.clone(), host: caller.host.clone(), client_id };
        let mut account = self.clients.get_mut(&name).unwrap_or_else(|| {
            let has_room = self.client_count.fetch_add(1, Relaxed) < MAX_CLIENTS;
            let others = || ClientName { client_id: "others".into(), ..ClientName::default() };
            self.clients.entry(if has_room { name } else { others() }).or_default()
        });
        account.add(amounts);
    }

    pub fn tick(&self, elapsed_ms: Millis) {
        self.topics.retain(|_, topic| {
            topic.partitions.retain(|_, partition| partition.tick(elapsed_ms));
            topic.whole.tick(elapsed_ms)
        });
        // A crowd of short-lived clients must not keep a busy newcomer out for long.
        let patience_ms = if self.clients.len() >= MAX_CLIENTS { 10_000 } else { FORGET_AFTER_MS };
        self.clients.retain(|_, client| client.tick(elapsed_ms) && client.quiet_ms < patience_ms);
        self.client_count.store(self.clients.len(), Relaxed);
    }

    /// The topics that are `wanted`, with all their partitions.
    pub fn topics(&self, wanted: impl Fn(&str) -> bool) -> DescribeTrafficResponse {
        let mut topics = Vec::new();
        let mut partitions = Vec::new();
        for entry in self.topics.iter().filter(|entry| wanted(entry.key())) {
            let (topic, account) = entry.pair();
            topics.push(TopicTraffic { topic: topic.clone(), traffic: account.whole.traffic() });
            for (&partition, account) in &account.partitions {
                partitions.push(PartitionTraffic { topic: topic.clone(), partition, traffic: account.traffic() });
            }
        }
        topics.sort_by_key(|topic| rank(topic.traffic));
        partitions.sort_by_key(|partition| rank(partition.traffic));
        DescribeTrafficResponse { topics, partitions, ..Default::default() }
    }

    pub fn overview(&self, is_visible: impl Fn(&str) -> bool) -> DescribeTrafficResponse {
        let mut overview = self.topics(is_visible);
        overview.partitions.truncate(BUSIEST);
        overview.clients.extend(self.clients.iter().map(|entry| {
            let ClientName { principal, host, client_id } = entry.key().clone();
            ClientTraffic { principal, host, client_id, traffic: entry.traffic() }
        }));
        overview.clients.sort_by_key(|client| rank(client.traffic));
        overview.clients.truncate(BUSIEST);
        overview
    }
}

#[test]
fn a_busy_client_is_found_among_any_number_and_the_quiet_are_forgotten() {
    let ledger = Ledger::default();
    let write = |host: usize, produced_bytes| {
        let caller = Caller { host: host.to_string(), ..Caller::default() };
        ledger.add(&caller, "t", host as i32 % 50, Amounts { produced_bytes, ..Amounts::default() });
    };
    for host in 0..3 * MAX_CLIENTS {
        write(host, 1);
    }
    assert_eq!(ledger.clients.len(), MAX_CLIENTS + 1);
    for _ in 0..40 {
        write(999_999, 5000);
        ledger.tick(1000);
    }
    let seen = ledger.overview(|_| true);
    assert_eq!((seen.partitions.len(), seen.partitions[0].partition), (BUSIEST, 49));
    assert_eq!((&seen.clients[0].host[..], Amounts::rate_of(seen.clients[0].traffic).bytes()), ("999999", 5000));
    ledger.tick(FORGET_AFTER_MS);
    assert_eq!(ledger.overview(|_| true), DescribeTrafficResponse::default());
}
