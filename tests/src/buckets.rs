//! The life of a cluster with a bucket, for any kind of store.

use crate::processes::Cluster;
use crate::{Shape, until};
use minikafka_runtime::wall_ms;

pub fn history() -> Vec<u8> {
    (0..30_000).flat_map(|number| format!("{number:0>99}\n").into_bytes()).collect()
}

/// Three nodes whose topic `t` holds [`history`], in the bucket only. `store` says where that is.
pub async fn with_cold_history(store: &[&str]) -> Cluster {
    let quick = ["remote.storage.backup.interval.ms=200", "remote.storage.backup.window.ms=1000"];
    let cluster = Cluster::start(Shape::Combined, &[store, &quick].concat()).await;
    await_restore_point(&cluster).await;
    cluster.text("topic create t -c local.retention.bytes=0");
    cluster.cli("produce t", &history());
    until(60_000, async || {
        let partition = &cluster.json("topic describe t")["partitions"][0];
        (partition["local_start_offset"] == 30_000).then_some(()).ok_or(partition.to_string())
    })
    .await;
    cluster
}

pub async fn await_restore_point(cluster: &Cluster) {
    let (client, now) = (cluster.client().await, wall_ms());
    until(60_000, async || {
        let status = client.cluster_status().await.map_err(|error| error.message)?;
        (status.restore_point > Some(now)).then_some(()).ok_or(format!("{status:?}"))
    })
    .await;
}

/// Destroys such a cluster, and returns a new one that has it all back.
pub async fn destroy_and_restore(original: Cluster, store: &[&str]) -> Cluster {
    original.text("topic create young");
    original.cli("produce young", b"in a tail\n");
    original.text("group reset g --topic t --to 7 --execute");
    original.text("quota set --for-client slow producer_byte_rate=5");
    original.cli("user create ann", b"password\n");
    await_restore_point(&original).await;
    let id = original.json("cluster status")["cluster_id"].clone();
    drop(original);

    let cluster = Cluster::start(Shape::Combined, store).await;
    let plan = cluster.json("cluster restore");
    assert_eq!((&plan["chosen"], cluster.json("topic list")), (&id, serde_json::json!([])));
    cluster.text("cluster restore --execute");
    cluster.cli("produce young", b"after\n");
    assert_eq!(cluster.text("consume young -e"), "in a tail\nafter\n");
    assert!(cluster.cli("consume t -e", b"") == history());
    assert_eq!(cluster.json("group describe g")["offsets"][0]["committed"], 7);
    assert!(cluster.text("quota list").contains("slow") && cluster.text("user list").contains("ann"));
    cluster
}
