use crate::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

fn objects(output: Vec<u8>) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

#[tokio::test]
async fn any_bytes_survive_every_codec() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let input = [b"\n\n\xff\xfe\0\r\n\x1b[2J\n".as_slice(), &lines(500), b"no newline"].concat();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        cluster.text(&format!("topic create {codec}"));
        cluster.cli(&format!("produce {codec} -z {codec}"), &input);
        assert_eq!(cluster.cli(&format!("consume {codec} -e"), b""), [&input[..], b"\n"].concat());
        assert!(
            cluster
                .text(&format!("log dump {}/{codec}-0", cluster.data(1).display()))
                .contains(&format!("codec {codec}"))
        );
    }
}

#[tokio::test]
async fn keys_headers_offsets_and_json_follow_the_contract() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t -p 7");
    // Kafka's Java client hashes "abc" to 479470107 and "21" to -973932308.
    let receipts = objects(cluster.cli("produce t -K : -H h=1 --json", b"abc:\xff\n21:b\n"));
    assert_eq!(
        receipts,
        [
            json!({"partition": 479_470_107 % 7, "offset": 0}),
            json!({"partition": (-973_932_308 & i32::MAX) % 7, "offset": 0})
        ]
    );
    let mut first =
        objects(cluster.cli(&format!("consume t -e -p {} --json", receipts[0]["partition"]), b"")).remove(0);
    let time = first["timestamp"].take();
    let headers = json!([{"key": "h", "value": "1"}]);
    assert_eq!(
        first,
        json!({"topic": "t", "partition": 4, "offset": 0, "timestamp": null, "key": "abc", "value": null, "value_base64": "/w==", "headers": headers})
    );

    for acks in ["0", "1", "all"] {
        cluster.cli(&format!("produce t -p 0 -k k --acks {acks}"), format!("{acks}\n").as_bytes());
    }
    let since = format!("-o @{time} -n 1");
    for (flags, expected) in [
        ("-o -2", "1\nall\n"),
        ("-o 1:2", "1\n"),
        ("-o end", ""),
        ("-o 2 -K =", "k=all\n"),
        (&since, "0\n"),
        ("-o @2200-01-01", ""),
    ] {
        assert_eq!(cluster.text(&format!("consume t -p 0 -e {flags}")), expected, "{flags}");
    }
}

#[tokio::test]
async fn topics_are_spread_changed_and_deleted_also_on_a_broker_that_was_down() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t -p 3 -c retention.ms=1000000");
    cluster.text("topic add-partitions t --total 6");
    cluster.text("topic alter t -c retention.ms= -c segment.bytes=4096");
    cluster.text("topic create placed --replica-assignment 3:1,2:3");
    assert_eq!(
        cluster.json("topic list")[1],
        json!({"name": "t", "partitions": 6, "replication_factor": 3, "bytes": 0})
    );
    assert_eq!(cluster.json("topic describe t")["configs"], json!({"segment.bytes": "4096"}));
    assert_eq!(cluster.json("topic describe placed")["partitions"][0]["replicas"], json!([3, 1]));
    let described = cluster.json("topic describe t");
    let led = |id: i32| {
        described["partitions"].as_array().unwrap().iter().filter(|partition| partition["leader"] == id).count()
    };
    assert_eq!([1, 2, 3].map(led), [2, 2, 2]);

    cluster.kill(3);
    cluster.text("topic delete t");
    cluster.start_all().await;
    eventually("the files are gone", || {
        (1..=3).all(|id| {
            std::fs::read_dir(cluster.data(id)).unwrap().flatten().all(|entry| {
                let name = entry.file_name().into_string().unwrap();
                !name.starts_with("t-") && !name.ends_with(".deleted")
            })
        })
    })
    .await;
}

#[tokio::test]
async fn a_typed_line_arrives_at_once_and_a_closed_pipe_ends_quietly() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    let mut produce = cluster.command("produce t").stdin(Stdio::piped()).spawn().unwrap();
    let mut consume = cluster.command("consume t").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    produce.stdin.as_mut().unwrap().write_all(b"first\n").unwrap();
    assert_eq!(BufReader::new(consume.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "first");
    produce.stdin.take().unwrap().write_all(b"second\n").unwrap();
    let ended = consume.wait_with_output().unwrap();
    assert!(produce.wait().unwrap().success() && ended.status.success() && ended.stderr.is_empty());
}

#[tokio::test]
async fn a_piped_watch_tells_of_a_kill() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let mut watch = cluster.command("cluster watch").stdout(Stdio::piped()).spawn().unwrap();
    let mut told = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(told.next().unwrap().contains("3/3 up"));
    cluster.kill(1);
    assert!(told.any(|line| line.contains("broker 1 was fenced: its connection closed")));
    watch.kill().and_then(|()| watch.wait()).unwrap();
}

/// Runs `script` in a network namespace of its own, where the default ports are free.
fn alone(script: &str) -> String {
    let (dir, script) =
        (tempfile::tempdir().unwrap(), format!("set -e; ip link set lo up; trap 'kill $!; wait' EXIT; m=$0; {script}"));
    let output =
        run(Command::new("unshare").args(["-rn", "bash", "-c", &script]).arg(binary()).current_dir(dir.path()), b"");
    String::from_utf8(succeeded(output)).unwrap()
}

#[test]
fn a_node_without_settings_and_dev_are_working_clusters() {
    for (start, replicas) in [("node", 1), ("dev", 3)] {
        let script = format!(
            "$m {start} >/dev/null & $m topic create t --timeout 30s; echo hello | $m produce t; $m consume t -e; $m topic list --json"
        );
        assert_eq!(
            alone(&script),
            format!("hello\n[{{\"name\":\"t\",\"partitions\":1,\"replication_factor\":{replicas},\"bytes\":73}}]\n")
        );
    }
}

#[test]
fn the_demo_returns_a_real_file() {
    let output = alone(&format!(
        "true & trap - EXIT; {} $m {}",
        project_path("deploy/demo.sh").display(),
        project_path("Cargo.lock").display()
    ));
    assert!(output.contains("took over") && output.contains("came back identical"), "{output}");
}

#[test]
fn a_listener_without_a_host_takes_ipv4_and_ipv6() {
    let listed = alone(
        "$m node --set listeners=PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093 \
            --set advertised.listeners=PLAINTEXT://127.0.0.1:9092 >log 2>&1 &
        $m topic create both --brokers 127.0.0.1:9092 --timeout 30s >made
        $m topic list --brokers '[::1]:9092'",
    );
    assert!(listed.contains("both"));
}
