//! What the console has seen while somebody was looking, for its charts.

use minikafka_inspect::Place;
use minikafka_inspect::groups::lag::GroupLag;
use minikafka_types::api::TrafficSample;
use std::collections::{BTreeMap, VecDeque};

const TRAFFIC_KEPT_MS: i64 = 300_000;
/// A broker's samples are a little over a second apart.
const SAMPLE_LASTS_MS: i64 = 2000;
pub const LAG_STEP_MS: i64 = 2000;
const LAG_STEPS_KEPT: i64 = 300;
const MAX_LAG_SERIES: usize = 2000;

#[derive(Default)]
pub struct Memory {
    /// By broker and time. It outlasts a broker, whose past would otherwise leave the charts with it.
    traffic: BTreeMap<i32, BTreeMap<i64, TrafficSample>>,
    lags: BTreeMap<String, BTreeMap<Place, VecDeque<LagPoint>>>,
}

#[derive(Clone, Copy)]
struct LagPoint {
    step: i64,
    records: u64,
}

impl Memory {
    pub fn note_traffic(&mut self, broker: i32, samples: &[TrafficSample], now: i64) {
        self.traffic.entry(broker).or_default().extend(samples.iter().map(|sample| (sample.time, *sample)));
        self.traffic.retain(|_, samples| {
            samples.retain(|time, _| time.abs_diff(now) < TRAFFIC_KEPT_MS as u64);
            !samples.is_empty()
        });
    }

    /// A broker that is known to be down has no traffic.
    pub fn note_down(&mut self, broker: i32, since: i64, now: i64) {
        let samples = self.traffic.entry(broker).or_default();
        for second in since.max(now - TRAFFIC_KEPT_MS) / 1000..=now / 1000 {
            samples.entry(second * 1000).or_insert(TrafficSample { time: second * 1000, ..Default::default() });
        }
    }

    /// One for each broker. Absent if any is missing, since the rest would pass for the whole.
    pub fn traffic_at(&self, brokers: &[i32], time: i64) -> Option<Vec<TrafficSample>> {
        let latest = |broker| Some(*self.traffic.get(broker)?.range(time - SAMPLE_LASTS_MS..=time).next_back()?.1);
        brokers.iter().map(latest).collect()
    }

    pub fn note_lags<'a>(&mut self, group: &GroupLag, shown: impl Iterator<Item = &'a Place>, now: i64) {
        let step = now / LAG_STEP_MS;
        let series = self.lags.entry(group.info.group.clone()).or_default();
        for place in shown {
            let Some(records) = group.partitions.get(place).and_then(|partition| partition.records) else { continue };
            let points = series.entry(place.clone()).or_default();
            points.retain(|point| (step - LAG_STEPS_KEPT + 1..step).contains(&point.step));
            points.push_back(LagPoint { step, records: records as u64 });
        }
        self.forget_oldest_lags();
    }

    fn forget_oldest_lags(&mut self) {
        let last_step = |points: &VecDeque<LagPoint>| points.back().map_or(0, |point| point.step);
        let mut steps = Vec::from_iter(self.lags.values().flat_map(BTreeMap::values).map(last_step));
        steps.sort_unstable();
        let too_old = steps.len().checked_sub(MAX_LAG_SERIES + 1).map_or(i64::MIN, |place| steps[place]);
        self.lags.retain(|_, series| {
            series.retain(|_, points| last_step(points) > too_old);
            !series.is_empty()
        });
    }

    /// How many steps back the group's lags go, and at least a minute's.
    pub fn lag_steps(&self, group: &str, now: i64) -> usize {
        let firsts = self.lags.get(group).into_iter().flat_map(BTreeMap::values).filter_map(VecDeque::front);
        let known = firsts.map(|point| now / LAG_STEP_MS - point.step + 1).max().unwrap_or(0);
        known.clamp(60_000 / LAG_STEP_MS, LAG_STEPS_KEPT) as usize
    }

    /// The latest last.
    pub fn lags(&self, group: &str, place: &Place, steps: usize, now: i64) -> Vec<Option<u64>> {
        let mut values = vec![None; steps];
        for point in self.lags.get(group).and_then(|series| series.get(place)).into_iter().flatten() {
            let age = now / LAG_STEP_MS - point.step;
            if (0..steps as i64).contains(&age) {
                values[steps - 1 - age as usize] = Some(point.records);
            }
        }
        values
    }
}

#[test]
fn traffic_is_unknown_where_a_broker_is_neither_heard_nor_known_to_be_down() {
    let mut memory = Memory::default();
    let samples = [10_000, 20_000].map(|time| TrafficSample { time, ..Default::default() });
    memory.note_traffic(1, &samples, 20_000);
    memory.note_down(2, 15_000, 20_000);
    assert_eq!([10_000, 20_000].map(|time| memory.traffic_at(&[1, 2], time).is_some()), [false, true]);
}

#[test]
fn lags_are_kept_by_step_and_within_bounds() {
    let mut memory = Memory::default();
    let mut note = |name: usize, records, now| {
        let mut group = GroupLag::default();
        group.info.group = name.to_string();
        group.partitions.entry(Place::default()).or_default().records = Some(records);
        memory.note_lags(&group, group.partitions.keys(), now);
    };
    for name in 1..MAX_LAG_SERIES + 10 {
        note(name, 1, 0);
    }
    for (records, now) in [(5, 2000), (6, 3000), (9, 6000)] {
        note(0, records, now);
    }
    assert_eq!(memory.lags("0", &Place::default(), 4, 6000), [None, Some(6), None, Some(9)]);
    assert!(memory.lags.len() <= MAX_LAG_SERIES);
}
