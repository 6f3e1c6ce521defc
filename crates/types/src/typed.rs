//! The edge between what is sent or stored, and what the rules work on.

use crate::{Result, error};
use bytes::Buf;
use prost::Message;
use std::collections::BTreeMap;

/// A value whose form on the wire and on disk is plainer: there, numbers have no types and any field may be absent.
pub trait Typed: Sized {
    type Wire;

    /// The one check of a message. No rule needs to repeat it.
    fn from_wire(wire: Self::Wire) -> Result<Self>;

    fn into_wire(self) -> Self::Wire;

    fn decode(bytes: impl Buf) -> Result<Self>
    where
        Self::Wire: Message + Default,
    {
        Self::from_wire(Self::Wire::decode(bytes).map_err(|cause| error!(InvalidRequest, "{cause}"))?)
    }

    fn encode(self) -> Vec<u8>
    where
        Self::Wire: Message,
    {
        self.into_wire().encode_to_vec()
    }
}

pub(crate) fn needed<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| error!(InvalidRequest, "a message lacks the field {name}"))
}

impl<T: Typed> Typed for Option<T> {
    type Wire = Option<T::Wire>;

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        wire.map(T::from_wire).transpose()
    }

    fn into_wire(self) -> Self::Wire {
        self.map(T::into_wire)
    }
}

impl<T: Typed> Typed for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        wire.into_iter().map(T::from_wire).collect()
    }

    fn into_wire(self) -> Self::Wire {
        self.into_iter().map(T::into_wire).collect()
    }
}

impl<K: Ord, V: Typed> Typed for BTreeMap<K, V> {
    type Wire = BTreeMap<K, V::Wire>;

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        wire.into_iter().map(|(key, value)| Ok((key, V::from_wire(value)?))).collect()
    }

    fn into_wire(self) -> Self::Wire {
        self.into_iter().map(|(key, value)| (key, value.into_wire())).collect()
    }
}

#[test]
fn a_message_without_a_needed_field_is_refused_however_deep_that_lies() {
    use crate::{internal::PeerRequest, wire};
    let request = |key| {
        let positions = vec![wire::ReplicaPosition { key, end_offset: 7, ..Default::default() }];
        let fetch = wire::ReplicaFetch { positions, ..Default::default() };
        wire::PeerRequest { body: Some(wire::peer_request::Body::ReplicaFetch(fetch)), ..Default::default() }
    };
    let whole = request(Some(wire::PartitionKey::default())).encode_to_vec();
    assert_eq!(PeerRequest::decode(&whole[..]).unwrap().encode(), whole);
    let refusal = PeerRequest::from_wire(request(None)).unwrap_err();
    assert!(refusal.message.ends_with("ReplicaPosition.key"), "{refusal}");
}
