//! One cluster mirrors another.

use super::*;
use minikafka_client::Code;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_tests::sim::{
    MIRROR, beside, create_mirror, mirrored_run, promote, simulate_accepting_loss, standby_run,
};
use minikafka_tests::topic;
use minikafka_types::guards::{Guard, proven_by};

/// The source has the topic `t`, on its broker 1 alone, with "a" and "b" in it.
struct Pair {
    source: Arc<World>,
    copy: Arc<World>,
    there: Client,
    here: Client,
}

/// The source may lose records.
fn pair(script: impl AsyncFnOnce(&Pair)) {
    simulate_accepting_loss(1, Shape::Combined, async |source| {
        beside(&source.clone(), async |copy| {
            let there = source.client(Duration::from_secs(30)).await;
            let here = copy.client(Duration::from_secs(30)).await;
            source.settle().await;
            copy.settle().await;
            there.create_topic_with(pinned("t", &[1], &[("retention.ms", "600000")])).await.unwrap();
            write(&there, "a").await;
            write(&there, "b").await;
            script(&Pair { source, copy, there, here }).await;
        })
        .await;
    });
}

impl Pair {
    async fn topic_where(&self, name: &str, wanted: impl Fn(&MirroredTopic) -> bool) -> MirroredTopic {
        until(60_000, async || {
            let mirror = self.here.call(DescribeMirrorsRequest::default()).await.unwrap().mirrors.remove(0);
            mirror.topics.iter().find(|topic| topic.name == name && wanted(topic)).cloned().ok_or(format!("{mirror:?}"))
        })
        .await
    }

    async fn copied_to(&self, end: i64) {
        self.topic_where("t", |topic| topic.partitions.first().is_some_and(|partition| partition.end_offset == end))
            .await;
    }

    async fn stopped_for(&self, name: &str, reason: &str) {
        self.topic_where(name, |topic| topic.state() != MirrorState::Copying && topic.reason.contains(reason)).await;
    }

    async fn mirror(&self) {
        create_mirror(&self.here, "").await;
        self.copied_to(2).await;
    }

    async fn try_promote(&self, force: bool) -> Result<PromoteMirrorResponse> {
        self.here.call(PromoteMirrorRequest { name: "m".into(), force, ..Default::default() }).await
    }

    async fn offset_here(&self, group: &str, expected: i64) {
        until(30_000, async || {
            let found = self.here.call(FetchOffsetsRequest { group: group.into() }).await.unwrap().offsets;
            found.first().filter(|first| first.offset == expected).map(drop).ok_or(format!("{found:?}"))
        })
        .await;
    }
}

async fn commit(client: &Client, group: &str, offset: i64) {
    client
        .set_group_offsets(group, vec![GroupOffset { topic: "t".into(), offset, ..Default::default() }])
        .await
        .unwrap();
}

#[test]
fn random_faults_on_both_sides_change_no_offset() {
    for seed in 0..4 {
        let _ = mirrored_run(seed);
    }
}

#[test]
fn a_forced_promotion_skips_no_input_whose_output_is_missing() {
    proven_by(Guard::FollowAfterOutputs, "its output is missing", || (0..2).for_each(|seed| drop(standby_run(seed))));
}

#[test]
fn a_long_absence_brings_no_deleted_key_back() {
    proven_by(Guard::StopWhenOutrun, "the live keys differ", || (6..9).for_each(|seed| drop(standby_run(seed))));
}

#[test]
fn a_compacted_copy_goes_on_through_short_absences_however_old_it_is() {
    pair(async |pair| {
        let configs = [("cleanup.policy", "compact"), ("delete.retention.ms", "60000"), ("segment.bytes", "1024")];
        pair.there.create_topic_with(topic("keyed", 1, &configs)).await.unwrap();
        let overwrite = async || {
            for _ in 0..40 {
                let records = vec![Record { key: Some("k".into()), ..record("v") }];
                pair.there.call(ProduceRequest { topic: "keyed".into(), records, ..write_of("") }).await.unwrap();
            }
        };
        overwrite().await;
        pair.mirror().await;
        sleep_ms(100_000).await;
        for id in pair.copy.ids() {
            pair.copy.kill(id);
        }
        overwrite().await;
        sleep_ms(20_000).await;
        assert!(read_all(&pair.there, "keyed", 0).await.unwrap().len() < 40);
        pair.copy.settle().await;
        pair.topic_where("keyed", |topic| topic.partitions.first().is_some_and(|one| one.end_offset == 80)).await;
    });
}

#[test]
fn a_forced_promotion_first_copies_the_rest_of_a_transaction_from_a_source_that_answers() {
    pair(async |pair| {
        pair.there.create_topic_with(pinned("bulk", &[2], &[])).await.unwrap();
        pair.mirror().await;
        pair.here
            .call(AlterMirrorRequest { name: "m".into(), bytes_per_second: Some(1024), ..Default::default() })
            .await
            .unwrap();
        let mut producer = pair.there.transactional_producer("both", Default::default()).await.unwrap();
        for topic in ["bulk"; 300].into_iter().chain(["t"]) {
            producer.topic(topic).await.unwrap().send(record(&"x".repeat(900))).await.unwrap().await.unwrap();
        }
        producer.commit().await.unwrap();
        assert!(pair.try_promote(true).await.unwrap().promoted);
        assert_eq!((values(&pair.here).await.len(), read_all(&pair.here, "bulk", 0).await.unwrap().len()), (3, 300));
    });
}

#[test]
fn a_transaction_that_is_open_in_one_copy_ends_as_it_did_in_another() {
    for commits in [true, false] {
        pair(async |pair| {
            pair.there.create_topic_with(pinned("cut", &[2], &[])).await.unwrap();
            pair.mirror().await;
            let mut producer = pair.there.transactional_producer("both", Default::default()).await.unwrap();
            for topic in ["t", "cut"] {
                producer.topic(topic).await.unwrap().send(record("x")).await.unwrap().await.unwrap();
            }
            pair.topic_where("cut", |topic| topic.copied_records() == 1).await;
            pair.source.split(&[MIRROR], &[2]);
            if commits { producer.commit().await } else { producer.abort().await }.unwrap();
            pair.copied_to(4).await;
            pair.source.split(&[MIRROR], &[1, 3]);

            assert!(pair.try_promote(true).await.unwrap().promoted);
            let cut = pair.topic_where("cut", |topic| topic.copied_records() == 2).await;
            assert_eq!(read_all(&pair.here, &cut.name, 0).await.unwrap().len(), usize::from(commits));
        });
    }
}

#[test]
fn a_copy_takes_no_writes_until_it_is_promoted() {
    proven_by(Guard::RefuseWritesToMirror, "Result::unwrap_err()", || {
        pair(async |pair| {
            pair.mirror().await;
            let refusal = pair.here.call(write_of("x")).await.unwrap_err();
            assert!(refusal.code == Code::InvalidRequest && refusal.message.contains("mirror promote m"), "{refusal}");
            assert!(
                pair.here
                    .call(AddPartitionsRequest { name: "t".into(), total: 2, ..Default::default() })
                    .await
                    .is_err()
            );
            promote(&pair.here).await;
            write(&pair.there, "late").await;
            write(&pair.here, "c").await;
            sleep_ms(5000).await;
            assert_eq!(values(&pair.here).await, ["a", "b", "c"]);
        });
    });
}

#[test]
fn topics_partitions_and_settings_follow_and_a_name_that_is_taken_is_refused() {
    pair(async |pair| {
        pair.here.create_topic("own", 1).await.unwrap();
        pair.mirror().await;
        for name in ["new", "own"] {
            pair.there.create_topic_with(topic(name, 2, &[("cleanup.policy", "compact")])).await.unwrap();
        }
        pair.there.call(AddPartitionsRequest { name: "t".into(), total: 3, ..Default::default() }).await.unwrap();
        let set = [("retention.ms".into(), "-1".into())].into();
        pair.there.call(AlterTopicRequest { name: "t".into(), set, ..Default::default() }).await.unwrap();
        pair.stopped_for("own", "exists here").await;
        until(30_000, async || {
            let t = pair.here.topic("t").await.unwrap();
            (t.partitions.len() == 3 && t.configs["retention.ms"] == "-1").then_some(()).ok_or(format!("{t:?}"))
        })
        .await;
        assert_eq!(pair.here.topic("new").await.unwrap().configs["cleanup.policy"], "compact");
        assert!(pair.try_promote(false).await.unwrap_err().message.contains("own"));
        pair.here.delete_topic("own").await.unwrap();
        pair.topic_where("own", |own| own.state() == MirrorState::Copying).await;
    });
}

#[test]
fn a_start_above_zero_is_kept_and_a_later_trim_deletes_nothing_in_a_backup_alone() {
    pair(async |pair| {
        let trim =
            async |before| pair.there.call(TrimRequest { topic: "t".into(), partition: 0, before }).await.unwrap();
        trim(1).await;
        pair.mirror().await;
        assert_eq!(pair.here.offsets("t", &[0], Seek::Start, 0).await.unwrap(), [1]);
        let set = [("retention.ms".into(), "-1".into())].into();
        pair.here.call(AlterMirrorRequest { name: "m".into(), set, ..Default::default() }).await.unwrap();

        pair.source.split(&[MIRROR], &[1, 2, 3]);
        pair.source.break_connections(MIRROR);
        write(&pair.there, "missed").await;
        write(&pair.there, "d").await;
        trim(3).await;
        pair.source.heal();
        pair.copied_to(4).await;
        assert_eq!(values(&pair.here).await, ["b", "d"]);
        pair.topic_where("t", |topic| topic.reason.contains("before they were copied")).await;

        pair.here
            .call(AlterMirrorRequest { name: "m".into(), unset: vec!["retention.ms".into()], ..Default::default() })
            .await
            .unwrap();
        pair.topic_where("t", |topic| topic.partitions[0].start_offset == 3).await;
        assert_eq!(values(&pair.here).await, ["d"]);
    });
}

#[test]
fn a_source_that_lost_its_tail_and_grew_again_stops_the_topic() {
    proven_by(Guard::CompareWithSource, "end_offset: 3", || {
        pair(async |pair| {
            pair.mirror().await;
            pair.source.split(&[MIRROR], &[1, 2, 3]);
            pair.source.wipe(1);
            pair.source.start(1);
            let elect = ElectRequest { topic: "t".into(), partition: Some(0), accept_data_loss: true };
            until(60_000, async || {
                let elected = pair.there.call(elect.clone()).await.map_err(|error| error.message)?.elected;
                elected.first().map(drop).ok_or("nobody was elected".to_owned())
            })
            .await;
            until(60_000, async || pair.there.call(write_of("x")).await.map_err(|error| error.message)).await;
            write(&pair.there, "y").await;
            write(&pair.there, "z").await;
            pair.source.heal();
            pair.stopped_for("t", "truncated").await;
            assert_eq!(values(&pair.here).await, ["a", "b"]);
        });
    });
}

#[test]
fn a_topic_that_is_made_anew_stops_and_nothing_of_it_expires() {
    pair(async |pair| {
        pair.mirror().await;
        pair.there.delete_topic("t").await.unwrap();
        pair.there.create_topic("t", 1).await.unwrap();
        for value in ["x", "y", "z"] {
            write(&pair.there, value).await;
        }
        pair.stopped_for("t", "anew").await;
        for id in pair.copy.ids() {
            pair.copy.host(id).unwrap().jump_wall_clock(3_600_000);
        }
        sleep_ms(5000).await;
        assert_eq!(values(&pair.here).await, ["a", "b"]);
        assert!(pair.copy.status(2).await.warnings.iter().any(|warning| warning.what.contains("mirror m")));

        pair.here.delete_topic("t").await.unwrap();
        pair.copied_to(3).await;
        assert_eq!(values(&pair.here).await, ["x", "y", "z"]);
    });
}

#[test]
fn a_group_follows_up_to_the_copy_until_it_commits_here() {
    proven_by(Guard::FollowOnlyWhatIsCopied, "offset: 50", || {
        pair(async |pair| {
            pair.mirror().await;
            commit(&pair.there, "ahead", 50).await;
            commit(&pair.there, "moved", 1).await;
            pair.offset_here("ahead", 2).await;
            pair.offset_here("moved", 1).await;
            promote(&pair.here).await;
            write(&pair.here, "c").await;
            commit(&pair.here, "moved", 3).await;
            commit(&pair.there, "late", 2).await;
            pair.offset_here("late", 2).await;
            pair.offset_here("ahead", 2).await;
            pair.offset_here("moved", 3).await;
        });
    });
}

#[test]
fn a_promotion_names_what_is_still_written_and_force_aborts_what_is_open() {
    proven_by(Guard::AbortOnPromotion, "left: [\"a\", \"b\"]", || {
        pair(async |pair| {
            pair.mirror().await;
            let there = pair.there.clone();
            let writer = minikafka_runtime::spawn(async move {
                let request = InitTransactionsRequest {
                    transactional_id: "open".into(),
                    timeout_ms: 600_000,
                    ..Default::default()
                };
                let producer = Some(there.call(request).await.unwrap());
                for sequence in 0.. {
                    there
                        .call(ProduceRequest { producer: producer.clone(), sequence: Some(sequence), ..write_of("x") })
                        .await
                        .unwrap();
                    sleep_ms(300).await;
                }
            });
            sleep_ms(2000).await;
            let held = async |kind| {
                let response = pair.try_promote(false).await.unwrap();
                assert_eq!((response.promoted, response.holdups[0].kind()), (false, kind), "{response:?}");
            };
            held(HoldupKind::StillWritten).await;
            drop(writer);
            sleep_ms(1000).await;
            held(HoldupKind::OpenTransaction).await;
            for id in pair.source.ids() {
                pair.source.kill(id);
            }
            held(HoldupKind::Unanswered).await;
            assert!(pair.try_promote(true).await.unwrap().promoted);
            write(&pair.here, "c").await;
            assert_eq!(values(&pair.here).await, ["a", "b", "c"]);
        });
    });
}

#[test]
fn a_throttle_holds_and_lag_is_told_in_records_and_time() {
    const RATE: u64 = 20_000;
    pair(async |pair| {
        pair.mirror().await;
        let throttle =
            |rate| AlterMirrorRequest { name: "m".into(), bytes_per_second: Some(rate), ..Default::default() };
        pair.here.call(throttle(RATE)).await.unwrap();
        let began = now_ms();
        for _ in 0..200 {
            pair.there.call(write_of(&"x".repeat(1930))).await.unwrap();
        }
        pair.topic_where("t", |topic| topic.lag_records() > Some(50) && topic.lag_ms() > Some(3000)).await;
        pair.copied_to(202).await;
        let expected_ms = 200 * 2000 * 1000 / RATE;
        assert!((now_ms() - began).abs_diff(expected_ms) < expected_ms / 10, "it took {} ms", now_ms() - began);
        pair.topic_where("t", |topic| topic.lag_records() == Some(0) && topic.lag_ms() == Some(0)).await;
    });
}

#[test]
fn a_promoted_copy_survives_a_power_cut_although_its_topic_has_opted_out() {
    proven_by(Guard::SyncCopies, "the copy lost records", || {
        simulate_accepting_loss(1, Shape::Combined, async |source| {
            let there = with_topic(&source, &[OPTED_OUT, ("flush.ms", "600000")]).await;
            write(&there, "a").await;
            beside(&source, async |copy| {
                let here = copy.client(Duration::from_secs(30)).await;
                copy.settle().await;
                create_mirror(&here, "").await;
                promote(&here).await;
                let is_synced = |id| copy.node(id).unwrap().inspect().replicas[0].facts().unwrap().durable_end.0 == 1;
                assert!(copy.ids().into_iter().all(is_synced), "the copy lost records, or was lucky");
                cut_power_everywhere(&copy).await;
                assert_eq!(values(&here).await, ["a"], "the copy lost records");
            })
            .await;
        });
    });
}
