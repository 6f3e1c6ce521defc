//! Writing messages that come in parts, with few system calls and no copy.

use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// Less than this waits for a flush, so that small messages share a write.
const HELD_BYTES: usize = 8 << 10;
const PARTS_PER_WRITE: usize = 64;

pub struct Outflow<W> {
    writer: W,
    held: VecDeque<Bytes>,
    held_bytes: usize,
}

impl<W: AsyncWrite + Unpin> Outflow<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, held: VecDeque::new(), held_bytes: 0 }
    }

    pub async fn write(&mut self, parts: Vec<Bytes>) -> io::Result<()> {
        self.held_bytes += parts.iter().map(Bytes::len).sum::<usize>();
        self.held.extend(parts.into_iter().filter(|part| !part.is_empty()));
        if self.held_bytes >= HELD_BYTES { self.write_held().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.write_held().await?;
        self.writer.flush().await
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.write_held().await?;
        self.writer.shutdown().await
    }

    async fn write_held(&mut self) -> io::Result<()> {
        while !self.held.is_empty() {
            let slices: Vec<_> = self.held.iter().take(PARTS_PER_WRITE).map(|part| IoSlice::new(part)).collect();
            let mut written = self.writer.write_vectored(&slices).await?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.held_bytes -= written;
            while let Some(part) = self.held.pop_front_if(|part| part.len() <= written) {
                written -= part.len();
            }
            if let Some(part) = self.held.front_mut() {
                part.advance(written);
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn parts_arrive_in_order_however_little_a_write_takes() {
    use tokio::io::AsyncReadExt;
    let parts: Vec<Bytes> = (0..200).map(|number| vec![number as u8; number * 37 % 500].into()).collect();
    for room in [1, 7, 499, 100_000] {
        let (near, mut far) = tokio::io::duplex(room);
        let mut outflow = Outflow::new(near);
        let write = async {
            for message in parts.chunks(3) {
                outflow.write(message.to_vec()).await.unwrap();
            }
            outflow.close().await.unwrap();
        };
        let mut arrived = Vec::new();
        tokio::join!(write, far.read_to_end(&mut arrived)).1.unwrap();
        assert!(arrived == parts.concat());
    }
}
