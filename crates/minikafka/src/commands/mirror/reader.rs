//! The committed records of one partition, at a mirror's source or in its copy.

use anyhow::{Result, ensure};
use minikafka_client::{Client, api::*};
use minikafka_record::{batch, records};
use minikafka_types::Offset;
use std::collections::VecDeque;
use std::ops::Range;

/// A new leader may answer with nothing for a moment.
const MAX_EMPTY_ANSWERS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source,
    Copy,
}

#[derive(Clone, Copy)]
pub struct Partition<'a> {
    pub client: &'a Client,
    pub mirror: &'a str,
    pub topic: &'a str,
    pub index: i32,
}

pub struct Reader<'a> {
    partition: Partition<'a>,
    side: Side,
    unread: Range<i64>,
    ready: VecDeque<Record>,
}

impl<'a> Partition<'a> {
    /// Without an offset, only its bounds.
    pub async fn at_source(self, offset: Option<i64>) -> minikafka_client::Result<ReadMirrorSourceResponse> {
        self.client
            .call(ReadMirrorSourceRequest {
                name: self.mirror.into(),
                topic: self.topic.into(),
                partition: self.index,
                offset,
            })
            .await
    }

    pub fn read(self, side: Side, offsets: Range<i64>) -> Reader<'a> {
        Reader { partition: self, side, unread: offsets, ready: VecDeque::new() }
    }
}

impl Reader<'_> {
    async fn fetch(&mut self) -> Result<()> {
        let Partition { client, topic, index, .. } = self.partition;
        let offset = self.unread.start;
        let batches = match self.side {
            Side::Source => self.partition.at_source(Some(offset)).await?.batches,
            Side::Copy => {
                let request = FetchRequest {
                    topic: topic.into(),
                    partition: index,
                    offset,
                    max_wait_ms: 500,
                    raw: true,
                    ..Default::default()
                };
                client.call(request).await?.batches
            }
        };
        for batch in batch::split(batches) {
            let (header, batch) = batch?;
            let records = records::decode(&header, &batch, Offset(self.unread.start))?;
            self.ready.extend(records.into_iter().filter(|record| record.offset < self.unread.end));
            self.unread.start = self.unread.start.max(header.end_offset().0);
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Record>> {
        let mut empty_answers = 0;
        while self.ready.is_empty() && !self.unread.is_empty() {
            let offset = self.unread.start;
            self.fetch().await?;
            empty_answers = if self.unread.start == offset { empty_answers + 1 } else { 0 };
            let Partition { topic, index, .. } = self.partition;
            ensure!(empty_answers < MAX_EMPTY_ANSWERS, "{topic}/{index} gives nothing at offset {offset}");
        }
        Ok(self.ready.pop_front())
    }
}
