//! A mirror and MirrorMaker 2 in turn. Each works off a backlog in one Kafka, into three minikafka nodes of its own.

use super::contender::{Contender, Kind};
use super::peer::{let_disk_rest, mean, spread};
use super::{Results, cpu_seconds};
use minikafka_client::{Client, api::Seek};
use minikafka_tests::apache::Jars;
use minikafka_tests::processes::{Running, memory_mb};
use minikafka_tests::until;
use serde_json::json;
use std::time::Instant;

const PARTITIONS: i32 = 24;
const RECORD_BYTES: f64 = 1024.0;
const BACKLOG_MB: u32 = 1000;
/// It holds a backlog, and lets the run go on for long.
const RETENTION: &str = "segment.bytes=33554432,retention.bytes=100000000,file.delete.delay.ms=0";
/// As `connect-mirror-maker.sh` starts it.
const JVM: &str = "-Xms256M -Xmx2G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35";
/// Tuned for throughput.
const MIRROR_MAKER: &str = "clusters=old,new\nold->new.enabled=true\nold->new.topics=theirs\ntasks.max=2\nreplication.factor=3\n\
    replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy\nplugin.discovery=service_load\n\
    emit.heartbeats.enabled=false\nsync.topic.acls.enabled=false\noffset-syncs.topic.location=target\noffset.lag.max=10000\n\
    old.consumer.max.poll.records=5000\nold.consumer.receive.buffer.bytes=-1\n\
    old->new.producer.override.batch.size=524288\nold->new.producer.override.linger.ms=10\n\
    old->new.producer.override.send.buffer.bytes=-1\nold->new.producer.override.buffer.memory=134217728";

enum Flow {
    Paused,
    Running,
}

struct Side {
    topic: &'static str,
    target: Contender,
    mirror_maker: Option<Running>,
    /// In the source's topic.
    records: i64,
}

struct Round {
    megabytes_per_second: f64,
    /// Of the copier and the three nodes that it writes to, together.
    cpu_per_gb: f64,
    source_cpu_per_gb: f64,
}

impl Side {
    fn start(source: &Contender, topic: &'static str) -> Self {
        source.load(&format!("create {topic} -count {PARTITIONS} -configs {RETENTION}"));
        Self { topic, target: Contender::start(Kind::Minikafka, &std::env::temp_dir()), mirror_maker: None, records: 1 }
    }

    fn cpu_seconds(&self) -> f64 {
        self.target.sum_of_nodes(cpu_seconds)
            + self.mirror_maker.as_ref().map_or(0.0, |process| cpu_seconds(process.0.id()))
    }

    fn set_flow(&self, flow: Flow) {
        let (state, throttle) = match flow {
            Flow::Paused => ("PAUSED", "1K"),
            Flow::Running => ("STARTED", "0"),
        };
        if self.mirror_maker.is_some() {
            // What Connect's REST API would write. MirrorMaker has none, and may exit after a SIGSTOP.
            let order =
                json!({ "key": "target-state-MirrorSourceConnector", "value": json!({ "state": state }).to_string() });
            self.target.cluster.cli("produce mm2-configs.old.internal --input json", order.to_string().as_bytes());
        } else {
            self.target.cluster.text(&format!("mirror alter old --throttle {throttle}"));
        }
    }

    async fn copied(&self, client: &Client) -> Result<i64, String> {
        let ends = client.offsets(self.topic, &Vec::from_iter(0..PARTITIONS), Seek::End, 0).await;
        Ok(ends.map_err(|error| error.message)?.iter().sum())
    }

    async fn await_copy(&self) {
        let client = self.target.cluster.client().await;
        until(120_000, async || {
            let copied = self.copied(&client).await?;
            (copied >= self.records).then_some(()).ok_or(format!("{copied} of {} records", self.records))
        })
        .await;
    }

    async fn round(&mut self, source: &Contender) -> Round {
        self.set_flow(Flow::Paused);
        let gigabytes =
            source.load(&format!("produce {} -size {RECORD_BYTES} -megabytes {BACKLOG_MB}", self.topic))["gigabytes"];
        self.records += (gigabytes * 1e9 / RECORD_BYTES).round() as i64;
        let_disk_rest();
        let backlog = self.records - self.copied(&self.target.cluster.client().await).await.unwrap();
        let backlog_gb = backlog as f64 * RECORD_BYTES / 1e9;
        assert!(backlog_gb > 0.9 * gigabytes, "{} was copied during its pause", self.topic);
        let used_before = self.cpu_seconds();
        let source_before = source.sum_of_nodes(cpu_seconds);
        let started = Instant::now();
        self.set_flow(Flow::Running);
        self.await_copy().await;
        Round {
            megabytes_per_second: 1000.0 * backlog_gb / started.elapsed().as_secs_f64(),
            cpu_per_gb: (self.cpu_seconds() - used_before) / backlog_gb,
            source_cpu_per_gb: (source.sum_of_nodes(cpu_seconds) - source_before) / backlog_gb,
        }
    }
}

/// Half as many rounds again come first, to warm the JVMs.
pub async fn table(results: &mut Results, rounds: usize) {
    let source = Contender::start(Kind::Kafka { more_settings: "" }, &std::env::temp_dir());
    let old = source.cluster.brokers();
    let mut sides = ["theirs", "ours"].map(|topic| Side::start(&source, topic));
    let new = &sides[0].target.cluster;
    let file = new.dir.path().join("mirror-maker.properties");
    std::fs::write(
        &file,
        format!("{MIRROR_MAKER}\nold.bootstrap.servers={old}\nnew.bootstrap.servers={}", new.brokers()),
    )
    .unwrap();
    let arguments = format!("{JVM} org.apache.kafka.connect.mirror.MirrorMaker {} --clusters new", file.display());
    sides[0].mirror_maker = Some(Jars::MIRROR_MAKER.start(&arguments));
    sides[1].target.cluster.text(&format!("mirror create old --from {old} --topic ours"));
    for side in &sides {
        side.await_copy().await;
    }

    let warming = rounds / 2;
    let mut measured = [Vec::new(), Vec::new()];
    for round in 0..warming + rounds {
        for side in [round % 2, 1 - round % 2] {
            measured[side].push(sides[side].round(&source).await);
        }
    }
    results.add("mean (least-most)", "MirrorMaker 2 | mirror | ratio");
    let [theirs, ours] =
        measured.each_ref().map(|side| Vec::from_iter(side.iter().map(|round| round.megabytes_per_second as u32)));
    results.add("MB/s in every round, with those for warming", format!("{theirs:?} | {ours:?} |"));
    let mut compare = |name: &str, figure: fn(&Round) -> f64| {
        let [theirs, ours] = measured.each_ref().map(|side| Vec::from_iter(side[warming..].iter().map(figure)));
        results.add(name, format!("{} | {} | {:.2}", spread(&theirs), spread(&ours), mean(&ours) / mean(&theirs)));
    };
    compare("copied (MB/s)", |round| round.megabytes_per_second);
    compare("CPU seconds per GB, with the three nodes written to", |round| round.cpu_per_gb);
    compare("the source's CPU seconds per GB", |round| round.source_cpu_per_gb);
    let peak = |pid| memory_mb(pid, "VmHWM");
    let [theirs, ours] = sides.each_ref().map(|side| {
        side.target.sum_of_nodes(peak) + side.mirror_maker.as_ref().map_or(0.0, |process| peak(process.0.id()))
    });
    results.add("peak memory, with the three nodes (MB)", format!("{theirs:.0} | {ours:.0} | {:.2}", ours / theirs));
}
