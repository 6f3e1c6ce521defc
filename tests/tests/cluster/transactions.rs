use crate::*;
use serde_json::json;
use std::io::Write;
use std::process::Stdio;

/// Starts `produce --atomic`, and returns once its first line is in the log.
async fn begin(cluster: &Cluster, more_arguments: &str) -> Running {
    let stored = || cluster.text("consume t -e --isolation uncommitted").lines().count();
    let before = stored();
    let mut command = cluster.command(format!("produce t --atomic {more_arguments}").trim());
    let mut writer = Running(command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    writer.0.stdin.as_ref().unwrap().write_all(b"open\n").unwrap();
    eventually("the line is in the log", || stored() > before).await;
    assert!(writer.0.try_wait().unwrap().is_none());
    writer
}

/// Ends its input, and returns what it says of its failure.
fn failure_of(mut writer: Running) -> String {
    drop(writer.0.stdin.take());
    let said = std::io::read_to_string(writer.0.stderr.take().unwrap()).unwrap();
    assert_eq!(writer.0.wait().unwrap().code(), Some(1));
    said
}

#[tokio::test]
async fn produce_atomic_stores_a_whole_file_or_none_of_it() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t -c max.message.bytes=2000");
    let with_large_line = [lines(500), vec![b'x'; 3000], b"\nlast\n".into()].concat();
    cluster.refuses("produce t --atomic --json", &with_large_line, "no line was stored: stopped at line 501");
    let interrupted = begin(&cluster, "").await;
    rustix::process::kill_process(rustix::process::Pid::from_child(&interrupted.0), rustix::process::Signal::INT)
        .unwrap();
    eventually("its id is given up", || cluster.json("txn list") == json!([])).await;
    assert!(failure_of(interrupted).contains("no line was stored"));
    assert_eq!(cluster.text("consume t -e"), "");

    let receipts = cluster.cli("produce t --atomic --json", &lines(500));
    assert_eq!(String::from_utf8(receipts).unwrap().lines().count(), 500);
    assert_eq!(cluster.cli("consume t -e -g g", b""), lines(500));
    assert_eq!(cluster.json("group list")[0]["lag"], 0, "the marker is no lag");

    cluster.text("topic create copy");
    cluster.text(&format!("log restore {}/t-0 --topic copy", cluster.data(cluster.leader("t").await).display()));
    assert_eq!(cluster.cli("consume copy -e", b""), lines(500));
}

#[tokio::test]
async fn an_operator_finds_and_aborts_a_transaction_that_holds_readers_back() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    cluster.cli("produce t", b"before\n");
    let writer = begin(&cluster, "--transactional-id slow").await;
    cluster.cli("produce t", b"after\n");
    assert_eq!(cluster.text("consume t -e"), "before\n");
    let listed = cluster.json("txn list");
    assert_eq!([&listed[0]["id"], &listed[0]["state"]], ["slow", "Ongoing"]);
    assert_eq!(
        cluster.json("txn describe slow")["partitions"],
        json!([{"topic": "t", "partition": 0, "first_offset": 1}])
    );
    eventually("status names it", || {
        cluster.text("cluster status").contains("\"slow\" has held readers of t/0 back for")
    })
    .await;

    cluster.text("txn abort slow");
    assert_eq!(cluster.text("consume t -e"), "before\nafter\n");
    assert!(failure_of(writer).contains("no line was stored"));
    cluster.refuses("txn abort nobody", b"", "is not known");
}

#[tokio::test]
async fn a_transactional_id_needs_its_own_acl() {
    let cluster = minikafka_tests::secured::start(Shape::Single, "SASL_PLAINTEXT", &[]).await;
    cluster.cli("user create ann", b"hers\n");
    cluster.text("topic create t");
    cluster.text("acl add --principal ann --operation write --topic t --transactional-id own");
    cluster.cli("produce t --atomic --transactional-id other", b"");
    let as_ann = |arguments: &str| {
        let mut command = cluster.command(&format!("{arguments} --user ann"));
        command.env("MINIKAFKA_PASSWORD", "hers");
        command
    };
    succeeded(run(&mut as_ann("produce t --atomic --transactional-id own"), b"a\n"));
    for refused in ["produce t --atomic --transactional-id other", "txn describe other", "txn abort other"] {
        fails_with(&mut as_ann(refused), b"a\n", "on transactional id \"other\"");
    }
    let listed = String::from_utf8(succeeded(run(&mut as_ann("txn list"), b""))).unwrap();
    assert!(listed.contains("own") && !listed.contains("other"), "{listed}");
}
