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
}

fn main() {
    let mut recorded = HEADING.to_owned();
    let mut differing = 0;
    for setup in Setup::SCRIPTED.into_iter().chain([Setup::Seeded(Args::parse().seeds)]) {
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
    std::fs::write(project_path(RECORDED), recorded).unwrap();
    std::process::exit((differing > 0).into());
}
