//! Apache Kafka, run from the jars that `make` fetches.

use crate::NodeNumber;
use crate::processes::{Cluster, Running, project_path, run, succeeded};
use std::process::{Command, Stdio};

/// Arguments are split at spaces.
pub fn java(arguments: &str) -> Command {
    let class_path =
        format!("{}:{}", project_path("target/kafka-4/*").display(), project_path("target/java").display());
    let mut java = Command::new("java");
    java.args(["-cp", &class_path]).args(arguments.split(' '));
    java
}

/// Formats a node with the addresses, directory and settings of one in `cluster`, which is never started itself.
/// Returns the path of its settings.
pub fn format(cluster: &Cluster, id: NodeNumber, more_settings: &[&str]) -> String {
    let node = cluster.node_command(id);
    let shared = node.get_args().map(|argument| argument.to_str().unwrap()).filter(|argument| argument.contains('='));
    let settings: Vec<&str> =
        shared.chain(["controller.listener.names=CONTROLLER"]).chain(more_settings.iter().copied()).collect();
    let file = cluster.data(id).with_extension("properties").display().to_string();
    std::fs::write(&file, settings.join("\n")).unwrap();
    let tool = "-XX:TieredStopAtLevel=1 kafka.tools.StorageTool format -t bWluaWthZmthLWJlbmNoMQ";
    succeeded(run(&mut java(&format!("{tool} -c {file}")), b""));
    file
}

pub fn start(jvm_options: &str, settings_file: &str) -> Running {
    let mut kafka = java(&format!("{jvm_options} kafka.Kafka {settings_file}"));
    Running(kafka.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}
