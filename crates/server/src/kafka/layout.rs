//! Checks a request's array counts before it is decoded, because the decoder reserves whatever they claim.
//!
//! A layout lists a request's fields up to its last array: a number is that many bytes, `s` a string, `b` bytes, `I` and
//! `S` arrays of 32-bit numbers and of strings, and `[ ... ]` an array of structs. `@3` means from version 3 on, and
//! `@3-5` those versions only.

use crate::weight::{ITEM_BYTES, NAME_COPIES};
use bytes::Buf;
use std::ops::RangeInclusive;

const MAX_HEADER_TAGS: usize = 100;

pub struct Layout(Vec<(RangeInclusive<i16>, Field)>);

enum Field {
    Fixed(usize),
    Text,
    Bytes,
    Array(Box<Field>),
    Struct(Layout),
}

struct Walk<'a> {
    data: &'a [u8],
    version: i16,
    flexible: bool,
    /// What the items so far will take in memory.
    weight: usize,
    /// The length of the text in the structs around the present field.
    shared_text: usize,
}

impl Layout {
    pub fn new(text: &str) -> Self {
        Self::parse(&mut text.split_whitespace())
    }

    fn parse<'a>(words: &mut impl Iterator<Item = &'a str>) -> Self {
        let mut fields = Vec::new();
        while let Some(word) = words.next().filter(|word| *word != "]") {
            let (kind, versions) = word.split_once('@').unwrap_or((word, "0"));
            let (first, last) = versions.split_once('-').unwrap_or((versions, "999"));
            let number = |digits: &str| digits.parse::<i16>().expect("the layouts are constants");
            let field = match kind {
                "s" => Field::Text,
                "b" => Field::Bytes,
                "I" => Field::Array(Box::new(Field::Fixed(4))),
                "S" => Field::Array(Box::new(Field::Text)),
                "[" => Field::Array(Box::new(Field::Struct(Self::parse(words)))),
                size => Field::Fixed(number(size) as usize),
            };
            fields.push((number(first)..=number(last), field));
        }
        Self(fields)
    }

    /// The weight of a request's body, unless a length or a count is false.
    pub fn weigh(&self, data: &[u8], version: i16, flexible: bool) -> Option<usize> {
        let mut walk = Walk { data, version, flexible, weight: 0, shared_text: 0 };
        walk.fields(self).map(|()| walk.weight)
    }
}

/// The body that follows a request's header.
pub fn skip_header(data: &[u8], flexible: bool) -> Option<&[u8]> {
    let mut walk = Walk { data, version: 0, flexible: false, weight: 0, shared_text: 0 };
    walk.field(&Field::Fixed(8)).and_then(|()| walk.field(&Field::Text))?;
    if flexible {
        walk.tags()?;
    }
    (walk.weight <= MAX_HEADER_TAGS * ITEM_BYTES).then_some(walk.data)
}

impl Walk<'_> {
    fn varint(&mut self) -> Option<usize> {
        let length = self.data.iter().take(4).position(|byte| *byte < 0x80)? + 1;
        Some(self.data.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
    }

    /// Null counts as empty.
    fn length(&mut self, short: bool) -> Option<usize> {
        let length = match (self.flexible, short) {
            (true, _) => self.varint()? as i32 - 1,
            (false, true) => self.data.try_get_i16().ok()?.into(),
            (false, false) => self.data.try_get_i32().ok()?,
        };
        (length >= -1).then_some(length.max(0) as usize)
    }

    fn tags(&mut self) -> Option<()> {
        let count = self.varint()?;
        self.weight = self.weight.saturating_add(count * ITEM_BYTES);
        (0..count).try_for_each(|_| {
            let tag = self.varint()?;
            let size = self.varint()?;
            // The decoder takes these two of Fetch at their true sizes, whatever is claimed.
            [16, 8].get(tag).is_none_or(|expected| size == *expected).then(|| self.field(&Field::Fixed(size)))?
        })
    }

    fn fields(&mut self, layout: &Layout) -> Option<()> {
        let version = self.version;
        layout.0.iter().filter(|(versions, _)| versions.contains(&version)).try_for_each(|(_, field)| self.field(field))
    }

    fn field(&mut self, field: &Field) -> Option<()> {
        let size = match field {
            Field::Fixed(size) => *size,
            Field::Bytes => self.length(false)?,
            Field::Text => {
                let length = self.length(true)?;
                self.shared_text += length;
                length
            }
            Field::Struct(layout) => {
                return self.fields(layout).and_then(|()| if self.flexible { self.tags() } else { Some(()) });
            }
            Field::Array(item) => {
                let count = self.length(false)?;
                let around = self.shared_text;
                return (0..count).try_for_each(|_| {
                    self.field(item)?;
                    self.weight = self.weight.saturating_add(ITEM_BYTES + NAME_COPIES * self.shared_text);
                    self.shared_text = around;
                    Some(())
                });
            }
        };
        self.data.split_off(..size).map(drop)
    }
}
