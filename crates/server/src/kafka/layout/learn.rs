//! Finds out a message's layout by watching its decoder.
//!
//! The decoder is given a [`Probe`] in place of bytes, which notes each read and makes up the number that is read. With
//! every number at its lowest, the reads are those of the shortest message. Then one number at a time is raised: if more
//! reads follow, it was a count, and the reads that came in between are those of an item.

use super::{Field, Layout, Length};
use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::{Decodable, buf::ByteBuf};
use std::collections::BTreeMap;
use std::ops::Range;

/// Tags are numbered from 0, and no message has nearly this many.
const TAGS_TRIED: u8 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A varint or a boolean.
    Byte,
    Int8,
    Int16,
    Int32,
    /// This many bytes, which say nothing of what follows.
    Other(usize),
}

#[derive(Clone, Copy)]
struct Read {
    kind: Kind,
    number: u8,
    /// The decoder went on to take that many bytes.
    is_length: bool,
}

struct Probe<'a> {
    /// For the first reads. The rest get 0.
    numbers: &'a [u8],
    reads: Vec<Read>,
}

impl Probe<'_> {
    fn read(&mut self, kind: Kind) -> u8 {
        let number = self.numbers.get(self.reads.len()).copied().unwrap_or(0);
        self.reads.push(Read { kind, number, is_length: false });
        number
    }
}

impl Buf for Probe<'_> {
    fn remaining(&self) -> usize {
        usize::MAX
    }

    fn chunk(&self) -> &[u8] {
        &[0; 16]
    }

    fn advance(&mut self, bytes: usize) {
        self.read(Kind::Other(bytes));
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        Ok(self.read(Kind::Byte))
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        Ok(self.read(Kind::Int8) as i8)
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        Ok(self.read(Kind::Int16).into())
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.read(Kind::Int32).into())
    }
}

impl ByteBuf for Probe<'_> {
    /// One byte is valid UTF-8 and two are not, which tells text from bytes.
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        Bytes::from_static(&b"a\xff"[range])
    }

    fn get_bytes(&mut self, length: usize) -> Bytes {
        if let Some(last) = self.reads.last_mut() {
            last.is_length = true;
        }
        self.peek_bytes(0..length)
    }
}

/// Says whether the message was taken.
type Decoder<'a> = &'a dyn Fn(&mut Probe) -> bool;

impl Layout {
    /// Absent if the decoder does not know that version.
    pub fn of<M: Decodable>(version: i16) -> Option<Self> {
        Learner(&|probe| M::decode(probe, version).is_ok()).layout(&[], 0)
    }
}

struct Learner<'a>(Decoder<'a>);

/// The numbers of `reads`, and then `more`.
fn after(reads: &[Read], more: &[u8]) -> Vec<u8> {
    reads.iter().map(|read| read.number).chain(more.iter().copied()).collect()
}

impl Learner<'_> {
    /// The reads of the shortest message that begins with `first`, unless the decoder refuses those.
    fn shortest(&self, first: &[u8]) -> Option<Vec<Read>> {
        let mut probe = Probe { numbers: first, reads: Vec::new() };
        if self.0(&mut probe) {
            return Some(probe.reads);
        }
        // A compact length of 0 is null, which not every field may be. 1 is empty.
        let (refused, before) = probe.reads.split_last().filter(|(_, before)| before.len() >= first.len())?;
        let is_null = refused.kind == Kind::Byte && refused.number == 0;
        if is_null { self.shortest(&after(before, &[1])) } else { None }
    }

    /// The fields that come after the numbers `first`, and before the last `beyond` reads.
    fn layout(&self, first: &[u8], beyond: usize) -> Option<Layout> {
        let reads = self.shortest(first)?;
        let mut fields = Vec::new();
        for place in first.len()..reads.len() - beyond {
            match (fields.last_mut(), self.field(&reads, place)?) {
                (Some(Field::Fixed(size)), Field::Fixed(more)) => *size += more,
                (_, field) => fields.push(field),
            }
        }
        Some(Layout(fields))
    }

    fn field(&self, reads: &[Read], place: usize) -> Option<Field> {
        let with = |number: u8| after(&reads[..place], &[number]);
        let lengthens = |number| self.shortest(&with(number)).is_none_or(|longer| longer.len() > reads.len());
        let beyond = reads.len() - place - 1;
        let (length, plain_size) = match reads[place].kind {
            Kind::Other(size) => return Some(Field::Fixed(size)),
            Kind::Int8 if lengthens(1) => return self.layout(&with(1), beyond).map(Field::Optional),
            Kind::Int8 => return Some(Field::Fixed(1)),
            // Only the count of tagged fields is a varint without one added.
            Kind::Byte if lengthens(1) => return Some(Field::Tags(self.known_tags(&reads[..place], beyond))),
            Kind::Byte => (Length::Compact, 1),
            Kind::Int16 => (Length::Int16, 2),
            Kind::Int32 => (Length::Int32, 4),
        };
        let one = if length == Length::Compact { 2 } else { 1 };
        if lengthens(one) {
            Some(Field::Array(length, self.layout(&with(one), beyond)?))
        } else if !self.shortest(&with(one))?[place].is_length {
            Some(Field::Fixed(plain_size))
        } else if self.shortest(&with(one + 1)).is_some() {
            Some(Field::Bytes(length))
        } else {
            Some(Field::Text(length))
        }
    }

    /// The decoder takes an unknown tag's bytes without a further read, and refuses one from another version.
    fn known_tags(&self, before: &[Read], beyond: usize) -> BTreeMap<usize, Layout> {
        let tried = (0..TAGS_TRIED).filter_map(|tag| {
            let count_tag_and_size = [1, tag, 0];
            Some((usize::from(tag), self.layout(&after(before, &count_tag_and_size), beyond)?))
        });
        tried.filter(|(_, layout)| !layout.0.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Field::*, Length::*, *};
    use kafka_protocol::messages::{DescribeTopicPartitionsRequest, FetchRequest, ProduceRequest};

    fn no_tags() -> Field {
        Tags(BTreeMap::new())
    }

    #[test]
    fn a_layout_is_what_the_protocol_s_guide_says() {
        let partition = Layout(vec![Fixed(4), Bytes(Int32)]);
        let topic = Layout(vec![Text(Int16), Array(Int32, partition)]);
        assert_eq!(Layout::of::<ProduceRequest>(3), Some(Layout(vec![Text(Int16), Fixed(6), Array(Int32, topic)])));

        let topic = Layout(vec![Text(Compact), no_tags()]);
        let cursor = Layout(vec![Text(Compact), Fixed(4), no_tags()]);
        let request = Layout(vec![Array(Compact, topic), Fixed(4), Optional(cursor), no_tags()]);
        assert_eq!(Layout::of::<DescribeTopicPartitionsRequest>(0), Some(request));

        let cluster_id = Layout(vec![Text(Compact)]);
        let replica_state = Layout(vec![Fixed(12), no_tags()]);
        let fetch = Layout::of::<FetchRequest>(15).unwrap();
        assert_eq!(fetch.0.last(), Some(&Tags([(0, cluster_id), (1, replica_state)].into())));

        assert_eq!(Layout::of::<ProduceRequest>(2), None);
    }
}
