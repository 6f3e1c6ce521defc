//! A cluster whose bucket is a directory.

use crate::*;
use minikafka_tests::buckets::*;

#[tokio::test]
async fn history_is_read_from_the_bucket_and_a_topic_and_a_cluster_come_back_from_it() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("remote.storage.url=file://{}/prod", dir.path().display());
    let cluster = with_cold_history(&[&url]).await;
    assert!(cluster.cli("consume t -e", b"") == history());
    assert!(cluster.http(2, "/v1/topics/t/records?partition=0&offset=20000&count=1").contains("00020000"));
    assert!(cluster.http(3, "/console/topics/t").contains("In the bucket"));
    assert!(cluster.text("cluster status").contains("the bucket has all that was acknowledged"));
    cluster.text("group config jobs -c share.auto.offset.reset=earliest");
    assert_eq!(cluster.cli("consume t -g jobs --share -n 1", b""), history()[..100]);

    cluster.text("topic delete t");
    cluster.text("topic restore t");
    let restored = destroy_and_restore(cluster, &[&url]).await;
    restored.refuses("cluster restore --execute", b"", "only a new cluster");
    restored.text("topic delete t --now");
    restored.refuses("topic restore t", b"", "no deleted topic");
}

#[tokio::test]
async fn users_are_sealed_in_the_bucket_and_come_back_only_with_the_secret() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("remote.storage.url=file://{}", dir.path().display());
    let settings = [&url, "remote.storage.backup.interval.ms=200", "cluster.secret=sixteen-characters"];
    let original = Cluster::start(Shape::Single, &settings).await;
    original.text("topic create t");
    original.cli("user create unmistakable", b"password\n");
    await_restore_point(&original).await;
    drop(original);
    let found = run(std::process::Command::new("grep").args(["-r", "unmistakable"]).arg(dir.path()), b"");
    assert_eq!(found.status.code(), Some(1));

    let rehearsal = Cluster::start(Shape::Single, &[&url, "remote.storage.read.only=true"]).await;
    rehearsal.refuses("cluster restore --execute", b"", "cluster.secret");
    rehearsal.text("cluster restore --execute --without-users");
    let restored = Cluster::start(Shape::Single, &settings).await;
    restored.text("cluster restore --execute");
    assert!(restored.text("user list").contains("unmistakable"));
}

#[test]
fn a_check_names_a_wrong_url_and_asks_no_cloud_for_credentials() {
    let closed = "remote.storage.endpoint=http://127.0.0.1:1";
    let keys = ["remote.storage.access.key.id=a", "remote.storage.secret.access.key=b"];
    let cases: [(&[&str], &str); 8] = [
        (&["remote.storage.url=bucket/prod"], "must be s3://"),
        (&["remote.storage.url=file://relative/path"], "must be s3://"),
        (&["remote.storage.url=s3://key:secret@bucket"], "no login"),
        (&["remote.storage.url=s3://bucket", closed], "has no credentials"),
        (&["remote.storage.url=gs://bucket", closed], "has no credentials"),
        (&["remote.storage.url=az://bucket", closed], "has no credentials"),
        (&[closed], "without remote.storage.url"),
        (&["remote.storage.url=s3://bucket", closed, keys[0], keys[1]], "Connection refused"),
    ];
    for (settings, cause) in cases {
        let mut check = std::process::Command::new(binary());
        check.env_clear().args(["node", "--check"]).args(settings.iter().flat_map(|setting| ["--set", setting]));
        fails_with(&mut check, b"", cause);
    }
}
