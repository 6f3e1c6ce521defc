//! Network splits between the nodes of a cluster with `own_groups`.

use minikafka_tests::NodeNumber;
use minikafka_tests::processes::{Cluster, run, succeeded};
use std::process::Command;

/// Made only inside a network namespace that has nothing else in it.
pub struct Firewall(());

impl Firewall {
    pub fn new() -> Self {
        minikafka_tests::stores::use_own_network();
        Self(())
    }

    fn load(&self, rules: &str) {
        succeeded(run(Command::new("nft").args(["-f", "-"]), rules.as_bytes()));
    }

    /// Drops packets silently, both ways.
    pub fn block(&self, cluster: &Cluster, id: NodeNumber, others: &[NodeNumber]) {
        let pairs = others.iter().flat_map(|other| [(id, *other), (*other, id)]);
        let rules: String = pairs
            .map(|(from, to)| format!("meta skgid {} ip daddr {} drop;", Cluster::group(from), cluster.ip(to)))
            .collect();
        self.load(&format!("table ip chaos {{ chain out {{ type filter hook output priority 0; {rules} }}; }}"));
    }

    pub fn heal(&self) {
        self.load("flush ruleset");
    }
}
