use minikafka_record::compression::Compression;
use minikafka_record::{batch, intake, records};
use minikafka_types::Offset;
use minikafka_types::api::{Header, Record};

fn random_batch(random: &mut fastrand::Rng) -> (Vec<Record>, Vec<u8>) {
    let field = |random: &mut fastrand::Rng| random.bool().then(|| vec![random.u8(..); random.usize(..200)].into());
    let record = |offset| {
        let headers = (0..random.u8(..3)).map(|_| Header::new("é", field(random))).collect();
        Record { key: field(random), value: field(random), headers, timestamp: Some(random.i64(..)), offset }
    };
    let records: Vec<Record> = (0..8).map(record).collect();
    let encoded = records::encode(&records, Compression::ALL[random.usize(..5)], 0);
    (records, encoded)
}

#[test]
fn records_come_back_as_they_went_in_and_a_spoiled_batch_is_refused_or_readable() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (records, mut data) = random_batch(&mut random);
        let header = intake::check(&data, &Default::default(), 0).unwrap().header;
        assert_eq!(records::decode(&header, &data.clone().into(), Offset::ZERO).unwrap(), records);
        let spoiled = random.usize(batch::HEADER_BYTES..data.len());
        data[spoiled] ^= random.u8(1..);
        assert!(intake::check(&data, &Default::default(), 0).is_err());
        header.seal(&mut data);
        if let Ok(checked) = intake::check(&data, &Default::default(), 0) {
            assert_eq!(records::decode(&checked.header, &checked.data.into(), Offset::ZERO).unwrap().len(), 8);
        }
    }
}
