//! Carrying a conversation in frames: four bytes of length, then a message. An empty frame is a sign of life.

use super::encoding::Framed;
use crate::listener::outflow::Outflow;
use bytes::Bytes;
use minikafka_client::transport::Socket;
use minikafka_record::buffers::Buffer;
use minikafka_runtime::{Duplex, sleep_ms, within};
use minikafka_types::{MAX_MESSAGE_BYTES, Millis};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;

const BEAT_MS: Millis = 3000;
/// After so many beats without a byte, the other side is taken for dead.
const MISSED_BEATS: u32 = 5;
/// Closing a socket that has unread bytes resets it, and the other side could lose the last message.
const PARTING_MS: Millis = 1000;
const UNSOLICITED_STEP_BYTES: usize = 256 << 10;

/// Beats since the last byte came.
#[derive(Default)]
struct Silence(AtomicU32);

impl Silence {
    const EXCUSED: u32 = u32::MAX;

    fn end(&self) {
        self.0.store(0, Relaxed);
    }

    /// While this side does not read.
    fn excuse(&self) {
        self.0.store(Self::EXCUSED, Relaxed);
    }

    async fn too_long(&self) {
        while self.0.load(Relaxed) != MISSED_BEATS {
            sleep_ms(BEAT_MS).await;
            self.0.store(self.0.load(Relaxed).saturating_add(1), Relaxed);
        }
    }
}

/// Returns when either side has hung up.
pub async fn carry<In: Framed, Out: Framed>(socket: impl Socket, local: Duplex<In, Out>) {
    let (reader, writer) = tokio::io::split(socket);
    let silence = Silence::default();
    let mut read = std::pin::pin!(read_messages(reader, local.sender, &silence));
    let ended = tokio::select! {
        biased;
        written = write_messages(writer, local.receiver) => within(PARTING_MS, read).await.unwrap_or(written),
        read = &mut read => read,
        () = silence.too_long() => Err(io::ErrorKind::TimedOut.into()),
    };
    ended.unwrap_or_else(|cause| tracing::debug!("a connection between nodes ended: {cause}"));
}

async fn write_messages(writer: impl AsyncWrite + Unpin, mut from: mpsc::Receiver<impl Framed>) -> io::Result<()> {
    let mut outflow = Outflow::new(writer);
    let mut beat = Box::pin(sleep_ms(BEAT_MS));
    loop {
        let mut parts = tokio::select! {
            biased;
            message = from.recv() => match message {
                Some(message) => message.encode(),
                None => return outflow.close().await,
            },
            () = &mut beat => {
                beat.set(sleep_ms(BEAT_MS));
                Vec::new()
            }
        };
        let length: usize = parts.iter().map(Bytes::len).sum();
        parts.insert(0, Bytes::copy_from_slice(&(length as u32).to_be_bytes()));
        outflow.write(parts).await?;
        if from.is_empty() {
            outflow.flush().await?;
        }
    }
}

async fn read_messages<In: Framed>(
    mut reader: impl AsyncRead + Unpin,
    to: mpsc::Sender<In>,
    silence: &Silence,
) -> io::Result<()> {
    loop {
        silence.end();
        let length = reader.read_u32().await? as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("a message claims {length} bytes")));
        } else if length == 0 {
            continue;
        }
        let frame = if In::IS_SOLICITED {
            let mut frame = Buffer::to_overwrite(length);
            fill(&mut reader, &mut frame, silence).await?;
            frame.into()
        } else {
            read_in_steps(&mut reader, length, silence).await?
        };
        let message = In::decode(frame).map_err(io::Error::other)?;
        silence.excuse();
        // If this side has hung up, the writer is about to find out.
        let _ = to.send(message).await;
    }
}

async fn read_in_steps(reader: &mut (impl AsyncRead + Unpin), length: usize, silence: &Silence) -> io::Result<Bytes> {
    let mut frame = Vec::new();
    while frame.len() < length {
        let filled = frame.len();
        frame.resize(length.min(filled + UNSOLICITED_STEP_BYTES), 0);
        fill(reader, &mut frame[filled..], silence).await?;
    }
    Ok(frame.into())
}

async fn fill(reader: &mut (impl AsyncRead + Unpin), mut room: &mut [u8], silence: &Silence) -> io::Result<()> {
    while !room.is_empty() {
        match reader.read(room).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => room = &mut room[count..],
        }
        silence.end();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_node::{Conversation, Reception};
    use minikafka_runtime::{detach, duplex};
    use minikafka_types::internal::PeerRequest;
    use tokio::io::{AsyncWriteExt, DuplexStream};

    fn calling(socket: DuplexStream) -> Conversation {
        let (near, far): (Conversation, Reception) = duplex(1);
        detach(carry(socket, far));
        near
    }

    fn answering(socket: DuplexStream) -> Reception {
        let (near, far): (Reception, Conversation) = duplex(1);
        detach(carry(socket, far));
        near
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_or_slow_side_stays_and_gets_what_was_sent_before_a_hang_up() {
        let (one, other) = tokio::io::duplex(1000);
        let (caller, mut called) = (calling(one), answering(other));
        let request = |size| PeerRequest { cluster_id: "c".repeat(size), ..Default::default() };
        sleep_ms(60_000).await;
        for size in [1, 2, 600_000] {
            caller.sender.send(request(size)).await.unwrap();
        }
        sleep_ms(60_000).await;
        drop(caller);
        for size in [1, 2, 600_000] {
            assert!(called.receiver.recv().await == Some(request(size)));
        }
        assert!(called.receiver.recv().await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn silence_and_nonsense_end_a_conversation() {
        let silent_ms = u64::from(MISSED_BEATS) * BEAT_MS;
        for (sent, patience_ms) in [(&[][..], silent_ms), (&[0xff; 4], 0), (&[0, 0, 0, 1, 0xff], 0)] {
            let (one, mut other) = tokio::io::duplex(1000);
            let mut called = answering(one);
            other.write_all(sent).await.unwrap();
            assert!(within(patience_ms + 100, called.receiver.recv()).await == Some(None));
        }
    }
}
