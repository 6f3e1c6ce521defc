//! What a node counts, and its page for Prometheus.

use crate::{Caller, Node};
use minikafka_runtime::within;
use minikafka_types::api::*;
use minikafka_types::{Result, batch, error};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram};
use prometheus_client::registry::Registry;
use tokio::time::Instant;

/// The groups with the most lag. Theirs are the only labels that users choose.
const GROUPS_SHOWN: usize = 100;

type Label<T> = [(&'static str, T); 1];

pub struct Metrics {
    bytes_in: Counter,
    records_in: Counter,
    bytes_out: Counter,
    records_out: Counter,
    pub isr_changes: Counter,
    pub leader_elections: Counter,
    seconds: Family<Label<&'static str>, histogram::Histogram>,
    errors: Family<[(&'static str, String); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let [bytes_in, records_in, bytes_out, records_out, isr_changes, leader_elections] = Default::default();
        let seconds = Family::new_with_constructor(
            (|| histogram::Histogram::new(histogram::exponential_buckets(0.00025, 4.0, 9))) as fn() -> _,
        );
        Self {
            bytes_in,
            records_in,
            bytes_out,
            records_out,
            isr_changes,
            leader_elections,
            seconds,
            errors: Family::default(),
        }
    }
}

impl Metrics {
    pub fn answered<T>(&self, method: &'static str, began: Instant, outcome: &Result<T>) {
        self.seconds.get_or_create(&[("method", method)]).observe(began.elapsed().as_secs_f64());
        if let Err(error) = outcome {
            self.errors.get_or_create(&[("method", method.into()), ("code", format!("{:?}", error.code))]).inc();
        }
    }

    pub fn took(&self, batch: &batch::Header) {
        self.bytes_in.inc_by(batch.bytes as u64);
        self.records_in.inc_by(batch.count as u64);
    }

    pub fn served(&self, batches: &[u8]) {
        self.bytes_out.inc_by(batches.len() as u64);
        self.records_out.inc_by(batch::headers(batches).map(|header| header.count as u64).sum());
    }
}

/// The encoder writes label values as they are, so nothing that could end one may be in them.
fn label(text: &str) -> String {
    text.bytes()
        .take(200)
        .map(|byte| {
            if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
                char::from(byte).into()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

/// Ordered by lag.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupLag {
    lag: i64,
    group: String,
}

impl Node {
    pub async fn metrics_page(&self, caller: &Caller) -> Result<String> {
        let status = self.call(caller, ClusterStatusRequest {}).await?;
        let own = &self.context.metrics;
        let lags = within(2000, self.group_lags(caller)).await.unwrap_or_default();
        let mut page = Registry::with_prefix("minikafka");
        for (name, help, counter) in [
            ("produced_bytes", "Bytes of batches from producers", &own.bytes_in),
            ("produced_records", "Records from producers", &own.records_in),
            ("fetched_bytes", "Bytes of batches sent to consumers", &own.bytes_out),
            ("fetched_records", "Records sent to consumers", &own.records_out),
            ("isr_changes", "Changes to the ISR of partitions that this broker leads", &own.isr_changes),
            (
                "leader_elections",
                "Partitions whose leadership came to this broker after their creation",
                &own.leader_elections,
            ),
        ] {
            page.register(name, help, counter.clone());
        }
        page.register("request_duration_seconds", "Time to answer a call, with any long poll", own.seconds.clone());
        page.register("request_errors", "Calls that failed", own.errors.clone());

        let logs: Vec<ReplicaInfo> = self
            .broker
            .iter()
            .flat_map(|broker| broker.all_replicas())
            .filter_map(|replica| replica.describe(false))
            .collect();
        let space = self.context.directory.disk.space(&self.context.directory.path).unwrap_or_default();
        let quorum = self
            .controller
            .as_ref()
            .filter(|_| status.controller == Some(status.node))
            .map(|controller| controller.quorum_status());
        let quorum_lag = quorum.iter().flat_map(|quorum| &quorum.voters).map(|voter| voter.lag).max();
        for (name, help, value) in [
            ("ready", "1 if /readyz would say so", self.unreadiness().is_none().into()),
            ("quorum_available", "1 if this node knows an active controller", status.controller.is_some().into()),
            ("controller_epoch", "Rises with each controller election", status.controller_epoch),
            (
                "quorum_lag",
                "On the active controller: metadata changes that the slowest voter lacks",
                quorum_lag.unwrap_or(0),
            ),
            (
                "nodes_down",
                "Nodes of the cluster that are not alive",
                status.nodes.iter().filter(|node| !node.alive).count() as u64,
            ),
            ("under_replicated_partitions", "In the whole cluster", status.under_replicated.into()),
            ("under_min_isr_partitions", "In the whole cluster", status.under_min_isr.into()),
            ("offline_partitions", "In the whole cluster", status.offline.into()),
            (
                "replica_lag_records",
                "What this broker's slowest follower lacks",
                logs.iter().map(|log| log.follower_lag as u64).max().unwrap_or(0),
            ),
            ("log_bytes", "The size of this broker's logs", logs.iter().map(|log| log.bytes).sum()),
            ("disk_size_bytes", "The size of the file system under log.dirs", space.total_bytes),
            ("disk_free_bytes", "Its free space", space.free_bytes),
        ] {
            page.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(value as i64));
        }
        let by_group = Family::<Label<String>, Gauge>::default();
        for GroupLag { lag, group } in lags {
            by_group.get_or_create(&[("group", label(&group))]).set(lag);
        }
        page.register(
            "group_lag_records",
            "Records after the offsets of groups that this broker coordinates",
            by_group,
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &page)
            .map_err(|cause| error!(Unknown, "cannot write the metrics: {cause}"))?;
        // The older text format, which every scraper reads, declares a counter under its full name.
        let counters: Vec<String> = text
            .lines()
            .filter_map(|line| Some(line.strip_prefix("# TYPE ")?.strip_suffix(" counter")?.into()))
            .collect();
        Ok(counters.iter().fold(text, |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total "))))
    }

    async fn group_lags(&self, caller: &Caller) -> Vec<GroupLag> {
        let groups =
            self.call(caller, ListGroupsRequest { details: true, local: true }).await.unwrap_or_default().groups;
        let query = |at: &GroupOffset| OffsetQuery {
            topic: at.topic.clone(),
            partition: at.partition,
            seek: Seek::End.into(),
            isolation: Isolation::Uncommitted.into(),
            ..Default::default()
        };
        let queries = groups.iter().flat_map(|group| &group.offsets).map(query).collect();
        let mut ends = self
            .call(caller, ListOffsetsRequest { queries, direct: false })
            .await
            .unwrap_or_default()
            .offsets
            .into_iter();
        let mut behind = |offsets: &[GroupOffset]| {
            offsets
                .iter()
                .zip(&mut ends)
                .map(|(at, end)| end.offset.saturating_sub(at.offset).max(0))
                .fold(0, i64::saturating_add)
        };
        let mut lags: Vec<_> =
            groups.into_iter().map(|group| GroupLag { lag: behind(&group.offsets), group: group.group }).collect();
        lags.sort_unstable_by(|one, other| other.cmp(one));
        lags.truncate(GROUPS_SHOWN);
        lags
    }
}
