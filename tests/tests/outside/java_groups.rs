//! Java's share consumer, its two protocols in one group, and its reads from followers.

use crate::programs::{QUICK_START, await_output};
use crate::*;
use minikafka_tests::{apache, until};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Programs that all print to one file.
pub struct Printout(pub PathBuf);

impl Printout {
    pub fn start(&self, arguments: &str) -> Running {
        let file = std::fs::File::options().create(true).append(true).open(&self.0).unwrap();
        Running(apache::java(&format!("{QUICK_START} {arguments}")).stdout(file).spawn().unwrap())
    }

    pub fn lines(&self) -> Vec<String> {
        std::fs::read_to_string(&self.0).unwrap().lines().map(Into::into).collect()
    }

    /// Until that many different values have been printed, each at the end of its line.
    pub async fn await_values(&self, count: usize) {
        until(120_000, async || {
            let seen =
                BTreeSet::from_iter(self.lines().iter().filter_map(|line| line.rsplit(' ').next()).map(String::from))
                    .len();
            (seen == count).then_some(()).ok_or(format!("{seen} of {count}"))
        })
        .await;
    }
}

pub fn numbers(prefix: &str, range: std::ops::Range<usize>) -> Vec<u8> {
    range.flat_map(|number| format!("{prefix}{number}\n").into_bytes()).collect()
}

#[tokio::test]
async fn quick_java_workers_accept_release_renew_and_reject_while_each_node_is_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &["errors.deadletterqueue.auto.create.topics.enable=true"]).await;
    cluster.text("topic create t");
    cluster.text("group config jobs -c share.auto.offset.reset=earliest -c errors.deadletterqueue.topic.name=dlq.jobs");
    let printout = Printout(cluster.dir.path().join("printout"));
    let _workers = [(); 2].map(|()| printout.start(&format!("Worker {} t jobs", cluster.brokers())));
    for id in 1..=3 {
        let round = id as usize;
        for (prefix, count) in [("plain", 300), ("release", 5), ("renew", 5), ("reject", 1)] {
            cluster.cli("produce t -z zstd", &numbers(prefix, round * count..(round + 1) * count));
        }
        until(120_000, async || (printout.lines().len() > (round - 1) * 310).then_some(()).ok_or("idle".to_owned()))
            .await;
        cluster.kill(id);
        printout.await_values(round * 310).await;
        cluster.start_all().await;
    }
    let accepted = Vec::from_iter(printout.lines().into_iter().filter(|line| line.starts_with("accepted")));
    assert!(accepted.len() > 600 && BTreeSet::from_iter(&accepted).len() == accepted.len(), "none is accepted twice");
    await_output(&cluster, "group list --json", |groups| groups.contains("\"lag\":0")).await;
    assert!(cluster.text("consume dlq.jobs -e --json").matches("__dlq.errors.offset").count() >= 3);
}

#[tokio::test]
async fn an_application_changes_its_group_protocol_in_a_rolling_restart_and_back() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t -p 6");
    let printout = Printout(cluster.dir.path().join("printout"));
    let member = |protocol| {
        printout.start(&format!("-Dkafka.group.protocol={protocol} Driver {} consume t g", cluster.brokers()))
    };
    let mut members = vec![member("classic"), member("classic")];
    let mut written = 0;
    for (protocol, kind) in
        [("consumer", "consumer"), ("consumer", "consumer"), ("classic", "consumer"), ("classic", "classic")]
    {
        await_output(&cluster, "group describe g", |group| group.contains("Stable with 2 members")).await;
        let mut leaving = members.remove(0);
        rustix::process::kill_process(rustix::process::Pid::from_child(&leaving.0), rustix::process::Signal::TERM)
            .unwrap();
        leaving.0.wait().unwrap();
        members.push(member(protocol));
        until(120_000, async || {
            cluster.cli("produce t", &numbers("", written..written + 12));
            written += 12;
            let group = cluster.json("group describe g");
            let shares = Vec::from_iter(
                group["members"].as_array().unwrap().iter().map(|one| one["partitions"].as_array().unwrap().len()),
            );
            (group["type"] == kind && group["state"] == "Stable" && shares == [3, 3])
                .then_some(())
                .ok_or(group.to_string())
        })
        .await;
    }
    printout.await_values(written).await;
    assert_eq!(printout.lines().len(), written, "none was read twice");
}

#[tokio::test]
async fn java_and_kcat_read_from_the_follower_in_their_rack() {
    let mut cluster = Cluster::start(Shape::Combined, &["broker.rack={ip}"]).await;
    cluster.text("topic create t --replica-assignment 1:2:3");
    cluster.cli("produce t", &numbers("", 0..100));
    let printout = Printout(cluster.dir.path().join("printout"));
    let _java =
        printout.start(&format!("-Dkafka.client.rack={} Driver {} consume t g", cluster.ip(2), cluster.brokers()));
    printout.await_values(100).await;
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", &cluster.brokers(), "-X", &format!("client.rack={}", cluster.ip(3)), "-qCt", "t", "-c", "100"]);
    assert_eq!(succeeded(run(&mut kcat, b"")), numbers("", 0..100));
    for (id, count) in [(1, 0), (2, 100), (3, 100)] {
        assert!(
            cluster.http(id, "/metrics").contains(&format!("minikafka_fetched_records_total {count}\n")),
            "broker {id}"
        );
    }
    cluster.kill(2);
    cluster.cli("produce t", &numbers("", 100..200));
    printout.await_values(200).await;
}
