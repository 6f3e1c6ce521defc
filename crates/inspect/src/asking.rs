//! Calls with a limit on their time.

use futures::future::join_all;
use minikafka_runtime::within;
use minikafka_types::rpc::{Call, Calls};
use minikafka_types::{Millis, Result, error};
use std::collections::BTreeMap;

pub async fn ask<C: Call>(calls: &impl Calls, request: C, patience_ms: Millis) -> Result<C::Response> {
    let answer = within(patience_ms, calls.call(request)).await;
    answer.ok_or_else(|| error!(TimedOut, "no answer came within {patience_ms} ms"))?
}

/// By broker. One that refuses, or takes too long, is left out.
pub async fn ask_each<C: Call>(
    calls: &impl Calls,
    brokers: &[i32],
    request: impl Fn(i32) -> C,
    patience_ms: Millis,
) -> BTreeMap<i32, C::Response> {
    let asked = Vec::from_iter(brokers.iter().map(|broker| ask(calls, request(*broker), patience_ms)));
    let answers = join_all(asked).await;
    brokers.iter().zip(answers).filter_map(|(broker, answer)| Some((*broker, answer.ok()?))).collect()
}
