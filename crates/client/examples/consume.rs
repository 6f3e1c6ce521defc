//! Prints what the `produce` example wrote: `cargo run -p minikafka-client --example consume -- 127.0.0.1:9092`.

use futures::TryStreamExt;
use minikafka_client::{Client, Consumed, ConsumerOptions, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect([std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into())]).await?;
    let mut options = ConsumerOptions::default();
    options.stop_at_end = true;
    let mut records = client.consumer("readings", options).await?.into_stream();
    while let Some(Consumed { partition, record }) = records.try_next().await? {
        println!("{partition}/{}: {:?} = {:?}", record.offset, record.key, record.value);
    }
    Ok(())
}
