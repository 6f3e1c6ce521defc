//! Noting on disk what a later run, or a recovery, must know of the metadata.

use crate::context::Context;
use minikafka_metadata::{Image, TopicChange};
use minikafka_runtime::{Task, sleep_ms, spawn, within};
use minikafka_types::Millis;
use std::sync::Arc;

/// Keeps the syncs out of the way of the failover that has changed the metadata.
const DELAY_MS: Millis = 500;
const IMAGE_DELAY_MS: Millis = 1000;
const URGENT_IMAGE_DELAY_MS: Millis = 50;
/// A node that has seen its quorum end notes this often that it is still there to see it return.
const WATCH_MS: Millis = 10_000;
/// Each so many add a millisecond to the delays of an image.
const PARTITIONS_PER_MS: usize = 20;

pub fn spawn_tasks(context: &Arc<Context>) -> [Task; 3] {
    [spawn(note_changes(context.clone())), spawn(keep_images(context.clone())), spawn(note_endings(context.clone()))]
}

async fn note_changes(context: Arc<Context>) {
    let mut received = context.received.subscribe();
    while received.changed().await.is_ok() {
        // A node that restarts without them may never find the voters.
        if received.borrow().voters == context.log_dirs.voters() {
            sleep_ms(DELAY_MS).await;
        }
        received.mark_unchanged();
        note(&context).await;
    }
}

/// A recovery from `kept` would set new partitions aside, and might not find a new broker.
fn has_grown(image: &Image, kept: &Image) -> bool {
    let is_new = |change: &TopicChange| change.before.is_none();
    image.tally.partitions > kept.tally.partitions
        || image.brokers.keys().ne(kept.brokers.keys())
        || image.topics_changed_since(kept).iter().any(is_new)
}

async fn keep_images(context: Arc<Context>) {
    let mut received = context.received.subscribe();
    while received.changed().await.is_ok() {
        let kept = context.log_dirs.kept();
        sleep_ms(URGENT_IMAGE_DELAY_MS + (kept.tally.partitions / PARTITIONS_PER_MS) as Millis).await;
        let is_urgent = async { drop(received.wait_for(|image| has_grown(image, &kept)).await) };
        within(IMAGE_DELAY_MS, is_urgent).await;
        received.mark_unchanged();
        if !keep_image(&context).await {
            sleep_ms(IMAGE_DELAY_MS).await;
            received.mark_changed();
        }
    }
}

async fn note_endings(context: Arc<Context>) {
    let mut ending = context.ending.subscribe();
    loop {
        let is_watching = ending.borrow().is_some();
        let _ = if is_watching { within(WATCH_MS, ending.changed()).await } else { Some(ending.changed().await) };
        remember(&context).await;
    }
}

async fn note(context: &Context) {
    let image = context.received.borrow().clone();
    let ending = context.ending.borrow().clone();
    if let Err(cause) = context.log_dirs.remember(&image, ending.as_ref()).await {
        tracing::warn!("cannot update meta.properties: {cause}");
    }
}

/// Says whether it is stored.
async fn keep_image(context: &Context) -> bool {
    let image = context.received.borrow().clone();
    let outcome = context.log_dirs.keep(image).await;
    outcome.inspect_err(|cause| tracing::debug!("cannot keep the metadata: {cause}")).is_ok()
}

/// All of it, now.
pub async fn remember(context: &Context) {
    futures::join!(note(context), keep_image(context));
}
