//! Moving in from Apache Kafka with a mirror. Java writes and reads in groups, and kcat compares the two sides.

use crate::java_groups::{Printout, numbers};
use crate::programs::QUICK_START;
use crate::tools::kafka_tool;
use crate::*;
use minikafka_client::Code;
use minikafka_tests::apache::{self, Jars};
use minikafka_tests::kept_epoch::KeptEpoch;
use minikafka_tests::{NodeNumber, secured, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};

const PARTITIONS: i32 = 3;
const TRIMMED_TO: i64 = 7;
const SETTINGS: [&str; 10] = [
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
    "log.cleaner.backoff.ms=500",
    "log.cleaner.dedupe.buffer.size=4000000",
    "log.retention.hours=9000",
    "group.initial.rebalance.delay.ms=0",
    "auto.create.topics.enable=false",
    "replica.lag.time.max.ms=10000",
];

/// Three brokers, at the addresses of a cluster that is never started.
struct Kafka {
    jars: Jars,
    layout: Cluster,
    files: Vec<String>,
    brokers: BTreeMap<NodeNumber, Running>,
    _zookeeper: Option<Running>,
}

impl Kafka {
    fn start(jars: Jars) -> Self {
        let layout = Cluster::new(Shape::Combined);
        let write = |name: &str, lines: String| {
            let path = layout.dir.path().join(name);
            std::fs::write(&path, lines).unwrap();
            path.display().to_string()
        };
        let keeper = layout.ip(11);
        let zookeeper = (jars == Jars::KAFKA_2).then(|| {
            let data = layout.data(11).display().to_string();
            let file = write(
                "zoo.cfg",
                format!("dataDir={data}\nclientPortAddress={keeper}\nclientPort=12181\nadmin.enableServer=false"),
            );
            jars.start(&format!("{QUICK_START} org.apache.zookeeper.server.ZooKeeperServerMain {file}"))
        });
        let file_of = |id| match zookeeper {
            None => jars.format(&layout, id, &SETTINGS),
            Some(_) => {
                let own = format!(
                    "broker.id={id}\nlisteners=PLAINTEXT://{}\nlog.dirs={}",
                    layout.address(id),
                    layout.data(id).display()
                );
                let shared = format!(
                    "zookeeper.connect={keeper}:12181\nzookeeper.session.timeout.ms=6000\nzookeeper.connection.timeout.ms=60000"
                );
                write(&format!("{id}.properties"), format!("{own}\n{shared}\n{}", SETTINGS.join("\n")))
            }
        };
        let files = Vec::from_iter((1..=3).map(file_of));
        let mut kafka = Self { jars, layout, files, brokers: BTreeMap::new(), _zookeeper: zookeeper };
        (1..=3).for_each(|id| kafka.start_broker(id));
        kafka
    }

    fn start_broker(&mut self, id: NodeNumber) {
        self.brokers.insert(
            id,
            self.jars.start(&format!("{QUICK_START} -Xmx512m kafka.Kafka {}", self.files[id as usize - 1])),
        );
    }

    /// Until that many brokers are live, and every partition has that many in sync.
    async fn await_in_sync(&self, count: usize) {
        until(180_000, async || {
            let said = run(Command::new("kcat").args(["-L", "-J", "-b", &self.layout.brokers()]), b"").stdout;
            let all: serde_json::Value = serde_json::from_slice(&said).map_err(|cause| cause.to_string())?;
            let length = |list: &serde_json::Value| list.as_array().map_or(0, Vec::len);
            let mut partitions =
                all["topics"].as_array().unwrap().iter().flat_map(|topic| topic["partitions"].as_array().unwrap());
            let is_so =
                length(&all["brokers"]) == count && partitions.all(|partition| length(&partition["isrs"]) == count);
            tokio::time::sleep(Duration::from_millis(300)).await;
            is_so.then_some(()).ok_or(all.to_string())
        })
        .await;
    }
}

/// Writes lines through Java's producer until it is stopped.
struct Writer {
    stopping: Arc<AtomicBool>,
    feeder: std::thread::JoinHandle<usize>,
}

impl Writer {
    fn start(brokers: &str, topic_and_codec: &str, line: fn(usize) -> String) -> Self {
        let mut driver = apache::java(&format!("{QUICK_START} Driver {brokers} produce {topic_and_codec}"));
        let mut driver = Running(driver.stdin(Stdio::piped()).spawn().unwrap());
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let feed = move || {
            let mut input = driver.0.stdin.take().unwrap();
            let mut count = 0;
            while !stop.load(Relaxed) {
                input
                    .write_all(String::from_iter((count..count + 20).map(|number| line(number) + "\n")).as_bytes())
                    .unwrap();
                count += 20;
                std::thread::sleep(Duration::from_millis(50));
            }
            drop(input);
            assert!(driver.0.wait().unwrap().success());
            count
        };
        Self { stopping, feeder: std::thread::spawn(feed) }
    }

    /// Returns how many were acknowledged.
    fn stop(self) -> usize {
        self.stopping.store(true, Relaxed);
        self.feeder.join().unwrap()
    }
}

/// A consumer commits as it closes.
fn close(mut consumer: Running) {
    kill_process(Pid::from_child(&consumer.0), Signal::TERM).unwrap();
    consumer.0.wait().unwrap();
}

/// Each record's time, key, headers and value, by partition and offset.
fn dump(brokers: &str, topic: &str, isolation: &str) -> BTreeMap<(i32, i64), String> {
    let mut kcat = Command::new("timeout");
    kcat.args(["60", "kcat", "-C", "-e", "-q", "-b", brokers, "-t", topic, "-f", "%p|%o|%T %k [%h] %s\\n"]);
    // Only an empty answer is the end, and one that waits on a loaded topic is never empty.
    kcat.args(["-X", "fetch.wait.max.ms=1", "-X", "check.crcs=true", "-X"]);
    let text = String::from_utf8(succeeded(run(kcat.arg(format!("isolation.level=read_{isolation}")), b""))).unwrap();
    let entry = |line: &str| {
        let [partition, offset, record] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        ((partition.parse().unwrap(), offset.parse().unwrap()), record.to_owned())
    };
    text.lines().map(entry).collect()
}

fn compare(old: &str, new: &str) {
    let same = |topic, isolation| {
        let [theirs, ours] = [old, new].map(|brokers| dump(brokers, topic, isolation));
        let difference = theirs.iter().zip(&ours).find(|(one, other)| one != other);
        assert!(theirs == ours, "{topic}, {isolation}: {} and {} records, {difference:?}", theirs.len(), ours.len());
        ours
    };
    let trimmed = same("trimmed", "committed");
    assert_eq!(trimmed.keys().next(), Some(&(0, TRIMMED_TO)));
    assert!(trimmed.values().all(|record| record.contains("[trace=7]")));
    let plain = same("plain", "committed").len();
    let committed = same("ledger", "committed").len();
    let all = same("ledger", "uncommitted").len();
    assert!(0 < committed && committed < all, "{committed} of {all} are committed");

    // Each side compacts in its own time.
    let [theirs, ours] = [old, new].map(|brokers| dump(brokers, "latest", "committed"));
    assert!(theirs.iter().all(|(place, record)| ours.get(place).is_none_or(|copy| copy == record)));
    let latest = |records: &BTreeMap<(i32, i64), String>| {
        BTreeMap::from_iter(records.iter().map(|(place, record)| (record.split(' ').nth(1).map(String::from), *place)))
    };
    assert_eq!(latest(&theirs), latest(&ours));
    println!(
        "the same: {plain} plain records, {all} in transactions of which {committed} committed, {} keys",
        latest(&ours).len()
    );
}

async fn stock(kafka: &Kafka) {
    let old = &kafka.layout;
    kafka.await_in_sync(3).await;
    let compacted = "--config cleanup.policy=compact --config segment.ms=500 --config min.cleanable.dirty.ratio=0.01";
    for (topic, configs) in [("plain", ""), ("ledger", ""), ("trimmed", ""), ("latest", compacted)] {
        kafka_tool(
            old,
            "TopicCommand",
            &format!("--create --topic {topic} --partitions {PARTITIONS} --replication-factor 3 {configs}"),
            b"",
        );
    }
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-P",
        "-b",
        &old.brokers(),
        "-t",
        "trimmed",
        "-p",
        "0",
        "-z",
        "snappy",
        "-H",
        "trace=7",
        "-X",
        "linger.ms=200",
    ]);
    succeeded(run(&mut kcat, &numbers("", 0..20)));
    let file = old.dir.path().join("trim.json");
    std::fs::write(
        &file,
        json!({ "version": 1, "partitions": [{ "topic": "trimmed", "partition": 0, "offset": TRIMMED_TO }] })
            .to_string(),
    )
    .unwrap();
    kafka_tool(old, "DeleteRecordsCommand", &format!("--offset-json-file {}", file.display()), b"");
}

async fn move_from(jars: Jars) {
    let mut kafka = Kafka::start(jars);
    stock(&kafka).await;
    let old = kafka.layout.brokers();
    let plain = Writer::start(&old, "plain lz4", |number| number.to_string());
    let latest = Writer::start(&old, "latest zstd", |number| format!("key-{}", number * number % 97));
    let before = Printout(kafka.layout.dir.path().join("before"));
    let transactions = before.start(&format!("-Dkafka.transaction.timeout.ms=40000 Driver {old} copy plain ledger"));
    let consumer = before.start(&format!("Driver {old} consume plain billing"));
    until(120_000, async || {
        let left = dump(&old, "latest", "committed");
        let has_gaps = left.keys().zip(left.keys().skip(1)).any(|(one, next)| one.0 == next.0 && next.1 > one.1 + 1);
        has_gaps.then_some(()).ok_or("nothing is compacted".to_owned())
    })
    .await;

    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text(&format!("mirror create old --from {}", kafka.layout.address(1)));
    for id in 1..=3 {
        cluster.await_writes("plain").await;
        kafka.brokers.remove(&id);
        cluster.kill(id);
        kafka.await_in_sync(2).await;
        cluster.start_node(id);
        kafka.start_broker(id);
        kafka.await_in_sync(3).await;
        cluster.start_all().await;
    }
    close(consumer);
    cluster.await_writes("plain").await;
    cluster.refuses("mirror promote old --timeout 5s", b"", "plain is still being written");
    let written = plain.stop();
    latest.stop();
    drop(transactions);
    cluster.text("mirror promote old --timeout 90s");
    let new = cluster.brokers();
    compare(&old, &new);
    let retention = &cluster.client().await.topic("plain").await.unwrap().configs["retention.ms"];
    assert_eq!(*retention, (9000 * 3_600_000u64).to_string());
    let lead = &cluster.client().await.topic("plain").await.unwrap().configs["message.timestamp.after.max.ms"];
    assert_eq!(*lead, if jars == Jars::KAFKA_4 { 3_600_000 } else { i64::MAX }.to_string());
    cluster.text("mirror verify old");
    drop(kafka.brokers);

    let all = written + 100;
    succeeded(run(
        &mut apache::java(&format!("{QUICK_START} Driver {new} produce plain gzip")),
        &numbers("", written..all),
    ));
    let read_before = BTreeSet::from_iter(before.lines());
    assert!((1..written).contains(&read_before.len()), "the group was to move with records left");
    let after = Printout(cluster.dir.path().join("after"));
    let consumer = after.start(&format!("Driver {new} consume plain billing"));
    after.await_values(all - read_before.len()).await;
    close(consumer);
    let mut read =
        Vec::from_iter(read_before.into_iter().chain(after.lines()).map(|line| line.parse::<usize>().unwrap()));
    read.sort();
    assert!(read.iter().copied().eq(0..all), "{} were read of {all}", read.len());
}

/// One after another, since each runs eight JVMs.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[tokio::test]
async fn a_loaded_kafka_4_moves_in_while_nodes_on_both_sides_are_killed() {
    let _turn = TURN.lock().await;
    move_from(Jars::KAFKA_4).await;
}

#[tokio::test]
async fn a_loaded_kafka_3_moves_in_while_nodes_on_both_sides_are_killed() {
    let _turn = TURN.lock().await;
    move_from(Jars::KAFKA_3).await;
}

#[tokio::test]
async fn a_loaded_kafka_2_with_zookeeper_moves_in_while_nodes_on_both_sides_are_killed() {
    let _turn = TURN.lock().await;
    move_from(Jars::KAFKA_2).await;
}

#[tokio::test]
async fn a_secured_kafka_moves_in_with_a_reader_s_rights_and_what_stays_behind_is_named() {
    let old = Cluster::new(Shape::Single);
    let secrets = secured::make_secrets(&old, "secrets").join("node").display().to_string();
    let secure = format!("{}:19094", old.ip(1));
    let settings = format!(
        "listeners=PLAINTEXT://{},CONTROLLER://{}:{CONTROLLER_PORT},SASL_SSL://{secure}\n\
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL\n\
         ssl.keystore.type=PEM\nssl.keystore.location={secrets}/node.pem\nssl.truststore.type=PEM\nssl.truststore.location={secrets}/ca.pem\n\
         listener.name.sasl_ssl.ssl.client.auth=required\nsasl.enabled.mechanisms=SCRAM-SHA-512\nconnections.max.reauth.ms=2000\n\
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;\n\
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS\n\
         offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1",
        old.address(1),
        old.ip(1)
    );
    let _kafka = apache::start(QUICK_START, &apache::format(&old, 1, &[&settings]));
    let tool = |class, arguments: &str| kafka_tool(&old, class, arguments, b"");
    tool("TopicCommand", "--create --topic orders");
    tool("ConfigCommand", "--alter --user mover --add-config SCRAM-SHA-512=[password=secret]");
    for rights in ["Read --operation DescribeConfigs --topic *", "Describe --group * --cluster"] {
        tool("AclCommand", &format!("--add --allow-principal User:mover --operation {rights}"));
    }
    let produce =
        |lines| succeeded(run(Command::new("kcat").args(["-P", "-b", &old.brokers(), "-t", "orders"]), lines));
    produce(b"a\nb\n");
    tool(
        "consumer.group.ConsumerGroupCommand",
        "--group billing --topic orders --reset-offsets --to-offset 1 --execute",
    );

    let cluster =
        Cluster::start(Shape::Single, &["authorizer.class.name=StandardAuthorizer", "super.users=User:ANONYMOUS"])
            .await;
    let file = cluster.dir.path().join("old.properties");
    let client = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nsasl.username=mover\nsasl.password=secret\n\
         ssl.truststore.location={secrets}/ca.pem\nssl.keystore.location={secrets}/node.pem"
    );
    std::fs::write(&file, client).unwrap();
    cluster.text(&format!("mirror create old --acls --from {secure} --from-config {}", file.display()));
    tool("ConfigCommand", "--alter --topic orders --add-config internal.segment.bytes=5000");
    tool(
        "AclCommand",
        "--add --deny-principal User:mover --operation All --topic pay --resource-pattern-type prefixed",
    );
    cluster.refuses("mirror promote old", b"", "hides topics or groups");
    let status = cluster.text("mirror status old");
    for named in
        ["any topics named pay*", "stay behind: internal.segment.bytes", "the quotas, which take", "the users mover"]
    {
        assert!(status.contains(named), "{named}: {status}");
    }
    cluster.text("mirror alter old --exclude pay.*");
    produce(b"c\n");

    // Kafka ends every connection after 2 s, which must fail no call.
    for _ in 0..3 {
        minikafka_runtime::sleep_ms(2100).await;
        assert!(!cluster.text("mirror status old").contains("closed the connection"));
    }
    let promoted = run(&mut cluster.command("mirror promote old"), b"");
    assert!(!String::from_utf8_lossy(&promoted.stderr).contains("closed the connection"), "{promoted:?}");
    succeeded(promoted);
    let promotions = cluster.text("cluster audit promote_mirror done");
    assert!(promotions.lines().count() == 1 && promotions.contains("PROMOTED"), "{promotions}");
    assert_eq!(cluster.text("consume orders -e --group billing"), "b\nc\n");
    assert_eq!(cluster.json("acl list").as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn by_the_manual_jobs_quotas_users_and_a_last_transaction_move_in() {
    let old = Cluster::new(Shape::Single);
    let single = ["offsets.topic", "transaction.state.log", "share.coordinator.state.topic"]
        .map(|topic| format!("{topic}.replication.factor=1\n{topic}.num.partitions=1\n{topic}.min.isr=1"));
    let settings = [&single.join("\n"), "offsets.retention.minutes=99", "metadata.log.max.snapshot.interval.ms=3000"];
    let _kafka = apache::start(QUICK_START, &apache::format(&old, 1, &settings));
    let tool = |class, arguments: &str| kafka_tool(&old, class, arguments, b"");
    tool("TopicCommand", "--create --topic orders");
    for change in [
        "--user ann --add-config SCRAM-SHA-512=[password=secret]",
        "--user gone --add-config SCRAM-SHA-256=[password=secret]",
        "--user gone --delete-config SCRAM-SHA-256",
        "--user ann --add-config producer_byte_rate=500000",
        "--group jobs --add-config share.auto.offset.reset=earliest,share.isolation.level=read_committed",
    ] {
        tool("ConfigCommand", &format!("--alter {change}"));
    }
    let produce = |range| {
        succeeded(run(Command::new("kcat").args(["-P", "-b", &old.brokers(), "-t", "orders"]), &numbers("", range)))
    };
    produce(0..5);
    let before = Printout(old.dir.path().join("before"));
    let worker = before.start(&format!("Worker {} orders jobs", old.brokers()));
    before.await_values(5).await;
    drop(worker);
    let mut sink = KeptEpoch::begin(&old.address(1), "flink-sink", "orders");
    sink.write("k", "last");
    assert_eq!(sink.end(true), 0);
    produce(5..100);
    let drained = Printout(old.dir.path().join("drained"));
    tool("ConfigCommand", "--alter --group drained --add-config share.auto.offset.reset=earliest");
    let worker = drained.start(&format!("Worker {} orders drained", old.brokers()));
    drained.await_values(101).await;
    drop(worker);

    let mut new = Cluster::start(Shape::Single, &[]).await;
    let manual = std::fs::read_to_string(project_path("docs/migrating.md")).unwrap();
    let steps =
        manual.split_once("## Going back").unwrap().0.lines().filter_map(|line| line.strip_prefix("minikafka "));
    let for_here = |step: &str| {
        step.replace("kafka1:9092", &old.brokers()).replace("/var/lib/kafka/data", old.data(1).to_str().unwrap())
    };
    let said = Vec::from_iter(steps.map(|step| new.text(&for_here(step))));
    assert_eq!(said.len(), 7);
    println!("{}", said.join("\n"));
    for named in [
        "share groups (2): drained, jobs",
        "flink-sink",
        "the quotas of user ann",
        "the users ann have",
        "\noffsets.retention.minutes=99\n",
    ] {
        assert!(said[0].contains(named), "{named}");
    }

    sink.move_to(&new.address(1));
    assert_eq!((sink.end(true), sink.end(false)), (0, Code::InvalidTxnState as i16));
    assert_eq!(new.json("quota list")[0]["quotas"]["producer_byte_rate"], 500_000.0);
    assert_eq!(new.json("group config jobs")["share.isolation.level"], "read_committed");
    let after = Printout(new.dir.path().join("after"));
    let worker = after.start(&format!("Worker {} orders jobs", new.brokers()));
    let unfinished =
        BTreeSet::from_iter((5..100).map(|number| format!("accepted {number}")).chain(["accepted last".into()]));
    until(60_000, async || {
        unfinished.is_subset(&after.lines().into_iter().collect()).then_some(()).ok_or("jobs are missing".to_owned())
    })
    .await;
    drop(worker);
    assert_eq!(new.text("consume orders -g drained --share -e"), "");

    assert_eq!(new.json("user list"), json!([{ "name": "ann" }]));
    let dump = new.dir.path().join("dump");
    let segment = old.data(1).join("__cluster_metadata-0/00000000000000000000.log");
    let dumper =
        format!("org.apache.kafka.tools.DumpLogSegments --cluster-metadata-decoder --files {}", segment.display());
    std::fs::write(&dump, succeeded(run(&mut apache::java(&dumper), b""))).unwrap();
    assert_eq!(new.json(&format!("user import {}", dump.display())), json!({ "imported": ["ann"], "kept": [] }));
    new.kill(1);
    new.settings.push("listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT".into());
    new.security.log_in("ann", "secret");
    new.start_all().await;
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-L",
        "-b",
        &new.brokers(),
        "-X",
        "security.protocol=sasl_plaintext",
        "-X",
        "sasl.mechanism=SCRAM-SHA-512",
    ]);
    succeeded(run(kcat.args(["-X", "sasl.username=ann", "-X", "sasl.password=secret"]), b""));
}

#[tokio::test]
async fn the_manual_s_way_back_gives_kafka_what_was_written_here() {
    let old = Cluster::new(Shape::Single);
    let _kafka = apache::start(QUICK_START, &apache::format(&old, 1, &["offsets.topic.replication.factor=1"]));
    let produce = |cluster: &Cluster, topic: &str, lines: &str| {
        let mut kcat = Command::new("kcat");
        kcat.args(["-P", "-b", &cluster.brokers(), "-t", topic, "-K", "|", "-H", "trace=7"]);
        succeeded(run(kcat.args(["-X", "partitioner=murmur2"]), lines.as_bytes()));
    };
    kafka_tool(&old, "TopicCommand", "--create --topic orders", b"");
    produce(&old, "orders", "a|1\nb|2\n");
    let new = Cluster::start(Shape::Single, &[]).await;
    new.text(&format!("mirror create old --from {}", old.brokers()));
    new.text("mirror promote old");
    produce(&new, "orders", "c|3\nd|4\n");

    let manual = std::fs::read_to_string(project_path("docs/migrating.md")).unwrap();
    let between = |start, end| manual.split_once(start).unwrap().1.split_once(end).unwrap().0;
    kafka_tool(&old, "TopicCommand", between("kafka-topics.sh --bootstrap-server kafka1:9092 ", "\n"), b"");
    produce(&old, "mm2-offsets.new.internal", &between("echo '", "'").replace("48209", "1"));
    let settings = between("```properties\n", "```").replace("minikafka1:9092", &new.brokers());
    let mut settings = settings.replace("kafka1:9092", &old.brokers()) + "plugin.discovery=service_load\n";
    for kind in ["offset.storage", "config.storage", "status.storage", "offset-syncs.topic", "checkpoints.topic"] {
        settings += &format!("{kind}.replication.factor=1\n");
    }
    let file = new.dir.path().join("back.properties");
    std::fs::write(&file, settings).unwrap();
    let _mirror_maker = Jars::MIRROR_MAKER
        .start(&format!("{QUICK_START} org.apache.kafka.connect.mirror.MirrorMaker {} --clusters old", file.display()));

    let written = dump(&new.brokers(), "orders", "committed");
    assert_eq!(written.len(), 4);
    until(120_000, async || {
        let carried = dump(&old.brokers(), "orders", "committed");
        (carried == written).then_some(()).ok_or(format!("{carried:?}"))
    })
    .await;
}
