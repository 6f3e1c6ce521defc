//! Losing most controllers, in the simulator and for real.

use crate::NodeNumber;
use crate::history::{History, Told};
use crate::processes::Cluster;
use minikafka_client::api::PossibleLoss;

/// Puts at risk exactly the records that a plan has named.
pub fn excuse(history: &mut History, named: &[PossibleLoss]) {
    let is_named = |(topic, partition): &(String, i32), offset: i64| {
        named.iter().any(|loss| loss.topic == *topic && loss.partition == *partition && offset >= loss.from_offset)
    };
    let written = history.writes.iter().filter_map(|(id, (place, told))| match told {
        Told::StoredAt(offset) => Some((place, *offset, *id)),
        Told::NotStored | Told::Unknown => None,
    });
    let read = history.reads.iter().map(|(place, offset, id)| (place, *offset, *id));
    history.at_risk =
        written.chain(read).filter(|(place, offset, _)| is_named(place, *offset)).map(|(.., id)| id).collect();
    history.complaints.clear();
}

/// Kills the nodes, and puts their directories aside as `*.lost`.
pub fn destroy(cluster: &mut Cluster, ids: &[NodeNumber]) {
    ids.iter().for_each(|id| cluster.kill(*id));
    for data in ids.iter().map(|id| cluster.data(*id)) {
        let _ = std::fs::remove_dir_all(data.with_extension("lost"));
        std::fs::rename(&data, data.with_extension("lost")).unwrap();
    }
}

/// Q1: a node that was destroyed comes back with its directory, stops, and is emptied.
pub async fn bring_back(cluster: &mut Cluster, id: NodeNumber) {
    let data = cluster.data(id);
    let refusals = |cluster: &Cluster| cluster.log(id).matches("is of an earlier generation").count();
    let before = refusals(cluster);
    std::fs::rename(data.with_extension("lost"), &data).unwrap();
    cluster.start_node(id);
    crate::until(60_000, async || (!cluster.is_running(id)).then_some(()).ok_or(format!("node {id} goes on"))).await;
    assert!(refusals(cluster) > before && data.join("meta.properties").exists());
    std::fs::remove_dir_all(data).unwrap();
}
