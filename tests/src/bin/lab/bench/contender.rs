//! Three combined nodes of Apache Kafka or of minikafka, and the one load that drives both.

use super::{cpu_seconds, cpu_seconds_in};
use minikafka_tests::apache::{self, java};
use minikafka_tests::processes::*;
use minikafka_tests::{NodeNumber, Shape};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// What `kafka-server-start.sh` passes.
const JVM: &str = "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15";
const KAFKA_SETTINGS: [&str; 6] = [
    "min.insync.replicas=2",
    // Its fixed socket buffers hold barely one loopback packet, and its connections then stall on retransmissions.
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "replica.socket.receive.buffer.bytes=-1",
    // Retention must keep up with the load, as minikafka's does by default.
    "log.retention.check.interval.ms=1000",
    "log.initial.task.delay.ms=1000",
];

#[derive(Clone, Copy)]
pub enum Kind {
    Kafka { more_settings: &'static str },
    Minikafka,
}

pub type Figures = BTreeMap<String, f64>;

/// Kafka borrows the addresses and directory of a cluster that is never started.
pub struct Contender {
    kafka: Vec<Running>,
    pub cluster: Cluster,
    /// From starting the processes to a first acknowledged write.
    pub start_ms: f64,
}

pub struct JavaTimes {
    pub first_record_ms: f64,
    pub pause_after_kill_ms: f64,
}

/// Runs `tests/clients/go/load`. Its arguments are split at spaces.
pub fn load(cluster: &Cluster, arguments: &str) -> Figures {
    let mut load = Command::new(project_path("target/go/load"));
    serde_json::from_slice(&succeeded(run(load.arg(cluster.brokers()).args(arguments.split(' ')), b""))).unwrap()
}

impl Contender {
    pub fn start(kind: Kind, parent_directory: &Path) -> Self {
        Self::start_with(kind, parent_directory, &[])
    }

    pub fn start_with(kind: Kind, parent_directory: &Path, settings: &[String]) -> Self {
        let mut cluster = Cluster::new_in(Shape::Combined, parent_directory);
        cluster.settings = settings.into();
        let settings_files = match kind {
            Kind::Kafka { more_settings } => {
                let settings = [&KAFKA_SETTINGS[..], &[more_settings]].concat();
                Vec::from_iter((1..=3).map(|id| apache::format(&cluster, id, &settings)))
            }
            Kind::Minikafka => Vec::new(),
        };
        let started = Instant::now();
        let kafka = Vec::from_iter(settings_files.iter().map(|file| apache::start(JVM, file)));
        for id in (1..=3).filter(|_| kafka.is_empty()) {
            cluster.start_node(id);
        }
        load(&cluster, "create first");
        Self { kafka, cluster, start_ms: started.elapsed().as_secs_f64() * 1000.0 }
    }

    fn pid(&self, id: NodeNumber) -> u32 {
        self.kafka.get(id as usize - 1).map_or_else(|| self.cluster.pid(id), |process| process.0.id())
    }

    pub fn sum_of_nodes(&self, figure: impl Fn(u32) -> f64) -> f64 {
        (1..=3).map(|id| figure(self.pid(id))).sum()
    }

    /// What the JVMs have spent on compiling themselves.
    pub fn compiler_seconds(&self) -> f64 {
        self.sum_of_nodes(|pid| {
            let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
            let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
            stats.filter(|stat| stat.contains("CompilerThre")).map(|stat| cpu_seconds_in(&stat)).sum()
        })
    }

    /// The load's own figures, and what it cost the brokers.
    pub fn load(&self, arguments: &str) -> Figures {
        let before = self.sum_of_nodes(cpu_seconds);
        let mut figures = load(&self.cluster, arguments);
        let brokers = self.sum_of_nodes(cpu_seconds) - before;
        let client = figures["client_cpu_seconds"];
        figures.insert("client_percent".into(), 100.0 * client / (client + brokers));
        if let Some(gigabytes) = figures.get("gigabytes") {
            figures.insert("cpu_per_gb".into(), brokers / gigabytes);
        }
        figures
    }

    /// It kills a node, so nothing can be measured afterwards.
    pub fn time_with_java(self) -> JavaTimes {
        let leader = self.pid(self.load("leader first")["leader"] as NodeNumber);
        let mut timing = java(&format!("-XX:TieredStopAtLevel=1 Timing {} first {leader}", self.cluster.brokers()));
        let said = String::from_utf8(succeeded(run(&mut timing, b""))).unwrap();
        let times: Vec<f64> = said.split_whitespace().map(|number| number.parse().unwrap()).collect();
        JavaTimes { first_record_ms: times[0], pause_after_kill_ms: times[1] }
    }
}
