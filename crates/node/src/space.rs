//! Watching the room on the disk, and keeping a little back.
//!
//! Deleting records takes a checkpoint, and so does need room. The reserve file is given up for that, and for the
//! metadata log, when something else has filled the disk.

use crate::context::Context;
use crate::findings::Concern;
use minikafka_log::Space;
use minikafka_metadata::health::problem;
use minikafka_runtime::{blocking, sleep_ms};
use std::io;
use std::sync::Arc;

const RESERVE_FILE: &str = "reserve";
const MAX_RESERVE_BYTES: u64 = 4 << 20;
const CHECK_MS: u64 = 250;

#[derive(Clone, Copy, PartialEq)]
enum FreeSpace {
    Enough,
    /// Too little for more records.
    Low,
    None,
}

fn reserve_bytes(context: &Context) -> u64 {
    (context.config.min_free_bytes / 16).min(MAX_RESERVE_BYTES)
}

fn measure(context: &Context) -> io::Result<FreeSpace> {
    let Space { total_bytes, free_bytes } = context.directory.disk.space(&context.directory.path)?;
    Ok(if free_bytes >= context.config.min_free_bytes.min(total_bytes / 4) {
        FreeSpace::Enough
    } else if free_bytes >= reserve_bytes(context) / 4 {
        FreeSpace::Low
    } else {
        FreeSpace::None
    })
}

fn release_reserve(context: &Context) -> io::Result<()> {
    context.directory.disk.remove(&context.directory.path.join(RESERVE_FILE))
}

fn fill_reserve(context: &Context) -> io::Result<()> {
    let file = context.directory.disk.open(&context.directory.path.join(RESERVE_FILE), true)?;
    // Not zeros, which a file system may store as a hole or compress away.
    let block: Vec<u8> = (0..1 << 10).flat_map(|_| minikafka_runtime::random().to_le_bytes()).collect();
    for position in (file.size()?..reserve_bytes(context)).step_by(block.len()) {
        file.write_at(position, &block)?;
    }
    Ok(())
}

/// Lets a node start on a full disk.
pub async fn make_room_to_start(context: &Arc<Context>) {
    let context = context.clone();
    let checked = blocking(move || {
        let room = measure(&context)?;
        context.set_disk_full(room != FreeSpace::Enough);
        if room == FreeSpace::None { release_reserve(&context) } else { Ok(()) }
    });
    // The error comes again, with more to say, from whatever is opened next.
    let _ = checked.await;
}

pub async fn watch(context: Arc<Context>) {
    let mut holds_reserve = None;
    loop {
        sleep_ms(CHECK_MS).await;
        let Ok(room) = measure(&context) else { continue };
        let wants_reserve = room == FreeSpace::Enough;
        if room != FreeSpace::Low && holds_reserve != Some(wants_reserve) {
            let own = context.clone();
            let changed = blocking(move || if wants_reserve { fill_reserve(&own) } else { release_reserve(&own) });
            holds_reserve = changed.await.is_ok().then_some(wants_reserve);
        }
        context.set_disk_full(room != FreeSpace::Enough);
        let finding = (room != FreeSpace::Enough).then(|| {
            problem(
                format!(
                    "the disk of node {} is nearly full, at {}",
                    context.config.id,
                    context.directory.path.display()
                ),
                "it stores no more records, so its partitions lose a replica or take no writes",
                "free some space there, lower a topic's retention, or run `minikafka topic trim`".into(),
            )
        });
        context.report(Concern::DiskFull, finding);
    }
}
