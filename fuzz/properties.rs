#![no_main]

#[allow(dead_code)]
#[path = "../crates/minikafka/src/settings/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert!(properties::parse(data).iter().flatten().all(|(key, _)| !key.is_empty()));
});
