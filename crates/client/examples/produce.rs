//! Sends a thousand keyed records: `cargo run -p minikafka-client --example produce -- 127.0.0.1:9092`.

use minikafka_client::{Client, Code, ProducerOptions, Record, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect([std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into())]).await?;
    match client.create_topic("readings", 3).await {
        Err(error) if error.code != Code::TopicAlreadyExists => return Err(error),
        _ => {}
    }
    let producer = client.producer("readings", ProducerOptions::default()).await?;
    let mut deliveries = Vec::new();
    for number in 0..1000 {
        let key = format!("sensor-{}", number % 10);
        let value = number.to_string();
        deliveries.push(
            producer.send(Record { key: Some(key.into()), value: Some(value.into()), ..Record::default() }).await?,
        );
    }
    for delivery in deliveries {
        delivery.await?;
    }
    println!("1000 records are acknowledged");
    Ok(())
}
