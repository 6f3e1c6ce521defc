#![no_main]

use minikafka_record::{batch, intake, records};
use minikafka_types::Offset;

// The CRC is made right first, or nothing would get past it.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (Ok(header), mut data) = (batch::Header::parse(data), data.to_vec()) else { return };
    header.seal(&mut data);
    if let Ok(checked) = intake::check(&data, &Default::default(), 0) {
        let decoded = records::decode(&checked.header, &checked.data.into(), Offset::ZERO)
            .expect("what was taken in can be read");
        assert_eq!(decoded.len(), header.count as usize);
    }
});
