use super::*;

use minikafka_record::batch::{self, Header};
use minikafka_record::compression::Compression;
use minikafka_record::records;
use minikafka_types::api::{GroupOffset, HoldupKind, Record};
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::{Resumption, copy_report::Finding};
use minikafka_types::{LeaderEpoch, Offset};
use std::collections::BTreeMap;

const EPOCH: LeaderEpoch = LeaderEpoch(3);

fn batch_at(offset: i64, values: &[&str]) -> Vec<u8> {
    let records = Vec::from_iter(
        values.iter().map(|value| Record { value: Some(value.to_string().into()), ..Record::default() }),
    );
    let mut data = records::encode(&records, Compression::Lz4, 1000);
    let header = Header::parse(&data).unwrap();
    Header { base_offset: Offset(offset), leader_epoch: LeaderEpoch(90), producer_id: 7, ..header }.seal(&mut data);
    data
}

fn bounds(start: i64, end: i64) -> Bounds {
    Bounds { start: Offset(start), last_stable_offset: Offset(end), high_watermark: Offset(end) }
}

fn fetched(bounds: Bounds, batches: &[Vec<u8>]) -> Fetched {
    Fetched { bounds, batches: batches.concat().into(), aborted: Vec::new() }
}

fn appended(outcome: Outcome) -> Vec<Header> {
    let Outcome::Append(batches) = outcome else { panic!("{outcome:?}") };
    batch::split(batches).map(|batch| batch.unwrap().0).collect()
}

fn spans(headers: &[Header]) -> Vec<(i64, i64, i32)> {
    headers.iter().map(|header| (header.base_offset.0, header.end_offset().0, header.count)).collect()
}

fn is_final(outcome: &Outcome) -> Option<bool> {
    let Outcome::Report(Finding::Divergence(divergence)) = outcome else { return None };
    Some(divergence.is_final)
}

/// The copy ends with "a" and "b" at offsets 10 and 11.
fn resumed() -> Copier {
    Copier::new(EPOCH, Offset(12), LastBatch::of(&batch_at(10, &["a", "b"])).unwrap())
}

#[test]
fn gaps_are_filled_a_cut_batch_is_left_and_producers_are_renamed() {
    proven_by(Guard::RenameSourceProducers, "its own id", || {
        let mut copier = Copier::new(EPOCH, Offset::ZERO, None);
        assert_eq!(copier.on_bounds(bounds(0, 30), Held::default()), Outcome::Nothing);
        let batches = [batch_at(2, &[&"a".repeat(500)]), batch_at(9, &["b", "c"]), batch_at(20, &["d"])[..65].to_vec()];
        let headers = appended(copier.on_fetched(&fetched(bounds(0, 30), &batches), Held::default()).unwrap());
        assert_eq!(spans(&headers), [(0, 2, 0), (2, 3, 1), (3, 9, 0), (9, 11, 2)]);
        assert!(headers.iter().all(|header| header.leader_epoch == EPOCH));
        assert_eq!(headers[1].compression(), Ok(Compression::Lz4));
        assert_ne!(headers[1].producer_id, 7, "the producer kept its own id");
        assert_eq!(copier.next(), Next::Fetch(Offset(11)));
    });
}

#[test]
fn a_high_start_within_a_batch_is_put_on_record_and_then_reached() {
    const START: i64 = 5_000_000_001;
    let source = bounds(START, START + 1);
    let resumption = Resumption { start: Offset(START), offset: Offset(START) };
    let first = Copier::new(EPOCH, Offset::ZERO, None).on_bounds(source, Held::default());
    assert_eq!(first, Outcome::Report(Finding::Resumption(resumption)));

    let held = Held { resumption, ..Held::default() };
    let mut copier = Copier::new(EPOCH, Offset::ZERO, None);
    assert_eq!(copier.on_bounds(source, held), Outcome::Nothing);
    assert_eq!(copier.next(), Next::Fetch(Offset(START)));
    let headers = appended(copier.on_fetched(&fetched(source, &[batch_at(START - 1, &["a", "b"])]), held).unwrap());
    assert_eq!(spans(&headers)[2..], [(2 * i64::from(i32::MAX), START - 1, 0), (START - 1, START + 1, 2)]);
}

#[test]
fn records_that_expired_first_are_a_hole_unless_a_transaction_may_end_in_it() {
    let hole = Resumption { start: Offset::ZERO, offset: Offset(50) };
    assert_eq!(resumed().on_bounds(bounds(50, 60), Held::default()), Outcome::Report(Finding::Resumption(hole)));
    let open = Held { oldest_open: Some(Offset(10)), ..Held::default() };
    assert_eq!(is_final(&resumed().on_bounds(bounds(50, 60), open)), Some(true));
}

#[test]
fn a_source_that_was_truncated_and_written_again_is_not_continued() {
    proven_by(Guard::CompareWithSource, "left: None", || {
        let mut copier = resumed();
        copier.on_bounds(bounds(0, 13), Held::default());
        let rewritten = fetched(bounds(0, 13), &[batch_at(10, &["a", "x"]), batch_at(12, &["c"])]);
        assert_eq!(is_final(&copier.on_fetched(&rewritten, Held::default()).unwrap()), Some(true));
    });
}

#[test]
fn a_source_that_only_seemed_short_is_continued_on_proof_alone() {
    assert_eq!(is_final(&resumed().on_bounds(bounds(0, 11), Held::default())), Some(false));
    let doubt = Held { is_in_doubt: true, ..Held::default() };
    let after = |batch, held| {
        let mut copier = resumed();
        copier.on_bounds(bounds(0, 20), held);
        copier.on_fetched(&fetched(bounds(0, 20), &[batch]), held).unwrap()
    };
    assert!(matches!(after(batch_at(10, &["a", "b"]), doubt), Outcome::Report(Finding::Agreement(_))));
    assert_eq!(is_final(&after(batch_at(15, &["z"]), doubt)), Some(true));
    assert_eq!(spans(&appended(after(batch_at(15, &["z"]), Held::default()))), [(12, 15, 0), (15, 16, 1)]);
}

#[test]
fn a_transaction_whose_marker_was_compacted_away_stops_the_copy() {
    let open = Held { oldest_open: Some(Offset(10)), ..Held::default() };
    let outcomes = |last_stable_offset| {
        let source = Bounds { last_stable_offset, ..bounds(0, 12) };
        let mut copier = Copier::new(EPOCH, Offset(12), None);
        copier.on_bounds(source, open);
        [(); 2].map(|()| is_final(&copier.on_fetched(&fetched(source, &[]), open).unwrap()))
    };
    assert_eq!(outcomes(Offset(10)), [None, None]);
    assert_eq!(outcomes(Offset(12)), [None, Some(true)]);
}

#[test]
fn a_transaction_does_not_take_the_outcome_of_one_beyond_a_gap() {
    let in_epoch = |offset, producer_epoch| {
        let mut data = batch_at(offset, &["a"]);
        let mut header = Header { producer_epoch, ..Header::parse(&data).unwrap() };
        header.set_transactional();
        header.seal(&mut data);
        data
    };
    let is_stopped_by = |next| {
        let mut copier = Copier::new(EPOCH, Offset::ZERO, None);
        copier.on_bounds(bounds(0, 9), Held::default());
        appended(copier.on_fetched(&fetched(bounds(0, 9), &[in_epoch(0, 4)]), Held::default()).unwrap());
        is_final(&copier.on_fetched(&fetched(bounds(0, 9), &[next]), Held::default()).unwrap()).is_some()
    };
    assert!(is_stopped_by(in_epoch(5, 5)));
    assert!(!is_stopped_by(in_epoch(5, 4)), "compaction may take the middle of a transaction");
    assert!(!is_stopped_by(in_epoch(1, 5)), "without a gap the source has no marker either");
}

#[test]
fn whatever_a_source_sends_the_log_gets_whole_batches_without_a_gap() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut data = [batch_at(10, &["a", "b"]), batch_at(14, &["c"]), batch_at(15, &["d"])].concat();
        let place = random.usize(..data.len());
        data[place] = random.u8(..);
        data.truncate(random.usize(place..=data.len()));
        let mut copier = resumed();
        copier.on_bounds(bounds(0, 16), Held::default());
        if let Ok(outcome @ Outcome::Append(_)) = copier.on_fetched(&fetched(bounds(0, 16), &[data]), Held::default()) {
            let end = spans(&appended(outcome))
                .into_iter()
                .try_fold(12, |end, (first, next, _)| (first == end).then_some(next));
            assert_eq!(end, Some(copier.end().0));
        }
    }
}

#[test]
fn settings_that_keep_data_are_always_copied_and_a_vendor_s_are_named() {
    let setting = |name: &str, value: &str, origin| SourceSetting { name: name.into(), value: value.into(), origin };
    let usual = vec![
        setting("cleanup.policy", "delete", Origin::BuiltIn),
        setting("retention.ms", "-1", Origin::Broker),
        setting("retention.bytes", "-1", Origin::BuiltIn),
        setting("delete.retention.ms", "5", Origin::BuiltIn),
        setting("min.compaction.lag.ms", "0", Origin::BuiltIn),
        setting("min.insync.replicas", "1", Origin::Broker),
        setting("message.format.version", "2.8", Origin::Own),
        setting("vendor.knob", "1", Origin::Broker),
    ];
    let none = BTreeMap::new();
    let configs = settings::translate(&usual, &none).unwrap();
    assert_eq!((configs.len(), configs["retention.ms"].as_str()), (5, "-1"));
    assert!(settings::translate(&usual[1..], &none).unwrap_err().message.contains("cleanup.policy"));

    let with = |name, value| [usual.clone(), vec![setting(name, value, Origin::Own)]].concat();
    for (name, named) in [("remote.storage.enable", 0), ("confluent.topic.type", 1)] {
        assert_eq!(settings::translate(&with(name, "true"), &none).unwrap(), configs);
        assert_eq!(settings::unknown(&with(name, "true")).len(), named);
    }
    let strange = with("compression.type", "brotli");
    assert!(settings::translate(&strange, &none).unwrap_err().message.contains("compression.type"));
    assert!(settings::translate(&strange, &[("compression.type".into(), "zstd".into())].into()).is_ok());

    let lead = |more: &[SourceSetting]| {
        settings::translate(&[&usual, more].concat(), &none).unwrap()["message.timestamp.after.max.ms"].clone()
    };
    let after = |value, origin| setting("message.timestamp.after.max.ms", value, origin);
    let older = |value, origin| setting("message.timestamp.difference.max.ms", value, origin);
    assert_eq!(lead(&[older("9", Origin::BuiltIn)]), "9");
    assert_eq!(lead(&[after("8", Origin::BuiltIn)]), "8");
    assert_eq!(lead(&[after("8", Origin::BuiltIn), older("7", Origin::Broker)]), "7");
    assert_eq!(lead(&[after("6", Origin::Own), older("7", Origin::Broker)]), "6");
}

#[test]
fn a_gap_stops_a_copy_that_was_behind_for_too_long_and_a_repeated_batch_is_an_error() {
    let outcome = |is_outrun, offset| {
        let held = Held { is_outrun, ..Held::default() };
        let mut copier = Copier::new(EPOCH, Offset(12), None);
        copier.on_bounds(bounds(0, 20), held);
        copier.on_fetched(&fetched(bounds(0, 20), &[batch_at(offset, &["a"])]), held).map(|outcome| is_final(&outcome))
    };
    assert_eq!([outcome(true, 13), outcome(false, 13), outcome(true, 12)], [Ok(Some(true)), Ok(None), Ok(None)]);
    assert!(outcome(false, 11).unwrap_err().message.contains("repeats"));
}

#[test]
fn a_groups_offsets_never_pass_the_copy() {
    proven_by(Guard::FollowOnlyWhatIsCopied, "left: [90", || {
        let at = |topic: &str, partition, offset| GroupOffset {
            topic: topic.into(),
            partition,
            offset,
            ..Default::default()
        };
        let ends = [("t".to_string(), vec![Offset(50), Offset(50), Offset::NONE])].into();
        let given = vec![at("t", 0, 90), at("t", 1, 20), at("t", 2, 5), at("t", 3, 5), at("other", 0, 5)];
        assert_eq!(Vec::from_iter(plan::offsets(given, &ends).iter().map(|one| one.offset)), [50, 20]);
    });
}

#[test]
fn a_promotion_waits_for_writers_records_and_transactions() {
    let kind = |before, after, copied_to| {
        let standing = promotion::Standing { before: Ok(before), after: Ok(after), copied_to: Offset(copied_to) };
        promotion::holdup("t", &[standing]).map(|holdup| holdup.kind())
    };
    let open = Bounds { last_stable_offset: Offset(4), ..bounds(0, 9) };
    assert_eq!(kind(bounds(0, 9), bounds(0, 9), 9), None);
    assert_eq!(kind(bounds(0, 8), bounds(0, 9), 9), Some(HoldupKind::StillWritten));
    assert_eq!(kind(bounds(0, 9), bounds(0, 9), 8), Some(HoldupKind::Behind));
    assert_eq!(kind(bounds(9, 9), bounds(9, 9), 0), Some(HoldupKind::Behind));
    assert_eq!(kind(open, open, 9), Some(HoldupKind::OpenTransaction));
    assert_eq!(kind(bounds(0, 9), bounds(0, 9), 10), Some(HoldupKind::Unanswered));
}
