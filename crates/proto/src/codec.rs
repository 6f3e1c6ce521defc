//! prost's codec, with a bound on what one request may decode to.

use minikafka_types::bounded::{self, CLIENT_READS};
use prost::{Message, bytes::Buf};
use std::marker::PhantomData;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

#[derive(Default)]
pub struct Bounded<Out, In>(PhantomData<(Out, In)>);

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for Bounded<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self(PhantomData)
    }
}

impl<Out, In: Message + Default> Decoder for Bounded<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        bounded::decode(message.copy_to_bytes(message.remaining()), CLIENT_READS).map(Some).map_err(crate::to_status)
    }
}
