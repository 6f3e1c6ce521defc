use crate::garbage::{Home, Needed, expired_points};
use crate::names::{Names, PointName};
use crate::*;
use bytes::Bytes;
use minikafka_record::compression::Compression;
use minikafka_record::{batch, records};
use minikafka_types::api::Record;
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::*;
use minikafka_types::{LeaderEpoch, Offset};
use std::collections::BTreeMap;

fn batch_at(offset: i64, key: u8, value: Option<u8>) -> Vec<u8> {
    let record =
        Record { key: Some(vec![key].into()), value: value.map(|value| vec![value].into()), ..Record::default() };
    let mut data = records::encode(&[record], Compression::None, offset);
    batch::place(&mut data, Offset(offset), LeaderEpoch(0));
    data
}

fn piece_of(batches: impl Iterator<Item = Vec<u8>>) -> Piece {
    Piece { batches: Bytes::from_iter(batches.flatten()), ..Piece::default() }
}

fn pieces_in(segment: &Segment) -> Vec<Piece> {
    segment.parts.iter().flat_map(|part| unseal::<Block>("", part.clone()).unwrap().pieces).collect()
}

#[test]
fn b6_no_flipped_bit_and_no_short_read_passes() {
    proven_by(Guard::VerifyBlocks, "passes", || {
        let sealed = seal(Block { pieces: vec![piece_of([batch_at(3, 1, Some(2))].into_iter())] });
        for place in 0..sealed.len() {
            let mut flipped = sealed.to_vec();
            flipped[place] ^= 16;
            assert!(unseal::<Block>("", flipped.into()).is_err(), "a flip at {place} passes");
            assert!(unseal::<Block>("", sealed.slice(..place)).is_err(), "a cut at {place} passes");
        }
    });
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let sealed = [&batch::crc32c(&[2]).to_be_bytes()[..], &[2]].concat();
    assert!(unseal::<Manifest>("m", sealed.into()).unwrap_err().message.contains("version 2, from a newer release"));
}

#[test]
fn b9_sizes_and_offsets_pass_32_bits() {
    let far = 5i64 << 32;
    let blocks =
        [1, 2].map(|number| BlockInfo { end_offset: Offset(number * far), bytes: far as u64, max_timestamp: 0 });
    let extent = RemoteExtent { end_offset: Offset(2 * far), bytes: 2 * far as u64, ..Default::default() };
    let spans = vec![Span { object: "s".into(), extent, blocks: blocks.into() }];
    let stored: Manifest =
        unseal("", seal(Manifest { spans, end_offset: Offset(2 * far), ..Default::default() })).unwrap();
    let second = manifest::blocks_from(&stored.spans[0], Offset(far)).next().unwrap();
    assert_eq!((second.part.position, second.end_offset), (far as u64, Offset(2 * far)));
    assert_eq!(manifest::pointer(&RemoteLog::default(), &stored, "m".into()).whole.bytes, 10 << 32);
}

#[test]
fn b4_an_excerpt_names_only_the_aborts_that_reach_into_it() {
    let range =
        |first, marker| AbortedRange { producer_id: 7, first_offset: Offset(first), marker_offset: Offset(marker) };
    let aborted = vec![range(0, 2), range(3, 9), range(8, 20)];
    let piece = Piece { aborted, ..piece_of((0..10).map(|offset| batch_at(offset, 0, None))) };
    let excerpt = pieces::excerpt(&piece, Offset(4)..Offset(6), usize::MAX);
    assert_eq!(
        (pieces::offsets_of(&excerpt.batches), excerpt.aborted),
        (Some(Offset(4)..Offset(6)), vec![range(3, 9)])
    );
    let smallest = pieces::excerpt(&piece, Offset(4)..Offset::MAX, 1);
    assert_eq!(pieces::offsets_of(&smallest.batches), Some(Offset(4)..Offset(5)));
}

#[test]
fn b3_an_empty_batch_across_the_seam_is_cut_there() {
    let batches = Bytes::from([batch::filler(Offset(0)..Offset(9), LeaderEpoch(0)), batch_at(9, 0, None)].concat());
    assert_eq!(pieces::offsets_of(&pieces::following(&batches, Offset(5))), Some(Offset(5)..Offset(10)));
}

#[test]
fn a_pass_keeps_the_last_record_of_each_key_and_leaves_no_gap() {
    let sizes = Sizes { block_bytes: 200, segment_bytes: 500, ..Sizes::default() };
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let written = Vec::from_iter((0..60).map(|_| (random.u8(..20), random.bool().then(|| random.u8(..)))));
        let batch = |offset: usize| batch_at(offset as i64, written[offset].0, written[offset].1);
        let inputs = Vec::from_iter((0..6).map(|number| piece_of((10 * number..10 * number + 10).map(batch))));
        let tombstones_since = random.bool().then_some(1);
        let mut pass = Pass::new(PartitionKey::default(), sizes);
        inputs.iter().for_each(|piece| pass.learn_keys(piece).unwrap());
        let mut segments = Vec::new();
        for piece in &inputs {
            segments.extend(pass.turn_to(&RemoteExtent::default(), tombstones_since));
            pass.sift(piece).unwrap();
        }
        segments.extend(pass.finish());

        let mut next = Offset::ZERO;
        let mut kept = Vec::new();
        for batch in segments.iter().flat_map(pieces_in).flat_map(|piece| batch::split(piece.batches)) {
            let (header, batch) = batch.unwrap();
            assert_eq!(std::mem::replace(&mut next, header.end_offset()), header.base_offset);
            kept.extend(
                records::decode(&header, &batch, Offset::ZERO).unwrap().iter().map(|record| record.offset as usize),
            );
        }
        let last = BTreeMap::from_iter(written.iter().enumerate().map(|(offset, (key, _))| (key, offset)));
        let mut expected = Vec::from_iter(last.into_values());
        expected.retain(|offset| written[*offset].1.is_some() || tombstones_since.is_some());
        expected.sort_unstable();
        assert_eq!((kept, next), (expected, Offset(60)), "seed {seed}");
    }
}

#[test]
fn b1_an_orphan_goes_once_its_revision_is_past_and_an_upload_under_way_stays() {
    let names = Names::of("c");
    let made_after = |revision, random| {
        names.log_object(&RemoteLog { revision, ..Default::default() }, LeaderEpoch(1), random, "segment")
    };
    let mut needed = Needed::default();
    needed.add(&made_after(4, 1));
    let home = Home::Revisions([(0, 5)].into());
    let objects = [made_after(4, 1), made_after(4, 2), made_after(5, 3), "c/logs/0/notes.txt".into()];
    assert_eq!(objects.map(|object| home.is_dead(&object, &needed)), [false, true, false, false]);
}

#[test]
fn the_newest_restore_point_never_expires() {
    let points =
        [1, 2, 3].map(|number| PointName::parse(&Names::of("c").point(number, 10 * number as i64, 0)).unwrap());
    assert_eq!([0, 15, 9999].map(|oldest_kept| expired_points(&points, oldest_kept)), [0, 1, 2]);
}

#[test]
fn a_tail_is_needed_until_a_segment_covers_it_or_its_leader_changes() {
    let cut = |covered, end, epoch| {
        let restoring = Some(Restoring { end_offset: Offset(end), leader_epoch: LeaderEpoch(epoch), has_tail: true });
        RemoteLog { start_offset: Offset(covered), restoring, ..RemoteLog::default() }
    };
    for (next, lacking, needed) in [(cut(2, 9, 1), 3..9, 1), (cut(3, 9, 1), 3..9, 0), (cut(0, 9, 2), 0..9, 0)] {
        let mut ledger = TailLedger::default();
        ledger.begin([cut(0, 3, 1)].iter());
        let mut builder = TailBuilder::default();
        let batches = piece_of((0..3).map(|offset| batch_at(offset, 0, None))).batches;
        builder.push(PartitionKey::default(), LeaderEpoch(1), batches, &Sizes::default());
        ledger.on_stored(builder.finish("t".into()).unwrap());
        ledger.begin([&next].into_iter());
        assert_eq!(
            (ledger.lacking(&next), ledger.needed().len()),
            (Offset(lacking.start)..Offset(lacking.end), needed)
        );
    }
}
