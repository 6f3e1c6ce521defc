//! What follows a mirror beside its records, and what is named instead of being lost.

use crate::mirrors::status_where;
use crate::*;
use minikafka_client::Code;
use minikafka_client::api::{GroupHeartbeatRequest, TopicNames};
use minikafka_tests::kept_epoch::KeptEpoch;
use serde_json::json;

async fn two_clusters() -> (Cluster, Cluster) {
    tokio::join!(Cluster::start(Shape::Single, &["offsets.retention.minutes=99"]), Cluster::start(Shape::Single, &[]))
}

fn mirror(source: &Cluster, copy: &Cluster, options: &str) {
    copy.text(format!("mirror create old --from {} {options}", source.address(1)).trim_end());
}

#[tokio::test]
async fn jobs_settings_quotas_users_and_transactions_follow_unless_they_were_set_here() {
    let (source, copy) = two_clusters().await;
    for command in [
        "topic create t",
        "topic create scratch",
        "group config jobs -c share.delivery.count.limit=7",
        "quota set --for-user ann producer_byte_rate=1M",
        "quota set --for-user bob producer_byte_rate=1M",
        "quota set --for-client gone producer_byte_rate=1M",
    ] {
        source.text(command);
    }
    source.cli("user create ann", b"secret\n");
    source.cli("produce t", &lines(100));
    source.text("consume t -g jobs --share -n 5");
    let mut sink = KeptEpoch::begin(&source.address(1), "sink", "t");
    sink.write("k", "last");
    assert_eq!(sink.end(true), 0);
    copy.text("quota set --for-user bob producer_byte_rate=2M");

    let check = copy.text(&format!("mirror check --from {} --exclude scr.*", source.address(1)));
    for named in [
        "follows   topics (1): t",
        "share groups (1): jobs",
        "follows   the password of user ann",
        "stays     the quotas of user bob",
        "left out (1): scratch",
        "\noffsets.retention.minutes=99\n",
    ] {
        assert!(check.contains(named), "{named}: {check}");
    }
    assert_eq!((copy.json("topic list"), copy.json("mirror list")), (json!([]), json!([])));

    mirror(&source, &copy, "--exclude scr.*");
    eventually("quotas follow", || copy.text("quota list").contains("gone")).await;
    source.text("quota remove --for-client gone");
    let promoted = copy.json("mirror promote old");
    assert!(
        promoted["promoted"] == json!(["t"]) && promoted["warnings"][0].as_str().unwrap().contains("user bob"),
        "{promoted}"
    );
    let rates = Vec::from_iter(
        copy.json("quota list").as_array().unwrap().iter().map(|one| one["quotas"]["producer_byte_rate"].clone()),
    );
    assert_eq!(rates, [1_048_576.0, 2_097_152.0]);
    assert_eq!(copy.json("group config jobs")["share.delivery.count.limit"], "7");
    assert_eq!(copy.text("consume t -g jobs --share -e").lines().count(), 96);
    sink.move_to(&copy.address(1));
    assert_eq!((sink.end(true), sink.end(false)), (0, Code::InvalidTxnState as i16));

    let mut copy = copy;
    copy.kill(1);
    copy.settings.push("listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT".into());
    copy.security.log_in("ann", "secret");
    copy.start_all().await;
}

#[tokio::test]
async fn what_comes_after_a_promotion_is_reported_and_can_be_fetched() {
    let (source, copy) = two_clusters().await;
    source.text("topic create orders");
    source.cli("produce orders", b"a\n");
    mirror(&source, &copy, "--topic orders,payments,new.*");
    copy.refuses("mirror promote old", b"", "does not show the topic payments");
    source.text("topic create payments");
    copy.text("mirror promote old");
    assert_eq!(copy.json("mirror verify old")[0]["same"], 1);

    let mut producer = KeptEpoch::begin(&source.address(1), "slow", "orders");
    for (value, commits) in [("aborted", false), ("late", true)] {
        producer.write("k", value);
        assert_eq!(producer.end(commits), 0);
    }
    source.text("topic create news");
    source.cli("produce news", b"new\n");
    source.text("group reset g --topic orders --to end --execute");
    copy.refuses("mirror delete old", b"", "mirror late old");
    status_where(&copy, |status| {
        status["late_records"] == 4 && status["late_topics"] == json!(["news"]) && status["groups_wait_for"].is_string()
    })
    .await;
    assert!(copy.http(1, "/metrics").contains("minikafka_mirror_late_topics{mirror=\"old\"} 1"));
    eventually("status warns", || copy.text("cluster status").contains("since the promotion")).await;
    assert_eq!(copy.text("mirror late old").lines().count(), 2);
    copy.cli("produce orders --input json", &copy.cli("mirror late old --topic orders", b""));
    assert_eq!(copy.text("consume orders -e"), "a\nlate\n");

    assert_eq!(copy.json("group list"), json!([]));
    copy.text("mirror alter old --accept-late");
    status_where(&copy, |status| status["groups"] == 1).await;
    copy.text("mirror delete old --force");
}

#[tokio::test]
async fn an_absence_that_outlasts_an_abort_s_marker_stops_the_copy() {
    let (source, mut copy) = two_clusters().await;
    source.text("topic create t -c cleanup.policy=compact -c delete.retention.ms=1000 -c segment.ms=100 -c min.cleanable.dirty.ratio=0");
    let mut producer = KeptEpoch::begin(&source.address(1), "rdkafka", "t");
    producer.write("doomed", "aborted");
    mirror(&source, &copy, "");
    status_where(&copy, |status| status["topics"][0]["partitions"][0]["end_offset"] == 1).await;
    copy.kill(1);
    assert_eq!(producer.end(false), 0);
    let directory = source.data(1).join("t-0");
    eventually("the marker is gone", || {
        producer.write("k", "committed");
        assert_eq!(producer.end(true), 0);
        let dump = run(&mut source.command(&format!("log dump {}", directory.display())), b"");
        dump.status.success() && !String::from_utf8_lossy(&dump.stdout).to_lowercase().contains("abort")
    })
    .await;
    copy.start_all().await;
    status_where(&copy, |status| status["topics"][0]["state"] == "stopped").await;
    copy.refuses("mirror promote old", b"", "delete.retention.ms");
    copy.text("mirror promote old --force");
    assert_eq!(copy.text("consume t -e"), "");
}

#[tokio::test]
async fn a_comparison_finds_a_source_that_was_written_anew() {
    let (source, copy) = two_clusters().await;
    let write = |values: [&str; 2]| {
        source.text("topic create t -c retention.ms=-1");
        let lines = values.map(|value| json!({ "value": value, "timestamp": 5 }).to_string());
        source.cli("produce t --input json", lines.join("\n").as_bytes());
    };
    write(["a", "b"]);
    mirror(&source, &copy, "");
    status_where(&copy, |status| status["lag_records"] == 0).await;
    copy.text("mirror verify old");
    source.text("topic delete t");
    write(["a", "c"]);
    status_where(&copy, |status| status["topics"][0]["reason"].as_str().unwrap().contains("anew")).await;
    eventually("it finds the record", || {
        let output = run(&mut copy.command("mirror verify old"), b"");
        !output.status.success() && String::from_utf8_lossy(&output.stdout).contains("offset 1 of partition 0 differs")
    })
    .await;
}

#[tokio::test]
async fn the_manual_s_restore_is_safe_beside_a_running_producer_and_group() {
    let (prod, backup) = two_clusters().await;
    prod.text("topic create orders");
    prod.cli("produce orders", &lines(10));
    prod.text("group reset billing --topic orders --to 7 --execute");
    let manual = std::fs::read_to_string(project_path("docs/migrating.md")).unwrap();
    let mut steps = manual.lines().filter_map(|line| line.strip_prefix("minikafka -b "));
    let take = |step: &str| {
        let (address, command) = step.split_once(' ').unwrap();
        let command = command.replace("prod1:9092", &prod.address(1)).replace("backup1:9092", &backup.address(1));
        if address == "prod1:9092" { &prod } else { &backup }.text(&command);
    };
    take(steps.next().unwrap());
    eventually("the group is backed up", || backup.json("mirror status prod")["groups"] == 1).await;

    prod.text("topic delete orders");
    prod.text("topic create orders");
    prod.cli("produce orders", b"meanwhile\n");
    let member = GroupHeartbeatRequest {
        group: "billing".into(),
        member_id: "m".into(),
        topics: Some(TopicNames { names: vec!["orders".into()] }),
        ..Default::default()
    };
    prod.text("group config billing -c consumer.session.timeout.ms=600000");
    prod.client().await.call(member).await.unwrap();
    steps.for_each(take);

    assert_eq!(
        (prod.text("consume orders -e"), prod.cli("consume restored.orders -e", b"")),
        ("meanwhile\n".into(), lines(10))
    );
    let offsets = prod.json("group describe billing")["offsets"].clone();
    assert!(
        offsets.as_array().unwrap().iter().any(|at| at["topic"] == "restored.orders" && at["committed"] == 7),
        "{offsets}"
    );
}
