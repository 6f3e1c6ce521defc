//! From a place as people name it to an offset.

use crate::{Place, ask};
use jiff::tz::Offset;
use minikafka_runtime::{now_ms, sleep_ms, wall_ms};
use minikafka_types::api::{FoundOffset, Isolation, ListOffsetsRequest, OffsetQuery, Seek};
use minikafka_types::{Code, Error, Millis, Result, Start, error, rpc::Calls};

/// Well within what one request may name.
const QUERIES_PER_CALL: usize = 20_000;
const RETRY_MS: Millis = 50;

/// In the year 2286. A larger number is in another unit, or is a date without its punctuation.
const LATEST_MS: i64 = 10_000_000_000_000;

/// `YYYYMMDD`, and then perhaps `hhmm` or `hhmmss`.
fn packed_date(digits: &str) -> Option<jiff::civil::DateTime> {
    let may_be_date =
        [8, 12, 14].contains(&digits.len()) && ["19", "20"].iter().any(|century| digits.starts_with(century));
    let (day, clock) = digits.split_at_checked(8).filter(|_| may_be_date && digits.parse::<u64>().is_ok())?;
    format!("{day}T{clock:0<6}").parse().ok()
}

/// Milliseconds since 1970: from that number, an ISO 8601 time, or a span before now such as `-5m`.
/// A time without an offset is in UTC, and one without a date is today's.
pub fn time(text: &str) -> Result<i64, String> {
    let text = text.trim_end_matches("UTC").trim_end();
    let ago = || {
        let span: jiff::Span = text.strip_prefix('-')?.parse().ok()?;
        let span = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
        Some(wall_ms().saturating_sub(span.abs().as_millis().try_into().ok()?).max(0))
    };
    let today = || {
        let is_bare = text.contains(':') && !text.contains(['+', '-', '[']);
        let clock = text.parse::<jiff::civil::Time>().ok().filter(|_| is_bare)?;
        Some(Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(wall_ms()).ok()?).date().to_datetime(clock))
    };
    let civil = || Offset::UTC.to_timestamp(text.parse().ok().or_else(today)?).ok();
    let absolute = || text.parse::<jiff::Timestamp>().ok().or_else(civil).map(|at| at.as_millisecond());
    if text.contains('[') && text.parse::<jiff::Timestamp>().is_err() {
        return Err("the name of a time zone is not looked up: give its offset, as in 2026-01-31T09:30+09:00".into());
    }
    let packed = || Some(Offset::UTC.to_timestamp(packed_date(text)?).ok()?.as_millisecond());
    let millis = packed().or_else(|| text.parse().ok()).or_else(ago).or_else(absolute).filter(|millis| *millis >= 0);
    if millis >= Some(LATEST_MS) {
        return Err(format!("{text} lies centuries ahead; a number is taken as milliseconds since 1970"));
    }
    millis.ok_or("expected milliseconds since 1970, a time such as 2026-01-31T09:30:00Z, or one ago such as -5m".into())
}

pub fn start(text: &str) -> Result<Start, String> {
    let number = |digits: &str| digits.parse::<i64>().ok().filter(|number| *number >= 0);
    let expected = "expected start, end, a number, or a time such as @-5m or @2026-01-31T09:30:00Z";
    Ok(match text.split_at_checked(1) {
        _ if ["start", "earliest", "beginning"].contains(&text) => Start::Beginning,
        _ if ["end", "latest"].contains(&text) => Start::End,
        Some(("@", at)) => Start::Time(time(at)?),
        Some(("-", count)) => match number(count) {
            Some(count) => Start::BeforeEnd(count as u64),
            None => Start::Time(time(text).map_err(|_| expected)?),
        },
        _ => Start::Offset(number(text).ok_or(expected)?),
    })
}

pub(crate) fn query(place: &Place, seek: Seek, timestamp: i64, isolation: Isolation) -> OffsetQuery {
    let Place { topic, partition } = place.clone();
    OffsetQuery { topic, partition, seek: seek.into(), timestamp, leader_epoch: None, isolation: isolation.into() }
}

/// One result for each query.
pub(crate) async fn look_up(
    calls: &impl Calls,
    queries: &[OffsetQuery],
    patience_ms: Millis,
) -> Vec<Result<FoundOffset>> {
    let deadline = now_ms() + patience_ms;
    let mut results = Vec::new();
    for some in queries.chunks(QUERIES_PER_CALL) {
        let request = ListOffsetsRequest { queries: some.to_vec(), direct: false };
        let checked = |found: FoundOffset| Error::check(found.error.clone()).map(|()| found);
        let mut found = match ask(calls, request, deadline.saturating_sub(now_ms())).await {
            Ok(answer) => answer.offsets.into_iter().map(checked).collect(),
            Err(error) => vec![Err(error); some.len()],
        };
        found.resize(some.len(), Err(error!(Unknown, "the broker left out a partition")));
        results.extend(found);
    }
    results
}

/// What a partition holds for a reader, and where a [`Start`] is.
#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub start: i64,
    pub end: i64,
    /// Outside those two only if it was given as a number.
    pub offset: i64,
}

impl Located {
    pub fn within_log(self, place: &Place) -> Result<i64> {
        let Self { start, end, offset } = self;
        let outside =
            || error!(OffsetOutOfRange, "offset {offset} is out of range: {place} starts at {start} and ends at {end}");
        (start..=end).contains(&offset).then_some(offset).ok_or_else(outside)
    }
}

fn locate_among(found: &[Result<FoundOffset>], wanted: Start) -> Result<Located> {
    let offset = |index: usize| found[index].clone().map(|found| found.offset);
    let start = offset(0)?;
    let end = offset(1)?.max(start);
    let offset = match wanted {
        Start::Beginning => start,
        Start::End => end,
        Start::Offset(offset) => offset,
        Start::BeforeEnd(count) => end.saturating_sub_unsigned(count).max(start),
        Start::Time(_) => Some(offset(2)?).filter(|found| *found >= 0).map_or(end, |found| found.clamp(start, end)),
    };
    Ok(Located { start, end, offset })
}

/// One result for each place. It rides through a failover for as long as it has patience.
pub async fn locate(
    calls: &impl Calls,
    places: &[Place],
    wanted: Start,
    isolation: Isolation,
    patience_ms: Millis,
) -> Vec<Result<Located>> {
    let mut seeks = vec![(Seek::Start, 0), (Seek::End, 0)];
    if let Start::Time(at) = wanted {
        seeks.push((Seek::Time, at));
    }
    let mut queries = Vec::new();
    for place in places {
        queries.extend(seeks.iter().map(|(seek, at)| query(place, *seek, *at, isolation)));
    }
    let deadline = now_ms() + patience_ms;
    loop {
        let found = look_up(calls, &queries, patience_ms).await;
        let may_pass = |error: &Error| error.code.is_retriable() && error.code != Code::UnknownTopicOrPartition;
        if now_ms() + RETRY_MS >= deadline || !found.iter().any(|found| found.as_ref().is_err_and(may_pass)) {
            return found.chunks(seeks.len()).map(|found| locate_among(found, wanted)).collect();
        }
        sleep_ms(RETRY_MS).await;
    }
}

#[test]
fn times_are_absolute_or_ago() {
    assert_eq!(start("@2026-01-01T00:00"), Ok(Start::Time(1_767_225_600_000)));
    assert_eq!(start("-5"), Ok(Start::BeforeEnd(5)));
    assert_eq!(time("2026-01-01 00:00:00.250 UTC"), Ok(1_767_225_600_250));
    assert_eq!(time("00:00:01.500 UTC").map(|at| at % 86_400_000), Ok(1500));
    for (text, span_ms) in [("@-90s", 90_000), ("-1h30m", 5_400_000), ("@-2d", 172_800_000)] {
        let before = wall_ms();
        let Ok(Start::Time(at)) = start(text) else { panic!("{text}") };
        assert!((before..=wall_ms()).contains(&(at + span_ms)), "{text}");
    }
    for text in ["5m", "@-5", "@5m", "@-1y", "@", ""] {
        assert!(start(text).unwrap_err().contains("-5m"), "{text}");
    }
}

#[test]
fn a_time_is_understood_or_its_doubt_is_named() {
    assert_eq!(["earliest", "latest"].map(start), [Ok(Start::Beginning), Ok(Start::End)]);
    assert_eq!(time("20261229131320"), time("2026-12-29T13:13:20Z"));
    assert_eq!(time("20261229"), time("2026-12-29"));
    assert_eq!(time("2026-12-29T09:00+09:00[Asia/Tokyo]"), time("2026-12-29"));
    assert!(time("2026-12-29T09:00[Asia/Tokyo]").unwrap_err().contains("give its offset"));
    assert!(time("1798550000000000").unwrap_err().contains("centuries ahead"));
}
