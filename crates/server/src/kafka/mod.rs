//! The Kafka protocol: one connection's requests, taken in as they come and answered in order.

mod access;
mod apis;
mod classic;
mod cluster;
mod configs;
mod fetch;
mod groups;
mod layout;
mod login;
mod metadata;
mod offsets;
mod produce;
mod topics;
mod wire;

pub use apis::{API_VERSIONS, parses};

use crate::listener::{HANDSHAKE_MS, Listener};
use bytes::{BufMut, Bytes, BytesMut};
use futures::{FutureExt, future::BoxFuture};
use minikafka_node::{Caller, Node};
use minikafka_runtime::within;
use minikafka_types::rpc::Call;
use minikafka_types::{Result, ensure, error};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

/// Requests of one connection that may be unanswered.
const PIPELINE: usize = 64;
/// How long requests are still worked on after their client has hung up.
const PARTING_MS: u64 = 1000;
const FRAME_MS: u64 = 30_000;
/// Unfinished requests count against the listener's budget in steps of this, so small ones never wait for it.
const SHARE_BYTES: usize = 64 << 10;

/// What a handler knows of its request.
#[derive(Clone)]
pub struct Exchange {
    node: Arc<Node>,
    caller: Arc<Caller>,
    version: i16,
    client_id: kafka_protocol::protocol::StrBytes,
}

impl Exchange {
    async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        self.node.call(&self.caller, request).await
    }
}

/// Gives the parts of a response frame, which may be none. An error closes the connection.
type Answer = BoxFuture<'static, Result<Vec<Bytes>>>;

pub(crate) async fn serve(
    listener: &Listener,
    mut caller: Caller,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let (node, limits) = (&listener.node, listener.options.limits);
    if !listener.options.mechanisms.is_empty() {
        let user = within(HANDSHAKE_MS, login::log_in(listener, &mut stream))
            .await
            .ok_or_else(|| error!(TimedOut, "it did not log in in time"))??;
        let Some(user) = user else { return Ok(()) };
        caller.principal = format!("User:{user}");
    }
    let ((mut reader, writer), (answers, queued)) = (tokio::io::split(stream), mpsc::channel(PIPELINE));
    let caller = Arc::new(Caller { routes_itself: true, ..caller });
    let read = async {
        let answers = answers;
        while let Some(frame) = read_frame(listener, &mut reader, limits.request_bytes).await? {
            let Ok(slot) = answers.reserve().await else { break };
            slot.send(apis::begin(node, &caller, frame).await?);
        }
        Ok(())
    };
    let mut write = std::pin::pin!(write_answers(writer, queued));
    tokio::select! {
        biased;
        read = read => read.and(within(PARTING_MS, &mut write).await.unwrap_or(Ok(()))),
        written = &mut write => written,
    }
}

async fn read_frame(
    listener: &Listener,
    reader: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> Result<Option<Bytes>> {
    let Some(Ok(size)) = within(listener.options.limits.idle_ms, reader.read_u32()).await else { return Ok(None) };
    ensure!(
        size as usize <= max_bytes,
        MessageTooLarge,
        "a request claims {size} bytes, over the limit of {max_bytes}"
    );
    within(FRAME_MS, read_body(listener, reader, size as usize))
        .await
        .ok_or_else(|| error!(TimedOut, "a request took over {FRAME_MS} ms to arrive"))?
        .map(Some)
}

async fn read_body(listener: &Listener, reader: &mut (impl AsyncRead + Unpin), size: usize) -> Result<Bytes> {
    let mut shares = Vec::new();
    // Memory is taken as the bytes arrive, not on the word of the size.
    let mut frame = BytesMut::with_capacity(size.min(2 << 20));
    while frame.len() < size {
        let missing = size - frame.len();
        let length = reader.read_buf(&mut (&mut frame).limit(missing)).await.unwrap_or(0);
        (length > 0)
            .then_some(())
            .ok_or_else(|| error!(Network, "it ended {missing} bytes short of a whole request"))?;
        if frame.len() < size && frame.len() / SHARE_BYTES > shares.len() {
            let due = (frame.len() / SHARE_BYTES - shares.len()) * SHARE_BYTES;
            let mut share = listener
                .queued
                .try_acquire_many(due as u32)
                .map_err(|_| error!(PolicyViolation, "queued.max.request.bytes is reached"))?;
            shares.extend(std::iter::from_fn(|| share.split(SHARE_BYTES)));
        }
    }
    Ok(frame.freeze())
}

async fn write_answers(writer: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Answer>) -> Result<()> {
    let mut writer = BufWriter::new(writer);
    loop {
        let mut next = std::pin::pin!(async { Some(queued.recv().await?.await) });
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
        for part in parts {
            if writer.write_all(&part).await.is_err() {
                return Ok(());
            }
        }
    }
}
