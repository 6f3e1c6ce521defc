//! A bucket in a real S3 server and in Azurite, read by the Java consumer.

use crate::tools::kafka_tool;
use crate::*;
use minikafka_tests::buckets::*;
use minikafka_tests::stores::Store;

const INSIDE: &str = "IN_OWN_NETWORK";

/// Runs the calling test again in a network namespace, unless this is that run.
fn has_passed_in_own_network() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return false;
    }
    let mut again = Command::new("unshare");
    again.arg("-rn").arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    let said = succeeded(run(again.args(["--exact", std::thread::current().name().unwrap()]), b""));
    assert!(String::from_utf8_lossy(&said).contains("1 passed"));
    true
}

fn assert_java_reads_the_history(cluster: &Cluster) {
    let arguments = "--topic t --from-beginning --max-messages 30000 --isolation-level read_committed";
    let read = kafka_tool(cluster, "consumer.ConsoleConsumer", arguments, b"");
    assert!(read.split(' ').eq(String::from_utf8(history()).unwrap().lines()));
}

async fn prove(store: Store) {
    let settings = store.settings(&store.address);
    let settings = settings.each_ref().map(String::as_str);
    let check = |more: &[&str]| {
        let mut check = Command::new(binary());
        check.args(["node", "--check"]).args(settings.iter().chain(more).flat_map(|setting| ["--set", setting]));
        check
    };
    succeeded(run(&mut check(&[]), b""));
    fails_with(&mut check(&["remote.storage.secret.access.key=d3Jvbmcta2V5"]), b"", "403");

    let cluster = with_cold_history(&settings).await;
    assert_java_reads_the_history(&cluster);
    for (time, offset) in [("earliest", 0), ("1", 0), ("earliest-local", 30_000), ("latest-tiered", 29_999)] {
        let found = kafka_tool(&cluster, "GetOffsetShell", &format!("--topic t --time {time}"), b"");
        assert_eq!(found, format!("t:0:{offset}"));
    }
    assert_java_reads_the_history(&destroy_and_restore(cluster, &settings).await);
}

#[tokio::test]
async fn minio_holds_the_history_and_the_backup() {
    if !has_passed_in_own_network() {
        prove(Store::minio().await).await;
    }
}

#[tokio::test]
async fn azurite_holds_the_history_and_the_backup() {
    if !has_passed_in_own_network() {
        prove(Store::azurite().await).await;
    }
}
