//! Writing what a share group has given up to its dead-letter topic (KIP-1191). A failover can repeat a letter.

use super::Shares;
use crate::{caller::Caller, produce::Enlisting, produce::Write};
use minikafka_groups::share::DeadLetters;
use minikafka_metadata::group_config::{COPIES_DEAD_RECORDS, DEAD_LETTER_TOPIC};
use minikafka_record::records::Builder;
use minikafka_runtime::sleep_ms;
use minikafka_types::api::*;
use minikafka_types::internal::Death;
use minikafka_types::text::printable;
use minikafka_types::{Code, Millis, Result, ensure};
use std::sync::Arc;

const LOOK_MS: Millis = 500;
const SPANS_AT_ONCE: usize = 64;
const WRITE_MS: u32 = 5000;
const ENABLE: &str = "errors.deadletterqueue.group.enable";

fn letter(dead: &DeadLetters, offset: i64, original: Option<Record>) -> Record {
    let cause =
        if dead.death == Death::Rejected { "a member rejected it" } else { "it reached share.delivery.count.limit" };
    let facts = [
        ("topic", dead.topic.clone()),
        ("partition", dead.key.index.to_string()),
        ("offset", offset.to_string()),
        ("group", dead.group.clone()),
        ("delivery.count", dead.records.count.to_string()),
        ("message", cause.into()),
    ];
    let mut letter = Record { timestamp: None, offset: 0, ..original.unwrap_or_default() };
    letter.headers.extend(facts.map(|(name, value)| Header::new(format!("__dlq.errors.{name}"), Some(value.into()))));
    letter
}

impl Shares {
    pub(crate) async fn deliver_dead_letters(self: Arc<Self>) {
        loop {
            sleep_ms(LOOK_MS).await;
            while self.bury_some().await {}
        }
    }

    async fn bury_some(&self) -> bool {
        let Ok(coordinators) = self.groups.coordinators() else { return false };
        let mut has_buried = false;
        for (_, shard) in Vec::from_iter(coordinators.loaded()) {
            let due =
                shard.peek(|groups| Vec::from_iter(groups.dead_letters().take(SPANS_AT_ONCE))).unwrap_or_default();
            if due.is_empty() || shard.committed().await.is_err() {
                continue;
            }
            for dead in due {
                match Box::pin(self.write_letters(&dead)).await {
                    Err(error) if error.code.is_retriable() => break,
                    // As in Kafka, the queue goes on. The records are still in their own topic.
                    Err(error) => {
                        let DeadLetters { group, topic, key, records, .. } = &dead;
                        let what =
                            format!("{topic}/{} from offset {} for group {group:?}", key.index, records.first_offset);
                        tracing::warn!("wrote no dead letters of {}: {}", printable(&what), printable(&error.message));
                    }
                    Ok(()) => {}
                }
                has_buried |= shard.run_ahead(|groups, now| groups.bury(&dead, now)).is_ok();
            }
        }
        has_buried
    }

    /// A topic must ask for dead letters, since they are written with nobody's ACLs.
    async fn open_letter_box(&self, name: &str) -> Result<()> {
        let prefix = &self.context.config.dead_letter_prefix;
        ensure!(!name.is_empty(), InvalidConfig, "the group no longer has a dead-letter topic");
        ensure!(
            name.starts_with(prefix),
            InvalidConfig,
            "{name} lacks errors.deadletterqueue.topic.name.prefix, {prefix}"
        );
        if self.context.image().topic(name).is_err() {
            ensure!(self.context.config.creates_dead_letter_topics, InvalidConfig, "topic {name} does not exist");
            let configs = [(ENABLE.into(), "true".into())].into();
            let request = CreateTopicRequest { name: name.into(), configs, ..Default::default() };
            match self.forwarder.ask_controller(&Caller::node(), request.into()).await {
                Err(error) if error.code != Code::TopicAlreadyExists => return Err(error),
                _ => {}
            }
        }
        let image = self.context.image();
        let is_open = self.context.config.of_topic(&image, image.topic(name)?).takes_dead_letters;
        ensure!(is_open, InvalidConfig, "topic {name} does not have {ENABLE}=true");
        Ok(())
    }

    /// The records from `offset` on, as far as one fetch goes. Retention may have taken them.
    async fn originals(&self, dead: &DeadLetters, offset: i64) -> Result<FetchResponse> {
        let topic = dead.topic.clone();
        let isolation = Isolation::Uncommitted.into();
        let fetch =
            FetchRequest { topic, partition: dead.key.index, offset, isolation, max_bytes: 1, ..Default::default() };
        match self.fetch.fetch_anywhere(&Caller::node(), fetch).await {
            Err(error) if !error.code.is_retriable() || self.context.image().partition(dead.key).is_none() => {
                Ok(FetchResponse { next_offset: offset + 1, ..Default::default() })
            }
            fetched => fetched,
        }
    }

    async fn write_letters(&self, dead: &DeadLetters) -> Result<()> {
        let image = self.context.image();
        let config = self.context.config.of_group(&image, &dead.group);
        let name = config.text(&DEAD_LETTER_TOPIC);
        self.open_letter_box(name).await?;
        let current = self.context.image();
        let topic = current.topic(name)?;
        let max_bytes = self.context.config.of_topic(&current, topic).intake.max_batch_bytes;
        let write = async |records| {
            let partition = Some(dead.key.index % topic.partitions.len() as i32);
            let request =
                ProduceRequest { topic: name.into(), partition, records, timeout_ms: WRITE_MS, ..Default::default() };
            self.produce.begin(&Caller::node(), Write::new(request), Enlisting::IfNeeded).await?.finish().await
        };
        let mut fetched = FetchResponse::default();
        let mut letters = Vec::new();
        let mut bytes = 0;
        for offset in dead.records.first_offset..dead.records.end_offset {
            if config.flag(&COPIES_DEAD_RECORDS) && offset >= fetched.next_offset {
                fetched = self.originals(dead, offset).await?;
                ensure!(
                    fetched.next_offset > offset,
                    OffsetNotAvailable,
                    "the new leader does not show the record yet"
                );
            }
            let place = fetched.records.binary_search_by_key(&offset, |record| record.offset);
            let copy = letter(dead, offset, place.ok().map(|place| fetched.records[place].clone()));
            let size = |letter: &Record| Builder::size_bound(letter) + minikafka_record::batch::HEADER_BYTES;
            let letter = if size(&copy) <= max_bytes { copy } else { letter(dead, offset, None) };
            bytes += size(&letter);
            if bytes > max_bytes && !letters.is_empty() {
                write(std::mem::take(&mut letters)).await?;
                bytes = size(&letter);
            }
            letters.push(letter);
        }
        write(letters).await.map(drop)
    }
}
