//! Counts what a connection keeps in memory against the budgets for requests and for answers.

use bytes::{Buf, Bytes};
use futures::{FutureExt, StreamExt};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use minikafka_node::{Account, Charge};
use minikafka_types::{Error, Result, ensure, error};
use std::sync::Arc;
use tonic::{Status, body::Body};

#[derive(Clone)]
pub struct Meter {
    pub requests: Arc<Account>,
    pub answers: Arc<Account>,
}

pub fn take_in(request: &mut Charge, bytes: usize) -> Result<()> {
    ensure!(request.grow(bytes), Overloaded, "queued.max.request.bytes is reached; try again");
    Ok(())
}

struct Unsent {
    data: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// Finds where the messages of a gRPC stream end: each has a flag, four bytes of length, and that many bytes.
#[derive(Default)]
struct Framing {
    prefix_bytes: u8,
    missing: u32,
}

impl Framing {
    /// How much of `data` belongs to a message that has not ended yet.
    fn unfinished(&mut self, mut data: &[u8]) -> usize {
        let mut unfinished = data.len();
        while !data.is_empty() {
            if self.prefix_bytes < 5 {
                // The flag is shifted out again.
                self.prefix_bytes += 1;
                self.missing = self.missing << 8 | u32::from(data.get_u8());
            } else {
                let length = data.len().min(self.missing as usize);
                data.advance(length);
                self.missing -= length as u32;
            }
            if (self.prefix_bytes, self.missing) == (5, 0) {
                self.prefix_bytes = 0;
                unfinished = data.len();
            }
        }
        unfinished
    }
}

impl Meter {
    /// Holds a request back, undecoded, until there is room for its weight.
    pub async fn reserve(&self, weight: usize) -> Result<Charge> {
        const PATIENCE_MS: u64 = 10_000;
        let mut reserved = std::pin::pin!(self.requests.reserve(weight));
        if let Some(charge) = reserved.as_mut().now_or_never() {
            return Ok(charge);
        }
        let charge = minikafka_runtime::within(PATIENCE_MS, reserved).await;
        charge.ok_or_else(|| error!(Overloaded, "queued.max.request.bytes stayed reached for {PATIENCE_MS} ms"))
    }

    /// Returns when the connection must make way for others.
    pub async fn evicted(&self) -> Error {
        tokio::select! {
            () = self.requests.evicted() => error!(Overloaded, "its request stalled while queued.max.request.bytes was reached"),
            () = self.answers.evicted() => error!(Overloaded, "it left answers unread while queued.max.response.bytes was reached"),
        }
    }

    pub fn grpc_request(&self, body: Body) -> Body {
        let account = self.requests.clone();
        let mut framing = Framing::default();
        let mut charge = self.requests.charge(0);
        let frames = BodyStream::new(body).map(move |frame| {
            let frame = frame?;
            if let Some(data) = frame.data_ref() {
                let unfinished = framing.unfinished(data);
                if unfinished < data.len() {
                    charge = account.charge(0);
                }
                take_in(&mut charge, unfinished).map_err(minikafka_proto::to_status)?;
            }
            Ok::<_, Status>(frame)
        });
        Body::new(StreamBody::new(frames))
    }

    /// Each piece counts until HTTP/2 has sent it.
    pub fn http_answer(&self, body: Body) -> Body {
        let account = self.answers.clone();
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|data| Bytes::from_owner(Unsent { _charge: account.charge(data.len()), data }))
        }))
    }
}

#[test]
fn message_ends_are_found_however_the_stream_is_cut() {
    let message = |length: usize| [&[1], &(length as u32).to_be_bytes()[..], &vec![9; length]].concat();
    let stream = [message(300), message(0), message(2)].concat();
    let ends = [0, 305, 310, 317];
    for step in 1..stream.len() {
        let mut framing = Framing::default();
        let mut seen = 0;
        for piece in stream.chunks(step) {
            seen += piece.len();
            let last_end = ends.iter().rfind(|end| **end <= seen).unwrap();
            assert_eq!(framing.unfinished(piece), piece.len().min(seen - last_end));
        }
    }
}

#[tokio::test]
async fn only_an_unfinished_message_holds_the_budget() {
    let budget = minikafka_node::Budget::new(100_000);
    let meter = Meter { requests: budget.account(), answers: budget.account() };
    let sent = |claimed: u32| {
        let piece = Bytes::from([&[0], &claimed.to_be_bytes()[..], &[0; 70_000]].concat());
        let pieces =
            futures::stream::iter(vec![piece; 5]).map(|piece| Ok::<_, Status>(hyper::body::Frame::data(piece)));
        meter.grpc_request(Body::new(StreamBody::new(pieces))).collect()
    };
    assert!(sent(70_000).await.is_ok());
    assert!(sent(1 << 20).await.unwrap_err().message().contains("queued.max.request.bytes"));
}
