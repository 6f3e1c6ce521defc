//! A simulated object store, which can be as unreliable as a real one.

use bytes::Bytes;
use minikafka_node::{Filter, ObjectStore};
use minikafka_runtime::sleep_ms;
use minikafka_types::{Result, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// Longer than garbage lasts in the simulator.
const LATE_MS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    Fair,
    /// Every request takes this many milliseconds.
    Slow(u64),
    /// One request in six fails, loses its answer, lands much later, or gives short or damaged bytes.
    Flaky,
    Gone,
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    Refused,
    LostAnswer,
    Late,
}

pub struct State {
    pub objects: BTreeMap<String, Bytes>,
    pub weather: Weather,
    pub requests: u64,
    /// Every name that was ever put.
    used: BTreeSet<String>,
    random: fastrand::Rng,
}

#[derive(Clone)]
pub struct Store(pub Arc<Mutex<State>>);

fn failure<T>() -> Result<T> {
    Err(error!(Storage, "503 Slow Down"))
}

impl Store {
    pub fn new(seed: u64) -> Self {
        let (objects, used) = Default::default();
        let state =
            State { objects, weather: Weather::Fair, requests: 0, used, random: fastrand::Rng::with_seed(seed) };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn names_with(&self, part: &str) -> Vec<String> {
        self.0.lock().objects.keys().filter(|name| name.contains(part)).cloned().collect()
    }

    async fn begin(&self) -> Option<Mishap> {
        let (delay_ms, mishap) = {
            let State { weather, requests, random, .. } = &mut *self.0.lock();
            *requests += 1;
            match *weather {
                Weather::Fair => (random.u64(1..20), None),
                Weather::Slow(delay_ms) => (delay_ms, None),
                Weather::Flaky => {
                    let mishap = random.choice([Mishap::Refused, Mishap::LostAnswer, Mishap::Late]);
                    (random.u64(1..100), mishap.filter(|_| random.u8(..6) == 0))
                }
                Weather::Gone => (random.u64(1..2000), Some(Mishap::Refused)),
            }
        };
        sleep_ms(delay_ms).await;
        mishap
    }

    async fn change(&self, edit: impl FnOnce(&mut State) + Send + 'static) -> Result<()> {
        let mishap = self.begin().await;
        match mishap {
            None | Some(Mishap::LostAnswer) => edit(&mut self.0.lock()),
            Some(Mishap::Refused) => {}
            Some(Mishap::Late) => {
                let (store, delay_ms) = (self.clone(), self.0.lock().random.u64(..LATE_MS));
                // It outlives the node that sent it.
                tokio::spawn(async move {
                    sleep_ms(delay_ms).await;
                    edit(&mut store.0.lock());
                });
            }
        }
        if mishap.is_some() { failure() } else { Ok(()) }
    }

    async fn below(&self, directory: &str) -> Result<Vec<String>> {
        if self.begin().await.is_some() {
            return failure();
        }
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        Ok(self.0.lock().objects.keys().filter_map(|name| name.strip_prefix(&prefix)).map(Into::into).collect())
    }
}

#[async_trait::async_trait]
impl ObjectStore for Store {
    async fn put(&self, object: &str, parts: Vec<Bytes>) -> Result<()> {
        let is_new = self.0.lock().used.insert(object.into());
        let is_a_retry = object.contains("/id-") || object.contains("/claims/");
        assert!(is_new || is_a_retry, "the name {object} is used twice");
        let object = object.to_owned();
        self.change(move |state| drop(state.objects.insert(object, parts.concat().into()))).await
    }

    async fn get(&self, object: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let mishap = self.begin().await;
        let State { objects, random, .. } = &mut *self.0.lock();
        let whole = objects.get(object).cloned();
        let data = whole
            .map(|whole| range.map_or(whole.clone(), |range| whole.slice(range.start as usize..range.end as usize)));
        match (mishap, data) {
            (None, data) => Ok(data),
            (Some(Mishap::LostAnswer), Some(data)) => Ok(Some(data.slice(..random.usize(..data.len())))),
            (Some(Mishap::Late), Some(data)) => {
                let mut flipped = data.to_vec();
                flipped[random.usize(..data.len())] ^= 4;
                Ok(Some(flipped.into()))
            }
            _ => failure(),
        }
    }

    async fn list(&self, directory: &str, wanted: Filter<'_>) -> Result<Vec<String>> {
        let names = self.below(directory).await?.into_iter().map(|rest| format!("{directory}/{rest}"));
        Ok(names.filter(|name| wanted(name)).rev().collect())
    }

    async fn directories(&self, directory: &str) -> Result<Vec<String>> {
        let below = self.below(directory).await?;
        Ok(BTreeSet::from_iter(below.iter().filter_map(|rest| Some(rest.split_once('/')?.0.to_owned())))
            .into_iter()
            .collect())
    }

    async fn delete(&self, objects: Vec<String>) -> Result<()> {
        self.change(move |state| state.objects.retain(|name, _| !objects.contains(name))).await
    }
}
