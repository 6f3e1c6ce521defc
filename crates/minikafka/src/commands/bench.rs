use crate::args::{Common, duration, interrupted};
use crate::json::tools::{Benchmark, Latency, Speed};
use crate::output::json_line;
use crate::output::line;
use anyhow::Result;
use hdrhistogram::Histogram;
use minikafka_client::{Acks, Client, ConsumerOptions, Delivery, ProducerOptions, Record};
use std::time::{Duration, Instant};

/// Measure writing to a fresh topic and reading it back. The topic is deleted afterwards
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka bench --size 1024 --rate 20000 --duration 30s -p 6")]
pub struct Args {
    /// Bytes per record
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(0..=1_000_000))]
    size: u32,
    /// Records per second [default: as fast as it goes]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    rate: Option<u64>,
    /// How long to write
    #[arg(long, default_value = "5s", value_parser = duration)]
    duration: Duration,
    /// Stop sooner, after this many records
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(i32).range(1..=100_000))]
    partitions: i32,
    /// 0, 1 or all
    #[arg(long, default_value = "all", value_parser = super::produce::acks)]
    acks: Acks,
}

impl Args {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let topic = format!("bench-{:08x}", minikafka_runtime::random() as u32);
        let stop = interrupted()?;
        client.create_topic(&topic, self.partitions).await?;
        let outcome = tokio::select! { outcome = self.measure(&client, &topic, common.json) => outcome, () = stop => Err(anyhow::anyhow!("interrupted")) };
        outcome.and(client.delete_topic(&topic).await.map_err(Into::into))
    }

    /// The microseconds from when each record was due until its acknowledgement, so that a stall is not hidden.
    async fn write(&self, client: &Client, topic: &str) -> Result<Histogram<u64>> {
        let mut options = ProducerOptions::default();
        options.acks = self.acks;
        let producer = client.producer(topic, options).await?;
        let value = bytes::Bytes::from(vec![b'x'; self.size as usize]);
        let (sent, mut to_await) = tokio::sync::mpsc::channel::<Vec<(Instant, Delivery)>>(1 << 16);
        let started = Instant::now();
        let send = async {
            let sent = sent;
            let mut count = 0;
            while let now = Instant::now()
                && now < started + self.duration
                && Some(count) != self.records
            {
                let allowed =
                    self.rate.map_or(u64::MAX, |rate| ((now - started).as_secs_f64() * rate as f64) as u64 + 1);
                let mut burst = Vec::new();
                for number in count..allowed.min(count + 256).min(self.records.unwrap_or(u64::MAX)) {
                    let due =
                        self.rate.map_or(now, |rate| started + Duration::from_secs_f64(number as f64 / rate as f64));
                    burst.push((due, producer.send(Record { value: Some(value.clone()), ..Record::default() }).await?));
                }
                count += burst.len() as u64;
                if burst.is_empty() { minikafka_runtime::sleep_ms(0).await } else { sent.send(burst).await? }
            }
            anyhow::Ok(())
        };
        let collect = async {
            let mut micros = Histogram::new(3)?;
            let bar = indicatif::ProgressBar::new(self.duration.as_millis() as u64);
            while let Some(burst) = to_await.recv().await {
                let mut now = Instant::now();
                for (due, delivery) in burst {
                    match delivery.now() {
                        Some(stored) => stored?,
                        None => delivery.await.inspect(|_| now = Instant::now())?,
                    };
                    micros.record(now.saturating_duration_since(due).as_micros() as u64)?;
                }
                bar.set_position((now - started).as_millis() as u64);
            }
            bar.finish_and_clear();
            Ok(micros)
        };
        Ok(tokio::try_join!(send, collect)?.1)
    }

    async fn measure(&self, client: &Client, topic: &str, as_json: bool) -> Result<()> {
        let started = Instant::now();
        let micros = self.write(client, topic).await?;
        let count = micros.len();
        let writing = started.elapsed();
        let started = Instant::now();
        let mut consumer = client.consumer(topic, ConsumerOptions::default()).await?;
        let mut read = 0;
        while read < count {
            let fetched = tokio::time::timeout(Duration::from_secs(30), consumer.next_batch()).await;
            read += fetched
                .map_err(|_| anyhow::anyhow!("only {read} of {count} records came back"))??
                .map_or(0, |fetched| fetched.records.len() as u64);
        }
        let [written, read] = [writing, started.elapsed()].map(|span| count as f64 / span.as_secs_f64());
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|share| micros.value_at_quantile(share) as f64 / 1000.0);
        let megabytes = |rate: f64| rate * f64::from(self.size) / 1e6;
        if as_json {
            let speed = |rate: f64| Speed { records_per_second: rate.round(), mb_per_second: megabytes(rate) };
            let latency_ms = Latency { p50, p99, p999, max };
            return Ok(json_line(Benchmark {
                records: count,
                produce: speed(written),
                consume: speed(read),
                latency_ms,
            })?);
        }
        line(format!(
            "wrote {count} records at {written:.0} a second ({:.1} MB/s), and read them at {read:.0} ({:.1} MB/s)",
            megabytes(written),
            megabytes(read)
        ))?;
        line(format!(
            "until acknowledged: median {p50:.1} ms, p99 {p99:.1} ms, p99.9 {p999:.1} ms, worst {max:.1} ms"
        ))?;
        for bucket in micros.iter_log(250, 2.0).skip_while(|bucket| bucket.count_since_last_iteration() == 0) {
            let share = bucket.count_since_last_iteration() as f64 / count as f64;
            line(format!(
                "up to {:>8.2} ms {:>5.1}% {}",
                bucket.value_iterated_to() as f64 / 1000.0,
                share * 100.0,
                "#".repeat((share * 50.0).ceil() as usize)
            ))?;
        }
        Ok(())
    }
}
