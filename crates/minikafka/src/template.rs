//! Format strings for records, with kcat's letters.

use minikafka_client::Record;
use std::borrow::Cow;

pub const FIELDS: &str = "%t topic, %p partition, %o offset, %T timestamp, %k key, %s or %v value, %h headers, \
                          %K and %S the sizes of key and value, %% and \\n \\r \\t \\0 \\\\";

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Field(Field),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
    KeySize,
    ValueSize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Vec<Piece>);

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let text = |character: char| Piece::Text(character.into());
            let next = "%\\".contains(character).then(|| characters.next());
            pieces.push(match (character, next) {
                (_, None) => text(character),
                ('%', Some(Some('t'))) => Piece::Field(Field::Topic),
                ('%', Some(Some('p'))) => Piece::Field(Field::Partition),
                ('%', Some(Some('o'))) => Piece::Field(Field::Offset),
                ('%', Some(Some('T'))) => Piece::Field(Field::Timestamp),
                ('%', Some(Some('k'))) => Piece::Field(Field::Key),
                ('%', Some(Some('s' | 'v'))) => Piece::Field(Field::Value),
                ('%', Some(Some('h'))) => Piece::Field(Field::Headers),
                ('%', Some(Some('K'))) => Piece::Field(Field::KeySize),
                ('%', Some(Some('S'))) => Piece::Field(Field::ValueSize),
                ('\\', Some(Some('n'))) => text('\n'),
                ('\\', Some(Some('r'))) => text('\r'),
                ('\\', Some(Some('t'))) => text('\t'),
                ('\\', Some(Some('0'))) => text('\0'),
                (_, Some(Some(same))) if same == character => text(character),
                (_, Some(other)) => {
                    return Err(format!("{character}{} means nothing; there are {FIELDS}", String::from_iter(other)));
                }
            });
        }
        Ok(Self(pieces))
    }

    /// The value on a line, after the key and `key_delimiter` if there is one.
    pub fn plain(key_delimiter: Option<String>) -> Self {
        let key = key_delimiter.into_iter().flat_map(|delimiter| [Piece::Field(Field::Key), Piece::Text(delimiter)]);
        Self(key.chain([Piece::Field(Field::Value), Piece::Text("\n".into())]).collect())
    }
}

impl Field {
    pub fn of<'a>(self, topic: &'a str, partition: i32, record: &'a Record) -> Cow<'a, [u8]> {
        let number = |number: i64| number.to_string().into_bytes().into();
        let size = |bytes: Option<&[u8]>| number(bytes.map_or(-1, |bytes| bytes.len() as i64));
        match self {
            Self::Topic => topic.as_bytes().into(),
            Self::Partition => number(partition.into()),
            Self::Offset => number(record.offset),
            Self::Timestamp => number(record.timestamp.unwrap_or(-1)),
            Self::Key => record.key.as_deref().unwrap_or_default().into(),
            Self::Value => record.value.as_deref().unwrap_or_default().into(),
            Self::KeySize => size(record.key.as_deref()),
            Self::ValueSize => size(record.value.as_deref()),
            Self::Headers => {
                let pairs = record
                    .headers
                    .iter()
                    .map(|one| [one.key.as_bytes(), one.value.as_deref().unwrap_or(b"NULL")].join(&b'='));
                Vec::from_iter(pairs).join(&b',').into()
            }
        }
    }
}
