//! Share groups through the CLI.

use crate::*;
use std::collections::BTreeSet;

#[tokio::test]
async fn workers_share_one_partition_and_the_group_can_be_seen_reset_and_deleted() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    cluster.cli("produce t -z lz4", &lines(3000));
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        let workers = [(); 3].map(|()| scope.spawn(|| cluster.text("consume t -g jobs --share -n 700")));
        seen.extend(workers.map(|worker| worker.join().unwrap()));
    });
    let group = cluster.json("group describe jobs");
    assert_eq!((group["type"].as_str(), group["offsets"][0]["lag"].as_i64()), (Some("share"), Some(900)));
    assert!(cluster.http(1, "/console/group?name=jobs").contains("share.delivery.count.limit"));
    for id in 1..=3 {
        cluster.kill(id);
    }
    cluster.start_all().await;
    seen.push(cluster.text("consume t -g jobs --share -e"));
    let all = Vec::from_iter(seen.iter().flat_map(|text| text.lines()));
    assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (3000, 3000));

    cluster.refuses("consume t -g jobs -e", b"", "it is a share group");
    cluster.text("group reset jobs --topic t --to -2 --execute");
    assert_eq!(cluster.text("consume t -g jobs --share -e"), "line 2998\nline 2999\n");
    cluster.text("group delete jobs");
    assert_eq!(
        cluster.json("group config jobs -c share.auto.offset.reset=latest")["share.auto.offset.reset"],
        "latest"
    );
    assert_eq!(cluster.text("consume t -g jobs --share -e"), "");
    cluster.refuses("group config jobs -c share.auto.offset.reset=first", b"", "must be earliest, latest");
}
