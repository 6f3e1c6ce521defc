//! The follower's end of a stream: messages go in, and whole chunks, each for a partition, come out.

use crate::outbox::wants_answer;
use minikafka_types::internal::{replica_chunk::Content, *};
use minikafka_types::{MAX_MESSAGE_BYTES, Result, ensure};

#[derive(Default)]
pub struct Inbox {
    answers_owed: u32,
    /// Of the one batch that can be under way in parts.
    parts: Vec<u8>,
}

impl Inbox {
    pub fn open(&mut self, message: ReplicaData) -> Result<Vec<(PartitionKey, ReplicaChunk)>> {
        self.answers_owed += u32::from(wants_answer(&message.chunks));
        let mut whole = Vec::with_capacity(message.chunks.len());
        for mut chunk in message.chunks {
            // A probe is about no partition.
            let Some(key) = chunk.key else { continue };
            if let Some(Content::Part(part)) = &chunk.content {
                ensure!(self.parts.len() + part.data.len() <= MAX_MESSAGE_BYTES, MessageTooLarge, "a batch has no end");
                self.parts.extend_from_slice(&part.data);
                if !part.last {
                    continue;
                }
                chunk.content = Some(Content::Batches(std::mem::take(&mut self.parts).into()));
            }
            whole.push((key, chunk));
        }
        Ok(whole)
    }

    pub fn take_answers(&mut self) -> u32 {
        std::mem::take(&mut self.answers_owed)
    }
}
