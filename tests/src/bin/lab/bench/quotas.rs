//! How close a client is held to its quota, and what it costs another.

use super::Results;
use super::contender::load;
use minikafka_tests::Shape;
use minikafka_tests::processes::Cluster;

const MEGABYTES: f64 = 5.0;

pub async fn table(results: &mut Results, seconds: u64) {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    for step in ["create steady -count 3", "create bulk"] {
        load(&cluster, step);
    }
    let rate = MEGABYTES * 1e6;
    cluster.text(&format!("quota set --for-client greedy producer_byte_rate={rate} consumer_byte_rate={rate}"));
    let p99_ms = || load(&cluster, &format!("latency steady -count 1000 -for {seconds}s"))["p99_ms"];
    let alone_ms = p99_ms();
    results.add("another client's end-to-end p99, alone", format!("{alone_ms:.1} ms"));
    for (name, mode) in
        [("writer", format!("produce bulk -size 1024 -for {seconds}s")), ("reader", "consume bulk -for 1ms".into())]
    {
        let (greedy, beside_ms) = std::thread::scope(|scope| {
            let greedy = scope.spawn(|| load(&cluster, &format!("{mode} -client-id greedy")));
            let beside_ms = p99_ms();
            (greedy.join().unwrap(), beside_ms)
        });
        let got = greedy["per_second"];
        results.add(format!("a {name} held to {MEGABYTES} MB/s gets"), format!("{got:.2} MB/s of values"));
        results.add(
            format!("the p99 beside that {name}"),
            format!("{beside_ms:.1} ms, {:.2} times", beside_ms / alone_ms),
        );
    }
}
