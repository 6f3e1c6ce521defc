#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    minikafka_server::kafka::parses(data.to_vec().into());
});
