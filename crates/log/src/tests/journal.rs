//! The shared journal: what it holds is kept, and what was taken back stays away.

use super::*;

const SYNCED: Limits = Limits { segment_bytes: 1500, flush_messages: 1, ..LIMITS };

fn create(store: &Arc<Store>, name: &str) -> Log {
    store.journal.forget(name).unwrap();
    let mut log = Log::create(store, name, TopicId(1), SYNCED).unwrap();
    log.save().unwrap();
    log
}

/// As a broker does it: through the journal if that takes it.
fn make_durable(store: &Store, log: &mut Log) -> Result<()> {
    if log.journal() {
        return store.journal.commit().map(|()| log.finish_journaling());
    }
    let mut flush = log.begin_flush(Depth::Records);
    flush.run().map(|()| log.finish_flush(flush))
}

fn acknowledge(store: &Store, log: &mut Log, epoch: i32, count: usize) {
    for _ in 0..count {
        queue(log, epoch, "k", None).and_then(|()| make_durable(store, log)).unwrap();
        assert_eq!(log.safe_end(), log.end());
    }
}

fn after_power_cut(disk: &MemoryDisk, seed: u64) -> Log {
    disk.power_cut(&mut fastrand::Rng::with_seed(seed));
    reopen(disk, false)
}

#[test]
fn d3_what_only_the_journal_has_outlasts_a_power_cut() {
    proven_by(Guard::SyncJournal, "right: 3", || {
        for seed in 0..8 {
            let disk = MemoryDisk::default();
            let store = store(&disk, false);
            acknowledge(&store, &mut create(&store, "t-0"), 1, 3);
            assert_eq!(disk.read(Path::new(FIRST)).unwrap(), Some(Vec::new()));
            assert_eq!(contents(&after_power_cut(&disk, seed)).unwrap().len(), 3);
        }
    });
}

#[test]
fn w2_a_replay_brings_nothing_back_after_a_truncation_a_restart_or_a_new_directory() {
    type Change = fn(&Arc<Store>, Log) -> Log;
    let changes: [Change; 3] = [
        |_, mut log| truncate(&mut log, Offset(2)).map(|()| log).unwrap(),
        |_, mut log| restart_at(&mut log, Offset(1)).map(|()| log).unwrap(),
        |store, mut log| {
            log.close().run();
            store.disk.rename(Path::new("/t-0"), Path::new("/t-0.deleted")).unwrap();
            create(store, "t-0")
        },
    ];
    for (change, is_saved) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        proven_by(Guard::VoidJournal, "left: 5", || {
            let disk = MemoryDisk::default();
            let store = store(&disk, false);
            let mut log = create(&store, "t-0");
            acknowledge(&store, &mut log, 1, 5);
            if is_saved {
                log.save().unwrap();
            }
            let end = change(&store, log).end();
            assert_eq!(after_power_cut(&disk, 0).end(), end);
        });
    }
}

#[test]
fn w3_what_an_earlier_pass_left_in_a_file_is_no_record() {
    proven_by(Guard::SaltJournal, "an old record is back", || {
        let disk = MemoryDisk::default();
        let store = store(&disk, false);
        let [mut log, mut other] = ["t-0", "t-1"].map(|name| create(&store, name));
        acknowledge(&store, &mut other, 1, 1);
        acknowledge(&store, &mut log, 1, 5);
        log.save().unwrap();
        while store.journal.pass_number() == 1 {
            other.save().unwrap();
            acknowledge(&store, &mut other, 1, 1);
        }
        truncate(&mut log, Offset(0)).unwrap();
        assert_eq!(after_power_cut(&disk, 0).end(), Offset(0), "an old record is back");
    });
}

#[test]
fn w2_a_quiet_log_keeps_its_pass_and_the_journal_stays_small() {
    proven_by(Guard::LeaseJournal, "left: 0", || {
        let disk = MemoryDisk::default();
        let store = store(&disk, false);
        let [mut quiet, mut busy] = ["t-0", "t-1"].map(|name| create(&store, name));
        acknowledge(&store, &mut quiet, 1, 1);
        acknowledge(&store, &mut busy, 1, 200);
        let files = disk.list(Path::new("/")).unwrap().into_iter().filter(|name| name.starts_with("shared-journal"));
        assert!(files.count() <= 2);
        assert_eq!(after_power_cut(&disk, 0).end(), Offset(1));
    });
}

#[test]
fn a_clean_stop_leaves_no_journal_and_a_newer_one_is_refused_by_name() {
    let disk = MemoryDisk::default();
    let store = store(&disk, false);
    let mut log = create(&store, "t-0");
    acknowledge(&store, &mut log, 1, 3);
    assert_eq!(journaled_batches(&disk, Path::new("/t-0")).unwrap().len(), 3);
    store.journal.renew();
    store.journal.commit().unwrap();
    assert_eq!(journaled_batches(&disk, Path::new("/t-0")).unwrap().len(), 3, "what is needed stays");
    log.save().unwrap();
    store.journal.renew();
    store.journal.commit().unwrap();
    assert_eq!(disk.list(Path::new("/")).unwrap(), ["t-0"]);

    disk.replace(Path::new("/"), "shared-journal.0", &crate::checkpoint::seal(9, &[0; 12])).unwrap();
    let refusal = Store::open(Arc::new(disk), "/".into(), false, BUDGETS, 1).err().unwrap();
    assert!(refusal.to_string().contains("shared-journal.0 has version 9"), "{refusal}");
}

/// The leader epoch of each record that a log may hold, and how many of them it must.
#[derive(Debug, Default)]
struct Model {
    epochs: Vec<i32>,
    safe: usize,
    epoch: i32,
    /// What it held before truncations that a crash interrupted. A power cut may undo those until it is next synced.
    before_truncations: Vec<Vec<i32>>,
}

impl Model {
    fn allows(&self, epochs: &[i32]) -> bool {
        let was_held = self.before_truncations.iter().chain([&self.epochs]).any(|held| held.starts_with(epochs));
        was_held && epochs.starts_with(&self.epochs[..self.safe])
    }
}

fn take_a_step(store: &Store, log: &mut Log, model: &mut Model, random: &mut fastrand::Rng) -> Result<()> {
    match random.u8(..12) {
        0 if log.end() > Offset::ZERO => {
            let offset = random.usize(..model.epochs.len());
            model.safe = model.safe.min(offset);
            truncate(log, Offset(offset as i64))
                .inspect_err(|_| model.before_truncations.push(model.epochs.clone()))?;
            model.epochs.truncate(offset);
            model.epoch += 1;
        }
        1 if random.u8(..4) == 0 => store.journal.renew(),
        1 => log.save()?,
        2 | 3 => write(log)?,
        4..8 => make_durable(store, log)?,
        _ => {
            queue(log, model.epoch, "k", Some(vec![0; random.usize(..300)].into()))?;
            model.epochs.push(model.epoch);
        }
    }
    if log.safe_end().0 as usize > model.safe {
        model.safe = log.safe_end().0 as usize;
        model.before_truncations.retain(|held| held.starts_with(&model.epochs[..model.safe]));
    }
    Ok(())
}

#[test]
fn d4_logs_that_share_a_journal_reopen_whole_after_crashes_at_random_points() {
    const NAMES: [&str; 3] = ["t-0", "t-1", "t-2"];
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = MemoryDisk::default();
        let first = store(&disk, false);
        let mut models = NAMES.map(|name| create(&first, name)).map(|_| Model::default());
        let mut is_intact = true;
        for _ in 0..6 {
            let store = Store::open(Arc::new(disk.clone()), "/".into(), is_intact, BUDGETS, random.u64(..)).unwrap();
            let mut logs = NAMES.map(|name| Log::open(&store, name, SYNCED, 1).unwrap());
            store.journal.end_recovery();
            for (log, model) in logs.iter().zip(&mut models) {
                let epochs = Vec::from_iter((0..log.end().0).map(|offset| log.derived().epochs.at(Offset(offset)).0));
                assert!(model.allows(&epochs), "seed {seed}: {epochs:?} of {model:?}");
                assert_eq!((contents(log).unwrap().len(), log.damage()), (epochs.len(), None), "seed {seed}");
                model.epochs = epochs;
                model.epoch += 1;
            }
            disk.stop_after(Some(random.usize(..400)));
            while let number = random.usize(..NAMES.len())
                && take_a_step(&store, &mut logs[number], &mut models[number], &mut random).is_ok()
            {}
            disk.stop_after(None);
            is_intact = random.u8(..3) == 0;
            if !is_intact {
                disk.power_cut(&mut random);
            }
        }
    }
}

#[test]
fn w2_a_pass_whose_deletion_a_crash_left_unsynced_does_not_come_back() {
    for seed in 0..8 {
        let disk = MemoryDisk::default();
        let first = store(&disk, false);
        let mut log = create(&first, "t-0");
        acknowledge(&first, &mut log, 1, 3);
        log.save().unwrap();
        disk.remove(Path::new("/shared-journal.0")).unwrap();
        truncate(&mut reopen(&disk, true), Offset(1)).unwrap();
        assert_eq!(after_power_cut(&disk, seed).end(), Offset(1));
    }
}
