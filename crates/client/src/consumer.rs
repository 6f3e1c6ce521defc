//! Reading partitions in order, from whichever brokers lead them or are nearer.

use crate::{Client, backoff::backoff_ms};
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use minikafka_record::batch::Header;
use minikafka_record::records;
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn};
use minikafka_types::api::*;
use minikafka_types::losses::rewound;
use minikafka_types::{Code, Error, Millis, Offset, Result, Start, ensure};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Poll;

const POLL_MS: Millis = 5000;
/// The leader may name the same follower again, until it learns what is wrong.
const FOLLOWER_FAILED_MS: Millis = 50;
const FETCH_BYTES: u32 = 4 << 20;

/// Settings of a [`Consumer`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConsumerOptions {
    /// One partition, instead of all that there are and will be.
    pub partition: Option<i32>,
    /// Further such partitions.
    pub partitions: Vec<i32>,
    /// Where to begin.
    pub start: Start,
    /// Finish before this offset.
    pub before: Option<i64>,
    /// Finish at what was the end when the consumer was made.
    pub stop_at_end: bool,
    /// Which records of transactions to read. Only those of committed ones.
    pub isolation: Isolation,
    /// Where this program runs. It reads from replicas on brokers with this `broker.rack`, if there are any.
    pub rack: String,
}

/// Consecutive records of one partition.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Fetched {
    pub partition: i32,
    pub records: Vec<Record>,
}

/// What one batch holds for the reader, which may be nothing.
pub(crate) struct Stretch {
    pub fetched: Fetched,
    pub next_offset: i64,
    /// The leader epoch in which it was fetched.
    pub as_of_epoch: i32,
}

/// Batches that have arrived.
struct Arrived {
    partition: i32,
    wanted: std::ops::Range<i64>,
    as_of_epoch: i32,
    batches: Bytes,
}

/// What to read of a partition.
pub(crate) struct Assignment {
    pub offsets: std::ops::Range<i64>,
    /// The leader epoch in which the offsets were right.
    pub as_of_epoch: i32,
    pub floating: bool,
}

/// A record and where it is from.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Consumed {
    pub partition: i32,
    pub record: Record,
}

/// Reads the committed records of one topic. It holds at most two answers from each broker in memory.
pub struct Consumer {
    client: Client,
    topic: String,
    topic_id: u64,
    isolation: Isolation,
    rack: String,
    /// How many partitions there were at the last look, if new ones are to be read too.
    follows_growth: Option<usize>,
    cursors: BTreeMap<i32, Cursor>,
    fetches: BTreeMap<String, Fetch>,
    stops_at_end: bool,
    ready: VecDeque<Arrived>,
    turn: usize,
}

struct Cursor {
    next: i64,
    end: i64,
    /// It has gone back for every loss up to this leader epoch.
    as_of_epoch: i32,
    /// It is to begin at the oldest record, wherever retention has moved that meanwhile.
    floating: bool,
    /// Since when its fetches fail, and how often.
    failing: Option<(Millis, u32)>,
    retry_at: Millis,
    /// The follower that its leader has named.
    preferred_replica: Option<i32>,
}

struct Fetch {
    /// Each partition with its leader epoch.
    partitions: Vec<(i32, i32)>,
    task: Task<Result<FetchBatchesResponse>>,
}

impl Client {
    /// A consumer of `topic`, which must exist.
    pub async fn consumer(&self, topic: &str, options: ConsumerOptions) -> Result<Consumer> {
        let info = self.track(topic).await?;
        let count = info.partitions.len();
        let chosen: BTreeSet<i32> = options.partitions.iter().copied().chain(options.partition).collect();
        let reads_all = chosen.is_empty();
        let partitions = if reads_all { Vec::from_iter(0..count as i32) } else { Vec::from_iter(chosen) };
        if let Some(missing) = partitions.iter().find(|partition| **partition as usize >= count) {
            return Err(Error::no_such_partition(topic, *missing, count));
        }
        let mut consumer = Consumer::unassigned(self, &info, &options);
        consumer.follows_growth = (reads_all && !options.stop_at_end && options.before.is_none()).then_some(count);
        for (partition, offsets) in partitions.iter().zip(self.ranges(topic, &partitions, &options).await?) {
            let as_of_epoch = info.partitions[*partition as usize].leader_epoch;
            consumer
                .assign(*partition, Assignment { offsets, as_of_epoch, floating: options.start == Start::Beginning });
        }
        Ok(consumer)
    }

    /// The offsets that `options` stand for in each of `partitions`.
    pub async fn ranges(
        &self,
        topic: &str,
        partitions: &[i32],
        options: &ConsumerOptions,
    ) -> Result<Vec<std::ops::Range<i64>>> {
        let needs_ends = options.stop_at_end || !matches!(options.start, Start::Beginning | Start::Offset(_));
        let ends = if needs_ends {
            self.offsets_for(options.isolation, topic, partitions, Seek::End, 0).await?
        } else {
            vec![i64::MAX; partitions.len()]
        };
        let (seek, timestamp) = if let Start::Time(at) = options.start { (Seek::Time, at) } else { (Seek::Start, 0) };
        let found = self.offsets_for(options.isolation, topic, partitions, seek, timestamp).await?;
        let ranges = partitions.iter().zip(found).zip(ends).map(|((partition, found), end)| {
            let next = match options.start {
                Start::Time(_) if found < 0 => end,
                Start::Beginning | Start::Time(_) => found,
                Start::End => end,
                Start::BeforeEnd(count) => end.saturating_sub_unsigned(count).max(found),
                Start::Offset(offset) => offset,
            };
            let ends_at = if needs_ends { format!(" and ends at {end}") } else { String::new() };
            let in_range = !matches!(options.start, Start::Offset(_)) || (found..=end).contains(&next);
            ensure!(
                in_range,
                OffsetOutOfRange,
                "offset {next} is out of range: {topic}/{partition} starts at {found}{ends_at}"
            );
            let end = options.before.unwrap_or(i64::MAX).min(if options.stop_at_end { end } else { i64::MAX });
            Ok(next..end)
        });
        ranges.collect()
    }
}

impl Consumer {
    pub(crate) fn unassigned(client: &Client, topic: &TopicInfo, options: &ConsumerOptions) -> Self {
        let (cursors, fetches, ready) = Default::default();
        Self {
            client: client.clone(),
            topic: topic.name.clone(),
            topic_id: topic.id,
            isolation: options.isolation,
            rack: options.rack.clone(),
            follows_growth: None,
            stops_at_end: options.stop_at_end,
            cursors,
            fetches,
            ready,
            turn: 0,
        }
    }

    pub(crate) fn assign(&mut self, partition: i32, assignment: Assignment) {
        let Assignment { offsets, as_of_epoch, floating } = assignment;
        if !offsets.is_empty() {
            self.cursors.insert(
                partition,
                Cursor {
                    next: offsets.start,
                    end: offsets.end,
                    as_of_epoch,
                    floating,
                    failing: None,
                    retry_at: 0,
                    preferred_replica: None,
                },
            );
        }
    }

    pub(crate) fn keep_only(&mut self, partitions: &BTreeSet<i32>) {
        self.cursors.retain(|partition, _| partitions.contains(partition));
        self.ready.retain(|arrived| partitions.contains(&arrived.partition));
        self.fetches
            .retain(|_, fetch| fetch.partitions.iter().all(|(partition, _)| self.cursors.contains_key(partition)));
    }

    /// The next records, or `None` once the options say to finish. Nothing is lost if the future is dropped.
    pub async fn next_batch(&mut self) -> Result<Option<Fetched>> {
        while let Some(Stretch { fetched, .. }) = self.next_stretch().await? {
            if !fetched.records.is_empty() {
                return Ok(Some(fetched));
            }
        }
        Ok(None)
    }

    pub(crate) async fn next_stretch(&mut self) -> Result<Option<Stretch>> {
        loop {
            if let Some(Arrived { partition, wanted, as_of_epoch, batches: data }) = self.ready.front_mut() {
                let header = Header::verify(data)?;
                let mut records = records::decode(&header, &data.split_to(header.bytes), Offset(wanted.start))?;
                records.truncate(records.partition_point(|record| record.offset < wanted.end));
                let next_offset = header.end_offset().0.min(wanted.end);
                let fetched = Fetched { partition: *partition, records };
                let stretch = Stretch { fetched, next_offset, as_of_epoch: *as_of_epoch };
                if data.is_empty() {
                    self.ready.pop_front();
                }
                return Ok(Some(stretch));
            }
            if self.cursors.is_empty() {
                return Ok(None);
            }
            self.fetch_more().await?;
        }
    }

    /// The records one by one.
    pub fn into_stream(self) -> BoxStream<'static, Result<Consumed>> {
        let batches = futures::stream::try_unfold(self, async |mut consumer| {
            Ok::<_, Error>(consumer.next_batch().await?.map(|next| (next, consumer)))
        });
        let each = |Fetched { partition, records }| {
            futures::stream::iter(records).map(move |record| Ok(Consumed { partition, record }))
        };
        batches.map_ok(each).try_flatten().boxed()
    }

    async fn fetch_more(&mut self) -> Result<()> {
        let mut known = self.client.cluster.known.subscribe();
        let retry_at = self.start_fetches()?;
        let finished = std::future::poll_fn(|context| {
            let poll = |(address, fetch): (&String, &mut Fetch)| match std::pin::Pin::new(&mut fetch.task).poll(context)
            {
                Poll::Ready(answer) => Some((address.clone(), answer)),
                Poll::Pending => None,
            };
            // From another broker each time, so that a fast one cannot starve the rest.
            let first = self.turn % self.fetches.len().max(1);
            let mut fetches: Vec<_> = self.fetches.iter_mut().collect();
            fetches.rotate_left(first);
            fetches.into_iter().find_map(poll).map_or(Poll::Pending, Poll::Ready)
        });
        let (address, answer) = tokio::select! {
            biased;
            finished = finished => finished,
            _ = known.changed() => return Ok(()),
            () = sleep_ms(retry_at.saturating_sub(now_ms())) => return Ok(()),
        };
        let asked = self.fetches.remove(&address).map(|fetch| fetch.partitions).unwrap_or_default();
        let failed =
            |error: Error| vec![PartitionBatches { error: Some(error.into()), ..Default::default() }; asked.len()];
        for (part, (partition, _)) in answer.map_or_else(failed, |answer| answer.partitions).into_iter().zip(&asked) {
            self.take_in(*partition, part)?;
        }
        // The next answer travels while the caller works through this one.
        self.turn += 1;
        self.start_fetches().map(drop)
    }

    fn take_in(&mut self, partition: i32, part: PartitionBatches) -> Result<()> {
        let Some(cursor) = self.cursors.get_mut(&partition) else { return Ok(()) };
        match Error::check(part.error) {
            // The leader has the last word.
            Err(_) if cursor.preferred_replica.take().is_some() => {
                cursor.retry_at = now_ms() + FOLLOWER_FAILED_MS;
                return Ok(());
            }
            Err(error)
                if error.code == Code::OffsetOutOfRange && cursor.floating && part.start_offset > cursor.next =>
            {
                cursor.next = part.start_offset
            }
            Err(error) => return cursor.fail(error, self.client.timeout_ms),
            Ok(()) => cursor.failing = None,
        }
        cursor.preferred_replica = part.preferred_replica.or(cursor.preferred_replica);
        if let Some(last) = minikafka_record::batch::headers(&part.batches).last() {
            let wanted = cursor.next..cursor.end;
            self.ready.push_back(Arrived { partition, wanted, as_of_epoch: cursor.as_of_epoch, batches: part.batches });
            cursor.next = last.end_offset().0;
            cursor.floating = false;
        }
        if cursor.next >= cursor.end {
            self.cursors.remove(&partition);
        }
        Ok(())
    }

    /// Gives each leader one fetch for all that it leads. Returns when to look again at partitions that must wait.
    fn start_fetches(&mut self) -> Result<Millis> {
        let cluster = self.client.cluster.clone();
        let now = now_ms();
        let known = cluster.known.borrow();
        let mut retry_at = now + POLL_MS;
        let info = known
            .topic(&self.topic)
            .map_err(|error| Error { message: format!("topic {:?} was deleted", self.topic), ..error })?;
        ensure!(info.id == self.topic_id, UnknownTopicId, "topic {:?} was deleted and made again", self.topic);
        if let Some(seen) = self.follows_growth.as_mut().map(|seen| std::mem::replace(seen, info.partitions.len())) {
            for partition in seen..info.partitions.len() {
                self.assign(partition as i32, Assignment { offsets: 0..i64::MAX, as_of_epoch: 0, floating: true });
            }
        }
        self.cursors.retain(|partition, cursor| {
            if let Some(state) = info.partitions.get(*partition as usize) {
                cursor.go_back_for_losses(state, self.stops_at_end);
            }
            cursor.next < cursor.end
        });
        if self.cursors.is_empty() {
            self.fetches.clear();
            return Ok(now);
        }
        let mut wanted = BTreeMap::<&String, Vec<(i32, i32)>>::new();
        for (&partition, cursor) in &mut self.cursors {
            match known.leader(&self.topic, partition) {
                _ if now < cursor.retry_at => {}
                Ok((leader, epoch)) => {
                    cursor.preferred_replica.take_if(|id| !info.partitions[partition as usize].isr.contains(id));
                    let nearer = cursor.preferred_replica.and_then(|id| known.brokers.get(&id));
                    wanted.entry(nearer.unwrap_or(leader)).or_default().push((partition, epoch));
                }
                Err(error) => cursor.fail(error, self.client.timeout_ms)?,
            }
            retry_at = if cursor.retry_at > now { retry_at.min(cursor.retry_at) } else { retry_at };
        }
        self.fetches.retain(|address, fetch| {
            wanted.get(address).is_some_and(|now| {
                now.len() == fetch.partitions.len()
                    && fetch.partitions.iter().all(|asked| now.binary_search(asked).is_ok())
            })
        });
        for (address, mut partitions) in wanted {
            if self.fetches.contains_key(address) {
                continue;
            }
            let first = minikafka_runtime::random() as usize % partitions.len();
            partitions.rotate_left(first);
            let position = |&(partition, epoch): &(i32, i32)| Position {
                topic: self.topic.clone(),
                partition,
                offset: self.cursors[&partition].next,
                leader_epoch: Some(epoch),
                max_bytes: 0,
            };
            let request = FetchBatchesRequest {
                positions: partitions.iter().map(position).collect(),
                max_wait_ms: POLL_MS as u32,
                max_bytes: FETCH_BYTES,
                min_bytes: 1,
                isolation: self.isolation.into(),
                as_stored: false,
                rack: self.rack.clone(),
            };
            let cluster = cluster.clone();
            let to = address.clone();
            self.fetches.insert(
                address.clone(),
                Fetch { partitions, task: spawn(async move { cluster.ask(&to, request, 3 * POLL_MS).await }) },
            );
        }
        Ok(retry_at)
    }
}

impl Cursor {
    /// A fetch names the leader epoch, so none is answered from a log whose losses this has not seen.
    fn go_back_for_losses(&mut self, state: &PartitionInfo, stops_at_end: bool) {
        self.next = rewound(self.next, self.as_of_epoch, &state.losses);
        if stops_at_end {
            self.end = rewound(self.end, self.as_of_epoch, &state.losses);
        }
        self.as_of_epoch = self.as_of_epoch.max(state.leader_epoch);
    }

    fn fail(&mut self, error: Error, timeout_ms: Millis) -> Result<()> {
        let (since, failures) = self.failing.unwrap_or((now_ms(), 0));
        if !error.code.is_retriable() || now_ms() >= since + timeout_ms {
            self.failing = None;
            return Err(error.with_unknown_outcome(false));
        }
        self.failing = Some((since, failures + 1));
        self.retry_at = now_ms() + backoff_ms(failures);
        Ok(())
    }
}
