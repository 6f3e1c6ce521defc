//! Reading stdin by lines.

use bytes::{Bytes, BytesMut};
use std::io::{self, Read};
use tokio::sync::mpsc;

/// Runs of whole lines, as soon as they are there. A line over `max_line` ends it, cut off just past that length.
pub fn read_lines(max_line: usize) -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut pending = BytesMut::new();
        let mut block = vec![0; 1 << 16];
        loop {
            let length = match io::stdin().read(&mut block) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return drop(sender.blocking_send(Err(cause))),
                Ok(length) => length,
            };
            pending.extend_from_slice(&block[..length]);
            let unfinished = block[..length].iter().rev().position(|byte| *byte == b'\n');
            let last = length == 0 || (unfinished.is_none() && pending.len() > max_line);
            let whole = if last { pending.len() } else { unfinished.map_or(0, |tail| pending.len() - tail) };
            let reader_is_gone = whole > 0 && sender.blocking_send(Ok(pending.split_to(whole).freeze())).is_err();
            if reader_is_gone || last {
                return;
            }
        }
    });
    receiver
}
