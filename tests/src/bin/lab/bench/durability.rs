//! What the default of syncing before an acknowledgement costs, beside topics that opt out.

use super::Results;
use super::contender::{Contender, Kind};
use super::peer::{SETUP, let_disk_rest, mean, spread};
use std::time::Duration;

struct Case {
    name: &'static str,
    /// `TOPIC` is the one with default settings, or its twin that opts out.
    load: &'static str,
    topic: &'static str,
    figure: &'static str,
}

const CASES: [Case; 4] = [
    Case { name: "produce 1 KiB (MB/s)", load: "produce TOPIC -size 1024", topic: "bulk", figure: "per_second" },
    Case { name: "produce 100 B (MB/s)", load: "produce TOPIC -size 100", topic: "bulk", figure: "per_second" },
    Case { name: "end-to-end p99 (ms)", load: "latency TOPIC -count 1000", topic: "steady", figure: "p99_ms" },
    Case {
        name: "unbatched requests a second",
        load: "unbatched TOPIC -count 100",
        topic: "single",
        figure: "per_second",
    },
];

pub fn table(results: &mut Results, round: Duration) {
    let cluster = Contender::start(Kind::Minikafka, &std::env::temp_dir());
    for step in SETUP.iter().filter(|step| step.starts_with("create")) {
        cluster.load(step);
    }
    let measure = |load: &str, figure: &str| {
        let_disk_rest();
        cluster.load(&format!("{load} -for {}s", round.as_secs()))[figure]
    };
    results.add("mean (least-most)", "opted out | default | ratio");
    for Case { name, load, topic, figure } in CASES {
        let topics = [format!("{topic}-unsynced"), topic.into()];
        let mut measured = [Vec::new(), Vec::new()];
        for mode in [0, 1, 1, 0] {
            measured[mode].push(measure(&load.replace("TOPIC", &topics[mode]), figure));
        }
        let [opted_out, default] = &measured;
        results
            .add(name, format!("{} | {} | {:.2}", spread(opted_out), spread(default), mean(default) / mean(opted_out)));
    }
    cluster.load("create narrow");
    cluster.load("create wide -count 500");
    // A partition's first write syncs its directory.
    cluster.load("unbatched wide -count 100 -spread -for 1s");
    let mut by_width = [Vec::new(), Vec::new()];
    for width in [0, 1, 1, 0] {
        let load = format!("unbatched {} -count 100 -spread", ["narrow", "wide"][width]);
        by_width[width].push(measure(&load, "per_second"));
    }
    let [narrow, wide] = &by_width;
    let name = "synced requests a second over one partition, over 500, and how much longer each takes";
    results.add(name, format!("{} | {} | {:.2}", spread(narrow), spread(wide), mean(narrow) / mean(wide)));
    let transactions = [(); 2].map(|()| measure("transactions ledger -count 64", "per_second"));
    results.add("transactions a second, which always sync", format!("| {} |", spread(&transactions)));
}
