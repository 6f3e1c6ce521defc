//! prost's codec, with a bound on what one request may decode to.

use minikafka_types::bounded::{self, CLIENT_READS, NODE_READS};
use prost::{Message, bytes::Buf};
use std::marker::PhantomData;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

pub type ForClients<Out, In> = Bounded<Out, In, CLIENT_READS>;
pub type ForNodes<Out, In> = Bounded<Out, In, NODE_READS>;

#[derive(Default)]
pub struct Bounded<Out, In, const READS: usize>(PhantomData<(Out, In)>);

impl<Out: Message + 'static, In: Message + Default + 'static, const READS: usize> Codec for Bounded<Out, In, READS> {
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

impl<Out, In: Message + Default, const READS: usize> Decoder for Bounded<Out, In, READS> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        bounded::decode(message.copy_to_bytes(message.remaining()), READS).map(Some).map_err(crate::to_status)
    }
}
