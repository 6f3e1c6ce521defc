//! gRPC, spoken by hand.

use bytes::{Buf, BufMut};
use prost::Message;
use prost::encoding::{DecodeContext, WireType};

/// A message that is encoded already.
#[derive(Debug, Default)]
pub struct Raw(pub Vec<u8>);

impl Message for Raw {
    fn encode_raw(&self, out: &mut impl BufMut) {
        out.put_slice(&self.0);
    }

    /// It keeps the fields that can hold text.
    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        data: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        if kind != WireType::LengthDelimited {
            return prost::encoding::skip_field(kind, tag, data, context);
        }
        let mut field = Vec::new();
        prost::encoding::bytes::merge(kind, &mut field, data, context)?;
        self.0.extend(field);
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
