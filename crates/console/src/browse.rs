//! Looking through the partitions of a topic for one page of records, within a budget.

use crate::payload::Payload;
use futures::StreamExt;
use minikafka_runtime::now_ms;
use minikafka_survey::ask;
use minikafka_types::api::{FetchRequest, Record};
use minikafka_types::{Error, Millis, rpc::Calls};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;

pub const RECORDS_PER_PAGE: usize = 50;
const SCAN_MS: Millis = 1500;
const FETCH_MS: Millis = 1000;
const PARTITIONS_AT_ONCE: usize = 4;
const MAX_HEADERS: usize = 50;
const SMALL_FIELD_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Oldest,
    Newest,
}

pub struct Search<'a> {
    pub topic: &'a str,
    /// The whole key, unless it is empty.
    pub key: &'a str,
    /// In the key, the value or a header, in any case of ASCII letters.
    pub text: &'a str,
    pub keep: Keep,
    pub count: usize,
    pub value_bytes: usize,
}

pub struct Shown {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    /// The latest timestamp so far in its partition, by which partitions can be merged and each stay in order.
    rank: i64,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<(Payload, Option<Payload>)>,
    pub more_headers: usize,
}

#[derive(Default)]
pub struct Found {
    /// The oldest first.
    pub records: Vec<Shown>,
    /// By partition: what is left for the next page.
    pub rest: BTreeMap<i32, Range<i64>>,
    pub looked_at: usize,
    /// Some matches were dropped in favour of newer ones.
    pub has_skipped: bool,
    pub failure: Option<Error>,
}

impl Search<'_> {
    pub fn is_filtered(&self) -> bool {
        !self.key.is_empty() || !self.text.is_empty()
    }

    fn matches(&self, record: &Record) -> bool {
        let text = self.text.as_bytes();
        let has_text = |field: &[u8]| field.windows(text.len()).any(|window| window.eq_ignore_ascii_case(text));
        let headers = record.headers.iter().flat_map(|header| [Some(header.key.as_bytes()), header.value.as_deref()]);
        let mut fields = [record.key.as_deref(), record.value.as_deref()].into_iter().chain(headers).flatten();
        (self.key.is_empty() || record.key.as_deref() == Some(self.key.as_bytes()))
            && (text.is_empty() || fields.any(has_text))
    }

    fn shown(&self, partition: i32, rank: i64, record: &Record) -> Shown {
        let small = |data: &[u8]| Payload::new(data, SMALL_FIELD_BYTES);
        let headers = record.headers.iter().take(MAX_HEADERS);
        Shown {
            partition,
            offset: record.offset,
            timestamp: record.timestamp.unwrap_or(-1),
            rank,
            key: record.key.as_deref().map(small),
            value: record.value.as_deref().map(|value| Payload::new(value, self.value_bytes)),
            headers: headers.map(|header| (small(header.key.as_bytes()), header.value.as_deref().map(small))).collect(),
            more_headers: record.headers.len().saturating_sub(MAX_HEADERS),
        }
    }

    /// Keeps one page of all that was found. What comes after it is left for the next.
    fn merge(&self, found: &mut Found, more: Vec<Shown>) {
        found.records.extend(more);
        found.records.sort_by_key(|record| (record.rank, record.partition, record.offset));
        let excess = found.records.len().saturating_sub(self.count);
        if self.keep == Keep::Newest {
            found.has_skipped |= found.records.drain(..excess).count() > 0;
            return;
        }
        for record in found.records.split_off(found.records.len() - excess) {
            found.rest.entry(record.partition).and_modify(|rest| rest.start = rest.start.min(record.offset));
        }
    }

    async fn scan(
        &self,
        calls: &impl Calls,
        partition: i32,
        mut offsets: Range<i64>,
        deadline: Millis,
        found: &Mutex<Found>,
    ) {
        let mut rank = i64::MIN;
        let mut max_bytes = 32 << 10;
        while !offsets.is_empty() && now_ms() < deadline {
            let request = FetchRequest {
                topic: self.topic.into(),
                partition,
                offset: offsets.start,
                max_bytes,
                ..Default::default()
            };
            max_bytes = (4 * max_bytes).min(1 << 20);
            let fetched = match ask(calls, request, FETCH_MS).await {
                Ok(fetched) if fetched.next_offset > offsets.start => fetched,
                Ok(_) => return,
                Err(error) => return found.lock().failure = Some(error),
            };
            let records = &fetched.records[..fetched.records.partition_point(|record| record.offset < offsets.end)];
            let ranked = records.iter().map(|record| {
                rank = rank.max(record.timestamp.unwrap_or(-1));
                (rank, record)
            });
            let matching = Vec::from_iter(ranked.filter(|(_, record)| self.matches(record)));
            // One more than a page, which marks where the next begins.
            let wanted = matching.len().min(self.count + 1);
            let matching =
                if self.keep == Keep::Newest { &matching[matching.len() - wanted..] } else { &matching[..wanted] };
            let more = matching.iter().map(|(rank, record)| self.shown(partition, *rank, record)).collect();

            let found = &mut *found.lock();
            // Others may have pushed its records off the page meanwhile, and then its later ones must wait too.
            if found.rest[&partition].start < offsets.start {
                return;
            }
            offsets.start = fetched.next_offset.min(offsets.end);
            found.rest.insert(partition, offsets.clone());
            found.looked_at += records.len();
            self.merge(found, more);
            if found.rest[&partition].start < offsets.start {
                return;
            }
        }
    }

    pub async fn run(&self, calls: &impl Calls, offsets: BTreeMap<i32, Range<i64>>) -> Found {
        let deadline = now_ms() + SCAN_MS;
        let found = Mutex::new(Found { rest: offsets.clone(), ..Found::default() });
        let scans = Vec::from_iter(
            offsets.into_iter().map(|(partition, offsets)| self.scan(calls, partition, offsets, deadline, &found)),
        );
        futures::stream::iter(scans).buffer_unordered(PARTITIONS_AT_ONCE).count().await;
        found.into_inner()
    }
}
