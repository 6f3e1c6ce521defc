//! Watching the room on a disk, and keeping a little back.
//!
//! Deleting records takes a checkpoint, and so does need room. The reserve file is given up for that, and for the
//! metadata log, when something else has filled the disk.

use crate::context::Context;
use crate::log_dirs::{LogDir, PROPERTIES_FILE};
use minikafka_log::{Fault, Space};
use minikafka_runtime::{DiskAccess, within};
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

/// It waits for the disk.
fn probe(dir: &LogDir, has_others: bool) -> Result<Space, Fault> {
    // What is written to a path whose disk was unmounted would land on another.
    if has_others && let Err(cause) = dir.disk.open(&dir.path.join(PROPERTIES_FILE), false) {
        let is_gone = cause.kind() == io::ErrorKind::NotFound;
        return Err(if is_gone {
            Fault::Io(io::Error::other(format!("its {PROPERTIES_FILE} is gone")))
        } else {
            cause.into()
        });
    }
    Ok(dir.disk.space(&dir.path)?)
}

async fn measure(context: &Context, dir: &Arc<LogDir>) -> Option<FreeSpace> {
    let own = dir.clone();
    let has_others = context.can_spare(dir);
    let space = match dir.run(DiskAccess::Create, move || probe(&own, has_others)).await {
        Ok(space) => space,
        Err(Fault::Io(cause)) if has_others => {
            context.fail_disk(dir, cause.to_string());
            return None;
        }
        Err(_) => return None,
    };
    *dir.space.lock() = Some(space);
    let room = if space.free_bytes >= context.config.min_free_bytes.min(space.total_bytes / 4) {
        FreeSpace::Enough
    } else if space.free_bytes >= reserve_bytes(context) / 4 {
        FreeSpace::Low
    } else {
        FreeSpace::None
    };
    context.set_disk_full(dir, room != FreeSpace::Enough);
    Some(room)
}

/// It waits for the disk.
fn size_reserve(dir: &LogDir, bytes: u64) -> io::Result<()> {
    let path = dir.path.join(RESERVE_FILE);
    if bytes == 0 {
        return dir.disk.remove(&path);
    }
    let file = dir.disk.open(&path, true)?;
    // Not zeros, which a file system may store as a hole or compress away.
    let block: Vec<u8> = (0..1 << 10).flat_map(|_| minikafka_runtime::random().to_le_bytes()).collect();
    (file.size()?..bytes).step_by(block.len()).try_for_each(|position| file.write_at(position, &block))
}

async fn set_reserve(dir: &Arc<LogDir>, bytes: u64) -> Result<(), Fault> {
    let own = dir.clone();
    dir.run(DiskAccess::Write, move || Ok(size_reserve(&own, bytes)?)).await
}

/// Lets a node start on a full disk.
pub async fn make_room_to_start(context: &Context) {
    for dir in context.log_dirs.working() {
        if measure(context, &dir).await == Some(FreeSpace::None) {
            // The error comes again, with more to say, from whatever is opened next.
            let _ = set_reserve(&dir, 0).await;
        }
    }
}

pub async fn watch(context: Arc<Context>, dir: Arc<LogDir>) {
    let mut held_bytes = None;
    let mut changes = context.log_dirs.changes.subscribe();
    while !dir.has_failed() {
        // The controller may need the reserve in order to take the disk out of service.
        let had_room = !dir.is_full.get();
        let has_filled = async { drop(changes.wait_for(|()| had_room && dir.is_full.get()).await) };
        within(CHECK_MS, has_filled).await;
        let wanted_bytes = match measure(&context, &dir).await {
            Some(FreeSpace::Enough) => reserve_bytes(&context),
            Some(FreeSpace::None) => 0,
            Some(FreeSpace::Low) | None => continue,
        };
        if held_bytes != Some(wanted_bytes) {
            held_bytes = set_reserve(&dir, wanted_bytes).await.is_ok().then_some(wanted_bytes);
        }
    }
}
