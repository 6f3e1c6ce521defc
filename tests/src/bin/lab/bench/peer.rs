//! Apache Kafka and minikafka in turn, both warm, on the same cores and file system, under the same client.

use super::contender::{Contender, Figures, Kind};
use super::copying::{self, Syncing};
use super::{Results, cpu_seconds, percentile, resident_mb};
use minikafka_tests::processes::memory_mb;
use std::path::Path;
use std::time::Duration;

const KINDS: [Kind; 2] = [Kind::Kafka { more_settings: "" }, Kind::Minikafka];
const TUNED_DOWN: &str = "broker.session.timeout.ms=2000\nbroker.heartbeat.interval.ms=200\ncontroller.quorum.fetch.timeout.ms=800\ncontroller.quorum.election.timeout.ms=500";

/// Each side has its own defaults, so minikafka syncs before it acknowledges and Kafka does not. On `*-unsynced`
/// neither does, and on `*-synced` both do.
pub const SETUP: [&str; 11] = [
    // Retention lets it be written for minutes on end.
    "create bulk -count 24 -configs segment.bytes=33554432,retention.bytes=16777216,file.delete.delay.ms=0",
    "create bulk-unsynced -count 24 -configs segment.bytes=33554432,retention.bytes=16777216,file.delete.delay.ms=0,flush.messages=9223372036854775807",
    "create bulk-synced -count 24 -configs segment.bytes=33554432,retention.bytes=16777216,file.delete.delay.ms=0,flush.messages=1",
    "create stock -count 24",
    "produce stock -size 1024 -megabytes 1000",
    "create steady -count 3",
    "create steady-unsynced -count 3 -configs flush.messages=9223372036854775807",
    "create single -count 3",
    "create single-unsynced -count 3 -configs flush.messages=9223372036854775807",
    "create single-synced -count 3 -configs flush.messages=1",
    "create ledger -count 3",
];

pub struct Case {
    pub load: &'static str,
    /// The load's name for each figure, with the table's.
    pub rows: &'static [(&'static str, &'static str)],
}

const CASES: [Case; 13] = [
    Case {
        load: "produce bulk -size 1024",
        rows: &[("per_second", "produce 1 KiB (MB/s)"), ("cpu_per_gb", "broker CPU seconds per GB produced")],
    },
    Case { load: "produce bulk -size 100", rows: &[("per_second", "produce 100 B (MB/s)")] },
    Case { load: "produce bulk -size 1024 -lz4", rows: &[("per_second", "produce 1 KiB with lz4 (MB/s)")] },
    Case {
        load: "consume stock",
        rows: &[("per_second", "consume (MB/s)"), ("cpu_per_gb", "broker CPU seconds per GB consumed")],
    },
    Case {
        load: "skim stock",
        rows: &[("per_second", "consume without decoding (MB/s)"), ("cpu_per_gb", "broker CPU seconds per GB of that")],
    },
    Case { load: "latency steady -count 1000", rows: &[("p99_ms", "end-to-end p99 at 1,000 records a second (ms)")] },
    Case { load: "unbatched single -count 100", rows: &[("per_second", "unbatched requests a second")] },
    Case {
        load: "transactions ledger -count 64",
        rows: &[("per_second", "transactions a second"), ("p99_ms", "p99 of a commit (ms)")],
    },
    Case {
        load: "produce bulk-unsynced -size 1024",
        rows: &[
            ("per_second", "neither syncs: produce 1 KiB (MB/s)"),
            ("cpu_per_gb", "neither syncs: CPU seconds per GB"),
        ],
    },
    Case { load: "latency steady-unsynced -count 1000", rows: &[("p99_ms", "neither syncs: end-to-end p99 (ms)")] },
    Case { load: "unbatched single-unsynced -count 100", rows: &[("per_second", "neither syncs: unbatched requests")] },
    Case { load: "produce bulk-synced -size 1024", rows: &[("per_second", "both sync: produce 1 KiB (MB/s)")] },
    Case { load: "unbatched single-synced -count 100", rows: &[("per_second", "both sync: unbatched requests")] },
];

/// How many passes are averaged to see whether a side still speeds up. Single ones are too noisy.
const WINDOW: usize = 3;

pub struct Effort {
    /// Each case is measured in two such rounds.
    pub round: Duration,
    pub max_warming_passes: usize,
}

/// One short run of every case.
struct Pass {
    /// The geometric mean of the rates.
    speed: f64,
    /// Of the brokers' CPU time.
    compiler_share: f64,
}

impl Pass {
    fn over(contender: &Contender, cases: &[Case]) -> Self {
        let compiled_before = contender.compiler_seconds();
        let used_before = contender.sum_of_nodes(cpu_seconds);
        let runs = cases.iter().map(|case| contender.load(&format!("{} -for 2s", case.load)));
        let logarithms: Vec<f64> = runs.filter_map(|figures| Some(figures.get("per_second")?.ln())).collect();
        let used = contender.sum_of_nodes(cpu_seconds) - used_before;
        Self { speed: mean(&logarithms).exp(), compiler_share: (contender.compiler_seconds() - compiled_before) / used }
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Whether the last window was at most 3% faster than the one before, and hardly compiled anything.
fn is_warm(passes: &[Pass]) -> bool {
    let mut windows = passes.rchunks_exact(WINDOW);
    let (Some(last), Some(before)) = (windows.next(), windows.next()) else { return false };
    let average = |window: &[Pass], figure: fn(&Pass) -> f64| mean(&Vec::from_iter(window.iter().map(figure)));
    let has_settled = average(last, |pass| pass.speed) <= 1.03 * average(before, |pass| pass.speed);
    has_settled && average(last, |pass| pass.compiler_share) < 0.05
}

/// Says how it went.
fn warm(contender: &Contender, cases: &[Case], max_passes: usize) -> String {
    let mut passes = Vec::new();
    while !is_warm(&passes) && passes.len() < max_passes {
        passes.push(Pass::over(contender, cases));
    }
    let last = passes[passes.len() - 1].speed;
    let speeds = Vec::from_iter(passes.iter().map(|pass| (100.0 * pass.speed / last).round() as u32));
    let compiling = Vec::from_iter(passes.iter().map(|pass| (100.0 * pass.compiler_share).round() as u32));
    format!("{}: {speeds:?}, compiling {compiling:?}", if is_warm(&passes) { "warm" } else { "NOT WARM" })
}

/// So that no side pays for what the other left to write or to delete.
pub fn let_disk_rest() {
    std::thread::sleep(Duration::from_millis(1500));
    rustix::fs::sync();
}

/// By side and round. Each side goes first every other time.
fn in_turns(sides: &[Contender; 2], rounds: usize, arguments: impl Fn(usize) -> String) -> [Vec<Figures>; 2] {
    let mut measured = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            let_disk_rest();
            measured[side].push(sides[side].load(&arguments(round)));
        }
    }
    measured
}

fn number(value: f64) -> String {
    let digits = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.digits$}")
}

pub fn spread(values: &[f64]) -> String {
    let [least, most] = [0.0, 1.0].map(|share| number(percentile(values, share)));
    format!("{} ({least}-{most})", number(mean(values)))
}

fn compare(measured: &[Vec<Figures>; 2], figure: &str) -> String {
    let column = |name: &str| measured.each_ref().map(|side| Vec::from_iter(side.iter().map(|round| round[name])));
    let [theirs, own] = column(figure);
    let [their_client, own_client] = column("client_percent").map(|shares| mean(&shares));
    let ratio = mean(&own) / mean(&theirs);
    format!("{} | {} | {ratio:.2} | {their_client:.0}%, {own_client:.0}%", spread(&theirs), spread(&own))
}

fn compare_once([theirs, own]: [f64; 2]) -> String {
    format!("{} | {} | {:.3} |", number(theirs), number(own), own / theirs)
}

pub fn race(results: &mut Results, sides: &[Contender; 2], setup: &[&str], cases: &[Case], effort: &Effort) {
    let [theirs, own] = sides.each_ref().map(|side| {
        for step in setup {
            side.load(step);
        }
        warm(side, cases, effort.max_warming_passes)
    });
    results.add("speed in each pass of warming (% of the last)", format!("{theirs} | {own} | |"));
    for case in cases {
        let measured = in_turns(sides, 2, |_| format!("{} -for {}s", case.load, effort.round.as_secs()));
        for (figure, name) in case.rows {
            results.add(*name, compare(&measured, figure));
        }
    }
}

/// Twenty workers of a share group on one partition, whose batches are as large as Java's.
pub fn shares(results: &mut Results, effort: Effort) {
    const SETUP: [&str; 2] = ["create jobs", "produce jobs -size 100 -megabytes 2000 -batch-bytes 16384"];
    const CASES: [Case; 2] = [
        Case {
            load: "share jobs -count 20 -stock 20000000",
            rows: &[("per_second", "accepted records a second, 500 at once"), ("seconds", "measured for (s)")],
        },
        Case {
            load: "share jobs -count 20 -stock 20000000 -batch 100",
            rows: &[("per_second", "the same, 100 at once")],
        },
    ];
    results.add("mean (least-most)", "Kafka | minikafka | ratio | the client's share of the CPU");
    race(results, &KINDS.map(|kind| Contender::start(kind, &std::env::temp_dir())), &SETUP, &CASES, &effort);
}

pub fn table(results: &mut Results, directory: &Path, effort: Effort) {
    results.add("mean (least-most)", "Kafka | minikafka | ratio | the client's share of the CPU");
    let sides = KINDS.map(|kind| Contender::start(kind, directory));
    let of_a_node = |figure: fn(u32) -> f64| sides.each_ref().map(|side| side.sum_of_nodes(figure) / 3.0);
    results.add("resident memory of a node, idle (MB)", compare_once(of_a_node(resident_mb)));
    race(results, &sides, &SETUP, &CASES, &effort);
    results.add("resident memory at its peak (MB)", compare_once(of_a_node(|pid| memory_mb(pid, "VmHWM"))));
    let_disk_rest();
    for (name, syncing) in [("synced as it comes", Syncing::AsItComes), ("synced by the segment", Syncing::BySegment)] {
        let speed = copying::producing(directory, effort.round, syncing).round();
        results.add(format!("plain copying, as for produce, {name} (MB/s)"), speed);
    }
    results.add("plain copying, as for consume (MB/s)", copying::consuming(directory, effort.round / 3).round());

    in_turns(&sides, 2, |round| format!("topics warming{round} -count 500"));
    let measured = in_turns(&sides, 4, |round| format!("topics many{round} -count 500"));
    results.add("500 topics in one request (ms)", compare(&measured, "answered_ms"));
    results.add("the same until each has taken a write (ms)", compare(&measured, "written_ms"));
}

/// What mostly compares default timeouts, and the start of a JVM.
pub fn waits(results: &mut Results) {
    let start = |kind| Contender::start(kind, &std::env::temp_dir());
    let sides = KINDS.map(start);
    results.add("one trial", "Kafka | minikafka | ratio |");
    results.add("start to first acknowledged write (ms)", compare_once(sides.each_ref().map(|side| side.start_ms)));
    let times = sides.map(Contender::time_with_java);
    results.add("a new group's first record (ms)", compare_once(times.each_ref().map(|side| side.first_record_ms)));
    let [theirs, own] = times.map(|side| side.pause_after_kill_ms);
    results.add("write pause after SIGKILL of the leader (ms)", compare_once([theirs, own]));
    let tuned = start(Kind::Kafka { more_settings: TUNED_DOWN }).time_with_java().pause_after_kill_ms;
    results.add("the same with Kafka's session at 2 s (ms)", compare_once([tuned, own]));
}
