//! Reading the metadata in a node's directory without the node, and without changing it.

use crate::stored_json;
use anyhow::{Context, Result};
use minikafka_log::OsDisk;
use minikafka_metadata::Image;
use minikafka_node::{METADATA_DIR, read_kept_image};
use minikafka_quorum::Journaled;
use minikafka_types::internal::raft_entry::Payload;
use prost::Message;
use serde_json::{Value, json};
use std::path::Path;

/// That of its voter's log, or the copy that it has kept, whichever is newer.
pub fn newest_image(dir: &Path) -> Result<Image> {
    let journaled = Journaled::read(&OsDisk, &dir.join(METADATA_DIR))?;
    let logged = journaled.as_ref().map(Journaled::newest_image).transpose()?;
    let found = logged.into_iter().chain(read_kept_image(&OsDisk, dir)?).filter(|image| image.version > 0);
    found
        .max_by_key(Image::rank)
        .with_context(|| format!("{} holds no metadata; name a path of log.dirs", dir.display()))
}

/// The vote, the snapshot and each entry. Absent unless `path` is a voter's journal, or its directory.
pub fn journal_lines(path: &Path) -> Result<Option<Vec<Value>>> {
    let dir = if path.ends_with("journal") { path.parent().unwrap_or(path) } else { path };
    let journaled = if path.is_dir() || dir != path { Journaled::read(&OsDisk, dir)? } else { None };
    let Some(Journaled { vote, snapshot, entries }) = journaled else { return Ok(None) };
    let mut lines = Vec::new();
    if let Some(vote) = vote {
        lines.push(json!({ "vote": stored_json::message("RaftVote", &vote.encode_to_vec())? }));
    }
    if let Some(snapshot) = snapshot {
        let last = snapshot.last.unwrap_or_default();
        lines.push(json!({ "index": last.index, "term": last.term, "snapshot": stored_json::image(&snapshot.image)? }));
    }
    for entry in entries {
        let id = entry.id.unwrap_or_default();
        let mut line = json!({ "index": id.index, "term": id.term });
        match entry.payload {
            Some(Payload::Batch(batch)) => line["batch"] = stored_json::batch(&batch)?,
            Some(Payload::Membership(voters)) => {
                line["membership"] = stored_json::message("RaftMembership", &voters.encode_to_vec())?
            }
            None => {}
        }
        lines.push(line);
    }
    Ok(Some(lines))
}
