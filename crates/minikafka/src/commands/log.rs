use crate::json::tools as json;
use crate::output::json_line;
use crate::stored_log::{Stored, StoredLog};
use crate::{args::Common, output::line, output::note, stored_json, stored_metadata};
use anyhow::{Context, Result, ensure};
use minikafka_client::api::DescribeSettingsRequest;
use minikafka_client::{Client, api::Seek};
use minikafka_inspect::records::record_json;
use minikafka_log::STRAY_NOTE;
use minikafka_record::batch::Header;
use minikafka_record::control::{Aborted, Marker};
use minikafka_record::records;
use minikafka_replica::DerivedState;
use minikafka_types::Offset;
use minikafka_types::internal::AbortedRange;
use minikafka_types::text::printable;
use minikafka_types::transaction::Outcome;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

/// Records of a restore that may be unacknowledged.
const RESTORE_WINDOW: usize = 10_000;

/// Look into a node's files, and put their records back
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka log dump minikafka-data/orders-0")]
pub enum Command {
    /// Check and print the batches of a partition directory or one segment, or the metadata log. Needs no cluster
    #[command(after_help = "Example:\n  minikafka log dump minikafka-data/orders-0 --records")]
    Dump {
        dir: PathBuf,
        /// Print the records too
        #[arg(long)]
        records: bool,
    },
    /// Write the records of partition directories that no node is using into topics, as new records
    #[command(after_help = "Example:\n  minikafka log restore minikafka-data/*.stray")]
    Restore {
        #[arg(required = true)]
        dirs: Vec<PathBuf>,
        /// Instead of the topic that each belonged to
        #[arg(long)]
        topic: Option<String>,
        /// Also write to a partition that holds records already
        #[arg(long)]
        append: bool,
    },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Dump { dir, records } => dump(&dir, records, common.json),
            Self::Restore { dirs, topic, append } => {
                let client = common.connect().await?;
                for dir in dirs {
                    let target = Target::of(&dir, topic.as_deref())?;
                    target.check_syncs(&client).await?;
                    if !append {
                        target.check_empty(&client).await?;
                    }
                    let count = restore(&client, &dir, &target).await?;
                    let Target { topic, partition } = target;
                    let text = format!("wrote {count} records from {} to {topic}/{partition}", dir.display());
                    let json = json::Restored { topic: &topic, partition, records: count };
                    crate::output::done(common.json, json, text)?;
                }
                Ok(())
            }
        }
    }
}

/// Where a restore writes.
struct Target {
    topic: String,
    partition: i32,
}

impl Target {
    fn of(dir: &Path, topic: Option<&str>) -> Result<Self> {
        let dir = dir.canonicalize().with_context(|| format!("cannot read {}", dir.display()))?;
        let own_name = || dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = std::fs::read_to_string(dir.join(STRAY_NOTE)).unwrap_or_else(|_| own_name());
        let parts = name.trim().rsplit_once('-').and_then(|(topic, index)| Some((topic, index.parse().ok()?)));
        let (former_topic, partition) = parts
            .with_context(|| format!("{} does not say which partition it was: rename it to TOPIC-N", dir.display()))?;
        Ok(Self { topic: topic.unwrap_or(former_topic).into(), partition })
    }

    /// People delete the directory once its restore has returned.
    async fn check_syncs(&self, client: &Client) -> Result<()> {
        let topic = &self.topic;
        let request = DescribeSettingsRequest { topic: topic.clone(), ..Default::default() };
        let settings = client.call(request).await?.settings;
        let opts_out = settings.iter().any(|setting| setting.name == "flush.messages" && setting.value != "1");
        ensure!(
            !opts_out,
            "{topic} does not sync every write, so a power cut could take the restored records: \
             run `minikafka topic alter {topic} -c flush.messages=1` first"
        );
        Ok(())
    }

    async fn check_empty(&self, client: &Client) -> Result<()> {
        let Self { topic, partition } = self;
        let end = client.offsets(topic, &[*partition], Seek::End, 0).await?;
        ensure!(end == [0], "{topic}/{partition} is not empty; --append writes after what it holds");
        Ok(())
    }
}

/// The transactions in a directory that did not commit there. It reads as far as it can.
fn uncommitted(dir: &Path) -> Result<Aborted> {
    let mut state = DerivedState::default();
    let mut ranges = Vec::new();
    let mut log = StoredLog::open(dir)?;
    while let Ok(Some(Stored { header, batch, .. })) = log.next_batch() {
        ranges.extend(state.observe(&header, &batch, 0));
        state.transactions.settle(Offset::MAX);
    }
    for open in state.transactions.open() {
        let (producer_id, first_offset) = (open.producer.id, open.first_offset);
        note(format!(
            "warning: leaving out the transaction of producer {producer_id} from offset {first_offset}, which has no end"
        ));
        ranges.push(AbortedRange { producer_id, first_offset, marker_offset: Offset::MAX });
    }
    Ok(Aborted::new(&ranges))
}

/// Returns the number of records.
async fn restore(client: &Client, dir: &Path, target: &Target) -> Result<u64> {
    let producer = client.producer(&target.topic, Default::default()).await?;
    let start = minikafka_log::stored_start(&minikafka_log::OsDisk, dir)?;
    let uncommitted = uncommitted(dir)?;
    let mut unacknowledged = VecDeque::new();
    let mut count = 0;
    let sent = async {
        let mut log = StoredLog::open(dir)?;
        while let Some(Stored { header, batch, place }) = log.next_batch()? {
            if header.is_control() || uncommitted.covers(&header) {
                continue;
            }
            for record in records::decode(&header, &batch, start).with_context(|| place.damage())? {
                unacknowledged.push_back(producer.send_to(target.partition, record).await?);
                count += 1;
                if unacknowledged.len() > RESTORE_WINDOW
                    && let Some(oldest) = unacknowledged.pop_front()
                {
                    oldest.await?;
                }
            }
        }
        anyhow::Ok(())
    };
    let sent = sent.await;
    // What lies before a damaged batch is restored all the same.
    for delivery in unacknowledged {
        delivery.await?;
    }
    sent.map(|()| count).with_context(|| format!("stopped after {count} records"))
}

fn print_entry(entry: &serde_json::Value, indent: &str, as_json: bool) -> std::io::Result<()> {
    if as_json { json_line(entry) } else { line(format!("{indent}{}", printable(&entry.to_string()))) }
}

fn dump(path: &Path, with_records: bool, as_json: bool) -> Result<()> {
    if let Some(entries) = stored_metadata::journal_lines(path)? {
        return Ok(entries.iter().try_for_each(|entry| print_entry(entry, "", as_json))?);
    }
    let mut log = StoredLog::open(path)?;
    let dir = if path.is_file() { &path.canonicalize()?.with_file_name("") } else { path };
    let topic = Target::of(dir, None).map(|target| target.topic).unwrap_or_default();
    while let Some(Stored { header, batch, place }) = log.next_batch()? {
        let name = place.path.file_name().unwrap_or_default().to_string_lossy();
        let position = place.position;
        let place = || place.damage();
        let Header { base_offset, count, bytes, leader_epoch, producer_id, base_sequence, max_timestamp, .. } = header;
        let last = header.end_offset() - 1;
        let codec = header.compression().with_context(place)?.name();
        let transaction = match Marker::parse(&header, &batch).map(|marker| marker.outcome) {
            Some(Outcome::Commit) => Some("commit"),
            Some(Outcome::Abort) => Some("abort"),
            None => header.is_transactional().then_some("records"),
        };
        let part = transaction.map(|part| format!(", a transaction's {part}")).unwrap_or_default();
        if as_json {
            json_line(json::Batch {
                segment: &name,
                position,
                base_offset: base_offset.0,
                last_offset: last.0,
                count,
                bytes,
                leader_epoch: leader_epoch.0,
                codec,
                producer_id,
                sequence: base_sequence,
                max_timestamp,
                transaction,
            })?;
        } else {
            line(printable(&format!(
                "{name} at {position}: offsets {base_offset}-{last}, {count} records, {bytes} bytes, epoch {leader_epoch}, codec {codec}, producer {producer_id}, sequence {base_sequence}{part}"
            )))?;
        }
        for record in if with_records && !header.is_control() {
            records::decode(&header, &batch, Offset::ZERO).with_context(place)?
        } else {
            Vec::new()
        } {
            // A user's topic from before transactions can have a coordinator's name.
            if let Ok(Some(decoded)) = stored_json::coordinator_record(&topic, &record) {
                print_entry(&decoded, "  ", as_json)?;
                continue;
            }
            let json = record_json::describe(Default::default(), &record).to_string();
            line(if as_json { json } else { format!("  {}", printable(&json)) })?;
        }
    }
    Ok(())
}
