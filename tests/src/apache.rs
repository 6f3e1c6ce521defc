//! Apache Kafka, run from the jars that `make` fetches.

use crate::NodeNumber;
use crate::processes::{Cluster, Running, project_path, run, succeeded};
use std::process::{Command, Stdio};

/// Arguments are split at spaces.
pub fn java(arguments: &str) -> Command {
    Jars::KAFKA_4.java(arguments)
}

pub fn format(cluster: &Cluster, id: NodeNumber, more_settings: &[&str]) -> String {
    Jars::KAFKA_4.format(cluster, id, more_settings)
}

pub fn start(jvm_options: &str, settings_file: &str) -> Running {
    Jars::KAFKA_4.start(&format!("{jvm_options} kafka.Kafka {settings_file}"))
}

/// A directory of them.
#[derive(Clone, Copy, PartialEq)]
pub struct Jars(&'static str);

impl Jars {
    pub const KAFKA_2: Self = Self("target/kafka-2");
    pub const KAFKA_3: Self = Self("target/kafka-3");
    pub const KAFKA_4: Self = Self("target/kafka-4");
    pub const MIRROR_MAKER: Self = Self("target/kafka-mirror");

    pub fn java(self, arguments: &str) -> Command {
        let class_path = format!("{}/*:{}", project_path(self.0).display(), project_path("target/java").display());
        let mut java = Command::new("java");
        java.args(["-cp", &class_path]).args(arguments.split(' '));
        java
    }

    /// Formats a node with the addresses, directory and settings of one in `cluster`, which is never started itself.
    /// Returns the path of its settings.
    pub fn format(self, cluster: &Cluster, id: NodeNumber, more_settings: &[&str]) -> String {
        let node = cluster.node_command(id);
        let shared =
            node.get_args().map(|argument| argument.to_str().unwrap()).filter(|argument| argument.contains('='));
        let settings: Vec<&str> =
            shared.chain(["controller.listener.names=CONTROLLER"]).chain(more_settings.iter().copied()).collect();
        let file = cluster.data(id).with_extension("properties").display().to_string();
        std::fs::write(&file, settings.join("\n")).unwrap();
        let tool = "-XX:TieredStopAtLevel=1 kafka.tools.StorageTool format -t bWluaWthZmthLWJlbmNoMQ";
        succeeded(run(&mut self.java(&format!("{tool} -c {file}")), b""));
        file
    }

    pub fn start(self, arguments: &str) -> Running {
        Running(self.java(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}
