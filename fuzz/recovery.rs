#![no_main]

use minikafka_log::{Disk, Limits, Log, MemoryDisk, Store};
use minikafka_record::compression::Compression;
use minikafka_record::{batch, records};
use minikafka_types::api::Record;
use minikafka_types::{LeaderEpoch, Offset, TopicId};
use std::{path::Path, sync::Arc};

// Every five bytes name a file of a good log, a place in it, and a change. The log must open and be read without a panic.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let disk = MemoryDisk::default();
    let dir = Path::new("/t-0");
    let limits = Limits { segment_bytes: 40_000, segment_ms: 1 << 40, flush_messages: 1 };
    let budgets = minikafka_log::Budgets { open_files: 4, producer_states: 1000, journal_bytes: 4096 };
    let open_store = || Store::open(Arc::new(disk.clone()), "/".into(), data.len() % 2 == 0, budgets, 1);
    let store = open_store().unwrap();
    let mut log = Log::create(&store, "t-0", TopicId(1), limits).unwrap();
    for offset in 0..9 {
        let size = if offset % 4 == 0 { 33_000 } else { 1 };
        let mut one = records::encode(
            &[Record { value: Some(vec![0; size].into()), ..Record::default() }],
            Compression::None,
            offset,
        );
        batch::place(&mut one, Offset(offset), LeaderEpoch(offset as i32 / 3));
        log.append(one.into(), minikafka_log::Caching::Skip, 1).unwrap();
        (offset == 5).then(|| log.save().unwrap());
        log.journal();
    }
    store.journal.commit().and_then(|()| log.begin_write().run()).unwrap();
    let mut paths = Vec::from_iter(disk.list(dir).unwrap().iter().map(|name| dir.join(name)));
    paths.push("/shared-journal.0".into());
    for [file, high, low, how, value] in data.as_chunks().0 {
        let edit =
            |bytes: &mut Vec<u8>| match (how % 4, usize::from(u16::from_be_bytes([*high, *low])) % (bytes.len() + 1)) {
                (0, at) => bytes.truncate(at),
                (1, at) => bytes.insert(at, *value),
                (_, at) if at < bytes.len() => bytes[at] ^= value,
                _ => {}
            };
        disk.tamper(&paths[usize::from(*file) % paths.len()], edit).unwrap();
    }
    let Ok(mut log) = open_store().and_then(|store| Log::open(&store, "t-0", limits, 1)) else { return };
    log.commit(log.end());
    for offset in (log.start().0..log.end().0).map(Offset).take(20) {
        assert!(
            log.read(offset..log.end(), 100).run(true).into_iter().flat_map(batch::split).all(|batch| batch.is_ok())
        );
    }
    let _ = log.search(None, log.high_watermark()).run();
    if (log.first_stored()..log.end()).contains(&Offset(3))
        && let Ok(point) = log.find_truncation(Offset(3)).run()
        && let Some(mut change) = log.truncate(point)
    {
        let _ = change.run();
    }
});
