//! Kafka's own command-line tools.

use crate::*;

#[tokio::test]
async fn kafkas_own_tools_work() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let brokers = cluster.brokers();
    let tool = |class: &str, arguments: &str, input: &[u8], expected: &str| {
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(project_path("target/kafka-4/*"));
        java.arg(format!("org.apache.kafka.tools.{class}"));
        let mut words = [vec!["--bootstrap-server", &brokers], arguments.split_whitespace().collect()];
        if class == "ClusterTool" {
            words.reverse();
        }
        let output = String::from_utf8(succeeded(run(java.args(words.concat()), input))).unwrap();
        assert!(
            output.split_whitespace().collect::<Vec<_>>().join(" ").contains(expected),
            "{class} {arguments}: {output}"
        );
    };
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
