//! Requests off a connection, and answers onto it.

use super::Answer;
use crate::listener::metering::{Meter, take_in};
use crate::listener::outflow::Outflow;
use bytes::{BufMut, Bytes, BytesMut};
use futures::FutureExt;
use minikafka_node::Charge;
use minikafka_record::buffers::{self, Buffer};
use minikafka_runtime::within;
use minikafka_types::{Millis, Result, ensure, error};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;

const FRAME_MS: u64 = 30_000;
/// Room is made for this much on the word of a request's size. Pages that are never written cost no memory.
const RESERVED_BYTES: usize = 16 << 20;

pub struct FrameReader<'a> {
    meter: &'a Meter,
    idle_ms: Millis,
    max_bytes: usize,
    /// Of the requests that have arrived whole.
    largest_bytes: usize,
}

impl<'a> FrameReader<'a> {
    pub fn new(meter: &'a Meter, idle_ms: Millis, max_bytes: usize) -> Self {
        Self { meter, idle_ms, max_bytes, largest_bytes: 0 }
    }

    pub async fn next(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> Result<Option<(Bytes, Charge)>> {
        let Some(Ok(size)) = within(self.idle_ms, reader.read_u32()).await else { return Ok(None) };
        let size = size as usize;
        let max_bytes = self.max_bytes;
        ensure!(size <= max_bytes, MessageTooLarge, "a request claims {size} bytes, over the limit of {max_bytes}");
        let mut charge = self.meter.requests.charge(0);
        // A pooled buffer is memory before any byte has come, so it is for connections that have sent about as much.
        let is_credible = size <= buffers::LARGEST.min(2 * self.largest_bytes);
        let body = async {
            if is_credible {
                take_in(&mut charge, size)?;
                read_pooled(reader, size).await
            } else {
                read_as_it_comes(reader, size, &mut charge).await
            }
        };
        let frame = within(FRAME_MS, body).await;
        let frame = frame.ok_or_else(|| error!(TimedOut, "a request took over {FRAME_MS} ms to arrive"))??;
        self.largest_bytes = self.largest_bytes.max(size);
        Ok(Some((frame, charge)))
    }
}

fn check_progress(read: std::io::Result<usize>, missing: usize) -> Result<usize> {
    let length = read.unwrap_or(0);
    ensure!(length > 0, Network, "it ended {missing} bytes short of a whole message");
    Ok(length)
}

pub async fn read_pooled(reader: &mut (impl AsyncRead + Unpin), size: usize) -> Result<Bytes> {
    let mut frame = Buffer::to_overwrite(size);
    let mut filled = 0;
    while filled < size {
        filled += check_progress(reader.read(&mut frame[filled..]).await, size - filled)?;
    }
    Ok(frame.into())
}

async fn read_as_it_comes(reader: &mut (impl AsyncRead + Unpin), size: usize, charge: &mut Charge) -> Result<Bytes> {
    let mut frame = BytesMut::with_capacity(size.min(RESERVED_BYTES));
    while frame.len() < size {
        let missing = size - frame.len();
        let length = check_progress(reader.read_buf(&mut (&mut frame).limit(missing)).await, missing)?;
        take_in(charge, length)?;
    }
    Ok(frame.freeze())
}

pub async fn write_answers(
    writer: impl AsyncWrite + Unpin,
    meter: &Meter,
    mut queued: mpsc::Receiver<(Answer, Option<Charge>)>,
) -> Result<()> {
    let mut outflow = Outflow::new(writer);
    loop {
        let mut next = std::pin::pin!(async {
            let (answer, _request) = queued.recv().await?;
            Some(answer.await)
        });
        // Answers that are ready together go out in one write.
        let answer = match next.as_mut().now_or_never() {
            Some(answer @ Some(Ok(_))) => answer,
            ended => match (outflow.flush().await, ended) {
                (Err(_), _) => None,
                (Ok(()), Some(ended)) => ended,
                (Ok(()), None) => next.await,
            },
        };
        let Some(parts) = answer.transpose()? else { return Ok(()) };
        let _unsent = meter.answers.charge(parts.iter().map(Bytes::len).sum());
        if outflow.write(parts).await.is_err() {
            return Ok(());
        }
    }
}
