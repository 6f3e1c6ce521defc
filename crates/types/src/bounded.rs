//! Decoding a protobuf message without letting it ask for much more memory than it has bytes.
//!
//! Two bytes on the wire can become a struct of a hundred, and prost has no limit on that. So its reads are counted.

use crate::{Result, ensure, error};
use bytes::{Buf, Bytes};
use prost::Message;

/// A field takes two reads, or three if it is text. This fits a request about every partition of a cluster.
pub const CLIENT_READS: usize = 1_500_000;
pub const NODE_READS: usize = 4_000_000;

struct Counted {
    data: Bytes,
    reads_left: usize,
}

impl Buf for Counted {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        // A buffer cannot fail, but these bytes are no varint and no text, so the decoder does.
        const NONSENSE: [u8; 16] = [0xff; 16];
        if self.reads_left > 0 { &self.data } else { &NONSENSE[..self.data.len().min(NONSENSE.len())] }
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.data.advance(count);
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.data.split_to(length)
    }
}

pub fn decode<M: Message + Default>(data: Bytes, max_reads: usize) -> Result<M> {
    let mut counted = Counted { data, reads_left: max_reads };
    let decoded = M::decode(&mut counted);
    ensure!(counted.reads_left > 0, MessageTooLarge, "the request has over {} fields; split it up", max_reads / 3);
    decoded.map_err(|cause| error!(InvalidRequest, "malformed message: {cause}"))
}

#[test]
fn g7_decoding_stops_at_the_limit_wherever_that_falls() {
    use crate::api::{ListOffsetsRequest, OffsetQuery};
    let query = OffsetQuery { topic: "topic".into(), timestamp: i64::MAX, ..Default::default() };
    let request = ListOffsetsRequest { queries: vec![query; 10], direct: false };
    for max_reads in 0..100 {
        let decoded = decode(request.encode_to_vec().into(), max_reads).map_err(|error| error.code);
        assert_eq!(decoded, if max_reads > 70 { Ok(request.clone()) } else { Err(crate::Code::MessageTooLarge) });
    }
}
