use crate::args::{Common, delimiter, time};
use crate::output::put_bytes;
use anyhow::Result;
use minikafka_client::{ConsumerOptions, Fetched, Isolation, Record, Start};
use minikafka_types::text::printable;
use serde_json::{Map, Value};
use std::io::{self, IsTerminal, Write};

/// Print records, one on each line
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka consume orders -o -10 -e --json")]
pub struct Args {
    topic: String,
    /// [default: all]
    #[arg(short, long)]
    partition: Option<i32>,
    /// start, end, an offset N, the last -N, from A up to but without B as A:B, or @TIME
    #[arg(short, long, default_value = "start", value_parser = range, allow_negative_numbers = true)]
    offset: (Start, Option<i64>),
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop at the end instead of waiting for more
    #[arg(short, long)]
    exit: bool,
    /// Print each key, and this, before the value
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = delimiter)]
    key_delimiter: Option<String>,
    /// Share the topic with this group, and go on from its offsets. Only what has been printed is committed
    #[arg(short, long, conflicts_with = "partition")]
    group: Option<String>,
    /// committed, or uncommitted to see the records of open and aborted transactions too
    #[arg(long, default_value = "committed", value_parser = isolation)]
    isolation: Isolation,
}

fn isolation(text: &str) -> Result<Isolation, &'static str> {
    match text.strip_prefix("read_").unwrap_or(text) {
        "committed" => Ok(Isolation::Committed),
        "uncommitted" => Ok(Isolation::Uncommitted),
        _ => Err("expected committed or uncommitted"),
    }
}

pub fn start(text: &str) -> Result<Start, String> {
    let number = |digits: &str| {
        digits.parse::<i64>().ok().filter(|number| *number >= 0).ok_or("expected start, end, a number or @TIME")
    };
    Ok(match text.split_at_checked(1) {
        _ if text == "start" => Start::Beginning,
        _ if text == "end" => Start::End,
        Some(("@", at)) => Start::Time(time(at)?),
        Some(("-", count)) => Start::BeforeEnd(number(count)? as u64),
        _ => Start::Offset(number(text)?),
    })
}

fn range(text: &str) -> Result<(Start, Option<i64>), String> {
    let Some((from, to)) = text.split_once(':').filter(|_| !text.starts_with('@')) else {
        return Ok((start(text)?, None));
    };
    let bounds = from.parse().ok().zip(to.parse().ok()).filter(|(from, to)| 0 <= *from && from <= to);
    bounds
        .map(|(from, to)| (Start::Offset(from), Some(to)))
        .ok_or_else(|| "A:B takes two offsets, the lower one first".into())
}

pub fn record_json(mut object: Map<String, Value>, record: &Record) -> Value {
    object.extend([("offset".into(), record.offset.into()), ("timestamp".into(), record.timestamp.into())]);
    put_bytes(&mut object, "key", record.key.as_deref());
    put_bytes(&mut object, "value", record.value.as_deref());
    let headers = record.headers.iter().map(|header| {
        let mut object = Map::from_iter([("key".into(), header.key.clone().into())]);
        put_bytes(&mut object, "value", header.value.as_deref());
        Value::Object(object)
    });
    object.insert("headers".into(), headers.collect());
    object.into()
}

struct Printer<'a> {
    args: &'a Args,
    as_json: bool,
    /// Only a terminal gets control characters spelled out. A pipe gets the bytes.
    to_terminal: bool,
    left: u64,
    out: io::BufWriter<io::StdoutLock<'static>>,
}

impl Printer<'_> {
    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.to_terminal {
            self.out.write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes())
        } else {
            self.out.write_all(bytes)
        }
    }

    /// Returns the offset after the last record printed.
    fn print(&mut self, Fetched { partition, records }: &Fetched) -> io::Result<Option<i64>> {
        let records = &records[..self.left.min(records.len() as u64) as usize];
        for record in records {
            if self.as_json {
                let place =
                    [("topic".into(), self.args.topic.clone().into()), ("partition".into(), (*partition).into())];
                self.put(record_json(Map::from_iter(place), record).to_string().as_bytes())?;
            } else {
                if let Some(delimiter) = &self.args.key_delimiter {
                    self.put(record.key.as_deref().unwrap_or_default())?;
                    self.out.write_all(delimiter.as_bytes())?;
                }
                self.put(record.value.as_deref().unwrap_or_default())?;
            }
            self.out.write_all(b"\n")?;
        }
        self.left -= records.len() as u64;
        self.out.flush().map(|()| records.last().map(|last| last.offset + 1))
    }
}

impl Args {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let out = io::BufWriter::with_capacity(1 << 18, io::stdout().lock());
        let left = self.count.unwrap_or(u64::MAX);
        let to_terminal = io::stdout().is_terminal();
        let mut printer = Printer { args: &self, as_json: common.json, to_terminal, left, out };
        let mut options = ConsumerOptions::default();
        options.partition = self.partition;
        options.stop_at_end = self.exit;
        options.isolation = self.isolation;
        (options.start, options.before) = self.offset;
        if let Some(group) = &self.group {
            let mut consumer = client.group_consumer(group, &self.topic, options).await?;
            let stop = crate::args::interrupted()?;
            let print = async {
                while printer.left > 0
                    && let Some(fetched) = consumer.next_batch().await?
                {
                    printer.print(&fetched)?.inspect(|next| consumer.mark(fetched.partition, *next));
                }
                anyhow::Ok(())
            };
            let printed = tokio::select! { biased; () = stop => Ok(()), printed = print => printed };
            return printed.and(consumer.close().await.map_err(Into::into));
        }
        let mut consumer = client.consumer(&self.topic, options).await?;
        while printer.left > 0
            && let Some(fetched) = consumer.next_batch().await?
        {
            printer.print(&fetched)?;
        }
        Ok(())
    }
}
