//! The Kafka protocol: one connection's requests, taken in as they come and answered in order.

mod apis;
mod classic;
mod cluster;
mod configs;
mod fetch;
mod groups;
mod layout;
mod metadata;
mod offsets;
mod produce;
mod topics;
mod wire;

pub use apis::{API_VERSIONS, parses};

use bytes::{BufMut, Bytes, BytesMut};
use futures::{FutureExt, future::BoxFuture};
use minikafka_node::{Caller, Node};
use minikafka_runtime::within;
use minikafka_types::rpc::Call;
use minikafka_types::{MAX_MESSAGE_BYTES, Result, ensure, error, text::printable};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

/// Requests of one connection that may be unanswered.
const PIPELINE: usize = 64;
/// How long requests are still worked on after their client has hung up.
const PARTING_MS: u64 = 1000;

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

pub async fn serve(node: Arc<Node>, caller: Caller, stream: impl AsyncRead + AsyncWrite) {
    let ((mut reader, writer), (answers, queued)) = (tokio::io::split(stream), mpsc::channel(PIPELINE));
    let caller = Arc::new(Caller { routes_itself: true, ..caller });
    let read = async {
        let answers = answers;
        while let Some(frame) = read_frame(&mut reader).await? {
            let Ok(slot) = answers.reserve().await else { break };
            slot.send(apis::begin(&node, &caller, frame).await?);
        }
        Ok(())
    };
    let mut write = std::pin::pin!(write_answers(writer, queued));
    let outcome: Result<()> = tokio::select! {
        biased;
        read = read => read.and(within(PARTING_MS, &mut write).await.unwrap_or(Ok(()))),
        written = &mut write => written,
    };
    if let Err(error) = outcome {
        tracing::warn!("closed the Kafka connection from {}: {}", caller.host, printable(&error.message));
    }
}

async fn read_frame(reader: &mut (impl AsyncRead + Unpin)) -> Result<Option<Bytes>> {
    let Ok(size) = reader.read_u32().await.map(|size| size as usize) else { return Ok(None) };
    ensure!(
        size <= MAX_MESSAGE_BYTES,
        MessageTooLarge,
        "a request claims {size} bytes, over the limit of {MAX_MESSAGE_BYTES}"
    );
    // Memory is taken as the bytes arrive, not on the word of the size.
    let mut frame = BytesMut::with_capacity(size.min(2 << 20));
    while frame.len() < size {
        let missing = size - frame.len();
        let length = reader.read_buf(&mut (&mut frame).limit(missing)).await.unwrap_or(0);
        (length > 0)
            .then_some(())
            .ok_or_else(|| error!(Network, "it ended {missing} bytes short of a whole request"))?;
    }
    Ok(Some(frame.freeze()))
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
