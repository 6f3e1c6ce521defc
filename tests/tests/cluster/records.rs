//! The options of `produce` and `consume`, and profiles.

use crate::*;
use serde_json::json;

fn sorted(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn a_dump_is_restored_exactly() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let records = [
        json!({"partition": 2, "timestamp": 1_700_000_000_000i64, "key": "k", "value": null}),
        json!({"partition": 2, "key_base64": "/wA=", "value": "", "headers": [{"key": "h", "value": null}]}),
        json!({"partition": 0, "value_base64": "gAoN", "headers": [{"key": "h", "value_base64": "/g=="}]}),
    ];
    cluster.text("topic create from -p 3");
    cluster.text("topic create to -p 3");
    cluster.text("topic create to -p 3 --if-not-exists");
    cluster.cli("produce from --input json", records.map(|record| format!("{record}\r\n")).concat().as_bytes());
    let dump = cluster.text("consume from -e --json");
    assert!(["1700000000000", "/wA=", "gAoN", "/g=="].iter().all(|part| dump.contains(part)), "{dump}");
    cluster.cli("produce to --input json", dump.as_bytes());
    assert_eq!(sorted(&cluster.text("consume to -e --json")), sorted(&dump.replace("\"from\"", "\"to\"")));
    cluster.refuses("produce to --input json", b"{\"vaule\":\"x\"}\n", "line 1");
}

#[tokio::test]
async fn consume_takes_several_topics_partitions_a_format_and_a_time_ago() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    for topic in ["a1", "a2", "ba1"] {
        cluster.text(&format!("topic create {topic} -p 3"));
    }
    cluster.cli("produce a1", &lines(999));
    let partitions = cluster.text("consume a1 -e -f %p");
    assert_eq!(['0', '1', '2'].map(|partition| partitions.matches(partition).count()), [333; 3]);
    assert_eq!(sorted(&cluster.text("consume a1 -p 0,2 -o -1 -e -f %p@%o\\n")), ["0@332", "2@332"]);

    cluster.cli("produce a2 --input json", b"{\"value\":\"old\",\"timestamp\":1000,\"partition\":0}\n");
    cluster.cli("produce a2 -p 0 -k key -H h=1", b"new\n");
    cluster.cli("produce ba1", b"other\n");
    assert_eq!(cluster.text("consume a2 -o @-5m -e -f %t:%k:%s:%h"), "a2:key:new:h=1");
    assert_eq!(sorted(&cluster.text("consume a2 ba1 -e")), ["new", "old", "other"]);
    assert_eq!(cluster.text("consume --regex a\\d -e").lines().count(), 1001);
    cluster.refuses("consume --regex z.* -e", b"", "no topic matches");
    let refusal = String::from_utf8(run(&mut cluster.command("consume a1 -p 7"), b"").stderr).unwrap();
    assert!(refusal.contains("no partition 7") && !refusal.contains("create"), "{refusal}");
}

#[tokio::test]
async fn a_profile_names_a_cluster() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    cluster.text("profile create prod");
    cluster.refuses("profile create prod", b"", "--force");
    let without_brokers = |arguments: &str| run(cluster.command(arguments).env_remove("MINIKAFKA_BROKERS"), b"");
    let listing = cluster.cli("topic list", b"");
    assert_eq!(succeeded(without_brokers("topic list --profile prod")), listing);
    cluster.text("profile use prod");
    assert_eq!(succeeded(without_brokers("topic list")), listing);
    assert_eq!(
        cluster.json("profile list"),
        json!([{"name": "prod", "in_use": true, "brokers": [cluster.brokers()], "user": null}])
    );
    cluster.refuses("profile use pord", b"", "the profiles are: prod");

    let path = cluster.dir.path().join("minikafka/profiles/prod.properties");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("version=1", "version=2")).unwrap();
    assert!(String::from_utf8_lossy(&without_brokers("topic list").stderr).contains("from a newer release"));
    cluster.text("profile delete prod");
    assert_eq!(cluster.json("profile list"), json!([]));
}

#[tokio::test]
async fn a_timestamp_or_a_user_that_would_be_misread_is_understood_or_named() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    cluster.refuses("produce t --input json", br#"{"value":"a","timestamp":1798550000}"#, "for seconds");
    let old = r#"{"value":"a","timestamp":1500000000000}"#;
    let said = run(&mut cluster.command("produce t --input json"), old.as_bytes()).stderr;
    assert!(String::from_utf8(said).unwrap().contains("can be deleted at once"));
    assert!(
        cluster.http_request(1, "POST /v1/topics/t/records", &[], old).contains("warning: 199 - \"a record is dated")
    );

    cluster.text("quota set --for-user User:ann producer_byte_rate=10MB");
    let quota = serde_json::json!({ "entity": { "user": "ann" }, "quotas": { "producer_byte_rate": 10_485_760.0 } });
    assert_eq!(cluster.json("quota list")[0], quota);
    cluster.text("quota remove --for-user User:ann");
}
