//! What the machine can do at best: the same bytes through as many sockets and files, with no protocol and no client.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

const BLOCK_BYTES: usize = 1 << 20;
/// As in the benchmark's topic, a full segment is synced, and the oldest goes.
const SEGMENT_BYTES: usize = 32 << 20;
const SEGMENTS_KEPT: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Syncing {
    BySegment,
    /// No more is read while this much is unsynced: about what the benchmark's producer has under way.
    AsItComes,
}

const UNSYNCED_BYTES: usize = 8 << 20;

struct Link {
    near: TcpStream,
    far: TcpStream,
}

fn link() -> Link {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    Link { near: TcpStream::connect(server.local_addr().unwrap()).unwrap(), far: server.accept().unwrap().0 }
}

fn store_and_pass_on(directory: &Path, mut from: TcpStream, mut onward: Vec<TcpStream>, syncing: Syncing) {
    let (full, to_sync) = std::sync::mpsc::sync_channel::<File>(SEGMENTS_KEPT);
    let syncer = std::thread::spawn(move || {
        let mut kept = std::collections::VecDeque::new();
        for segment in to_sync {
            segment.sync_data().unwrap();
            kept.push_back(segment);
            kept.drain(..kept.len().saturating_sub(SEGMENTS_KEPT));
        }
    });
    let mut segment = tempfile::tempfile_in(directory).unwrap();
    let mut block = vec![0; BLOCK_BYTES];
    let mut unsynced = 0;
    while let length @ 1.. = from.read(&mut block).unwrap() {
        segment.write_all(&block[..length]).unwrap();
        for next in &mut onward {
            next.write_all(&block[..length]).unwrap();
        }
        unsynced += length;
        if syncing == Syncing::AsItComes && unsynced >= UNSYNCED_BYTES {
            segment.sync_data().unwrap();
            unsynced = 0;
        }
        if segment.stream_position().unwrap() >= SEGMENT_BYTES as u64 {
            full.send(std::mem::replace(&mut segment, tempfile::tempfile_in(directory).unwrap())).unwrap();
        }
    }
    drop(full);
    syncer.join().unwrap();
}

/// MB/s of the blocks that `fill` makes.
fn send_for(span: Duration, mut to: TcpStream, mut fill: impl FnMut(&mut [u8])) -> f64 {
    let mut block = vec![7; BLOCK_BYTES];
    let mut bytes = 0;
    let started = Instant::now();
    while started.elapsed() < span {
        fill(&mut block);
        to.write_all(&block).unwrap();
        bytes += block.len();
    }
    bytes as f64 / 1e6 / started.elapsed().as_secs_f64()
}

/// MB/s through one socket into a file, and on through two more sockets into two more files.
pub fn producing(directory: &Path, span: Duration, syncing: Syncing) -> f64 {
    let [client, one, other] = [(); 3].map(|()| link());
    std::thread::scope(|scope| {
        scope.spawn(|| store_and_pass_on(directory, client.far, vec![one.near, other.near], syncing));
        scope.spawn(|| store_and_pass_on(directory, one.far, Vec::new(), syncing));
        scope.spawn(|| store_and_pass_on(directory, other.far, Vec::new(), syncing));
        send_for(span, client.near, |_| ())
    })
}

/// MB/s from a cached file through one socket.
pub fn consuming(directory: &Path, span: Duration) -> f64 {
    let mut file = tempfile::tempfile_in(directory).unwrap();
    std::io::copy(&mut std::io::repeat(7).take((SEGMENTS_KEPT * SEGMENT_BYTES) as u64), &mut file).unwrap();
    let Link { near, mut far } = link();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut block = vec![0; BLOCK_BYTES];
            while far.read(&mut block).unwrap() > 0 {}
        });
        send_for(span, near, |block| {
            while file.read(block).unwrap() == 0 {
                file.rewind().unwrap();
            }
        })
    })
}
