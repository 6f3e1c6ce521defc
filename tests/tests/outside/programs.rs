//! Kafka's own larger programs: Streams, Connect and MirrorMaker 2.

use crate::*;
use kafka_protocol::messages::OffsetCommitRequest;
use minikafka_tests::oracle::make::{TIME, batch, group};
use minikafka_tests::oracle::script::{Script, commit};
use minikafka_tests::{apache, until};
use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

pub const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

fn start(mut command: Command) -> Running {
    Running(command.stdout(Stdio::null()).spawn().unwrap())
}

/// Waits until what a command prints is as wanted. It may fail until then.
pub async fn await_output(cluster: &Cluster, arguments: &str, is_wanted: impl Fn(&str) -> bool) {
    until(240_000, async || {
        let output = String::from_utf8(run(&mut cluster.command(arguments), b"").stdout).unwrap();
        minikafka_runtime::sleep_ms(250).await;
        if is_wanted(&output) { Ok(()) } else { Err(format!("{arguments} gives {output}")) }
    })
    .await;
}

async fn restart_all(cluster: &mut Cluster) {
    for id in cluster.shape.nodes() {
        cluster.kill(id);
    }
    cluster.start_all().await;
}

fn start_counting(cluster: &Cluster, guarantee: &str) -> Running {
    cluster.text("topic create words -p 2");
    cluster.text("topic create counts");
    count(cluster, "state", guarantee, "classic")
}

fn count(cluster: &Cluster, state: &str, guarantee: &str, protocol: &str) -> Running {
    let state = cluster.dir.path().join(state);
    start(apache::java(&format!(
        "{QUICK_START} Count {} {} {guarantee} {protocol}",
        cluster.brokers(),
        state.display()
    )))
}

#[tokio::test]
async fn a_streams_group_counts_exactly_once_while_nodes_and_instances_are_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create words -p 2");
    cluster.text("topic create counts");
    cluster.text("group config count -c streams.num.standby.replicas=1");
    let instance =
        |cluster: &Cluster, state: usize| count(cluster, &format!("state-{state}"), "exactly_once_v2", "streams");
    let mut instances = vec![instance(&cluster, 0), instance(&cluster, 1)];
    let await_both = async |cluster: &Cluster| {
        await_output(cluster, "group describe count", |group| group.contains("Stable with 2 members")).await;
    };
    let mut total = 0;
    for id in 1..=3 {
        for fault in ["node", "instance"] {
            await_both(&cluster).await;
            cluster.cli("produce words", &b"a\nb\nc\n".repeat(50));
            match fault {
                "node" => cluster.kill(id),
                _ => drop(instances.remove(0)),
            }
            cluster.cli("produce words", &b"a\nb\nc\n".repeat(50));
            total += 100;
            let has_all =
                |counts: &str| ["a", "b", "c"].iter().all(|word| counts.contains(&format!("{word}={total}\n")));
            await_output(&cluster, "consume counts -e", has_all).await;
            cluster.start_all().await;
        }
        instances.push(instance(&cluster, id as usize + 1));
    }
    assert_counted_once(&cluster, total);
    await_both(&cluster).await;
    let tool = |arguments: &str| tools::kafka_tool(&cluster, "streams.StreamsGroupCommand", arguments, b"");
    assert!(tool("--list").contains("count"));
    assert!(tool("--describe --group count --members").contains("STANDBY: 1:"));
    assert!(tool("--describe --group count --offsets").contains("count words 0"));
    assert_eq!(cluster.json("group describe count")["type"], "streams");
}

fn assert_counted_once(cluster: &Cluster, total: usize) {
    let counts = cluster.text("consume counts -e");
    for word in ["a=", "b=", "c="] {
        let seen: Vec<usize> = counts.lines().filter_map(|line| line.strip_prefix(word)?.parse().ok()).collect();
        assert_eq!(seen, Vec::from_iter(1..=total));
    }
}

#[tokio::test]
async fn streams_counts_exactly_once_while_each_node_is_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let _app = start_counting(&cluster, "exactly_once_v2");
    let mut command = cluster.command("produce words");
    let writer = Running(command.stdin(Stdio::piped()).spawn().unwrap());
    let mut count = 0;
    for id in [1, 2, 3, 1, 2, 3] {
        for step in 0..100 {
            writer.0.stdin.as_ref().unwrap().write_all(b"a\nb\nc\n").unwrap();
            count += 1;
            minikafka_runtime::sleep_ms(10).await;
            match step {
                20 => {
                    await_output(&cluster, "consume counts -e", |counts| counts.contains(&format!("c={count}\n"))).await
                }
                60 => cluster.kill(id),
                _ => {}
            }
        }
        cluster.start_all().await;
    }
    await_output(&cluster, "consume counts -e", |counts| {
        ["a", "b", "c"].iter().all(|word| counts.contains(&format!("{word}={count}\n")))
    })
    .await;
    assert_counted_once(&cluster, count);
}

#[tokio::test]
async fn streams_counts_through_a_restart_of_the_cluster() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let _app = start_counting(&cluster, "at_least_once");
    cluster.cli("produce words", b"a\nb\na\n");
    await_output(&cluster, "consume counts -e", |counts| counts.contains("a=2") && counts.contains("b=1")).await;
    assert!(cluster.text("topic describe count-store-changelog").contains("min.compaction.lag.ms"));

    restart_all(&mut cluster).await;
    cluster.cli("produce words", b"c\nc\n");
    await_output(&cluster, "consume counts -e", |counts| counts.contains("c=2")).await;
}

/// A Connect worker in distributed mode, once it has the source `Numbers`.
async fn start_connect(cluster: &Cluster, exactly_once: &str) -> Running {
    let rest = format!("{}:18083", cluster.ip(1));
    let settings = format!(
        "bootstrap.servers={}\ngroup.id=connect\nlisteners=http://{rest}\nplugin.discovery=service_load\n\
         key.converter=org.apache.kafka.connect.storage.StringConverter\n\
         value.converter=org.apache.kafka.connect.storage.StringConverter\n\
         config.storage.topic=configs\noffset.storage.topic=offsets\nstatus.storage.topic=statuses\n\
         offset.storage.partitions=2\noffset.flush.interval.ms=200\nscheduled.rebalance.max.delay.ms=0\n\
         exactly.once.source.support={exactly_once}",
        cluster.brokers()
    );
    let file = cluster.dir.path().join("connect.properties");
    std::fs::write(&file, settings).unwrap();
    let worker = start(apache::java(&format!(
        "{QUICK_START} org.apache.kafka.connect.cli.ConnectDistributed {}",
        file.display()
    )));
    until(240_000, async || {
        let mut put = Command::new("curl");
        put.args(["-sSf", "--noproxy", "*", "-X", "PUT", "-H", "Content-Type: application/json"]);
        put.args(["-d", r#"{"connector.class":"Numbers"}"#, &format!("http://{rest}/connectors/numbers/config")]);
        minikafka_runtime::sleep_ms(250).await;
        Some(run(&mut put, b"")).filter(|said| !said.status.success()).map_or(Ok(()), |said| Err(format!("{said:?}")))
    })
    .await;
    worker
}

#[tokio::test]
async fn connect_writes_exactly_once_while_each_node_and_then_the_worker_is_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let await_more = async |cluster: &Cluster| {
        let before =
            String::from_utf8(run(&mut cluster.command("consume numbers -e"), b"").stdout).unwrap().lines().count();
        await_output(cluster, "consume numbers -e", |numbers| numbers.lines().count() > before + 50).await;
    };
    let first = start_connect(&cluster, "enabled").await;
    for id in 1..=3 {
        await_more(&cluster).await;
        cluster.kill(id);
        await_more(&cluster).await;
        cluster.start_all().await;
    }
    drop(first);
    let _second = start_connect(&cluster, "enabled").await;
    await_more(&cluster).await;
    let numbers: Vec<usize> =
        cluster.text("consume numbers -e").lines().map(|number| number.parse().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(0..numbers.len()));
    assert!(cluster.text("txn list").contains("connect-numbers-0"));
}

#[tokio::test]
async fn connect_in_distributed_mode_resumes_after_it_and_the_cluster_restart() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let first = start_connect(&cluster, "disabled").await;
    await_output(&cluster, "consume offsets -e", |offsets| offsets.lines().count() > 3).await;

    drop(first);
    restart_all(&mut cluster).await;
    let before = cluster.text("consume numbers -e").lines().count();
    let _second = start_connect(&cluster, "disabled").await;
    await_output(&cluster, "consume numbers -e", |numbers| numbers.lines().count() > before + 50).await;
    let numbers = cluster.text("consume numbers -e");
    let distinct: BTreeSet<usize> = numbers.lines().map(|number| number.parse().unwrap()).collect();
    assert_eq!(distinct.last(), Some(&(distinct.len() - 1)), "none is missing");
    assert_eq!(numbers.lines().filter(|number| *number == "0").count(), 1, "it resumed from its offset");
}

#[tokio::test]
async fn mirror_maker_brings_records_settings_and_offsets_from_kafka() {
    let source = Cluster::new(Shape::Single);
    let _kafka = apache::start(
        QUICK_START,
        &apache::format(&source, 1, &["offsets.topic.replication.factor=1", "offsets.topic.num.partitions=1"]),
    );
    let mut script = Script::begin(&source.address(1));
    let orders = script.topic_named(
        "orders",
        &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "77000"), ("preallocate", "true")],
    );
    script.write(&orders, batch(TIME, 9, Default::default()));
    let read_all: OffsetCommitRequest = commit(&group("billing"), &orders.name, 0, 9);
    assert_eq!(script.admin.call(8, &read_all).topics[0].partitions[0].error_code, 0);

    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let settings = format!(
        "clusters=old,new\nold.bootstrap.servers={}\nnew.bootstrap.servers={}\nold->new.enabled=true\nold->new.topics=orders\n\
         replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy\nplugin.discovery=service_load\n\
         emit.heartbeats.enabled=false\noffset-syncs.topic.location=target\noffset.lag.max=0\nreplication.factor=3\n\
         sync.group.offsets.enabled=true\nsync.group.offsets.interval.seconds=1\nemit.checkpoints.interval.seconds=1\n\
         refresh.groups.interval.seconds=1\nsync.topic.acls.enabled=false\noffset.storage.partitions=2",
        source.address(1),
        cluster.brokers()
    );
    let file = cluster.dir.path().join("mirror.properties");
    std::fs::write(&file, settings).unwrap();
    let mut mirror = Command::new("java");
    mirror.args(QUICK_START.split(' ')).arg("-cp").arg(project_path("target/kafka-mirror/*"));
    mirror.arg("org.apache.kafka.connect.mirror.MirrorMaker").arg(&file).args(["--clusters", "new"]);
    let _mirror = start(mirror);

    await_output(&cluster, "consume orders -e", |records| records.lines().count() == 9).await;
    let configs = cluster.client().await.topic("orders").await.unwrap().configs;
    for (name, value) in [("cleanup.policy", "compact"), ("retention.ms", "-1"), ("min.compaction.lag.ms", "77000")] {
        assert_eq!(configs.get(name).map(String::as_str), Some(value), "{name}");
    }
    await_output(&cluster, "group list --json", |groups| {
        let groups: Vec<serde_json::Value> = serde_json::from_str(groups).unwrap_or_default();
        groups.iter().any(|one| one["group"] == "billing" && one["lag"] == 0)
    })
    .await;
}
