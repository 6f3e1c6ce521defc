//! `make oracle`: asks Apache Kafka and minikafka the same, and shows where their answers differ.

use clap::Parser;
use minikafka_tests::oracle::{self, RECORDED, Setup, Side};
use minikafka_tests::processes::project_path;

const HEADING: &str = "# What Apache Kafka answers, by the range of versions. `make oracle` writes this file.\n";

#[derive(Parser)]
struct Args {
    /// Seeded runs, after the scripted questions
    #[arg(long, default_value_t = 20)]
    seeds: u64,
    /// Only this setup, such as Waiting. Nothing is recorded
    #[arg(long)]
    only: Option<String>,
}

fn main() {
    let mut recorded = HEADING.to_owned();
    let mut differing = 0;
    let Args { seeds, only } = Args::parse();
    let is_chosen = |setup: &Setup| only.as_ref().is_none_or(|only| *only == format!("{setup:?}"));
    for setup in Setup::SCRIPTED.into_iter().chain([Setup::Seeded(seeds)]).filter(is_chosen) {
        let kafka = setup.answers(Side::Kafka);
        if Setup::SCRIPTED.contains(&setup) {
            recorded += &oracle::write(&kafka);
        }
        let complaints = oracle::compare(&kafka, &setup.answers(Side::Minikafka));
        for complaint in &complaints {
            println!("{complaint}");
        }
        println!("{setup:?}: {} requests, and {} questions differ", kafka.len(), complaints.len());
        differing += complaints.len();
    }
    if only.is_none() {
        std::fs::write(project_path(RECORDED), recorded).unwrap();
    }
    std::process::exit((differing > 0).into());
}
