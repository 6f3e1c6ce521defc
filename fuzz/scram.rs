#![no_main]

use minikafka_server::sasl::Sasl;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut messages = data.split(|byte| *byte == b'\n');
    let ended = messages.try_fold(Sasl::new("SCRAM-SHA-256"), |state, message| {
        state.step(&Default::default(), message).map(|(next, _)| next)
    });
    assert!(!matches!(ended, Ok(Sasl::LoggedIn(_))), "there is no user to log in as");
});
