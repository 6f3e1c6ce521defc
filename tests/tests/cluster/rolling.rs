//! What a supervisor relies on to restart nodes safely.

use crate::*;
use rustix::process::Signal;
use std::os::unix::net::UnixDatagram;

fn is_caught_up(cluster: &Cluster, id: i32) -> bool {
    cluster.http(id, "/readyz/caught-up").starts_with("HTTP/1.0 200")
}

/// Node 3 is down, and nodes 1 and 2 are the minimum of topic t.
async fn at_the_minimum(settings: &[&str]) -> Cluster {
    let mut cluster = Cluster::start(Shape::Split, settings).await;
    cluster.text("topic create t --replica-assignment 1:2:3");
    cluster.kill(3);
    cluster.cli("produce t", b"a\n");
    let is_known = |id| cluster.http(id, "/metrics").contains("minikafka_under_replicated_partitions 1");
    eventually("the smaller ISR", || is_known(1) && is_known(2)).await;
    cluster
}

#[tokio::test]
async fn a_ready_node_is_not_caught_up_while_it_is_out_of_an_isr() {
    let mut cluster = at_the_minimum(&["broker.session.timeout.ms=600000"]).await;
    // The leader stays the leader, and sends nothing.
    cluster.signal(1, Signal::STOP);
    cluster.start_node(3);
    cluster.ready(3).await;
    assert!(cluster.http(3, "/readyz/caught-up").contains("1 of its replicas are not in sync"));
    cluster.refuses(&format!("ready --caught-up -b {}", cluster.address(3)), b"", "not in sync");
    assert!(is_caught_up(&cluster, 2));
    cluster.signal(1, Signal::CONT);
    eventually("caught up", || is_caught_up(&cluster, 3)).await;
    assert_eq!(cluster.json("topic describe t")["partitions"][0]["isr"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn sigterm_waits_while_leaving_would_stop_writes() {
    let mut cluster = at_the_minimum(&["controlled.shutdown.max.wait.ms=600000"]).await;
    cluster.signal(2, Signal::TERM);
    eventually("the wait", || cluster.log(2).contains("would put t/0 below min.insync.replicas")).await;
    cluster.cli("produce t", b"b\n");
    assert!(cluster.is_running(2));
    cluster.start_node(3);
    eventually("node 2 stops", || !cluster.is_running(2)).await;
    cluster.cli("produce t", b"c\n");
    assert_eq!(cluster.text("consume t -e"), "a\nb\nc\n");
}

#[tokio::test]
async fn that_wait_has_a_limit_past_which_writes_do_stop() {
    let mut cluster = at_the_minimum(&[]).await;
    cluster.terminate(2).await;
    assert!(cluster.log(2).contains("stopping now, although that puts t/0 below"));
    cluster.refuses("produce t --timeout 1s", b"b\n", "");
}

#[tokio::test]
async fn systemd_hears_when_a_node_is_ready_and_when_it_stops() {
    let mut cluster = Cluster::new(Shape::Single);
    let path = cluster.dir.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let hear = |words: &str| {
        let mut message = [0; 512];
        while !socket.recv(&mut message).map(|length| message[..length].starts_with(words.as_bytes())).unwrap() {}
    };
    let mut command = cluster.node_command(1);
    command.env("NOTIFY_SOCKET", &path);
    cluster.spawn_node(1, command);
    hear("READY=1");
    assert!(is_caught_up(&cluster, 1));
    cluster.terminate(1).await;
    hear("STOPPING=1");
}

#[test]
fn a_check_judges_the_settings_and_starts_nothing() {
    let cluster = Cluster::new(Shape::Single);
    let check = |setting: &str| {
        let mut command = cluster.node_command(1);
        command.args(["--check", "--set", setting]);
        command
    };
    let warned = run(&mut check("log.retention.huors=1"), b"");
    assert!(warned.status.success() && String::from_utf8_lossy(&warned.stderr).contains("log.retention.hours"));
    assert!(!cluster.data(1).exists());
    fails_with(&mut check("console.mode=maybe"), b"", "console.mode");
    fails_with(&mut check("log.dirs=/dev/null/data"), b"", "log.dirs");
}
