use super::consume::record_json;
use crate::{args::Common, output::line};
use anyhow::{Context, Result, ensure};
use minikafka_types::batch::{HEADER_BYTES, Header};
use minikafka_types::{records, text::printable};
use serde_json::{Map, json};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

/// Look into a node's files
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka log dump minikafka-data/orders-0")]
pub enum Command {
    /// Check and print the batches of a partition directory or one segment. Needs no cluster
    #[command(after_help = "Example:\n  minikafka log dump minikafka-data/orders-0 --records")]
    Dump {
        dir: PathBuf,
        /// Print the records too
        #[arg(long)]
        records: bool,
    },
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        let Self::Dump { dir, records } = self;
        let mut segments = vec![dir.clone()];
        if !dir.is_file() {
            let entries = std::fs::read_dir(&dir).with_context(|| format!("cannot read {}", dir.display()))?;
            segments = entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| path.extension().is_some_and(|kind| kind == "log"))
                .collect();
            segments.sort();
        }
        ensure!(
            !segments.is_empty(),
            "{} holds no segments; name a partition's directory, such as LOG_DIRS/orders-0",
            dir.display()
        );
        segments.iter().try_for_each(|path| dump(path, records, common.json))
    }
}

fn dump(path: &Path, with_records: bool, as_json: bool) -> Result<()> {
    let mut file =
        BufReader::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
    let (name, mut position) = (path.file_name().unwrap_or_default().to_string_lossy(), 0);
    loop {
        let mut batch = Vec::new();
        if file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut batch)? == 0 {
            return Ok(());
        }
        let place = || format!("{} is damaged at byte {position}", path.display());
        file.by_ref()
            .take((Header::parse(&batch).with_context(place)?.bytes - HEADER_BYTES) as u64)
            .read_to_end(&mut batch)?;
        let header = Header::verify(&batch).with_context(place)?;
        let Header { base_offset, count, bytes, leader_epoch, producer_id, base_sequence, max_timestamp, .. } = header;
        let (last, codec) = (header.end_offset() - 1, header.compression().with_context(place)?.name());
        line(match as_json {
            true => json!({
                "segment": name, "position": position, "base_offset": base_offset, "last_offset": last, "count": count, "bytes": bytes,
                "leader_epoch": leader_epoch, "codec": codec, "producer_id": producer_id, "sequence": base_sequence, "max_timestamp": max_timestamp,
            })
            .to_string(),
            false => printable(&format!(
                "{name} at {position}: offsets {base_offset}-{last}, {count} records, {bytes} bytes, epoch {leader_epoch}, codec {codec}, producer {producer_id}, sequence {base_sequence}"
            )),
        })?;
        for record in
            if with_records { records::decode(&header, &batch.into(), 0).with_context(place)? } else { Vec::new() }
        {
            let json = record_json(Map::new(), &record).to_string();
            line(if as_json { json } else { format!("  {}", printable(&json)) })?;
        }
        position += bytes;
    }
}
