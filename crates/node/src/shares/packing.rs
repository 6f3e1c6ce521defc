//! Fitting the offsets that a member has taken to the batches that hold them.

use bytes::Bytes;
use minikafka_record::batch::Header;
use minikafka_record::compression::{Compression, Levels};
use minikafka_record::records;
use minikafka_types::Result;
use minikafka_types::internal::Delivery;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Packing {
    /// Not yet found in any batch.
    pub unsent: VecDeque<Delivery>,
    pub sent: Vec<Delivery>,
    /// Markers, aborted records, and what compaction has taken.
    pub void: Vec<Delivery>,
    batches: Vec<Bytes>,
    pub bytes: usize,
}

fn push_joined(all: &mut Vec<Delivery>, next: Delivery) {
    match all.last_mut() {
        _ if next.first_offset == next.end_offset => {}
        Some(last) if (last.end_offset, last.count) == (next.first_offset, next.count) => {
            last.end_offset = next.end_offset
        }
        _ => all.push(next),
    }
}

impl Packing {
    pub fn of(deliveries: Vec<Delivery>) -> Self {
        Self { unsent: deliveries.into(), ..Self::default() }
    }

    pub fn batches(&self) -> Bytes {
        if let [only] = &self.batches[..] { only.clone() } else { self.batches.concat().into() }
    }

    /// Moves all that is before `offset` to `into`.
    fn settle(unsent: &mut VecDeque<Delivery>, offset: i64, into: &mut Vec<Delivery>) {
        while let Some(first) = unsent.front_mut().filter(|first| first.first_offset < offset) {
            let end_offset = first.end_offset.min(offset);
            push_joined(into, Delivery { end_offset, ..*first });
            first.first_offset = end_offset;
            unsent.pop_front_if(|first| first.first_offset == first.end_offset);
        }
    }

    /// Takes in the log's next batch, which is empty if it is not to be shown.
    pub fn add(&mut self, header: Header, batch: Bytes) -> Result<()> {
        let end = header.end_offset().0;
        Self::settle(&mut self.unsent, header.base_offset.0, &mut self.void);
        let inside = self.unsent.iter().take_while(|next| next.first_offset < end);
        let wanted: i64 = inside.map(|next| next.end_offset.min(end) - next.first_offset).sum();
        let is_dense = header.count == header.last_offset_delta.saturating_add(1);
        // Unpacking a compressed batch for a small part of it would cost more than sending it.
        let goes_whole = is_dense && (2 * wanted > header.count.into() || header.compression()? != Compression::None);
        let batch = match wanted {
            0 => return Ok(()),
            _ if goes_whole => {
                Self::settle(&mut self.unsent, end, &mut self.sent);
                Some(batch)
            }
            _ => self.cut_out(header, &batch)?,
        };
        Self::settle(&mut self.unsent, end, &mut self.void);
        self.bytes += batch.as_ref().map_or(0, Bytes::len);
        self.batches.extend(batch);
        Ok(())
    }

    /// A batch of only the wanted records, as compaction would leave it.
    fn cut_out(&mut self, mut header: Header, batch: &[u8]) -> Result<Option<Bytes>> {
        let mut kept = Vec::new();
        let mut count = 0;
        records::each(&header, batch, |record| {
            let offset = record.offset.0;
            Self::settle(&mut self.unsent, offset, &mut self.void);
            if self.unsent.front().is_some_and(|next| next.first_offset == offset) {
                Self::settle(&mut self.unsent, offset + 1, &mut self.sent);
                kept.extend_from_slice(record.encoded);
                count += 1;
            }
        })?;
        header.count = count;
        header.set_compression(Compression::None);
        (count > 0).then(|| records::pack(&header, &kept, Levels::default()).map(Bytes::from)).transpose()
    }
}

#[test]
fn only_taken_records_are_sent_and_offsets_without_one_are_void() {
    use minikafka_record::batch;
    use minikafka_types::api::Record;
    use minikafka_types::{LeaderEpoch, Offset};
    let ten = Bytes::from(records::encode(&vec![Record::default(); 10], Compression::None, 0));
    let filler = Bytes::from(batch::filler(Offset(10)..Offset(12), LeaderEpoch(0)).to_vec());
    let delivery = |first_offset, end_offset, count| Delivery { first_offset, end_offset, count };
    let mut packing = Packing::of(vec![delivery(2, 4, 3), delivery(9, 15, 1)]);
    for batch in [ten, filler] {
        packing.add(Header::parse(&batch).unwrap(), batch).unwrap();
    }
    assert_eq!(packing.sent, [delivery(2, 4, 3), delivery(9, 10, 1)]);
    assert_eq!((&packing.void[..], packing.unsent[0]), (&[delivery(10, 12, 1)][..], delivery(12, 15, 1)));
    let sent = packing.batches();
    let records = records::decode(&Header::verify(&sent).unwrap(), &sent, Offset::ZERO).unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.offset)), [2, 3, 9]);
}
