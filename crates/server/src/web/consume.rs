//! `GET /v1/topics/T/records`: the committed records that are there now, as lines of JSON.

use super::{LINES, PATIENCE_MS, RETRY_MS, is_worth_retrying};
use http::{Response, StatusCode};
use minikafka_console::{Params, response};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_survey::{Place, places, record_json};
use minikafka_types::api::{FetchRequest, FetchResponse, TopicInfo};
use minikafka_types::{Error, Result, Start, ensure, error, rpc::Calls};

const DEFAULT_COUNT: usize = 100;
const MAX_COUNT: usize = 100_000;
/// An answer ends with the record that takes it past this.
const FULL_BYTES: usize = 8 << 20;

async fn fetch(calls: &impl Calls, place: &Place, offset: i64) -> Result<FetchResponse> {
    let deadline = now_ms() + PATIENCE_MS;
    loop {
        let request = FetchRequest {
            topic: place.topic.clone(),
            partition: place.partition,
            offset,
            max_wait_ms: 100,
            ..Default::default()
        };
        // The offset is known to be before the end, so a leader with nothing to show is a new one.
        let stuck = || error!(OffsetNotAvailable, "the new leader of {place} is waiting for its followers");
        let fetched = calls.call(request).await;
        match fetched.and_then(|fetched| Some(fetched).filter(|fetched| fetched.next_offset > offset).ok_or_else(stuck))
        {
            Err(error) if is_worth_retrying(&error) && now_ms() < deadline => sleep_ms(RETRY_MS).await,
            outcome => return outcome,
        }
    }
}

pub async fn answer(calls: &impl Calls, topic: &TopicInfo, query: &Params) -> Result<Response<String>> {
    if let Some((name, _)) = query.all().find(|(name, _)| !["partition", "offset", "count"].contains(name)) {
        return Err(error!(InvalidRequest, "{name:?} is no parameter; there are partition, offset and count"));
    }
    let mut left = query.number("count")?.unwrap_or(DEFAULT_COUNT);
    ensure!(left <= MAX_COUNT, InvalidRequest, "count may be at most {MAX_COUNT}");
    let start = query.has("offset").then(|| places::start(query.get("offset"))).transpose();
    let start = start.map_err(|cause| error!(InvalidRequest, "offset: {cause}"))?.unwrap_or(Start::Beginning);
    let count = topic.partitions.len();
    let partitions = match query.number::<i32>("partition")? {
        Some(partition) if partition as usize >= count => {
            return Err(Error::no_such_partition(&topic.name, partition, count));
        }
        Some(partition) => partition..partition + 1,
        None => 0..count as i32,
    };
    let places = Vec::from_iter(partitions.map(|partition| Place::new(&topic.name, partition)));
    let mut lines = String::new();
    for (place, located) in places
        .iter()
        .zip(places::locate(calls, &places, start, minikafka_types::api::Isolation::Committed, PATIENCE_MS).await)
    {
        let located = located?;
        let mut offset = located.within_log(place)?;
        while offset < located.end && left > 0 && lines.len() < FULL_BYTES {
            let fetched = fetch(calls, place, offset).await?;
            offset = fetched.next_offset;
            for record in fetched.records.iter().take(left) {
                if lines.len() < FULL_BYTES {
                    lines += &record_json::to_line(&topic.name, place.partition, record);
                    lines.push('\n');
                    left -= 1;
                }
            }
        }
    }
    Ok(response(StatusCode::OK, LINES, lines))
}
