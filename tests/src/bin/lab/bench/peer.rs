//! Apache Kafka and minikafka in turn, on the same cores and disk, under the same clients.

use super::{Results, cpu_seconds, percentile, resident_mb};
use minikafka_tests::Shape;
use minikafka_tests::apache::{self, java};
use minikafka_tests::processes::*;
use std::process::Command;
use std::time::Instant;

/// What `kafka-server-start.sh` passes.
const JVM: &str = "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15";
/// Kafka's fixed socket buffers hold barely one loopback packet, and its connections then stall on retransmissions.
const KERNEL_BUFFERS: &str =
    "socket.send.buffer.bytes=-1\nsocket.receive.buffer.bytes=-1\nreplica.socket.receive.buffer.bytes=-1";
const TUNED_DOWN: &str = "broker.session.timeout.ms=2000\nbroker.heartbeat.interval.ms=200\ncontroller.quorum.fetch.timeout.ms=800\ncontroller.quorum.election.timeout.ms=500";

type Figures = Vec<(String, f64)>;

/// Three combined nodes of either kind. Kafka borrows the addresses and directory of a cluster that is never started.
pub struct Contender {
    kafka: Vec<Running>,
    cluster: Cluster,
}

fn numbers(command: &mut Command) -> Vec<f64> {
    String::from_utf8(succeeded(run(command, b"")))
        .unwrap()
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect()
}

impl Contender {
    /// Also gives the milliseconds from starting the processes to a first acknowledged write.
    pub fn start(kafka_settings: Option<&str>) -> (Self, f64) {
        let mut own = Self { kafka: Vec::new(), cluster: Cluster::new(Shape::Combined) };
        let files = kafka_settings.map(|extra| {
            [1, 2, 3].map(|id| apache::format(&own.cluster, id, &["min.insync.replicas=2", KERNEL_BUFFERS, extra]))
        });
        let started = Instant::now();
        match files {
            Some(files) => own.kafka = files.map(|file| apache::start(JVM, &file)).into(),
            None => {
                for id in 1..=3 {
                    own.cluster.start_node(id);
                }
            }
        }
        own.load("create first 1 0");
        (own, started.elapsed().as_secs_f64() * 1000.0)
    }

    fn pid(&self, id: i32) -> u32 {
        self.kafka.get(id as usize - 1).map_or_else(|| self.cluster.pid(id), |process| process.0.id())
    }

    fn sum(&self, figure: fn(u32) -> f64) -> f64 {
        (1..=3).map(|id| figure(self.pid(id))).sum()
    }

    pub fn figures(&self, arguments: &str) -> Vec<f64> {
        numbers(Command::new(project_path("target/go/load")).arg(self.cluster.brokers()).args(arguments.split(' ')))
    }

    fn load(&self, arguments: &str) -> f64 {
        self.figures(arguments)[0]
    }

    /// MB/s from Kafka's two perf tools, with 1 KiB records and 24 partitions.
    fn perf_tools(&self, count: u64) -> [f64; 2] {
        let brokers = self.cluster.brokers();
        let tools = "org.apache.kafka.tools";
        let last_line = |arguments: String| {
            String::from_utf8(succeeded(run(&mut java(&arguments), b""))).unwrap().lines().last().unwrap().to_owned()
        };
        self.load("create perf 24 0");
        let written = last_line(format!(
            "{tools}.ProducerPerformance --topic perf --num-records {count} --record-size 1024 --throughput -1 \
             --command-property bootstrap.servers={brokers} acks=all send.buffer.bytes=-1"
        ));
        let read = last_line(format!(
            "{tools}.ConsumerPerformance --bootstrap-server {brokers} --topic perf --num-records {count}"
        ));
        let read: Vec<f64> = read.split(", ").skip(2).map(|field| field.parse().unwrap()).collect();
        assert!(read[2] >= count as f64, "not every record arrived");
        // The consumer's last column leaves out the wait for its group.
        [written.split(' ').nth(3).unwrap().parse().unwrap(), read[7]].map(|per_second: f64| per_second * 1024.0 / 1e6)
    }

    fn time_with_java(&self) -> Vec<f64> {
        let leader = self.pid(self.load("leader first 0 0") as i32);
        numbers(&mut java(&format!("-XX:TieredStopAtLevel=1 Timing {} first {leader}", self.cluster.brokers())))
    }
}

const CASES: [(u64, i32); 4] = [(100, 1), (100, 24), (1024, 1), (1024, 24)];

fn case_name(size: u64, partitions: i32) -> String {
    format!("produce, {size} B, {partitions} partitions (MB/s)")
}

fn records_for(size: u64, scale: f64) -> u64 {
    (scale * if size == 100 { 1.5e6 } else { 4e5 }) as u64
}

fn round(kafka: bool, scale: f64) -> Figures {
    let (side, start_ms) = Contender::start(kafka.then_some(""));
    let mut figures = vec![
        ("start to first acknowledged write (ms)".into(), start_ms),
        ("resident memory of a node, idle (MB)".into(), side.sum(resident_mb) / 3.0),
    ];
    for warming in [
        "create warm 6 0",
        "produce warm 500000 100",
        "produce warm 100000 1024",
        "consume warm 100000 1024",
        "unbatched warm 20 5",
    ] {
        side.load(warming);
    }
    let mut cpu = [0.0; 2];
    let mut gigabytes = 0.0;
    for (size, partitions) in CASES {
        let topic = format!("t{size}-{partitions}");
        let count = records_for(size, scale);
        side.load(&format!("create {topic} {partitions} 0"));
        let [written, read] = [(0, "produce"), (1, "consume")].map(|(index, mode)| {
            let before = side.sum(cpu_seconds);
            let seconds = side.load(&format!("{mode} {topic} {count} {size}"));
            cpu[index] += side.sum(cpu_seconds) - before;
            (count * size) as f64 / 1e6 / seconds
        });
        gigabytes += (count * size) as f64 / 1e9;
        figures.push((case_name(size, partitions), written));
        figures.extend((size == 1024 && partitions == 24).then(|| ("consume, catching up (MB/s)".into(), read)));
    }
    figures.extend(
        ["produced", "consumed"]
            .iter()
            .zip(cpu)
            .map(|(what, seconds)| (format!("broker CPU seconds per GB {what}"), seconds / gigabytes)),
    );
    let names = ["produce with Kafka's perf tool (MB/s)", "consume with Kafka's perf tool (MB/s)"];
    figures.extend(names.map(String::from).into_iter().zip(side.perf_tools(records_for(1024, scale))));
    figures.push((
        "resident memory of a node, peak under load (MB)".into(),
        side.sum(|pid| memory_mb(pid, "VmHWM")) / 3.0,
    ));
    for setup in ["create steady 3 0", "create single 3 0", "create synced 3 1"] {
        side.load(setup);
    }
    figures.push(("unbatched requests a second, 100 connections".into(), side.load("unbatched single 100 4")));
    figures.push(("end-to-end p99 at 1,000 records a second (ms)".into(), side.load("latency steady 1000 4")));
    figures.push(("requests a second with flush.messages=1".into(), side.load("unbatched synced 100 3")));
    let names = ["a new group's first record, Java (ms)", "write pause after SIGKILL of the leader, Java (ms)"];
    figures.extend(names.map(String::from).into_iter().zip(side.time_with_java()));
    figures
}

fn grpc_speed(cluster: &Cluster, (size, partitions): (u64, i32), scale: f64) -> [f64; 2] {
    let report = cluster
        .json(&format!("bench --size {size} -p {partitions} --records {} --duration 5m", records_for(size, scale)));
    ["produce", "consume"].map(|way| report[way]["mb_per_second"].as_f64().unwrap())
}

/// MB/s through one socket into a file, and on through two more sockets into two more files.
fn machine_limit(bytes: usize) -> f64 {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    let pair = || {
        TcpListener::bind("127.0.0.1:0")
            .and_then(|server| Ok((TcpStream::connect(server.local_addr()?)?, server.accept()?.0)))
            .unwrap()
    };
    let relay = |mut from: TcpStream, mut onward: Vec<TcpStream>| {
        let mut file = tempfile::tempfile().unwrap();
        let mut block = vec![0; 1 << 20];
        while let length @ 1.. = from.read(&mut block).unwrap() {
            file.write_all(&block[..length]).unwrap();
            for next in onward.iter_mut() {
                next.write_all(&block[..length]).unwrap();
            }
        }
    };
    let [(mut client, leader), (to_one, one), (to_other, other)] = [(); 3].map(|()| pair());
    let started = Instant::now();
    std::thread::scope(|scope| {
        for (from, onward) in [(leader, vec![to_one, to_other]), (one, Vec::new()), (other, Vec::new())] {
            scope.spawn(move || relay(from, onward));
        }
        let block = vec![0; 1 << 20];
        for _ in 0..bytes >> 20 {
            client.write_all(&block).unwrap();
        }
        drop(client);
    });
    bytes as f64 / 1e6 / started.elapsed().as_secs_f64()
}

pub fn spread(values: &[f64]) -> String {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| percentile(values, share));
    let digits = if median < 20.0 { 1 } else { 0 };
    format!("{median:.digits$} ({least:.digits$}-{most:.digits$})")
}

pub async fn table(results: &mut Results, rounds: usize, scale: f64) {
    let mut kafka = Vec::new();
    let mut ours = Vec::new();
    let mut grpc = Vec::new();
    let mut tls = Vec::new();
    let mut limit = Vec::new();
    for _ in 0..rounds {
        kafka.push(round(true, scale));
        ours.push(round(false, scale));
        let plain = Cluster::start(Shape::Combined, &[]).await;
        let speeds = CASES.map(|case| grpc_speed(&plain, case, scale));
        let named =
            CASES.iter().zip(speeds).map(|((size, partitions), [written, _])| (case_name(*size, *partitions), written));
        grpc.push(named.chain([("consume, catching up (MB/s)".into(), speeds[3][1])]).collect::<Figures>());
        drop(plain);
        let secured = minikafka_tests::secured::start(Shape::Combined, "SASL_SSL", &[]).await;
        tls.push(CASES.map(|case| grpc_speed(&secured, case, scale))[3][0] / speeds[3][0] * 100.0);
        drop(secured);
        limit.push(machine_limit((4e8 * scale) as usize));
    }
    let column = |rounds: &[Figures], name: &str| {
        rounds.iter().flatten().filter(|(other, _)| other == name).map(|(_, value)| *value).collect::<Vec<_>>()
    };
    results.add("median (least-most)", "Kafka | minikafka | ratio | minikafka by gRPC");
    for (name, _) in &kafka[0] {
        let [theirs, own, by_grpc] = [&kafka, &ours, &grpc].map(|rounds| column(rounds, name));
        let ratio = percentile(&own, 0.5) / percentile(&theirs, 0.5);
        let by_grpc = if by_grpc.is_empty() { String::new() } else { spread(&by_grpc) };
        results.add(name, format!("{} | {} | {ratio:.3} | {by_grpc}", spread(&theirs), spread(&own)));
    }
    results.add(
        "the same pause with Kafka's timeouts tuned down, once (ms)",
        Contender::start(Some(TUNED_DOWN)).0.time_with_java()[1].round(),
    );
    results.add("gRPC produce with TLS, as a share of plaintext (%)", spread(&tls));
    results.add("plain copying through as many sockets and files (MB/s)", spread(&limit));
}
