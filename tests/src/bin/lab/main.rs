//! The long runs behind `make sim`, `make chaos`, `make upgrade` and `make bench`.

mod bench;
mod chaos;
mod disasters;
mod firewall;
mod fixture;
mod middle_box;
mod network;
mod power;
mod upgrade;

use clap::Parser;
use minikafka_tests::{Durability, Shape};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Parser)]
enum Lab {
    /// Run simulator seeds. A single one prints its trace
    Sim {
        #[arg(long, default_value_t = 0)]
        first: u64,
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// Only those whose last digit is one of these
        #[arg(long, value_delimiter = ',')]
        ending: Vec<u64>,
    },
    /// Inject faults into real processes. Needs root, in network and mount namespaces of its own
    Chaos(Chaos),
    /// Roll a loaded cluster from an older release to this one, back, and forward again
    Upgrade {
        /// The older release's binary
        old: std::path::PathBuf,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Have an earlier release fill tests/fixtures/level-LEVEL.tar.gz
    Fixture { level: u32, old: std::path::PathBuf },
    /// Measure the release binary
    Bench(bench::Args),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Section {
    Faults,
    Power,
    Network,
    Recovery,
}

#[derive(clap::Args)]
struct Chaos {
    /// [default: all]
    sections: Vec<Section>,
    #[arg(long, default_value_t = 200)]
    faults: usize,
    #[arg(long, default_value_t = 100)]
    cuts: usize,
    /// How long links are reset
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

const SHAPES: [Shape; 2] = [Shape::Combined, Shape::Split];

impl Chaos {
    async fn run(self) {
        let firewall = firewall::Firewall::new();
        let wanted = |section| self.sections.is_empty() || self.sections.contains(&section);
        for shape in SHAPES {
            if wanted(Section::Faults) {
                chaos::run(&firewall, shape, self.faults / 2, self.seed).await;
            }
            if wanted(Section::Power) {
                power::run(shape, Durability::Default, self.cuts / 2, self.seed).await;
                power::run(shape, Durability::OptedOut, self.cuts / 10, self.seed).await;
            }
            if wanted(Section::Recovery) {
                disasters::run(shape, self.faults / 20, self.seed).await;
            }
        }
        if wanted(Section::Network) {
            network::run(self.seconds, self.seed).await;
        }
    }
}

fn main() {
    if std::env::var_os("RUST_LOG").is_some() {
        tracing_subscriber::fmt()
            .with_env_filter(tracing_subscriber::EnvFilter::from_default_env())
            .without_time()
            .init();
    }
    match Lab::parse() {
        Lab::Sim { first, seeds: 1, .. } => println!("{}", minikafka_tests::sim::random_run(first).join("\n")),
        Lab::Sim { first, seeds, ending } => simulate(first..first + seeds, &ending),
        Lab::Chaos(chaos) => block_on(chaos.run()),
        Lab::Upgrade { old, seed } => {
            block_on(upgrade::refuse_lower_level(&old));
            for shape in SHAPES {
                block_on(upgrade::run(shape, &old, seed));
            }
        }
        Lab::Fixture { level, old } => block_on(fixture::make(level, &old)),
        Lab::Bench(args) => block_on(args.run()),
    }
}

fn block_on(run: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap().block_on(run);
}

fn simulate(seeds: std::ops::Range<u64>, endings: &[u64]) {
    let next = AtomicU64::new(seeds.start);
    let failed = parking_lot::Mutex::new(Vec::new());
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
            && failed.lock().len() < 10
        {
            let is_wanted = endings.is_empty() || endings.contains(&(seed % 10));
            if is_wanted && std::panic::catch_unwind(|| minikafka_tests::sim::random_run(seed)).is_err() {
                failed.lock().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with `make sim SEED=N`");
    println!("seeds {seeds:?} kept every promise");
}
