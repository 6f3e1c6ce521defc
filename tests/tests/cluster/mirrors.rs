//! One cluster of real processes mirrors another, over Kafka's protocol.

use minikafka_tests::processes::{Cluster, fails_with, run, succeeded};
use minikafka_tests::{Shape, secured, until};
use serde_json::{Value, json};

const PASSWORD: &str = "a=very,secret word";

pub async fn status_where(cluster: &Cluster, wanted: impl Fn(&Value) -> bool) {
    until(60_000, async || {
        Some(cluster.json("mirror status old"))
            .filter(|status| !wanted(status))
            .map_or(Ok(()), |status| Err(status.to_string()))
    })
    .await;
}

#[tokio::test]
async fn a_standby_has_every_record_and_offset_when_its_source_dies() {
    let mut source = Cluster::start(Shape::Single, &[]).await;
    let mut standby = Cluster::start(Shape::Combined, &[]).await;
    let lines = String::from_iter((0..3000).map(|number| {
        format!("{}\n", json!({ "key": number.to_string(), "value": "v", "timestamp": 1_790_000_000_000i64 + number }))
    }));
    source.text("topic create orders -p 3 -c retention.ms=-1");
    source.cli("produce orders --input json --compression zstd", lines.as_bytes());
    source.text("group reset billing --topic orders --to end --execute");

    standby.refuses(&format!("mirror create old --from {}", standby.address(1)), b"", "this very cluster");
    standby.refuses(&format!("mirror create old --from {}", source.address(2)), b"", "cannot use the source");
    standby.refuses(&format!("mirror create old --from {} --acls", source.address(1)), b"", "authorizer.class.name");
    standby.text(&format!("mirror create old --from {}", source.address(1)));
    status_where(&standby, |status| status["lag_records"] == 0).await;
    standby.refuses("produce orders", b"x\n", "read-only copy");
    standby.refuses("mirror delete old", b"", "not promoted");

    standby.kill(1);
    source.cli("produce orders --input json", lines.as_bytes());
    let dump = |cluster: &Cluster| {
        [0, 1, 2].map(|partition| cluster.text(&format!("consume orders -p {partition} -e --json")))
    };
    let original = dump(&source);
    until(60_000, async || (dump(&standby) == original).then_some(()).ok_or("the copy differs".to_owned())).await;
    standby.start_all().await;
    status_where(&standby, |status| status["groups"] == 1 && status["lag_records"] == 0).await;
    assert!(standby.text("mirror status old").contains("] 100%"));
    assert!(standby.http(2, "/console/mirrors").contains("orders"));
    assert!(standby.http(2, "/metrics").contains("minikafka_mirror_lag_records{mirror=\"old\"} 0"));

    source.kill(1);
    status_where(&standby, |status| status["lag_seconds"].as_f64() > Some(2.0) && status["problems"] != json!([]))
        .await;
    standby.refuses("mirror promote old --timeout 1s", b"", "--force");
    assert_eq!(standby.json("mirror promote old --force")["promoted"], json!(["orders"]));
    standby.text("mirror delete old");
    assert_eq!(dump(&standby), original);
    assert_eq!(standby.json("group list")[0]["lag"], 3000);
    standby.cli("produce orders", b"x\n");
}

#[tokio::test]
async fn a_reader_s_rights_are_enough_and_its_password_shows_nowhere() {
    let source = secured::start(Shape::Single, "SASL_SSL", &[]).await;
    let open = [
        "authorizer.class.name=StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
        "super.users=User:ANONYMOUS",
    ];
    let copy = Cluster::start(Shape::Single, &open).await;
    source.client().await.set_password("mover", PASSWORD).await.unwrap();
    for command in [
        "topic create orders",
        "topic create hidden",
        "acl add --principal mover --operation read,describe-configs --topic orders",
        "acl add --principal mover --operation describe --group *",
        "acl add --principal mover --operation describe --cluster",
    ] {
        source.text(command);
    }
    source.cli("produce orders", b"a\nb\n");

    let file = copy.dir.path().join("source.properties");
    let command = |verb: &str, mechanism: &str, password: &str| {
        let authorities = secured::secrets(&source).join("node/ca.pem");
        let settings = format!(
            "\u{feff}# the old cluster\r\nsecurity.protocol=SASL_SSL\r\nssl.truststore.location={}\r\nsasl.mechanism={mechanism}\r\n\
             sasl.jaas.config=Module required \\\r\n  username=\"mover\" password=\"{password}\";\r\n",
            authorities.display()
        );
        std::fs::write(&file, settings).unwrap();
        copy.command(&format!("mirror {verb} --from {} --from-config {}", source.address(1), file.display()))
    };
    fails_with(&mut command("create old", "SCRAM-SHA-512", "guess"), b"", "password is wrong");
    fails_with(&mut command("create old", "GSSAPI", PASSWORD), b"", "\"GSSAPI\" is not supported");
    copy.refuses(&format!("mirror create old --from {}", source.address(1)), b"", "security.protocol");
    succeeded(run(&mut command("create old --acls", "SCRAM-SHA-512", PASSWORD), b""));
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        succeeded(run(&mut command("alter old", mechanism, PASSWORD), b""));
    }
    copy.refuses("mirror promote old", b"", "hides topics or groups");
    assert!(copy.text("mirror status old").contains("hidden    any topics that no ACL names"));
    copy.text("mirror alter old --topic orders");
    assert_eq!(copy.json("mirror promote old")["promoted"], json!(["orders"]));
    assert_eq!(copy.text("consume orders -e"), "a\nb\n");
    assert_eq!(copy.json("acl list"), source.json("acl list"));

    let pages = ["/console/mirrors", "/console/tree", "/console/events", "/metrics"].map(|path| copy.http(1, path));
    let said = ["mirror status old", "mirror list --json", "cluster events"].map(|command| copy.text(command));
    for shown in pages.iter().chain(&said).chain([&copy.log(1)]) {
        assert!(!shown.contains("secret word"), "{shown}");
    }
}

pub fn is_on_disk(cluster: &Cluster, text: &str) -> bool {
    let mut grep = std::process::Command::new("grep");
    run(grep.args(["-rqF", text]).args(cluster.members.iter().map(|id| cluster.data(*id))), b"").status.success()
}

#[tokio::test]
async fn a_source_s_password_is_sealed_under_the_cluster_s_secret_and_leaves_the_disks_with_its_mirror() {
    let source = secured::start(Shape::Single, "SASL_PLAINTEXT", &[]).await;
    source.client().await.set_password("admin2", PASSWORD).await.unwrap();
    source.text("acl add --principal admin2 --operation all --topic * --group * --cluster");
    source.text("topic create orders");
    let mut copy = Cluster::start(Shape::Combined, &[]).await;
    let file = copy.dir.path().join("source.properties");
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=admin2\nsasl.password=";
    std::fs::write(&file, format!("{login}{PASSWORD}")).unwrap();
    let create = format!("mirror create old --from {} --from-config {}", source.address(1), file.display());

    // Without a secret it is stored as it is. A voter that sleeps through the deletion erases it too.
    copy.text(&create);
    assert!(is_on_disk(&copy, PASSWORD));
    copy.terminate(3).await;
    copy.text("mirror delete old --force");
    copy.start_all().await;
    crate::eventually("it is erased", || !is_on_disk(&copy, PASSWORD)).await;

    copy.text("topic delete orders");
    copy.text(&create);
    for id in 1..=3 {
        copy.terminate(id).await;
    }
    copy.settings.push("cluster.secret=sixteen-characters".into());
    copy.start_all().await;
    crate::eventually("it is sealed", || !is_on_disk(&copy, PASSWORD)).await;
    source.cli("produce orders", b"a\n");
    crate::eventually("the mirror goes on", || copy.text("consume orders -e") == "a\n").await;
}
