//! Kafka's own command-line tools.

use crate::*;

/// What the tool prints, with single spaces for all white space.
pub fn kafka_tool(cluster: &Cluster, class: &str, arguments: &str, input: &[u8]) -> String {
    let brokers = cluster.brokers();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(project_path("target/kafka-4/*"));
    java.arg(format!("org.apache.kafka.tools.{class}"));
    let address =
        if arguments.contains("--bootstrap-controller") { vec![] } else { vec!["--bootstrap-server", &brokers] };
    let mut words = [address, arguments.split_whitespace().collect()];
    if class == "ClusterTool" {
        words.reverse();
    }
    let output = String::from_utf8(succeeded(run(java.args(words.concat()), input))).unwrap();
    output.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn expect_of(cluster: &Cluster) -> impl Fn(&str, &str, &[u8], &str) {
    move |class, arguments, input, expected| {
        let output = kafka_tool(cluster, class, arguments, input);
        assert!(output.contains(expected), "{class} {arguments}: {output}");
    }
}

#[tokio::test]
async fn kafkas_tools_drive_quotas_loggers_share_groups_voters_and_brokers() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.start_node(4);
    cluster.start_all().await;
    let tool = expect_of(&cluster);
    tool("ConfigCommand", "--alter --user ann --client app --add-config producer_byte_rate=5000", b"", "Completed");
    tool("ConfigCommand", "--describe --entity-type users --entity-type clients", b"", "producer_byte_rate=5000");
    tool("ConfigCommand", "--alter --broker-logger 2 --add-config minikafka_server=DEBUG", b"", "Completed");
    tool("ConfigCommand", "--describe --broker-logger 2", b"", "minikafka_server=DEBUG");
    tool("ConfigCommand", "--alter --group jobs --add-config share.auto.offset.reset=earliest", b"", "Completed");
    tool("ConfigCommand", "--describe --entity-type groups", b"", "share.auto.offset.reset=earliest");
    tool("FeatureCommand", "upgrade --feature share.version=2 --dry-run", b"", "share.version can be upgraded");

    cluster.text("topic create t");
    cluster.cli("produce t", b"one\ntwo\n");
    let shares = "consumer.group.ShareGroupCommand";
    tool("consumer.ConsoleShareConsumer", "--topic t --group jobs --max-messages 2", b"", "one two");
    cluster.cli("produce t", b"three\n");
    tool(shares, "--list", b"", "jobs");
    tool(shares, "--describe --group jobs", b"", "jobs t 0 2 1");
    tool(shares, "--describe --group jobs --state", b"", "Empty");
    tool(shares, "--reset-offsets --group jobs --topic t --to-earliest --execute", b"", "jobs t 0 0");
    tool("ShareConsumerPerformance", "--topic t --group jobs --num-records 3", b"", "nMsg.sec");
    tool(shares, "--delete-offsets --group jobs --topic t", b"", "Successful");
    tool(shares, "--delete --group jobs", b"", "was successful");

    // The tool reads the new voter's id from a directory in Kafka's format.
    let dir = cluster.dir.path().display();
    std::fs::write(
        format!("{dir}/meta.properties"),
        "version=1\nnode.id=4\ncluster.id=x\ndirectory.id=AAAAAAAAAAAAAAAAAAABAA",
    )
    .unwrap();
    let settings = format!(
        "node.id=4\nprocess.roles=controller\nlog.dirs={dir}\ncontroller.listener.names=CONTROLLER\nlisteners=CONTROLLER://{}:{CONTROLLER_PORT}",
        cluster.ip(4)
    );
    std::fs::write(format!("{dir}/voter.properties"), settings).unwrap();
    tool(
        "MetadataQuorumCommand",
        &format!("--command-config {dir}/voter.properties add-controller"),
        b"",
        "Added controller 4",
    );
    let through_controller = format!("--bootstrap-controller {}:{CONTROLLER_PORT}", cluster.ip(1));
    let voters = kafka_tool(&cluster, "MetadataQuorumCommand", &format!("{through_controller} describe --status"), b"");
    let directory =
        voters.split("\"id\": 4, \"directoryId\": \"").nth(1).and_then(|rest| rest.split('"').next()).expect(&voters);
    let remove = format!("{through_controller} remove-controller -i 4 --controller-directory-id={directory}");
    tool("MetadataQuorumCommand", &remove, b"", "Removed KRaft controller 4");
    assert_eq!(cluster.json("quorum status")["voters"].as_array().unwrap().len(), 3);
    tool("ClusterTool", "unregister --id 4", b"", "no longer registered");
    programs::await_output(&cluster, "meta ls /brokers/ids", |ids| ids == "1\n2\n3\n").await;
}

#[tokio::test]
async fn kafkas_own_tools_work() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let tool = expect_of(&cluster);
    tool("TopicCommand", "--create --topic t --replica-assignment 1:2", b"", "Created topic t");
    tool("ConfigCommand", "--alter --topic t --add-config retention.ms=9000000", b"", "Completed");
    tool("ConfigCommand", "--describe --topic t", b"", "retention.ms=9000000");
    tool("ConsoleProducer", "--topic t", b"one\ntwo\n", "");
    tool("consumer.ConsoleConsumer", "--topic t --from-beginning --max-messages 2 --group g", b"", "one two");
    tool("VerifiableProducer", "--topic t --max-messages 10", b"", "\"sent\":10,\"acked\":10");
    tool("consumer.group.ConsumerGroupCommand", "--describe --group g", b"", "g t 0 2 12 10");
    tool("VerifiableConsumer", "--topic t --group-id g --max-messages 10", b"", "\"offset\":12");
    tool(
        "consumer.group.ConsumerGroupCommand",
        "--reset-offsets --group g --topic t --to-earliest --execute",
        b"",
        "g t 0 0",
    );
    tool("consumer.group.ConsumerGroupCommand", "--delete-offsets --group g --topic t", b"", "Successful");
    tool("consumer.group.ConsumerGroupCommand", "--delete --group g", b"", "was successful");
    let plan = br#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[3,2]}]}"#;
    let reassign = "reassign.ReassignPartitionsCommand";
    tool(reassign, "--execute --throttle 5000000 --reassignment-json-file /dev/stdin", plan, "Successfully started");
    tool("ConfigCommand", "--describe --broker 3", b"", "follower.replication.throttled.rate=5000000");
    tool(reassign, "--verify --reassignment-json-file /dev/stdin", plan, "Clearing topic-level throttles");
    tool("reassign.ReassignPartitionsCommand", "--list", b"", "No partition reassignments");
    tool("LeaderElectionCommand", "--election-type preferred --all-topic-partitions", b"", "");
    tool(
        "DeleteRecordsCommand",
        "--offset-json-file /dev/stdin",
        br#"{"version":1,"partitions":[{"topic":"t","partition":0,"offset":5}]}"#,
        "low_watermark: 5",
    );
    tool("GetOffsetShell", "--topic t --time earliest", b"", "t:0:5");
    tool("TopicCommand", "--alter --topic t --partitions 2", b"", "");
    tool("TopicCommand", "--describe --topic t", b"", "Partition: 0 Leader: 3 Replicas: 3,2 Isr: 3,2");
    tool("LogDirsCommand", "--describe --topic-list t", b"", "\"partition\":\"t-1\"");
    tool("MetadataQuorumCommand", "describe --status", b"", "CurrentVoters: [{\"id\": 1");
    tool("MetadataQuorumCommand", "describe --replication", b"", "Leader");
    tool("ConfigCommand", "--alter --broker-defaults --add-config log.retention.ms=5000000", b"", "Completed");
    tool("ConfigCommand", "--describe --all --broker 1", b"", "log.retention.ms=5000000");
    tool("ConfigCommand", "--alter --group g --add-config consumer.session.timeout.ms=50000", b"", "Completed");
    tool("FeatureCommand", "describe", b"", "minikafka.format.level");
    tool("BrokerApiVersionsCommand", "", b"", "Fetch(1): 4 to 18");
    tool("GroupsCommand", "--list", b"", "GROUP TYPE PROTOCOL");
    tool("ClusterTool", "cluster-id", b"", "Cluster ID: ");
    tool("ClusterTool", "list-endpoints", b"", "unfenced");
    tool("ProducerPerformance", "--topic t --num-records 9 --record-size 9 --throughput -1", b"", "9 records sent");
    tool("ConsumerPerformance", "--topic t --num-records 9", b"", "nMsg.sec");
    tool("EndToEndLatency", "--topic t --num-records 9 --producer-acks all --record-size 9", b"", "Percentiles");
    let everything = br#"{"version":1,"partitions":[{"topic":"t","partition":0,"offset":-1}]}"#;
    tool("DeleteRecordsCommand", "--offset-json-file /dev/stdin", everything, "partition: t-0 low_watermark");
    tool("StreamsResetter", "--application-id app --input-topics t", b"", "Done.");
    let client = cluster.client().await;
    client.create_topic("open", 1).await.unwrap();
    let mut producer = client.transactional_producer("slow", Default::default()).await.unwrap();
    producer.topic("open").await.unwrap().send(Default::default()).await.unwrap().await.unwrap();
    tool("TransactionsCommand", "list", b"", "Ongoing");
    tool("TransactionsCommand", "describe --transactional-id slow", b"", "open-0");
    tool("TransactionsCommand", "describe-producers --topic open --partition 0", b"", "CurrentTransactionStartOffset");
    tool("TransactionsCommand", "find-hanging --topic open --max-transaction-timeout 0", b"", "Duration(min)");
    tool("TransactionsCommand", "abort --topic open --partition 0 --start-offset 0", b"", "");
    tool("TransactionsCommand", "list", b"", "CompleteAbort");
    tool("TransactionsCommand", "forceTerminateTransaction --transactionalId slow", b"", "");
    tool("TopicCommand", "--delete --topic t", b"", "");
}
