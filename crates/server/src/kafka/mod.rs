//! The Kafka protocol: one connection's requests, taken in as they come and answered in order.

mod access;
mod apis;
mod classic;
mod cluster;
mod codes;
mod configs;
mod fetch;
mod groups;
mod layout;
mod login;
mod metadata;
mod offsets;
mod produce;
mod topics;
mod transaction_admin;
mod transactions;
mod wire;

pub use apis::{API_VERSIONS, parses};

use crate::listener::{HANDSHAKE_MS, Listener};
use crate::metering::{Meter, take_in};
use crate::weight::ITEM_BYTES;
use bytes::{BufMut, Bytes, BytesMut};
use futures::{FutureExt, future::BoxFuture};
use minikafka_node::{Caller, Charge, Node};
use minikafka_runtime::within;
use minikafka_types::api::{DescribeGroupRequest, GroupInfo, Resource};
use minikafka_types::rpc::Call;
use minikafka_types::transaction::Protocol;
use minikafka_types::{Result, ensure, error};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

/// Requests of one connection that may be unanswered.
const PIPELINE: usize = 64;
/// How long requests are still worked on after their client has hung up.
const PARTING_MS: u64 = 1000;
const FRAME_MS: u64 = 30_000;
/// Room is made for this much on the word of a request's size. Pages that are never written cost no memory.
const RESERVED_BYTES: usize = 16 << 20;
const MAX_GATHERED_BYTES: usize = 96 << 20;
const PRODUCE_KEY: [u8; 2] = [0, 0];

/// What a handler knows of its request.
pub struct Exchange {
    node: Arc<Node>,
    caller: Arc<Caller>,
    api: kafka_protocol::messages::ApiKey,
    version: i16,
    client_id: kafka_protocol::protocol::StrBytes,
    _weight: Charge,
    /// The parts of the answer that were made so far.
    gathered: parking_lot::Mutex<Charge>,
}

impl Exchange {
    async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        self.node.call(&self.caller, request).await
    }

    fn code<T>(&self, outcome: &Result<T>) -> i16 {
        outcome.as_ref().map_or_else(|error| codes::for_version(self.api, self.version, error) as i16, |_| 0)
    }

    /// A client that has seen the feature `transaction.version` at 2 says so by the versions that it sends.
    fn transaction_protocol(&self) -> Protocol {
        let since = if self.api == kafka_protocol::messages::ApiKey::Produce { 12 } else { 5 };
        if self.version >= since { Protocol::Second } else { Protocol::First }
    }

    /// Kafka's authorized operations: a bit for each.
    fn operations(&self, resource: Resource, name: &str) -> i32 {
        self.node.allowed_operations(&self.caller, resource, name).map(|operation| 1 << operation as i32).sum()
    }

    /// Must be asked before a part of the answer is made whose size the request does not show.
    fn has_room(&self) -> Result<()> {
        let mut gathered = self.gathered.lock();
        ensure!(gathered.bytes() < MAX_GATHERED_BYTES, InvalidRequest, "the answer is too large; ask for less at once");
        ensure!(gathered.grow(0), Overloaded, "queued.max.response.bytes is reached; try again");
        Ok(())
    }

    /// Counts such a part, once it is made.
    fn keep(&self, bytes: usize) {
        let _ = self.gathered.lock().grow(bytes);
    }

    async fn describe_group(&self, group: &str) -> Result<GroupInfo> {
        self.has_room()?;
        let mut info = self.call(DescribeGroupRequest { group: group.into() }).await?;
        // Kafka's answers have none.
        info.offsets = Vec::new();
        self.keep(2 * prost::Message::encoded_len(&info) + info.members.len() * ITEM_BYTES);
        Ok(info)
    }
}

/// Gives the parts of a response frame, which may be none. An error closes the connection.
type Answer = BoxFuture<'static, Result<Vec<Bytes>>>;

pub(crate) async fn serve(
    listener: &Listener,
    mut caller: Caller,
    meter: &Meter,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let node = &listener.node;
    let limits = listener.options.limits;
    if !listener.options.mechanisms.is_empty() {
        let user = within(HANDSHAKE_MS, login::log_in(listener, meter, &mut stream))
            .await
            .ok_or_else(|| error!(TimedOut, "it did not log in in time"))??;
        let Some(user) = user else { return Ok(()) };
        caller.principal = format!("User:{user}");
    }
    let (mut reader, writer) = tokio::io::split(stream);
    let (answers, queued) = mpsc::channel(PIPELINE);
    let caller = Arc::new(Caller { routes_itself: true, pipeline: Some(Arc::default()), ..caller });
    let read = async {
        let answers = answers;
        while let Some((frame, charge)) = read_frame(listener, meter, &mut reader, limits.request_bytes).await? {
            let Ok(slot) = answers.reserve().await else { break };
            // Records go to the log at once. Any other request stays in memory until it is answered.
            let charge = (!frame.starts_with(&PRODUCE_KEY)).then_some(charge);
            slot.send((apis::begin(node, &caller, meter, frame).await?, charge));
        }
        Ok(())
    };
    let mut write = std::pin::pin!(write_answers(writer, meter, queued));
    tokio::select! {
        biased;
        read = read => read.and(within(PARTING_MS, &mut write).await.unwrap_or(Ok(()))),
        written = &mut write => written,
    }
}

async fn read_frame(
    listener: &Listener,
    meter: &Meter,
    reader: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> Result<Option<(Bytes, Charge)>> {
    let Some(Ok(size)) = within(listener.options.limits.idle_ms, reader.read_u32()).await else { return Ok(None) };
    ensure!(
        size as usize <= max_bytes,
        MessageTooLarge,
        "a request claims {size} bytes, over the limit of {max_bytes}"
    );
    within(FRAME_MS, read_body(meter, reader, size as usize))
        .await
        .ok_or_else(|| error!(TimedOut, "a request took over {FRAME_MS} ms to arrive"))?
        .map(Some)
}

async fn read_body(meter: &Meter, reader: &mut (impl AsyncRead + Unpin), size: usize) -> Result<(Bytes, Charge)> {
    let mut frame = BytesMut::with_capacity(size.min(RESERVED_BYTES));
    let mut charge = meter.requests.charge(0);
    while frame.len() < size {
        let missing = size - frame.len();
        let length = reader.read_buf(&mut (&mut frame).limit(missing)).await.unwrap_or(0);
        ensure!(length > 0, Network, "it ended {missing} bytes short of a whole request");
        take_in(&mut charge, length)?;
    }
    Ok((frame.freeze(), charge))
}

async fn write_answers(
    writer: impl AsyncWrite + Unpin,
    meter: &Meter,
    mut queued: mpsc::Receiver<(Answer, Option<Charge>)>,
) -> Result<()> {
    let mut writer = BufWriter::new(writer);
    loop {
        let mut next = std::pin::pin!(async {
            let (answer, _request) = queued.recv().await?;
            Some(answer.await)
        });
        // Answers that are ready together go out in one write.
        let answer = match next.as_mut().now_or_never() {
            Some(answer @ Some(Ok(_))) => answer,
            ended => match (writer.flush().await, ended) {
                (Err(_), _) => None,
                (Ok(()), Some(ended)) => ended,
                (Ok(()), None) => next.await,
            },
        };
        let Some(parts) = answer.transpose()? else { return Ok(()) };
        let _unsent = meter.answers.charge(parts.iter().map(Bytes::len).sum());
        for part in parts {
            if writer.write_all(&part).await.is_err() {
                return Ok(());
            }
        }
    }
}
