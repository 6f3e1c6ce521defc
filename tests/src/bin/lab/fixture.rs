//! Has an earlier release fill a data directory with all that it can store, for `tests/cluster/upgrade.rs` to open.

use kafka_protocol::messages::streams_group_heartbeat_request::{Subtopology, TaskIds, TopicInfo, Topology};
use kafka_protocol::messages::{GroupId, StreamsGroupHeartbeatRequest, TopicName, streams_group_heartbeat_response};
use minikafka_tests::connection::Connection;
use minikafka_tests::processes::{Cluster, project_path, run, succeeded};
use minikafka_tests::{Shape, until};
use std::path::Path;
use std::process::Command;

struct OldNode<'a> {
    binary: &'a Path,
    cluster: Cluster,
}

fn lines(numbers: std::ops::RangeInclusive<u32>, prefix: &str) -> String {
    numbers.map(|number| format!("{prefix}{number}\n")).collect()
}

fn held(given: Vec<streams_group_heartbeat_response::TaskIds>) -> Vec<TaskIds> {
    given
        .into_iter()
        .map(|ids| TaskIds::default().with_subtopology_id(ids.subtopology_id).with_partitions(ids.partitions))
        .collect()
}

impl<'a> OldNode<'a> {
    async fn start(binary: &'a Path, settings: &[&str]) -> Self {
        let mut cluster = Cluster::new(Shape::Single);
        cluster.binaries.insert(1, binary.into());
        cluster.settings = settings.iter().map(ToString::to_string).collect();
        cluster.start_node(1);
        cluster.ready(1).await;
        Self { binary, cluster }
    }

    fn run(&self, arguments: &str, input: &str) {
        let mut command = Command::new(self.binary);
        command.args(arguments.split(' ')).env("MINIKAFKA_BROKERS", self.cluster.brokers());
        succeeded(run(command.current_dir(self.cluster.dir.path()), input.as_bytes()));
    }

    fn store_logs(&self) {
        self.run("topic create kept -c retention.ms=-1 -c segment.bytes=1024", "");
        self.run("topic create keyed -c cleanup.policy=compact", "");
        self.run("topic create gone", "");
        self.run("topic delete gone", "");
        for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
            self.run(&format!("produce kept -z {codec}"), &lines(1..=100, &format!("{codec} ")));
        }
        self.run("produce keyed -K : -H size=large", "ann:coffee\n");
        self.run("group reset readers --topic kept --to 42 --execute", "");
        self.run("user create ann", "secret\n");
        // Enough changes for a snapshot of the metadata, with entries after it.
        for bytes in 2_000_001..=2_000_220 {
            self.run(&format!("topic alter keyed -c max.message.bytes={bytes}"), "");
        }
    }

    fn store_namesake(&self) {
        self.run("topic create __transaction_state -c retention.ms=-1", "");
        self.run("produce __transaction_state", "mine\n");
    }

    fn store_transactions(&self) {
        self.run("topic create bills -c retention.ms=-1", "");
        self.run("produce bills --atomic --transactional-id billing", &lines(1..=20, ""));
    }

    fn store_queues_and_quotas(&self) {
        self.run("consume bills -g workers --share -n 6", "");
        self.run("quota set --for-user ann producer_byte_rate=1000000", "");
    }

    /// Two processes, each with one task of either subtopology, and standing by for the other's store.
    async fn store_streams_group(&self) {
        self.run("topic create words -p 2", "");
        let part = |id: &'static str, source: &'static str| {
            Subtopology::default().with_subtopology_id(id.into()).with_source_topics(vec![TopicName(source.into())])
        };
        let store = TopicInfo::default().with_name(TopicName("counter-store".into()));
        let parts = vec![part("0", "bills"), part("1", "words").with_state_changelog_topics(vec![store])];
        let mut heartbeats = ["a", "b"].map(|id| {
            StreamsGroupHeartbeatRequest::default()
                .with_group_id(GroupId("counter".into()))
                .with_member_id(id.into())
                .with_rebalance_timeout_ms(60_000)
                .with_topology(Some(Topology::default().with_subtopologies(parts.clone())))
                .with_active_tasks(Some(Vec::new()))
                .with_standby_tasks(Some(Vec::new()))
                .with_warmup_tasks(Some(Vec::new()))
                .with_process_id(Some(id.into()))
        });
        let mut connection = Connection::to(&self.cluster.address(1));
        until(30_000, async || {
            for heartbeat in &mut heartbeats {
                let answer = connection.call(0, heartbeat);
                assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
                heartbeat.topology = None;
                heartbeat.member_epoch = answer.member_epoch;
                heartbeat.active_tasks = answer.active_tasks.map(held);
                heartbeat.standby_tasks = answer.standby_tasks.map(held);
            }
            let stands_by = |heartbeat: &StreamsGroupHeartbeatRequest| heartbeat.standby_tasks != Some(Vec::new());
            heartbeats.iter().all(stands_by).then_some(()).ok_or("a member has no standby task".to_owned())
        })
        .await;
    }

    async fn store_mirror(&self) {
        let listeners = "listeners=SASL_PLAINTEXT://{ip}:19092,CONTROLLER://{ip}:19093";
        let users = r#"sasl.jaas.config=Module required user_mover="old-password";"#;
        let source = Self::start(self.binary, &[listeners, users]).await;
        let login =
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=mover\nsasl.password=old-password";
        std::fs::write(self.cluster.dir.path().join("source.properties"), login).unwrap();
        self.run(&format!("mirror create old --from {} --from-config source.properties", source.cluster.brokers()), "");
    }
}

pub async fn make(level: u32, binary: &Path) {
    let settings = if level >= 4 { &["group.streams.num.standby.replicas=1"][..] } else { &[] };
    let mut node = OldNode::start(binary, settings).await;
    node.store_logs();
    if level == 2 {
        node.store_namesake();
    }
    if level >= 3 {
        node.store_transactions();
    }
    if level >= 4 {
        node.store_queues_and_quotas();
        node.store_streams_group().await;
    }
    if level >= 5 {
        node.store_mirror().await;
    }
    node.cluster.terminate(1).await;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--exclude=reserve", "-czf"]);
    tar.arg(project_path(&format!("tests/fixtures/level-{level}.tar.gz"))).arg("node-1");
    succeeded(run(tar.current_dir(node.cluster.dir.path()), b""));
}
