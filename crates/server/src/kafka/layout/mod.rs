//! Weighs a request before it is decoded: one byte on the wire can become a struct of a hundred, and the decoder reserves
//! that for every byte that is left.
//!
//! That takes the request's layout. None is written down here: `learn` finds each one out from the decoder itself.

mod learn;

use bytes::Buf;
use minikafka_node::weight::{ITEM_BYTES, NAME_COPIES};
use std::collections::BTreeMap;

/// The fields of one version of a request, or of a struct within it.
#[derive(Debug, PartialEq)]
pub struct Layout(pub Vec<Field>);

#[derive(Debug, PartialEq)]
pub enum Field {
    Fixed(usize),
    Text(Length),
    Bytes(Length),
    Array(Length, Layout),
    /// A struct that follows only if the byte before it is 1.
    Optional(Layout),
    /// The tagged fields that the decoder knows. It reads those at their true size, whatever is claimed.
    Tags(BTreeMap<usize, Layout>),
}

/// How a length or a count is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Int16,
    Int32,
    /// A varint that is one more than the length.
    Compact,
}

struct Walk<'a> {
    data: &'a [u8],
    /// What the items so far will take in memory.
    weight: usize,
    /// The length of the text in the structs around the present field.
    shared_text: usize,
}

impl Layout {
    /// Takes a message off the front of `data` and gives its weight, unless a length or a count is false.
    pub fn weigh(&self, data: &mut &[u8]) -> Option<usize> {
        let mut walk = Walk { data, weight: 0, shared_text: 0 };
        walk.fields(self)?;
        *data = walk.data;
        Some(walk.weight)
    }
}

impl Walk<'_> {
    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.data.split_off(..bytes).map(drop)
    }

    fn varint(&mut self) -> Option<usize> {
        let length = self.data.iter().take(4).position(|byte| *byte < 0x80)? + 1;
        Some(self.data.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
    }

    /// Null counts as empty.
    fn length(&mut self, written_as: Length) -> Option<usize> {
        let length = match written_as {
            Length::Int16 => self.data.try_get_i16().ok()?.into(),
            Length::Int32 => self.data.try_get_i32().ok()?,
            Length::Compact => self.varint()? as i32 - 1,
        };
        (length >= -1).then_some(length.max(0) as usize)
    }

    fn fields(&mut self, layout: &Layout) -> Option<()> {
        for field in &layout.0 {
            self.field(field)?;
        }
        Some(())
    }

    fn field(&mut self, field: &Field) -> Option<()> {
        match field {
            Field::Fixed(size) => self.skip(*size),
            Field::Text(written_as) => {
                let length = self.length(*written_as)?;
                self.shared_text += length;
                self.skip(length)
            }
            Field::Bytes(written_as) => {
                let length = self.length(*written_as)?;
                self.skip(length)
            }
            Field::Array(written_as, item) => self.array(*written_as, item),
            Field::Optional(layout) => match self.data.try_get_i8().ok()? {
                1 => self.fields(layout),
                _ => Some(()),
            },
            Field::Tags(known) => self.tags(known),
        }
    }

    fn array(&mut self, written_as: Length, item: &Layout) -> Option<()> {
        let around = self.shared_text;
        for _ in 0..self.length(written_as)? {
            self.fields(item)?;
            self.weight = self.weight.saturating_add(ITEM_BYTES + NAME_COPIES * self.shared_text);
            self.shared_text = around;
        }
        Some(())
    }

    fn tags(&mut self, known: &BTreeMap<usize, Layout>) -> Option<()> {
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let size = self.varint()?;
            match known.get(&tag) {
                Some(layout) => self.fields(layout)?,
                None => self.skip(size)?,
            }
            self.weight = self.weight.saturating_add(ITEM_BYTES);
        }
        Some(())
    }
}
