//! Having a test here also makes cargo build the binary that the cluster tests run.

use std::process::Command;

#[test]
fn completions_know_the_commands_and_misuse_exits_2() {
    let run = |arguments: &[&str]| Command::new(env!("CARGO_BIN_EXE_minikafka")).args(arguments).output().unwrap();
    assert!(String::from_utf8_lossy(&run(&["completions", "bash"]).stdout).contains("add-partitions"));
    assert_eq!(run(&["topic", "list", "-b", "nowhere"]).status.code(), Some(2));
}
