//! Messages between nodes as protobuf, with their records left where they lie.

use bytes::Bytes;
use minikafka_types::bounded::{self, NODE_READS};
use minikafka_types::internal::{PeerRequest, PeerResponse};
use minikafka_types::wire::{self, peer_response::Body, replica_chunk::Content};
use minikafka_types::{Result, Typed};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};

/// Field numbers, which the test below holds to the proto file.
const REPLICA_DATA: u32 = 6;
const CHUNKS: u32 = 1;
const BATCHES: u32 = 5;
/// Less is cheaper to copy.
const SPLICED_BYTES: usize = 8 << 10;

pub trait Framed: Sized {
    /// Whether its sender is a node that this one chose to call, whose word on a size is good for memory.
    const IS_SOLICITED: bool;

    fn encode(self) -> Vec<Bytes>;
    fn decode(frame: Bytes) -> Result<Self>;
}

impl Framed for PeerRequest {
    const IS_SOLICITED: bool = false;

    fn encode(self) -> Vec<Bytes> {
        vec![self.into_wire().encode_to_vec().into()]
    }

    fn decode(frame: Bytes) -> Result<Self> {
        Self::from_wire(bounded::decode(frame, NODE_READS)?)
    }
}

impl Framed for PeerResponse {
    const IS_SOLICITED: bool = true;

    fn encode(self) -> Vec<Bytes> {
        match self.into_wire() {
            wire::PeerResponse { body: Some(Body::ReplicaData(data)) } => splice(data),
            other => vec![other.encode_to_vec().into()],
        }
    }

    fn decode(frame: Bytes) -> Result<Self> {
        Self::from_wire(bounded::decode(frame, NODE_READS)?)
    }
}

fn begin_field(number: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Fields may come in any order, so each chunk's batches go last, as a part of their own.
fn splice(data: wire::ReplicaData) -> Vec<Bytes> {
    let mut parts = Vec::new();
    let mut between = Vec::with_capacity(256);
    begin_field(REPLICA_DATA, data.encoded_len(), &mut between);
    for mut chunk in data.chunks {
        let is_large = |content: &mut _| matches!(content, Content::Batches(batches) if batches.len() >= SPLICED_BYTES);
        let Some(Content::Batches(batches)) = chunk.content.take_if(is_large) else {
            prost::encoding::message::encode(CHUNKS, &chunk, &mut between);
            continue;
        };
        let field_bytes = key_len(BATCHES) + encoded_len_varint(batches.len() as u64) + batches.len();
        begin_field(CHUNKS, chunk.encoded_len() + field_bytes, &mut between);
        chunk.encode_raw(&mut between);
        begin_field(BATCHES, batches.len(), &mut between);
        parts.extend([std::mem::take(&mut between).into(), batches]);
    }
    parts.push(between.into());
    parts
}

#[test]
fn a_spliced_message_decodes_to_what_was_sent() {
    let chunk = |size| wire::ReplicaChunk {
        high_watermark: 77,
        round: size as u64,
        content: Some(Content::Batches(vec![7; size].into())),
        ..Default::default()
    };
    let mut chunks = [0, SPLICED_BYTES, 5, 3_000_000, 16_383, 16_384].map(chunk).to_vec();
    chunks.insert(2, wire::ReplicaChunk::default());
    let data = wire::ReplicaData { chunks };
    let parts = splice(data.clone());
    assert_eq!(parts.len(), 9);
    let decoded = wire::PeerResponse::decode(&parts.concat()[..]).unwrap();
    assert!(decoded.body == Some(Body::ReplicaData(data)));
}
