//! The four codecs of a record batch, in the framings that Kafka clients use.

use minikafka_types::{Result, ensure, error};
use std::io::{self, Read, Write};

/// The most that the records of one batch may take once decompressed.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

/// Java clients wrap snappy blocks in this header, followed by two version numbers.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// As in Kafka, the default level means the fast compressor. `lz4_flex` has no other, but decodes in safe Rust.
const LZ4_FAST_LEVEL: u32 = 9;

/// How a batch is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// How hard to compress, for the codecs that have a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    pub gzip: u32,
    pub lz4: u32,
    pub zstd: i32,
}

impl Default for Levels {
    fn default() -> Self {
        Self { gzip: 6, lz4: LZ4_FAST_LEVEL, zstd: 3 }
    }
}

impl Compression {
    /// Every codec, in the order of Kafka's numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Kafka's name for the codec.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub(crate) fn compress(self, plain: &[u8], levels: Levels, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(levels.gzip));
                encoder.write_all(plain)?;
                encoder.finish().map(drop)
            }
            Self::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 if levels.lz4 != LZ4_FAST_LEVEL => {
                let mut encoder = lz4::EncoderBuilder::new()
                    .level(levels.lz4)
                    .block_size(lz4::BlockSize::Max64KB)
                    .block_mode(lz4::BlockMode::Independent)
                    .build(out)?;
                encoder.write_all(plain)?;
                encoder.finish().1
            }
            Self::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain)?;
                encoder.finish().map(drop).map_err(io::Error::other)
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, levels.zstd)?),
        }
    }

    pub(crate) fn decompress(self, packed: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        let mut drain = |reader: &mut dyn Read| reader.take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut plain);
        let length = match self {
            Self::None => drain(&mut &*packed),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Lz4 => drain(&mut lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| drain(&mut decoder)),
            Self::Snappy => unsnap(packed, &mut plain),
        };
        let length =
            length.map_err(|cause| error!(CorruptMessage, "the batch is not valid {}: {cause}", self.name()))?;
        ensure!(
            length <= MAX_DECOMPRESSED_BYTES,
            MessageTooLarge,
            "the batch decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes"
        );
        Ok(plain)
    }
}

impl std::str::FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| "the codecs are none, gzip, snappy, lz4 and zstd".into())
    }
}

/// Returns the decompressed length. Past the limit it stops, without allocating that much.
fn unsnap(packed: &[u8], plain: &mut Vec<u8>) -> io::Result<usize> {
    let mut block = |block: &[u8]| -> io::Result<usize> {
        let start = plain.len();
        let length = snap::raw::decompress_len(block)?;
        if start + length <= MAX_DECOMPRESSED_BYTES {
            plain.resize(start + length, 0);
            snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
        }
        Ok(start + length)
    };
    let Some(mut rest) = packed.strip_prefix(XERIAL_MAGIC).and_then(|framed| framed.get(8..)) else {
        return block(packed);
    };
    let mut total = 0;
    while !rest.is_empty() && total <= MAX_DECOMPRESSED_BYTES {
        let cut =
            rest.split_first_chunk().and_then(|(size, rest)| rest.split_at_checked(u32::from_be_bytes(*size) as usize));
        let (next, after) = cut.ok_or(io::ErrorKind::UnexpectedEof)?;
        total = block(next)?;
        rest = after;
    }
    Ok(total)
}

#[test]
fn a_higher_level_packs_tighter() {
    let plain: String = (0..30_000).map(|number| format!("order {} ", number * number % 977)).collect();
    for codec in [Compression::Gzip, Compression::Lz4, Compression::Zstd] {
        let size = |levels| {
            let mut packed = Vec::new();
            codec.compress(plain.as_bytes(), levels, &mut packed).unwrap();
            assert_eq!(codec.decompress(&packed).unwrap(), plain.as_bytes());
            packed.len()
        };
        assert!(size(Levels { gzip: 9, lz4: 17, zstd: 19 }) < size(Levels { gzip: 1, lz4: 9, zstd: -5 }), "{codec:?}");
    }
}
