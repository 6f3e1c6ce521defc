//! Doubles what the `produce` example wrote, exactly once however often it is killed:
//! `cargo run -p minikafka-client --example transform -- 127.0.0.1:9092`.

use minikafka_client::{Client, Code, ConsumerOptions, Record, Result, TransactionOptions};

fn doubled(reading: Record) -> Record {
    let number = reading.value.and_then(|value| str::from_utf8(&value).ok()?.parse::<i32>().ok());
    let value = number.map(|number| (2 * i64::from(number)).to_string().into());
    Record { key: reading.key, value, ..Record::default() }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect([std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into())]).await?;
    match client.create_topic("doubled", 3).await {
        Err(error) if error.code != Code::TopicAlreadyExists => return Err(error),
        _ => {}
    }
    // Taking the id over fences an earlier run, and aborts what it left open.
    let mut producer = client.transactional_producer("doubler", TransactionOptions::default()).await?;
    let mut options = ConsumerOptions::default();
    options.stop_at_end = true;
    let mut consumer = client.group_consumer("doublers", "readings", options).await?;

    let mut count = 0;
    while let Some(fetched) = consumer.next_batch().await? {
        let output = producer.topic("doubled").await?;
        let size = fetched.records.len();
        for reading in fetched.records {
            output.send(doubled(reading)).await?;
        }
        match producer.commit_with(&mut consumer).await {
            Ok(()) => count += size,
            // The next run goes on from wherever the group's offsets turn out to be.
            Err(error) if error.outcome_unknown => return Err(error),
            Err(_) => producer.abort().await?,
        }
    }
    println!("{count} records are doubled");
    consumer.close().await
}
