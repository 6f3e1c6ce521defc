//! One scenario for every Kafka client library.
//!
//! A driver is a small program that uses its library at default settings: `DRIVER BROKERS` followed by
//! - `produce TOPIC CODEC`, which writes each line of stdin under itself as the key, and exits 0 if all are acknowledged;
//! - `consume TOPIC GROUP`, which prints values from the start on, and commits and leaves on SIGTERM;
//! - `copy SOURCE TARGET`, which copies committed values exactly once as group and transactional id `copier`, aborts a
//!   transaction with the value `decoy` after each of those, and exits on any error;
//! - `create TOPIC PARTITIONS` or `delete TOPIC`.

use crate::*;
use minikafka_client::api::{ProduceRequest, Record};
use minikafka_tests::until;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::Arc;

const CODECS: &[&str] = &["none", "gzip", "snappy", "lz4", "zstd"];

pub struct Driver {
    command: Vec<String>,
    codecs: &'static [&'static str],
    idempotent: bool,
    administers: bool,
}

struct Member(Child, Option<std::thread::JoinHandle<()>>);

impl Member {
    fn stop(mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM)
            .unwrap();
        self.1.take().unwrap().join().unwrap();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs its command if the test fails, while the members are still there.
struct Witness(Command);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(output) = self.0.output()
        {
            println!("{}", String::from_utf8_lossy(&output.stdout));
        }
    }
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number}-{}", "x".repeat(200))).collect()
}

fn as_input(lines: &[String]) -> Vec<u8> {
    (lines.join("\n") + "\n").into()
}

/// Makes a topic in which compaction has emptied every other batch, and returns the values of the rest.
async fn compacted(cluster: &Cluster) -> Vec<String> {
    let client = cluster.client().await;
    cluster.text(
        "topic create compacted -c cleanup.policy=compact -c segment.bytes=1048576 -c min.cleanable.dirty.ratio=0",
    );
    let values: Vec<String> = (0..300).map(|number| format!("{number}-{}", "x".repeat(20_000))).collect();
    for (number, value) in values.iter().enumerate() {
        let key = if number % 2 == 0 { number.to_string() } else { "same".into() };
        let records = vec![Record { key: Some(key.into()), value: Some(value.clone().into()), ..Record::default() }];
        client.call(ProduceRequest { topic: "compacted".into(), records, ..Default::default() }).await.unwrap();
    }
    until(60_000, async || {
        let left = cluster.text("consume compacted -e").lines().count();
        (left < 180).then_some(()).ok_or(format!("{left} records are left"))
    })
    .await;
    values.into_iter().step_by(2).collect()
}

impl Driver {
    pub fn new(words: &[&str]) -> Self {
        let root = project_path("").canonicalize().unwrap();
        Self {
            command: words.iter().map(|word| word.replace('$', root.to_str().unwrap())).collect(),
            codecs: CODECS,
            idempotent: true,
            administers: true,
        }
    }

    pub fn command(&self, brokers: &str, arguments: &str) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).arg(brokers).args(arguments.split(' '));
        command
    }

    fn member(&self, cluster: &Cluster, topic_and_group: &str, seen: &Arc<Mutex<Vec<String>>>) -> Member {
        let mut child = self
            .command(&cluster.brokers(), &format!("consume {topic_and_group}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let seen = seen.clone();
        Member(
            child,
            Some(std::thread::spawn(move || {
                for line in lines.map_while(Result::ok) {
                    seen.lock().push(line);
                }
            })),
        )
    }

    /// One producer and one consumer run from before most nodes are lost until after the recovery.
    pub async fn outlive_the_quorum(self) {
        let mut cluster = Cluster::start(Shape::Combined, &[]).await;
        cluster.text("topic create t -p 4");
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let _member = self.member(&cluster, "t g", &seen);
        let mut producer = self.command(&cluster.brokers(), "produce t none").stdin(Stdio::piped()).spawn().unwrap();
        // More than any driver keeps in the buffer of its input.
        let [before, after] = ["before", "after"].map(|prefix| numbered(prefix, 2000));
        producer.stdin.as_mut().unwrap().write_all(&as_input(&before)).unwrap();
        until(120_000, async || (seen.lock().len() > 1000).then_some(()).ok_or("too little is read".to_owned())).await;
        minikafka_tests::recoveries::destroy(&mut cluster, &[1, 2]);
        cluster.text("quorum recover --execute");
        cluster.start_all().await;
        producer.stdin.take().unwrap().write_all(&as_input(&after)).unwrap();
        assert!(producer.wait().unwrap().success());
        let wanted = BTreeSet::from_iter([before, after].concat());
        until(120_000, async || {
            let seen = BTreeSet::from_iter(seen.lock().clone());
            (seen == wanted).then_some(()).ok_or(format!("{} of {} are read", seen.len(), wanted.len()))
        })
        .await;
    }

    pub async fn prove(self) {
        let mut cluster = Cluster::start(Shape::Combined, &["auto.leader.rebalance.enable=false"]).await;
        let brokers = cluster.brokers();
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let call = |arguments: &str, input: &[u8]| drop(succeeded(run(&mut self.command(&brokers, arguments), input)));
        let all_seen = async |wanted: &[String]| {
            until(120_000, async || {
                let seen: BTreeSet<String> = seen.lock().iter().cloned().collect();
                wanted
                    .iter()
                    .find(|line| !seen.contains(*line))
                    .map_or(Ok(()), |line| Err(format!("{} was not consumed", &line[..20])))
            })
            .await;
        };
        if self.administers {
            call("create t 4", b"")
        } else {
            drop(cluster.text("topic create t -p 4"))
        }
        let members = [self.member(&cluster, "t g", &seen), self.member(&cluster, "t g", &seen)];
        let _witness = Witness(cluster.command("group describe g --json"));
        for codec in self.codecs {
            call(&format!("produce t {codec}"), &as_input(&numbered(codec, 200)));
            let dump = cluster.text(&format!("log dump {}/t-0", cluster.data(1).display()));
            assert!(dump.contains(&format!("codec {codec}")), "{codec} was not used");
            all_seen(&numbered(codec, 200)).await;
        }
        until(120_000, async || {
            let group = cluster.json("group describe g");
            let two_each =
                |number: usize| group["members"][number]["partitions"].as_array().is_some_and(|owned| owned.len() == 2);
            (two_each(0) && two_each(1)).then_some(()).ok_or(group.to_string())
        })
        .await;

        let (stream, mut producer) =
            (numbered("stream", 6000), self.command(&brokers, "produce t none").stdin(Stdio::piped()).spawn().unwrap());
        let mut stdin = producer.stdin.take().unwrap();
        for (step, part) in stream.chunks(2000).enumerate() {
            let victim = if step == 0 {
                cluster.leader("t").await
            } else {
                cluster.json("group describe g")["coordinator"].as_i64().unwrap() as i32
            };
            stdin.write_all(&as_input(&part[..1000])).unwrap();
            (step < 2).then(|| cluster.kill(victim));
            stdin.write_all(&as_input(&part[1000..])).unwrap();
            if step < 2 {
                all_seen(&part[..1500]).await;
                cluster.start_all().await;
            }
        }
        drop(stdin);
        assert!(producer.wait().unwrap().success());
        all_seen(&stream).await;
        for id in 1..=3 {
            cluster.kill(id);
        }
        cluster.start_all().await;
        cluster.cli("produce t", &as_input(&numbered("restarted", 50)));
        all_seen(&numbered("restarted", 50)).await;
        let stored = cluster.text("consume t -e").lines().filter(|line| line.starts_with("stream")).count();
        assert!(stored == stream.len() || !self.idempotent, "{stored} were stored");

        until(120_000, async || {
            Some(cluster.json("group list"))
                .filter(|list| list[0]["lag"] != 0)
                .map_or(Ok(()), |list| Err(list.to_string()))
        })
        .await;
        for each in members {
            Member::stop(each);
        }
        seen.lock().clear();
        let later = numbered("later", 50);
        let member = self.member(&cluster, "t g", &seen);
        cluster.cli("produce t", &as_input(&later));
        all_seen(&later).await;
        member.stop();
        assert_eq!(seen.lock().len(), later.len(), "it resumes from its commits");

        let survivors = compacted(&cluster).await;
        let member = self.member(&cluster, "compacted h", &seen);
        all_seen(&survivors).await;
        member.stop();
        cluster.text("topic delete compacted");
        if self.administers {
            call("delete t", b"");
            // The broker that is asked may hear of it later than the one that was told.
            until(30_000, async || {
                let left = cluster.json("topic list");
                (left == serde_json::json!([])).then_some(()).ok_or(left.to_string())
            })
            .await;
        }
    }
}

pub fn java(major: u8, properties: &[&str]) -> Driver {
    let class_path = format!("$/target/kafka-{major}/*:$/target/java");
    Driver::new(
        &[&["java", "-XX:TieredStopAtLevel=1", "-Xshare:auto", "-cp", &class_path], properties, &["Driver"]].concat(),
    )
}

pub fn kcat() -> Driver {
    Driver { idempotent: false, administers: false, ..Driver::new(&["$/tests/clients/kcat.sh"]) }
}

pub fn librdkafka() -> Driver {
    Driver { idempotent: false, ..Driver::new(&["$/target/python/bin/python", "$/tests/clients/confluent_driver.py"]) }
}

pub fn node_js() -> Driver {
    let driver =
        Driver::new(&["env", "NODE_PATH=$/target/node/node_modules", "node", "$/tests/clients/kafkajs_driver.js"]);
    Driver { idempotent: false, codecs: &["none", "gzip"], ..driver }
}

#[tokio::test]
async fn quick_java_4() {
    java(4, &[]).prove().await;
}

#[tokio::test]
async fn quick_java_4_with_kip_848() {
    java(4, &["-Dkafka.group.protocol=consumer"]).prove().await;
}

#[tokio::test]
async fn quick_kcat() {
    kcat().prove().await;
}

#[tokio::test]
async fn java_and_librdkafka_go_on_after_a_recovery() {
    java(4, &[]).outlive_the_quorum().await;
    librdkafka().outlive_the_quorum().await;
}

#[tokio::test]
async fn java_3_cooperative() {
    java(3, &["-Dkafka.partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor"])
        .prove()
        .await;
}

#[tokio::test]
async fn java_3() {
    java(3, &[]).prove().await;
}

#[tokio::test]
async fn confluent_kafka() {
    librdkafka().prove().await;
}

#[tokio::test]
async fn kafka_python() {
    Driver::new(&["$/target/python/bin/python", "$/tests/clients/kafka_python_driver.py"]).prove().await;
}

#[tokio::test]
async fn franz_go() {
    Driver::new(&["$/target/go/franz"]).prove().await;
}

#[tokio::test]
async fn sarama() {
    Driver { idempotent: false, ..Driver::new(&["$/target/go/sarama"]) }.prove().await;
}

#[tokio::test]
async fn kafkajs() {
    node_js().prove().await;
}

#[tokio::test]
async fn quick_librdkafka_writes_on_to_a_topic_that_was_made_again() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let mut python = Command::new(project_path("target/python/bin/python"));
    succeeded(run(python.arg(project_path("tests/clients/confluent_recreate.py")).arg(cluster.brokers()), b""));
    assert_eq!(cluster.cli("consume t -e", b""), as_input(&numbered("second", 20)));
}

#[tokio::test]
async fn kafka_go_reads_on_past_the_batches_that_compaction_has_emptied() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t -c cleanup.policy=compact -c segment.ms=200 -c min.cleanable.dirty.ratio=0");
    cluster.cli("produce t -K :", b"first:a\n");
    let mut last = 0;
    minikafka_tests::until(60_000, async || {
        // Each run is a producer of its own, whose last batch stays as an empty one.
        cluster.cli("produce t -K :", b"k:v\n");
        last += 1;
        let left = cluster.text("consume t -e").lines().count();
        (left + 5 < last).then_some(()).ok_or(format!("{left} of {last} are left"))
    })
    .await;
    let mut reader = Command::new(project_path("target/go/kafkago"));
    let offsets =
        String::from_utf8(succeeded(run(reader.args([&cluster.brokers(), "t", &last.to_string()]), b""))).unwrap();
    assert!(offsets.starts_with("0\n") && offsets.ends_with(&format!("\n{last}\n")), "{offsets}");
}
