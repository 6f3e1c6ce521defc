//! What a producer's batch must be like to be taken.

use crate::batch::Header;
use crate::{Result, ensure, records};

/// A producer's batch that has passed every check.
pub struct Checked {
    pub header: Header,
    pub data: Vec<u8>,
    pub has_null_key: bool,
}

/// Checks a batch from a producer, down to each record. No later step has to look inside it again.
pub fn check(data: &[u8], max_bytes: usize) -> Result<Checked> {
    let size = data.len();
    ensure!(size <= max_bytes, MessageTooLarge, "a batch of {size} bytes is over the max.message.bytes of {max_bytes}");
    let mut header = Header::verify(data)?;
    ensure!(header.bytes == size, InvalidRecord, "send exactly one batch for each partition");
    ensure!(!header.is_transactional(), InvalidRecord, "transactions are not supported");
    ensure!(
        header.count - 1 == header.last_offset_delta,
        InvalidRecord,
        "the batch's record count and offsets disagree"
    );
    let sequenced = header.producer_epoch >= 0 && header.base_sequence >= 0;
    ensure!(header.producer_id < 0 || sequenced, InvalidRecord, "an idempotent batch needs an epoch and a sequence");

    let mut next_delta = 0;
    let mut max_timestamp = i64::MIN;
    let mut has_null_key = false;
    records::visit(&header, &records::unpack(&header, data)?, |record| {
        ensure!(
            record.offset - header.base_offset == next_delta,
            InvalidRecord,
            "record {next_delta} has a wrong offset"
        );
        next_delta += 1;
        max_timestamp = max_timestamp.max(record.timestamp);
        has_null_key |= record.key.is_none();
        Ok(())
    })?;
    let mut data = data.to_vec();
    // Some clients leave this field unset, and lookups by time rest on it.
    if header.max_timestamp != max_timestamp {
        header.max_timestamp = max_timestamp;
        header.seal(&mut data);
    }
    Ok(Checked { header, data, has_null_key })
}
