//! What the cluster's status says of this node's disks.

use crate::context::Context;
use crate::findings::Concern;
use crate::log_dirs::{Health, LogDir};
use minikafka_metadata::health::problem;
use minikafka_types::text::list;
use std::sync::Arc;

fn report(context: &Context) {
    let id = context.config.id;
    let dirs = context.log_dirs.all();
    let paths_where = |holds: fn(&LogDir) -> bool| {
        let paths = Vec::from_iter(dirs.iter().filter(|dir| holds(dir)).map(|dir| dir.path.display()));
        (!paths.is_empty()).then(|| list(paths))
    };
    let full = paths_where(|dir| dir.is_full.get() && !dir.has_failed()).map(|paths| {
        problem(
            format!("the disk of node {id} is nearly full, at {paths}"),
            "it stores no more records, so its partitions lose a replica or take no writes",
            "free some space there, lower a topic's retention, or run `minikafka topic trim`".into(),
        )
    });
    context.report(Concern::DiskFull, full);
    let stalled = paths_where(|dir| dir.health() == Health::Stalled).map(|paths| {
        problem(
            format!("the disk of node {id} at {paths} does not answer"),
            "its replicas have stepped back, and are rebuilt on the other disks after log.dir.failure.timeout.ms",
            "look at that disk".into(),
        )
    });
    context.report(Concern::DiskStalled, stalled);
    let failed = Vec::from_iter(dirs.iter().filter_map(|dir| match dir.health() {
        Health::Failed(cause) => Some(format!("{} ({cause})", dir.path.display())),
        Health::Online | Health::Stalled => None,
    }));
    let failed = (!failed.is_empty()).then(|| {
        problem(
            format!("node {id} has lost its disk at {}", list(failed)),
            "its replicas are rebuilt on the other disks; a partition with no other complete copy is offline",
            format!("mend or mount it and restart the node, or give it up with `minikafka disk forget {id} PATH`"),
        )
    });
    context.report(Concern::DiskFailed, failed);
}

pub async fn keep_current(context: Arc<Context>) {
    let mut changes = context.log_dirs.changes.subscribe();
    loop {
        report(&context);
        // The other disks must know of one that failed. If none can be told now, the next write tells them.
        let _ = context.log_dirs.save().await;
        let _ = changes.changed().await;
    }
}
