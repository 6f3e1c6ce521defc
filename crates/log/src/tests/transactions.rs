use super::*;
use minikafka_record::control::{Aborted, Marker};
use minikafka_types::internal::ProducerIdAndEpoch;
use minikafka_types::transaction::Outcome;

const SMALL: Limits = Limits { segment_bytes: 400, ..LIMITS };

fn empty(disk: &MemoryDisk) -> Log {
    Log::create(&store(disk, false), "t-0", TopicId(1), SMALL).unwrap()
}

fn append(log: &mut Log, mut data: Vec<u8>) {
    batch::place(&mut data, log.end(), LeaderEpoch(1));
    log.append(data.into(), Caching::Skip, 1).unwrap();
}

fn write(log: &mut Log, producer_id: i64, key: &str, value: &str) {
    let record =
        Record { key: Some(key.to_owned().into()), value: Some(value.to_owned().into()), ..Default::default() };
    let mut data = records::encode(&[record], Compression::None, 1);
    let mut header = Header { producer_id, producer_epoch: 0, base_sequence: 0, ..Header::parse(&data).unwrap() };
    if producer_id >= 0 {
        header.set_transactional();
    }
    header.seal(&mut data);
    append(log, data);
}

fn end(log: &mut Log, id: i64, outcome: Outcome) {
    let producer = ProducerIdAndEpoch { id, epoch: 0 };
    append(log, Marker { producer, outcome, coordinator_epoch: LeaderEpoch(0) }.encode(1));
}

/// Closes the segments that hold what was written so far.
fn pad(log: &mut Log) {
    write(log, -1, "pad", &"x".repeat(400));
}

fn batches(log: &Log, end: Offset) -> Vec<(Header, Bytes)> {
    let mut all: Vec<(Header, Bytes)> = Vec::new();
    while let next = all.last().map_or(log.start(), |(last, _)| last.end_offset())
        && next < end
    {
        all.extend(batch::split(log.read(next..end, 1000).run(true).unwrap()).map(Result::unwrap));
    }
    all
}

/// The values that a reader of committed records gets, without the padding.
fn visible(log: &Log) -> Vec<String> {
    let offsets = log.start()..log.last_stable_offset();
    let aborted = Aborted::new(&log.find_aborted(offsets.clone()).run(offsets.clone()).unwrap());
    let mut all = batches(log, offsets.end);
    all.retain(|(header, _)| !header.is_control() && !aborted.covers(header));
    let records = all.iter().flat_map(|(header, batch)| records::decode(header, batch, offsets.start).unwrap());
    let values = records.filter(|record| record.key.as_deref() != Some(b"pad")).flat_map(|record| record.value);
    values.map(|value| String::from_utf8_lossy(&value).into()).collect()
}

fn markers(log: &Log) -> usize {
    batches(log, log.end()).iter().filter(|(header, _)| header.is_control()).count()
}

#[test]
fn t6_an_open_or_aborted_value_never_replaces_a_committed_one() {
    proven_by(Guard::CompactOnlyCommitted, "left: [\"open\"]", || {
        let log = &mut empty(&MemoryDisk::default());
        for (value, outcome) in [("committed", Outcome::Commit), ("aborted", Outcome::Abort)] {
            write(log, 7, "k", value);
            end(log, 7, outcome);
        }
        pad(log);
        write(log, 7, "k", "open");
        pad(log);
        compact(log, 0, 2).unwrap();
        end(log, 7, Outcome::Abort);
        pad(log);
        compact(log, 0, 2).unwrap();
        assert_eq!(visible(log), ["committed"]);
        assert!(!log.has_aborts());
    });
}

#[test]
fn t6_a_marker_stays_until_no_replica_has_its_records() {
    proven_by(Guard::MarkerOutlivesRecords, "left: 0", || {
        let log = &mut empty(&MemoryDisk::default());
        for outcome in [Outcome::Commit, Outcome::Abort] {
            write(log, 7, &format!("{outcome:?}"), "value");
            end(log, 7, outcome);
        }
        let markers_after_pass = |log: &mut Log, tombstone_ms| {
            pad(log);
            compact(log, tombstone_ms, 100).unwrap();
            markers(log)
        };
        markers_after_pass(log, 0);
        assert_eq!(markers_after_pass(log, 0), 2);
        log.note_all_compacted_to(log.end());
        assert_eq!(markers_after_pass(log, 1000), 2, "they are kept as long as tombstones");
        assert_eq!(markers_after_pass(log, 0), 0);
        assert_eq!(visible(log), ["value"]);
        assert!(batches(log, log.end()).iter().all(|(header, _)| !header.is_transactional()));
    });
}

#[test]
fn a_damaged_file_of_aborts_is_never_taken_for_an_empty_one() {
    let disk = MemoryDisk::default();
    let log = &mut empty(&disk);
    for _ in 0..3 {
        write(log, 7, "k", "aborted");
        end(log, 7, Outcome::Abort);
    }
    log.save().unwrap();
    disk.tamper(Path::new("/t-0/00000000000000000001.aborted"), |bytes| bytes[8] ^= 1).unwrap();
    let all = Offset::ZERO..log.end();
    assert!(matches!(log.find_aborted(all.clone()).run(all), Err(Fault::Damaged(_))));
}

#[derive(Clone, Copy)]
enum Entry {
    Write(i64),
    End(i64, Outcome),
}

/// What a reader should get of `model`, where each record's value is its offset.
fn expected(model: &[Entry], log: &Log) -> Vec<String> {
    let committed = &model[..log.high_watermark().0 as usize];
    let mut values = Vec::new();
    for (offset, entry) in committed.iter().enumerate().skip(log.start().0 as usize) {
        let Entry::Write(producer) = *entry else { continue };
        let outcome = committed[offset..].iter().find_map(|later| match later {
            Entry::End(id, outcome) if *id == producer => Some(*outcome),
            _ => None,
        });
        match outcome {
            Some(Outcome::Commit) => values.push(offset.to_string()),
            Some(Outcome::Abort) => {}
            None => break,
        }
    }
    values
}

#[test]
fn t5_readers_see_the_right_records_after_any_truncation_trim_and_power_cut() {
    let mut files_seen = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = MemoryDisk::default();
        let mut log = empty(&disk);
        let mut model = Vec::new();
        log.save().unwrap();
        for _ in 0..200 {
            let producer = random.i64(0..3);
            match random.u8(..40) {
                0 if log.start() < log.end() => {
                    let offset = Offset(random.i64(log.start().0..log.end().0));
                    truncate(&mut log, offset).unwrap();
                }
                1 => {
                    disk.power_cut(&mut random);
                    log = Log::open(&store(&disk, false), "t-0", SMALL, 1).unwrap();
                }
                2 => drop(log.advance_start((log.start() + random.i64(0..20)).min(log.last_stable_offset()))),
                3..8 => log.save().unwrap(),
                8..16 => drop(log.commit(log.end() - random.i64(0..3))),
                16..28 => {
                    write(&mut log, producer, "k", &model.len().to_string());
                    model.push(Entry::Write(producer));
                }
                _ => {
                    let outcome = Outcome::of_commit_flag(random.bool());
                    end(&mut log, producer, outcome);
                    model.push(Entry::End(producer, outcome));
                }
            }
            model.truncate(log.end().0 as usize);
            // A transaction that began before the start holds readers back too, which the model does not know.
            let is_held_at_start = log.last_stable_offset() == log.start();
            assert!(is_held_at_start || visible(&log) == expected(&model, &log), "seed {seed}");
        }
        files_seen += disk.list(Path::new("/t-0")).unwrap().iter().filter(|name| name.ends_with(".aborted")).count();
    }
    assert!(files_seen > 60, "only {files_seen} files of aborts were written");
}
