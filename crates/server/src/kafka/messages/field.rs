//! Kafka's flexible encoding, and a macro that gives a struct the traits of the `kafka_protocol` crate.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::protocol::{StrBytes, buf::ByteBuf};
use uuid::Uuid;

/// Is given the pieces of a message in order.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]);

pub trait Field: Sized {
    fn put(&self, out: Sink, version: i16);
    fn take(from: &mut impl ByteBuf, version: i16) -> Result<Self>;
    /// Its type and its fields' names, to be compared with Kafka's definition.
    fn shape(version: i16) -> String;
}

/// A field whose type has a way to write null.
pub trait Nullable: Sized {
    fn put_nullable(value: Option<&Self>, out: Sink, version: i16);
    fn take_nullable(from: &mut impl ByteBuf, version: i16) -> Result<Option<Self>>;
}

impl<T: Nullable + Field> Field for Option<T> {
    fn put(&self, out: Sink, version: i16) {
        T::put_nullable(self.as_ref(), out, version);
    }

    fn take(from: &mut impl ByteBuf, version: i16) -> Result<Self> {
        T::take_nullable(from, version)
    }

    fn shape(version: i16) -> String {
        T::shape(version) + "?"
    }
}

macro_rules! numbers {
    ($($kind:ident $name:literal $take:ident;)*) => {$(
        impl Field for $kind {
            fn put(&self, out: Sink, _: i16) {
                out(&self.to_be_bytes());
            }

            fn take(from: &mut impl ByteBuf, _: i16) -> Result<Self> {
                Ok(from.$take()?)
            }

            fn shape(_: i16) -> String {
                $name.into()
            }
        }
    )*};
}

numbers! {
    i8 "int8" try_get_i8;
    i16 "int16" try_get_i16;
    u16 "uint16" try_get_u16;
    i32 "int32" try_get_i32;
    i64 "int64" try_get_i64;
}

impl Field for bool {
    fn put(&self, out: Sink, _: i16) {
        out(&[u8::from(*self)]);
    }

    fn take(from: &mut impl ByteBuf, _: i16) -> Result<Self> {
        Ok(from.try_get_u8()? != 0)
    }

    fn shape(_: i16) -> String {
        "bool".into()
    }
}

impl Field for Uuid {
    fn put(&self, out: Sink, _: i16) {
        out(self.as_bytes());
    }

    fn take(from: &mut impl ByteBuf, _: i16) -> Result<Self> {
        Ok(Self::from_u128(from.try_get_u128()?))
    }

    fn shape(_: i16) -> String {
        "uuid".into()
    }
}

fn take_varint(from: &mut impl ByteBuf) -> Result<usize> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = from.try_get_u8()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    anyhow::bail!("a length is too long")
}

/// One more than the length is written, and 0 for null.
fn put_length(length: Option<usize>, out: Sink) {
    let mut rest = length.map_or(0, |length| length + 1);
    while rest >= 0x80 {
        out(&[rest as u8 | 0x80]);
        rest >>= 7;
    }
    out(&[rest as u8]);
}

fn put_bytes(bytes: Option<&[u8]>, out: Sink) {
    put_length(bytes.map(<[u8]>::len), out);
    out(bytes.unwrap_or_default());
}

/// No message here has a tagged field that we read.
pub fn skip_tags(from: &mut impl ByteBuf) -> Result<()> {
    for _ in 0..take_varint(from)? {
        take_varint(from)?;
        let size = take_varint(from)?;
        from.try_get_bytes(size)?;
    }
    Ok(())
}

impl Nullable for Bytes {
    fn put_nullable(value: Option<&Self>, out: Sink, _: i16) {
        put_bytes(value.map(|bytes| &bytes[..]), out);
    }

    fn take_nullable(from: &mut impl ByteBuf, _: i16) -> Result<Option<Self>> {
        Ok(take_varint(from)?.checked_sub(1).map(|length| from.try_get_bytes(length)).transpose()?)
    }
}

impl Nullable for StrBytes {
    fn put_nullable(value: Option<&Self>, out: Sink, _: i16) {
        put_bytes(value.map(|text| text.as_bytes()), out);
    }

    fn take_nullable(from: &mut impl ByteBuf, version: i16) -> Result<Option<Self>> {
        Ok(Bytes::take_nullable(from, version)?.map(Self::from_utf8).transpose()?)
    }
}

impl<T: Field> Nullable for Vec<T> {
    fn put_nullable(value: Option<&Self>, out: Sink, version: i16) {
        put_length(value.map(Vec::len), out);
        for item in value.into_iter().flatten() {
            item.put(out, version);
        }
    }

    fn take_nullable(from: &mut impl ByteBuf, version: i16) -> Result<Option<Self>> {
        let Some(count) = take_varint(from)?.checked_sub(1) else { return Ok(None) };
        ensure!(count <= from.remaining(), "a list is longer than its message");
        (0..count).map(|_| T::take(from, version)).collect::<Result<_>>().map(Some)
    }
}

macro_rules! with_length {
    ($([$($generic:tt)*] $kind:ty, $version:ident => $shape:expr;)*) => {$(
        impl<$($generic)*> Field for $kind {
            fn put(&self, out: Sink, version: i16) {
                Self::put_nullable(Some(self), out, version);
            }

            fn take(from: &mut impl ByteBuf, version: i16) -> Result<Self> {
                Self::take_nullable(from, version)?.context("a field that cannot be null is null")
            }

            fn shape($version: i16) -> String {
                $shape
            }
        }
    )*};
}

with_length! {
    [] Bytes, _version => "records".into();
    [] StrBytes, _version => "string".into();
    [T: Field] Vec<T>, version => format!("[{}]", T::shape(version));
}

/// Each field is `name: Type`, then `[versions]` unless all have it, then `= default` unless that is zero.
macro_rules! structs {
    ($($name:ident { $($field:ident: $kind:ty $([$versions:pat])? $(= $default:expr)?),* $(,)? })*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name { $(pub $field: $kind),* }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: structs!(@default $($default)?)),* }
            }
        }

        impl Field for $name {
            fn put(&self, out: Sink, version: i16) {
                $(if structs!(@has version $($versions)?) { self.$field.put(out, version); })*
                out(&[0]);
            }

            fn take(from: &mut impl ByteBuf, version: i16) -> Result<Self> {
                let mut message = Self::default();
                $(if structs!(@has version $($versions)?) { message.$field = Field::take(from, version)?; })*
                skip_tags(from).map(|()| message)
            }

            fn shape(version: i16) -> String {
                let mut shape = String::from("{");
                $(if structs!(@has version $($versions)?) {
                    shape += &format!("{}:{} ", stringify!($field), <$kind>::shape(version));
                })*
                shape + "}"
            }
        }

        impl Nullable for $name {
            fn put_nullable(value: Option<&Self>, out: Sink, version: i16) {
                out(&[if value.is_some() { 1 } else { 0xff }]);
                value.inspect(|value| value.put(out, version));
            }

            fn take_nullable(from: &mut impl ByteBuf, version: i16) -> Result<Option<Self>> {
                (from.try_get_i8()? == 1).then(|| Self::take(from, version)).transpose()
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@has $version:ident) => { true };
    (@has $version:ident $versions:pat) => { matches!($version, $versions) };
}

/// Each API is `key request response lowest highest;`.
macro_rules! requests {
    ($($key:literal $request:ident $response:ident $min:literal $max:literal;)*) => {
        $(
            requests!(@message $request $min $max 2);
            requests!(@message $response $min $max 1);

            impl protocol::Request for $request {
                const KEY: i16 = $key;
                type Response = $response;
            }
        )*

        /// Of every version of every message.
        pub fn shapes() -> Vec<Shape> {
            let mut shapes = Vec::new();
            $(for version in $min..=$max {
                shapes.push(Shape { message: stringify!($request), version, fields: $request::shape(version) });
                shapes.push(Shape { message: stringify!($response), version, fields: $response::shape(version) });
            })*
            shapes
        }
    };
    (@message $name:ident $min:literal $max:literal $header:literal) => {
        impl protocol::Message for $name {
            const VERSIONS: protocol::VersionRange = protocol::VersionRange { min: $min, max: $max };
            const DEPRECATED_VERSIONS: Option<protocol::VersionRange> = None;
        }

        impl protocol::HeaderVersion for $name {
            fn header_version(_: i16) -> i16 {
                $header
            }
        }

        impl protocol::Encodable for $name {
            fn encode<B: protocol::buf::ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
                self.put(&mut |piece| out.put_slice(piece), version);
                Ok(())
            }

            fn compute_size(&self, version: i16) -> Result<usize> {
                let mut size = 0;
                self.put(&mut |piece| size += piece.len(), version);
                Ok(size)
            }
        }

        impl protocol::Decodable for $name {
            fn decode<B: ByteBuf>(from: &mut B, version: i16) -> Result<Self> {
                Self::take(from, version)
            }
        }
    };
}

pub(super) use {requests, structs};
