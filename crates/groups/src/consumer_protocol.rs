//! Reading and writing what classic consumers tell each other. This is the only place that looks inside those bytes.

use bytes::{Buf, BufMut, Bytes};
use minikafka_types::{api::TopicPartition, internal::Protocol};
use std::cell::Cell;

/// What members tell each other is up to them, and a few bytes of it can name a partition. No more items than this
/// are read from it for one group.
pub const MAX_ITEMS: usize = 250_000;

/// The protocol type under which members speak this.
pub const CONSUMER: &str = "consumer";

/// What a member that offers `protocols` says under that one.
pub fn metadata(protocols: &[Protocol], name: &str) -> Option<Bytes> {
    protocols.iter().find(|offer| offer.name == name).map(|offer| offer.metadata.clone())
}

/// Reads an array of Kafka's consumer protocol, as far as it makes sense and there is `room`.
fn array<T>(data: &mut &[u8], room: &Cell<usize>, mut item: impl FnMut(&mut &[u8]) -> Option<T>) -> Vec<T> {
    let count = data.try_get_i32().unwrap_or(0);
    let next = |_| {
        room.set(room.get().checked_sub(1)?);
        item(data)
    };
    (0..count).map_while(next).collect()
}

fn string(data: &mut &[u8]) -> Option<String> {
    let length = data.try_get_u16().ok()?;
    data.split_off(..usize::from(length)).map(|text| String::from_utf8_lossy(text).into_owned())
}

/// The topics in a classic consumer's metadata, which begins with a version.
pub fn subscription(metadata: &[u8]) -> Vec<String> {
    topics_within(metadata, &Cell::new(MAX_ITEMS))
}

pub fn topics_within(metadata: &[u8], room: &Cell<usize>) -> Vec<String> {
    array(&mut metadata.get(2..).unwrap_or_default(), room, string)
}

fn partitions(data: &mut &[u8], room: &Cell<usize>) -> Vec<TopicPartition> {
    let topics = array(data, room, |data| {
        let topic = string(data).filter(|name| name.len() < 256)?;
        Some(array(data, room, |data| {
            Some(TopicPartition { topic: topic.clone(), partition: data.try_get_i32().ok()?, topic_id: 0 })
        }))
    });
    topics.into_iter().flatten().collect()
}

fn user_data<'a>(data: &mut &'a [u8]) -> &'a [u8] {
    let length = data.try_get_i32().unwrap_or(0).max(0) as usize;
    data.split_off(..length).unwrap_or_default()
}

pub fn classic_partitions(assignment: &[u8], room: &Cell<usize>) -> Vec<TopicPartition> {
    partitions(&mut assignment.get(2..).unwrap_or_default(), room)
}

/// Whether the client's assignor tells members more than their partitions.
pub fn has_user_data(assignment: &[u8]) -> bool {
    let rest = &mut assignment.get(2..).unwrap_or_default();
    partitions(rest, &Cell::new(MAX_ITEMS));
    !user_data(rest).is_empty()
}

/// What a cooperative consumer goes on reading while it joins.
pub fn owned_partitions(metadata: &[u8]) -> Vec<TopicPartition> {
    let room = &Cell::new(MAX_ITEMS);
    let rest = &mut metadata.get(2..).unwrap_or_default();
    array(rest, room, string);
    user_data(rest);
    partitions(rest, room)
}

/// In version 0, which every client reads.
pub fn assignment(partitions: &[TopicPartition]) -> Bytes {
    let topics = partitions.chunk_by(|one, next| one.topic == next.topic);
    let mut out = vec![0, 0];
    out.put_i32(topics.clone().count() as i32);
    for of_topic in topics {
        out.put_u16(of_topic[0].topic.len() as u16);
        out.put_slice(of_topic[0].topic.as_bytes());
        out.put_i32(of_topic.len() as i32);
        for at in of_topic {
            out.put_i32(at.partition);
        }
    }
    out.put_i32(0);
    out.into()
}
