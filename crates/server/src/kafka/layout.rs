//! Checks a request's array counts before it is decoded, because the decoder reserves whatever they claim.
//!
//! A layout lists a request's fields up to its last array: a number is that many bytes, `s` a string, `b` bytes, `I` and
//! `S` arrays of 32-bit numbers and of strings, and `[ ... ]` an array of structs. `@3` means from version 3 on, and
//! `@3-5` those versions only.

use bytes::Buf;
use std::ops::RangeInclusive;

/// In all arrays of one request. Each takes up to a few hundred bytes once decoded.
const MAX_ITEMS: usize = 250_000;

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
    items_left: usize,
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

    pub fn check(&self, data: &[u8], version: i16, flexible: bool) -> Option<()> {
        Walk { data, version, flexible, items_left: MAX_ITEMS }.fields(self)
    }
}

pub fn check_header(data: &[u8], flexible: bool) -> Option<()> {
    let mut walk = Walk { data, version: 0, flexible: false, items_left: 100 };
    walk.field(&Field::Fixed(8)).and_then(|()| walk.field(&Field::Text))?;
    if flexible { walk.tags() } else { Some(()) }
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
        self.items_left = self.items_left.checked_sub(count)?;
        (0..count).try_for_each(|_| {
            let (tag, size) = (self.varint()?, self.varint()?);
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
            Field::Text | Field::Bytes => self.length(matches!(field, Field::Text))?,
            Field::Struct(layout) => {
                return self.fields(layout).and_then(|()| if self.flexible { self.tags() } else { Some(()) });
            }
            Field::Array(item) => {
                let count = self.length(false)?;
                self.items_left = self.items_left.checked_sub(count)?;
                return (0..count).try_for_each(|_| self.field(item));
            }
        };
        self.data.split_off(..size).map(drop)
    }
}
