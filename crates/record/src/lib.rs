//! Kafka's v2 record batch, as it travels and as it is stored.

pub mod batch;
#[doc(hidden)]
pub mod buffers;
pub mod compression;
pub mod control;
pub mod intake;
mod partitioner;
pub mod records;
#[doc(hidden)]
pub mod thinning;

pub use partitioner::partition_for_key;
