//! The async client of minikafka.
//!
//! A [`Client`] finds the cluster through any one broker, sends each request to the right one, and rides through
//! failovers. From it come a [`Producer`], a [`TransactionalProducer`], a [`Consumer`], a [`GroupConsumer`], a
//! [`ShareConsumer`] and the admin calls.
//!
//! ```no_run
//! use minikafka_client::{Client, ConsumerOptions, ProducerOptions, Record};
//!
//! # async fn run() -> minikafka_client::Result<()> {
//! let client = Client::connect(["127.0.0.1:9092"]).await?;
//! client.create_topic("greetings", 3).await?;
//!
//! let producer = client.producer("greetings", ProducerOptions::default()).await?;
//! let delivery = producer.send(Record { value: Some("hello".into()), ..Record::default() }).await?;
//! println!("stored at offset {}", delivery.await?.offset);
//!
//! let mut consumer = client.consumer("greetings", ConsumerOptions::default()).await?;
//! while let Some(fetched) = consumer.next_batch().await? {
//!     println!("{} records from partition {}", fetched.records.len(), fetched.partition);
//! }
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod admin;
mod backoff;
mod client;
mod cluster;
mod consumer;
mod group;
mod producer;
mod security;
mod share;
#[doc(hidden)]
pub mod subject;
#[doc(hidden)]
pub mod transport;
mod trust;

pub use client::{Client, ClientOptions};
pub use consumer::{Consumed, Consumer, ConsumerOptions, Fetched};
pub use group::GroupConsumer;
pub use minikafka_record::compression::Compression;
pub use minikafka_types::api::{self, Acks, Header, Isolation, Record, Verdict};
pub use minikafka_types::{Code, Error, Result, Start};
pub use producer::{Delivery, Producer, ProducerOptions, Stored, TransactionOptions, TransactionalProducer};
pub use security::{Pem, Security, Tls};
pub use share::{ShareConsumer, ShareOptions, Taken};
#[doc(hidden)]
pub use trust::HostCheck;
