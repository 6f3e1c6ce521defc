use crate::*;
use minikafka_client::{Code, Compression, api::*};
use minikafka_record::records;

#[tokio::test]
async fn bad_requests_name_their_cause_and_lose_nothing() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    let huge = [b"before\n".as_slice(), &vec![b'x'; 3 << 20], b"\nafter\n"].concat();
    cluster.refuses("produce t", &huge, "stopped at line 2");
    let long = format!("topic create {}", "x".repeat(250));
    for (arguments, cause) in [
        ("topic create ../x", "only ASCII letters"),
        ("topic create .", "cannot be a topic name"),
        (&long, "1 to 249 characters"),
        ("topic create u -r 5", "needs 5 replicas, but the cluster has 1 brokers"),
        ("topic create u -p 2000000000", "too many"),
        ("topic alter t -c retention.ms=soon", "retention.ms must be"),
        ("topic trim t -p 0 --before 9", "high watermark is 1"),
        ("consume t -o 99", "offset 99 is out of range"),
        ("consume t -p 5", "no partition 5"),
        ("produce missing", "does not exist"),
        ("partition reassign t -p 0 --to 7", "broker 7 is unknown"),
        ("partition reassign t -p 0 --to 1,1", "named twice"),
        ("cluster drain 1", "last live broker"),
        ("quorum remove 1", "last voter"),
        (&format!("topic list --timeout 200ms -b {}", cluster.address(2)), "no broker is reachable"),
    ] {
        cluster.refuses(arguments, b"", cause);
    }
    assert_eq!(run(&mut cluster.command("consume t -o sideways"), b"").status.code(), Some(2));

    let mut batch = records::encode(&[Record { value: Some("x".into()), ..Default::default() }], Compression::None, 0);
    batch[65] ^= 1;
    let error = cluster
        .client()
        .await
        .call(ProduceRequest { topic: "t".into(), batch: batch.into(), ..Default::default() })
        .await
        .unwrap_err();
    assert!(error.code == Code::CorruptMessage && error.message.contains("bad CRC"), "{error}");
    assert_eq!(cluster.text("consume t -e"), "before\n");
}

#[tokio::test]
async fn c4_a_node_that_clashes_is_refused_by_name_and_harms_nobody() {
    let (mut cluster, mut foreign) =
        (Cluster::start(Shape::Combined, &[]).await, Cluster::start(Shape::Single, &[]).await);
    let verify = cluster.verify("load").await;
    let refused = |cluster: &Cluster, id, settings: &[&str], cause| {
        fails_with(cluster.node_command(id).args(settings.iter().flat_map(|setting| ["--set", setting])), b"", cause);
    };
    let dir = |cluster: &Cluster, id| format!("log.dirs={}", cluster.data(id).display());
    let elsewhere =
        format!("listeners=PLAINTEXT://{0}:{CLIENT_PORT},CONTROLLER://{0}:{CONTROLLER_PORT}", cluster.ip(9));
    refused(&cluster, 1, &[], "is in use by another node");
    refused(&cluster, 1, &[&dir(&cluster, 8)], "cannot listen on");
    refused(&cluster, 1, &[&dir(&cluster, 9), &elsewhere], "node.id 1 is in use");
    foreign.terminate(1).await;
    refused(&cluster, 1, &[&dir(&foreign, 1), &elsewhere], "belongs to cluster");
    refused(&cluster, 4, &[&dir(&foreign, 1)], "belongs to node \"1\"");
    let meta = foreign.data(1).join("meta.properties");
    std::fs::write(&meta, std::fs::read_to_string(&meta).unwrap().replace("version=", "version=9")).unwrap();
    refused(&foreign, 1, &[], &format!("has version \"9{}\"", minikafka_types::format::FormatLevel::NEWEST));
    assert!(!cluster.text("cluster events").contains("fenced") && (1..=3).all(|id| cluster.is_running(id)));
    verify.finish();
}

#[tokio::test]
async fn settings_come_from_a_saved_file_the_environment_and_flags() {
    let mut cluster = Cluster::new(Shape::Single);
    let file = cluster.dir.path().join("server.properties");
    std::fs::write(&file, "\u{feff}# mine\r\nnum.partitions=2 # 两个\r\nmax.topics=9\r\nnum.io.threads=8\r\nbroker.rak=a\r\nnode.id=5\r\n").unwrap();
    let mut command = cluster.node_command(1);
    command.arg("--config").arg(file).env("MINIKAFKA_MAX_TOPICS", "1").env("MINIKAFKA_LOGGING_FORMAT", "json");
    cluster.spawn_node(1, command);
    cluster.start_all().await;
    assert_eq!(cluster.json("topic create t")["partitions"], 2);
    cluster.refuses("topic create u", b"", "max.topics of 1");
    let log = cluster.log(1);
    assert!(log.contains("ignored: num.io.threads") && log.contains("nearest known one is broker.rack"), "{log}");
    assert!(serde_json::from_str::<serde_json::Value>(log.lines().next().unwrap()).is_ok());
}

#[tokio::test]
async fn c10_a_client_does_not_write_to_another_cluster_at_the_same_address() {
    let mut cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    let mut options = minikafka_client::ClientOptions::default();
    options.timeout = std::time::Duration::from_secs(5);
    let client = minikafka_client::Client::connect_with([cluster.address(1)], options).await.unwrap();
    let producer = client.producer("t", Default::default()).await.unwrap();
    producer.send(Record::default()).await.unwrap().await.unwrap();
    cluster.kill(1);
    std::fs::remove_dir_all(cluster.data(1)).unwrap();
    cluster.start_all().await;
    cluster.text("topic create t");

    assert_eq!(client.topic("t").await.unwrap_err().code, Code::InconsistentClusterId);
    let refusal = producer.send(Record::default()).await.unwrap().await.unwrap_err();
    assert!(refusal.message.contains("this client began with cluster"), "{refusal}");
    assert_eq!(cluster.text("consume t -e"), "");
}
