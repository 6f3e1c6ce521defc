//! Small transactions beside a warmed Kafka, and a commit's pause when its coordinator dies.

use super::failover::summary;
use super::peer::{Contender, spread};
use super::{Results, percentile};
use minikafka_client::{Record, api::DescribeTransactionRequest};
use minikafka_tests::Shape;
use minikafka_tests::processes::Cluster;
use std::time::{Duration, Instant};

const PRODUCERS: [usize; 2] = [1, 16];
/// With its default of 20 ms, Kafka would mostly sleep, and the ratios would only measure that.
const KAFKA_SETTINGS: &str = "add.partitions.to.txn.retry.backoff.ms=1";
/// In the order in which the load prints them.
const FIGURES: [&str; 3] = ["p99 of a commit with its flush (ms)", "p99 of EndTxn alone (ms)", "transactions a second"];
/// How many rounds are averaged to see whether a side still speeds up. Single ones are too noisy.
const WINDOW: usize = 6;
const MAX_WARMING_ROUNDS: usize = 10 * WINDOW;

pub struct Effort {
    pub round_seconds: u64,
    pub rounds: usize,
    pub kills: usize,
}

struct Side {
    /// Transactions a second in each round of warming.
    warming: Vec<f64>,
    /// By number of producers, and then by round.
    measured: [Vec<Vec<f64>>; 2],
}

/// Whether the last window was no more than 3% faster than the one before.
fn is_warm(rates: &[f64]) -> bool {
    let mut windows = rates.rchunks_exact(WINDOW).map(|window| window.iter().sum::<f64>());
    windows.next().zip(windows.next()).is_some_and(|(last, before)| last <= before * 1.03)
}

fn measure(kafka_settings: Option<&str>, effort: &Effort) -> Side {
    let (contender, _) = Contender::start(kafka_settings);
    contender.figures("create t 3 0");
    let round = |producers: usize| contender.figures(&format!("transactions t {producers} {}", effort.round_seconds));
    let mut warming = Vec::new();
    while !is_warm(&warming) && warming.len() < MAX_WARMING_ROUNDS {
        warming.push(round(PRODUCERS[1])[2].round());
    }
    Side { warming, measured: PRODUCERS.map(|producers| (0..effort.rounds).map(|_| round(producers)).collect()) }
}

/// For each kill, the longest time that a transaction of the Rust client took.
async fn pauses(kills: usize) -> Vec<f64> {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let client = cluster.client().await;
    client.create_topic("t", 3).await.unwrap();
    let mut producer = client.transactional_producer("timed", Default::default()).await.unwrap();
    let mut commit_for = async |span: Duration| {
        let end = Instant::now() + span;
        let mut longest = Duration::ZERO;
        while let began = Instant::now()
            && began < end
        {
            for partition in 0..3 {
                producer.topic("t").await.unwrap().send_to(partition, Record::default()).await.unwrap();
            }
            producer.commit().await.expect("no error may reach the caller");
            longest = longest.max(began.elapsed());
        }
        longest.as_secs_f64() * 1000.0
    };
    let mut pauses = Vec::new();
    for _ in 0..kills {
        let described = client.call(DescribeTransactionRequest { transactional_id: "timed".into() }).await.unwrap();
        let kill = async {
            minikafka_runtime::sleep_ms(500).await;
            cluster.signal(described.coordinator, rustix::process::Signal::KILL);
        };
        pauses.push(tokio::join!(commit_for(Duration::from_secs(1)), kill).0);
        cluster.kill(described.coordinator);
        cluster.start_all().await;
    }
    pauses
}

pub async fn table(results: &mut Results, effort: Effort) {
    let sides = [Some(KAFKA_SETTINGS), None].map(|kafka_settings| measure(kafka_settings, &effort));
    results.add("median (least-most)", "Kafka | minikafka | ratio");
    results.add("transactions a second while warming", format!("{:?} | {:?} |", sides[0].warming, sides[1].warming));
    for (case, producers) in PRODUCERS.iter().enumerate() {
        for (column, figure) in FIGURES.iter().enumerate().rev() {
            let [theirs, own] =
                sides.each_ref().map(|side| Vec::from_iter(side.measured[case].iter().map(|round| round[column])));
            let ratio = percentile(&own, 0.5) / percentile(&theirs, 0.5);
            results.add(
                format!("{figure}, {producers} producers"),
                format!("{} | {} | {ratio:.2}", spread(&theirs), spread(&own)),
            );
        }
    }
    let name = format!("longest transaction around SIGKILL of its coordinator ({} trials)", effort.kills);
    results.add(name, summary(&pauses(effort.kills).await));
}
