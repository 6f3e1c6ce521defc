mod journal;
mod transactions;

use crate::*;
use bytes::Bytes;
use minikafka_record::batch::{self, Header};
use minikafka_record::compression::Compression;
use minikafka_record::records;
use minikafka_replica::Admission;
use minikafka_types::api::Record;
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::{LeaderEpoch, Offset, TopicId};
use std::collections::BTreeMap;
use std::{path::Path, sync::Arc};

const EAGER: Cleaning = Cleaning {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: u64::MAX,
    tombstone_ms: None,
    endings_needed_from: Offset::MAX,
};
const LIMITS: Limits = Limits { segment_bytes: 100_000, segment_ms: 1 << 40, flush_messages: u64::MAX };
const BUDGETS: Budgets = Budgets { open_files: 4, producer_states: 100, journal_bytes: 2000 };
const FIRST: &str = "/t-0/00000000000000000000.log";

fn store(disk: &MemoryDisk, intact: bool) -> Arc<Store> {
    Store::open(Arc::new(disk.clone()), "/".into(), intact, BUDGETS, disk.list(Path::new("/")).unwrap().len() as u64)
        .unwrap()
}

fn reopen(disk: &MemoryDisk, intact: bool) -> Log {
    Log::open(&store(disk, intact), "t-0", LIMITS, 1).unwrap()
}

fn sequenced(offset: Offset) -> Header {
    Header { producer_id: 7, producer_epoch: 0, base_sequence: offset.0 as i32, ..Header::default() }
}

/// Appends and writes one record whose timestamp is ten times its offset.
fn put(log: &mut Log, epoch: i32, key: &str, value: Option<Bytes>) -> Result<()> {
    queue(log, epoch, key, value)?;
    write(log)
}

fn write(log: &mut Log) -> Result<()> {
    let write = log.begin_write();
    write.run().map(|()| log.finish_write(write))
}

fn queue(log: &mut Log, epoch: i32, key: &str, value: Option<Bytes>) -> Result<()> {
    let record = Record { key: Some(key.to_owned().into()), value, ..Default::default() };
    let mut data = records::encode(&[record], Compression::None, log.end().0 * 10);
    let Header { producer_id, producer_epoch, base_sequence, .. } = sequenced(log.end());
    Header { producer_id, producer_epoch, base_sequence, ..Header::parse(&data).unwrap() }.seal(&mut data);
    batch::place(&mut data, log.end(), LeaderEpoch(epoch));
    log.append(data.into(), Caching::Skip, 1)
}

fn fill(log: &mut Log, epoch: i32, count: usize) -> Result<()> {
    (0..count)
        .try_for_each(|_| put(log, epoch, &format!("k{}", log.end().0 % 10), Some(vec![epoch as u8; 5000].into())))
}

fn filled(count: usize) -> (MemoryDisk, Log) {
    let disk = MemoryDisk::default();
    let mut log = Log::create(&store(&disk, false), "t-0", TopicId(1), LIMITS).unwrap();
    fill(&mut log, 1, count).unwrap();
    (disk, log)
}

fn contents(log: &Log) -> Result<Vec<Record>> {
    let mut next = log.start();
    let mut all = Vec::new();
    while next < log.end() {
        for batch in batch::split(log.read(next..log.end(), 20_000).run(true)?) {
            let (header, batch) = batch.unwrap();
            all.extend(records::decode(&header, &batch, next).unwrap());
            next = header.end_offset();
        }
    }
    Ok(all)
}

fn carry_out(log: &mut Log, mut change: FileChange) -> Result<()> {
    change.run().map(|()| log.finish_change(change))
}

fn truncate(log: &mut Log, offset: Offset) -> Result<()> {
    let change = log.truncate(log.find_truncation(offset).run()?).unwrap();
    carry_out(log, change)
}

fn restart_at(log: &mut Log, offset: Offset) -> Result<()> {
    truncate(log, log.first_stored())?;
    let change = log.restart_at(offset, Default::default());
    carry_out(log, change)
}

fn compact(log: &mut Log, tombstone_ms: u64, wall_ms: i64) -> Result<()> {
    log.commit(log.end());
    while let Some(mut pass) = log.compaction(Cleaning { tombstone_ms: Some(tombstone_ms), ..EAGER }, wall_ms) {
        while let Some(rewritten) = pass.step()? {
            let change = log.swap_in(rewritten).unwrap();
            carry_out(log, change)?;
        }
    }
    Ok(())
}

#[test]
fn every_offset_and_time_is_found_on_a_real_disk() {
    let dir = tempfile::tempdir().unwrap();
    let store =
        Store::open(Arc::new(OsDisk), dir.path().into(), true, Budgets { open_files: 2, ..BUDGETS }, 1).unwrap();
    let mut log = Log::create(&store, "t-0", TopicId(9), LIMITS).unwrap();
    fill(&mut log, 1, 50).unwrap();
    log.save().unwrap();
    fill(&mut log, 2, 50).unwrap();
    let mut log = Log::open(&store, "t-0", LIMITS, 1).unwrap();
    log.commit(Offset(99));
    assert_eq!(
        (store.topic_of("t-0").unwrap(), log.segments.list.len(), log.derived().epochs.at(Offset(50))),
        (Some(TopicId(9)), 6, LeaderEpoch(2))
    );
    for offset in 0..99 {
        assert_eq!(
            Header::parse(&log.read(Offset(offset)..Offset(100), 1).run(true).unwrap()).unwrap().base_offset,
            Offset(offset)
        );
        assert_eq!(
            log.search(Some(offset * 10 - 5), Offset(99)).run().unwrap(),
            Some(Found { offset: Offset(offset), timestamp: offset * 10 })
        );
    }
    assert_eq!(log.search(None, Offset(99)).run().unwrap(), Some(Found { offset: Offset(98), timestamp: 980 }));
    assert_eq!(log.search(Some(990), Offset(99)).run().unwrap(), None, "an uncommitted record is not found");
}

#[test]
fn d1_a_torn_or_zero_filled_tail_is_cut() {
    proven_by(Guard::TruncateTornTail, "is damaged: bad CRC", || {
        for zeros in [0, 9000] {
            let (disk, _) = filled(5);
            disk.tamper(Path::new(FIRST), |bytes| drop(bytes.splice(bytes.len() - 100.., vec![0; zeros]))).unwrap();
            let mut log = reopen(&disk, true);
            fill(&mut log, 1, 2).unwrap();
            assert_eq!((contents(&log).unwrap().len(), log.damage()), (6, None));
        }
    });
}

#[test]
fn d1_a_missing_or_stale_index_is_rebuilt() {
    let index = Path::new("/t-0/00000000000000000000.index");
    for spoil in [Vec::clear, |bytes: &mut Vec<u8>| bytes.reverse()] {
        let (disk, mut log) = filled(30);
        log.save().unwrap();
        let good = disk.read(index).unwrap();
        disk.tamper(index, spoil).unwrap();
        assert_eq!(contents(&reopen(&disk, false)).unwrap().len(), 30);
        assert_eq!(disk.read(index).unwrap(), good);
    }
}

#[test]
fn d2_no_flipped_bit_is_ever_served() {
    proven_by(Guard::VerifyReads, "a flip at byte", || {
        for position in (0..80).chain([3000]) {
            let (disk, mut log) = filled(5);
            log.save().unwrap();
            disk.tamper(Path::new(FIRST), |bytes| {
                let second = bytes.len() / 5;
                bytes[second + position] ^= 4;
            })
            .unwrap();
            assert!(
                matches!(reopen(&disk, false).read(Offset(1)..Offset(5), 1 << 20).run(true), Err(Fault::Damaged(_))),
                "a flip at byte {position} went unnoticed"
            );
        }
    });
}

#[test]
fn d2_no_flipped_bit_makes_a_truncation_take_more_than_it_should() {
    for bit in 0..8 * minikafka_record::batch::HEADER_BYTES {
        let (disk, mut log) = filled(5);
        disk.tamper(Path::new(FIRST), |bytes| {
            let second = bytes.len() / 5;
            bytes[second + bit / 8] ^= 1 << (bit % 8);
        })
        .unwrap();
        if let Ok(point) = log.find_truncation(Offset(4)).run() {
            log.truncate(point).unwrap();
            assert_eq!(log.end(), Offset(4), "bit {bit}");
        }
    }
}

#[test]
fn d2_damage_is_not_mistaken_for_a_torn_tail() {
    let (disk, _) = filled(5);
    disk.tamper(Path::new(FIRST), |bytes| bytes[7000] ^= 1).unwrap();
    let log = reopen(&disk, true);
    assert!(log.damage().is_some() && log.end() == Offset(5) && log.read(Offset(2)..Offset(5), 1).run(true).is_ok());

    let (disk, mut log) = filled(30);
    log.save().unwrap();
    disk.tamper(Path::new(FIRST), |bytes| bytes.truncate(50_000)).unwrap();
    assert!(reopen(&disk, false).damage().is_some());
}

#[test]
fn d3_on_a_full_disk_what_is_queued_does_not_count_and_nothing_more_is_taken() {
    proven_by(Guard::WriteBeforeAck, "left: (4, 4)", || {
        let (disk, mut log) = filled(3);
        disk.set_full(true);
        for _ in 0..2 {
            assert!(matches!(fill(&mut log, 1, 1), Err(Fault::Full)));
            assert_eq!((log.safe_end(), contents(&log).unwrap().len()), (Offset(3), 4));
        }
        disk.set_full(false);
        write(&mut log).and_then(|()| fill(&mut log, 1, 1)).unwrap();
        assert_eq!(contents(&reopen(&disk, true)).unwrap().len(), 5);
    });
}

#[test]
fn d7_expired_segments_free_a_full_disk_although_appends_wait_for_it() {
    let (disk, mut log) = filled(45);
    log.save().unwrap();
    disk.replace(Path::new("/"), "reserve", &[1; 1000]).unwrap();
    disk.set_full(true);
    assert!(matches!(put(&mut log, 1, "k", Some(vec![0; 1500].into())), Err(Fault::Full)));
    disk.set_full(true);
    disk.tamper(Path::new("/reserve"), |bytes| bytes.truncate(300)).unwrap();
    log.commit(Offset(45));
    log.advance_start(Offset(40));
    log.save().unwrap();
    assert_eq!(contents(&reopen(&disk, false)).unwrap().len(), 6);
}

#[test]
fn queued_batches_read_as_written_ones_do() {
    let (_, written) = filled(45);
    for written_count in [0, 7, 19, 30] {
        let (_, mut log) = filled(written_count);
        while log.end() < written.end() {
            log.append(written.read(log.end()..written.end(), 12_000).run(true).unwrap(), Caching::Skip, 1).unwrap();
        }
        assert_eq!(contents(&log).unwrap(), contents(&written).unwrap());
        assert_eq!(log.search(Some(405), log.end()).run().unwrap(), Some(Found { offset: Offset(41), timestamp: 410 }));
    }
}

#[test]
fn w4_an_answer_keeps_its_bytes_through_a_truncation_and_a_read_that_it_overtakes_is_void() {
    let (_, mut log) = filled(5);
    let (read, basis) = (log.read(Offset(2)..Offset(5), 1 << 20), log.basis());
    let answer = read.run(true).unwrap();
    let planned = answer.to_vec();
    truncate(&mut log, Offset(2)).and_then(|()| fill(&mut log, 2, 3)).unwrap();
    assert!(answer == planned && !log.still_holds(basis));
}

#[test]
fn w5_a_range_is_checked_at_every_read_and_none_waits_unasked_for_a_file_to_open() {
    let (disk, mut log) = filled(5);
    log.save().unwrap();
    let read = log.read(Offset(0)..Offset(1), 1);
    read.run(true).unwrap();
    disk.tamper(Path::new(FIRST), |bytes| bytes[3000] ^= 1).unwrap();
    assert!(matches!(read.run(true), Err(Fault::Damaged(_))));

    fill(&mut log, 1, 100).unwrap();
    assert!(matches!(read.run(false), Err(Fault::Cold)), "later segments have pushed its file out");
}

#[test]
fn w6_an_answer_that_nobody_takes_holds_no_deleted_segment() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(Arc::new(OsDisk), dir.path().into(), true, BUDGETS, 1).unwrap();
    let mut log = Log::create(&store, "t-0", TopicId(1), LIMITS).unwrap();
    fill(&mut log, 1, 25).unwrap();
    let is_open = || {
        let mut targets =
            std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| std::fs::read_link(entry?.path()));
        targets.any(|target| target.starts_with(dir.path()) && target.to_string_lossy().contains(FIRST))
    };
    let answer = log.read(Offset(0)..Offset(5), 1 << 20).run(true).unwrap();
    assert!(is_open());
    log.commit(Offset(25));
    log.advance_start(Offset(20));
    log.save().unwrap();
    assert!(!is_open() && batch::split(answer).all(|batch| batch.is_ok()));
}

#[test]
fn w1_no_queued_append_lands_after_a_truncation() {
    proven_by(Guard::DrainBeforeChange, "left: 9", || {
        let (disk, mut log) = filled(3);
        for _ in 0..6 {
            queue(&mut log, 1, "k", None).unwrap();
        }
        let late = log.begin_write();
        truncate(&mut log, Offset(3)).unwrap();
        late.run().unwrap();
        log.finish_write(late);
        assert_eq!(reopen(&disk, true).end(), Offset(3));
        queue(&mut log, 2, "k", None).unwrap();
        assert_eq!(log.safe_end(), Offset(3), "the late write does not vouch for a new record");
    });
}

#[test]
fn d3_with_flush_messages_1_only_synced_records_are_safe() {
    proven_by(Guard::SyncBeforeAck, "left: 3", || {
        let (disk, mut log) = filled(3);
        log.limits.flush_messages = 1;
        disk.set_failing(&[Failing::Syncs]);
        assert!(matches!(log.save(), Err(Fault::Io(_))));
        assert_eq!(log.safe_end(), Offset::ZERO);
    });
}

#[test]
fn d4_every_crash_point_reopens_whole() {
    type Change = fn(&mut Log) -> Result<()>;
    // Each change, and the offsets that must be there whenever it stops.
    let changes: [(Change, std::ops::Range<i64>); 5] = [
        (|log| fill(log, 1, 25).and_then(|()| log.save()), 0..45),
        (|log| truncate(log, Offset(10)).and_then(|()| fill(log, 2, 15)), 0..10),
        (|log| compact(log, 0, 1), 35..45),
        (|log| restart_at(log, Offset(500)), 0..0),
        (
            |log| if log.commit(Offset(45)) && log.advance_start(Offset(40)) { log.save() } else { unreachable!() },
            40..45,
        ),
    ];
    proven_by(Guard::SyncBeforeCheckpoint, "is damaged", || {
        for (number, (change, needed)) in changes.iter().enumerate() {
            for seed in 0.. {
                let (disk, mut log) = filled(45);
                log.save().unwrap();
                disk.stop_after(Some(seed / 3));
                let finished = change(&mut log).is_ok();
                disk.stop_after(None);
                let intact = seed % 3 == 0;
                if !intact {
                    disk.power_cut(&mut fastrand::Rng::with_seed(seed as u64));
                }
                let log = reopen(&disk, intact);
                let offsets: Vec<i64> = contents(&log).unwrap().iter().map(|record| record.offset).collect();
                assert_eq!(log.damage(), None, "change {number}, seed {seed}");
                assert!(needed.clone().all(|offset| offsets.contains(&offset)), "change {number}, seed {seed}");
                if finished {
                    break;
                }
            }
        }
    });
}

#[test]
fn r10_producers_survive_deep_cuts_restarts_and_retention() {
    let (disk, mut log) = filled(45);
    truncate(&mut log, Offset(30)).unwrap();
    assert_eq!(log.derived().producers.admit(&sequenced(Offset(29))), Ok(Admission::Duplicate(Offset(29)..Offset(30))));
    log.commit(Offset(30));
    assert!(log.advance_start(log.retained_from(Some(10), None, 10_000)));
    log.save().unwrap();
    let log = reopen(&disk, false);
    assert_eq!((log.start(), log.bytes()), (Offset(30), 0));
    assert_eq!(log.derived().producers.admit(&sequenced(Offset(29))), Ok(Admission::Duplicate(Offset(29)..Offset(30))));
    assert!(disk.read(Path::new(FIRST)).unwrap().is_none());
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let (_, mut log) = filled(100);
    log.commit(Offset(100));
    log.advance_start(log.retained_from(None, Some(150_000), 0));
    assert!((150_000..250_000).contains(&log.bytes()));
}

#[test]
fn compaction_keeps_the_latest_value_and_drops_tombstones_in_time() {
    let (disk, mut log) = filled(95);
    put(&mut log, 2, "k3", None).unwrap();
    log.segments.roll(1);
    let state =
        |log: &Log| contents(log).unwrap().into_iter().map(|record| (record.key, record.value)).collect::<Vec<_>>();
    let expected: BTreeMap<_, _> = state(&log).into_iter().collect();
    compact(&mut log, 1000, 5000).unwrap();
    assert_eq!((state(&log).len(), state(&log).into_iter().collect()), (10, expected));
    compact(&mut log, 1000, 6000).unwrap();
    assert_eq!(state(&reopen(&disk, false)).len(), 9);

    let (_, mut follower) = filled(3);
    while follower.end() < log.end() {
        let batches = follower.fit(log.read(follower.end()..log.end(), 1000).run(true).unwrap()).unwrap();
        follower.append(batches, Caching::Skip, 1).unwrap();
    }
    assert_eq!(
        follower.derived().producers.admit(&sequenced(Offset(95))),
        Ok(Admission::Duplicate(Offset(95)..Offset(96)))
    );
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (disk, _) = filled(1);
    let body = [9u8];
    disk.replace(Path::new("/t-0"), "checkpoint", &[&batch::crc32c(&body).to_be_bytes()[..], &body].concat()).unwrap();
    let refusal = Log::open(&store(&disk, false), "t-0", LIMITS, 1).err().unwrap();
    assert!(refusal.to_string().contains("checkpoint has version 9"), "{refusal}");
}

#[test]
fn d2_a_flipped_leader_epoch_in_the_last_batch_is_put_right() {
    let (disk, mut log) = filled(2);
    fill(&mut log, 3, 1).unwrap();
    for flip in [2, 16] {
        let position = log.bytes() as usize / 3 * 2 + 15;
        disk.tamper(Path::new(FIRST), |bytes| bytes[position] ^= flip).unwrap();
        let log = reopen(&disk, true);
        assert_eq!((log.derived().epochs.last(), contents(&log).unwrap().len()), (LeaderEpoch(3), 3));
    }
}

#[test]
fn g7_producers_are_bounded_over_all_logs_and_a_modest_log_keeps_its_own() {
    let store = store(&MemoryDisk::default(), false);
    let mut logs = ["t-0", "t-1", "t-2", "t-3"].map(|name| Log::create(&store, name, TopicId(1), LIMITS).unwrap());
    for (log, producers) in logs.iter_mut().zip([1000, 1000, 1000, 20]) {
        for producer_id in 0..producers {
            let mut data = records::encode(&[Record::default()], Compression::None, 0);
            Header { producer_id, producer_epoch: 0, base_sequence: 0, ..Header::parse(&data).unwrap() }
                .seal(&mut data);
            batch::place(&mut data, log.end(), LeaderEpoch(0));
            log.append(data.into(), Caching::Skip, 1).unwrap();
        }
    }
    let counts = |logs: &[Log]| logs.iter().map(|log| log.derived().producers.by_id.len()).collect::<Vec<_>>();
    assert!(counts(&logs).iter().sum::<usize>() <= 2 * BUDGETS.producer_states);
    for _ in 0..20 {
        logs.iter_mut().for_each(|log| log.age(1));
    }
    assert!(counts(&logs).iter().sum::<usize>() <= BUDGETS.producer_states && counts(&logs)[3] == 20);
}

#[test]
fn a_log_is_read_and_written_while_its_files_are_swapped_and_the_swap_outlasts_a_full_disk() {
    let (disk, mut log) = filled(45);
    log.commit(Offset(45));
    let mut older_flush = log.begin_flush(Depth::Checkpoint);
    let rewritten = log.compaction(EAGER, 1).unwrap().step().unwrap().unwrap();
    let mut change = log.swap_in(rewritten).unwrap();
    fill(&mut log, 1, 1).unwrap();
    log.save().unwrap();
    let expected = contents(&log).unwrap();

    disk.set_full(true);
    assert!(matches!(change.run(), Err(Fault::Full)));
    disk.set_full(false);
    carry_out(&mut log, change).unwrap();
    older_flush.run().unwrap();
    disk.power_cut(&mut fastrand::Rng::with_seed(1));
    assert_eq!(contents(&reopen(&disk, false)).unwrap(), expected);
}

#[test]
fn nothing_is_appended_until_a_truncation_is_on_disk_and_no_earlier_checkpoint_undoes_it() {
    let (disk, mut log) = filled(45);
    let mut older_flush = log.begin_flush(Depth::Checkpoint);
    let change = log.truncate(log.find_truncation(Offset(10)).run().unwrap()).unwrap();
    assert!(matches!(fill(&mut log, 2, 1), Err(Fault::Truncating)));
    carry_out(&mut log, change).unwrap();
    older_flush.run().unwrap();
    log.finish_flush(older_flush);
    let log = reopen(&disk, true);
    assert_eq!((log.end(), log.damage()), (Offset(10), None));
}

#[test]
fn a_truncation_point_is_void_once_the_log_has_changed() {
    let (_, mut log) = filled(45);
    let point = log.find_truncation(Offset(10)).run().unwrap();
    fill(&mut log, 1, 1).unwrap();
    assert!(log.truncate(point).is_none());
}

#[test]
fn no_truncation_reaches_before_the_first_segment() {
    let (_, mut log) = filled(45);
    let point = log.find_truncation(Offset::ZERO).run().unwrap();
    log.commit(Offset(45));
    log.advance_start(Offset(40));
    log.save().unwrap();
    assert!(log.first_stored() > Offset::ZERO && log.truncate(point).is_none());
    assert!(log.find_truncation(Offset::ZERO).run().ok().and_then(|point| log.truncate(point)).is_none());
}

#[test]
fn a_backfill_outlasts_its_timestamps_for_a_while() {
    const WEEK_MS: u64 = 7 * 86_400_000;
    const NOW: i64 = 1_800_000_000_000;
    let (_, mut log) = filled(0);
    let old = Record { timestamp: Some(1000), ..Default::default() };
    log.append(records::encode(&[old], Compression::None, NOW).into(), Caching::Skip, NOW).unwrap();
    log.commit(log.end());
    let start_after = |retention_ms, waited_ms| log.retained_from(Some(retention_ms), None, NOW + waited_ms).0;
    assert_eq!([start_after(WEEK_MS, 299_000), start_after(WEEK_MS, 301_000)], [0, 1]);
    assert_eq!([start_after(50, 50), start_after(50, 51)], [0, 1], "the grace is no longer than the retention");
}

/// The number of passes that it takes, when all are checked against a map.
fn passes_over_many_keys(seed: u64, records: usize) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let (_, mut log) = filled(0);
    let mut latest = BTreeMap::new();
    let mut passes = 0;
    for _ in 0..2 {
        for _ in 0..records {
            let key = format!("k{}", random.usize(..records));
            latest.insert(key.clone(), log.end().0);
            put(&mut log, 1, &key, Some(vec![1; 500].into())).unwrap();
        }
        log.segments.roll(1);
        log.commit(log.end());
        while let Some(mut pass) = log.compaction(EAGER, 1) {
            passes += 1;
            while let Some(rewritten) = pass.step().unwrap() {
                let change = log.swap_in(rewritten).unwrap();
                carry_out(&mut log, change).unwrap();
            }
        }
        let mut expected = Vec::from_iter(latest.values().copied());
        expected.sort_unstable();
        assert_eq!(Vec::from_iter(contents(&log).unwrap().iter().map(|record| record.offset)), expected);
    }
    passes
}

#[test]
fn far_more_keys_than_fit_in_memory_are_compacted_in_one_pass() {
    for seed in 0..20 {
        assert_eq!(passes_over_many_keys(seed, 250), 2);
    }
    assert_eq!(passes_over_many_keys(0, 500), 4, "beyond all bins, a pass covers what they hold");
}

#[test]
fn compaction_keeps_both_lags() {
    let (_, mut log) = filled(45);
    log.commit(log.end());
    // The first segment's records have the timestamps 0 to 180.
    let is_due = |cleaning, wall_ms| log.compaction(cleaning, wall_ms).is_some();
    let patient = Cleaning { min_lag_ms: 1000, ..EAGER };
    assert_eq!([is_due(patient, 1179), is_due(patient, 1180)], [false, true]);
    let pressed = Cleaning { min_dirty_ratio: 2.0, max_lag_ms: 5000, ..EAGER };
    assert_eq!([is_due(pressed, 4000), is_due(pressed, 6000)], [false, true]);
}

#[test]
fn a_compaction_ends_if_its_last_swap_was_given_up() {
    let (_, mut log) = filled(0);
    for number in 0..70 {
        put(&mut log, 1, &(number / 10).to_string(), Some(vec![0; 5000].into())).unwrap();
    }
    log.commit(log.end());
    let mut pass = log.compaction(EAGER, 1).unwrap();
    let _given_up = log.swap_in(pass.step().unwrap().unwrap()).unwrap();
    assert!(log.swap_in(pass.step().unwrap().unwrap()).is_none());
}

#[test]
fn a_read_runs_on_through_tiny_segments_and_stops_before_a_damaged_one() {
    let (disk, mut log) = filled(0);
    log.limits.segment_bytes = 1;
    fill(&mut log, 1, 40).unwrap();
    let count = |from: i64, to: i64, max_bytes| {
        log.read(Offset(from)..Offset(to), max_bytes).run(true).map(|batches| batch::headers(&batches).count())
    };
    assert_eq!(count(0, 40, 1 << 20).unwrap(), 40);
    assert_eq!(count(3, 9, 1 << 20).unwrap(), 6);
    assert_eq!(count(0, 40, 16_000).unwrap(), 3);

    disk.open(Path::new("/t-0/00000000000000000020.log"), false).unwrap().write_at(100, b"?").unwrap();
    assert_eq!(count(0, 40, 1 << 20).unwrap(), 20);
    assert!(matches!(count(20, 40, 1 << 20), Err(Fault::Damaged(_))));
}

#[test]
fn a_read_takes_every_batch_that_fits_whatever_their_sizes() {
    let (_, mut log) = filled(0);
    log.limits.segment_bytes = 1 << 30;
    for size in [70_000, 200_000, 10, 70_000, 70_000] {
        put(&mut log, 1, "k", Some(vec![0; size].into())).unwrap();
    }
    for (max_bytes, expected) in [(1, 1), (270_000, 1), (271_000, 3), (341_000, 4), (1 << 20, 5)] {
        let batches = log.read(Offset::ZERO..log.end(), max_bytes).run(true).unwrap();
        assert_eq!(batch::split(batches).map(Result::unwrap).count(), expected, "within {max_bytes}");
    }
}

#[test]
fn the_cache_answers_as_the_files_do_when_an_append_has_many_batches() {
    const COUNT: i64 = 12;
    let (_, stored) = filled(COUNT as usize);
    let (_, mut cached) = filled(0);
    for offsets in [0..1, 1..6, 6..COUNT] {
        let batches = stored.read(Offset(offsets.start)..Offset(offsets.end), usize::MAX).run(true).unwrap();
        cached.append(batches, Caching::Keep, 1).unwrap();
    }
    assert_eq!(cached.view().first_cached, Some(Offset::ZERO));
    for first in 0..COUNT {
        for end in first + 1..=COUNT {
            for max_bytes in [1, 12_000, 1 << 20] {
                let read = |log: &Log| {
                    let batches = log.read(Offset(first)..Offset(end), max_bytes).run(true).unwrap();
                    Vec::from_iter(batch::headers(&batches).map(|header| header.base_offset))
                };
                assert_eq!(read(&cached), read(&stored), "{first}..{end} within {max_bytes} bytes");
            }
        }
    }
}
