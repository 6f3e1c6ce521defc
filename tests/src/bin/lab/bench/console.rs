//! What the console's pages cost on a large cluster.

use super::basics::resting;
use super::contender::load;
use super::scale::at_rest;
use super::{Results, percentile};
use minikafka_tests::Shape;
use minikafka_tests::processes::Cluster;
use std::time::Instant;

const LOADS: usize = 20;

pub async fn table(results: &mut Results) {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    load(&cluster, "topics many -count 500 -partitions 10");
    load(&cluster, "create wide -count 5000");
    cluster.text("group reset g --topic wide --to start --execute");
    at_rest(&cluster).await;
    results.add("idle, with the console never opened", resting(&cluster).await);
    for path in ["", "/topics?sort=size", "/topics/wide", "/topics/wide/records", "/groups", "/group?name=g", "/moves"]
    {
        let load_ms = |_| {
            let started = Instant::now();
            let page = cluster.http(1, &format!("/console{path}"));
            assert!(page.starts_with("HTTP/1.0 200"), "{page}");
            started.elapsed().as_secs_f64() * 1000.0
        };
        let times = Vec::from_iter((0..LOADS).map(load_ms));
        let [median, worst] = [0.5, 1.0].map(|share| percentile(&times, share));
        results.add(format!("/console{path}"), format!("{median:.0} ms, at worst {worst:.0}"));
    }
}
