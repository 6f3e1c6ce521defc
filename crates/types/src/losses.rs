//! Elections after which a log may hold fewer records than its readers have had.
//!
//! The lost offsets are given out again. Whoever stands past a loss must go back to it, or would skip the new records.

use crate::api::LogLoss;
use crate::when_broken;

/// A partition remembers this many apart.
const MAX_LOSSES: usize = 8;

/// Where a reader must go on that had come to `offset` in the log of leader epoch `as_of_epoch`.
pub fn rewound(offset: i64, as_of_epoch: i32, losses: &[LogLoss]) -> i64 {
    when_broken!(RewindAfterLoss => return offset);
    let unseen = losses.iter().filter(|loss| loss.leader_epoch > as_of_epoch);
    unseen.map(|loss| loss.offset).fold(offset, i64::min)
}

/// Adds the latest. The list stays ordered by both epoch and offset.
pub fn record(losses: &mut Vec<LogLoss>, latest: LogLoss) {
    losses.retain(|earlier| earlier.offset < latest.offset);
    losses.push(latest);
    if losses.len() > MAX_LOSSES {
        // A reader from between the two oldest then reads some records twice, and still skips none.
        let oldest = losses.remove(0);
        losses[0].offset = oldest.offset;
    }
}

#[test]
fn a_short_list_never_leaves_a_reader_past_a_loss() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut all = Vec::new();
    let mut kept = Vec::new();
    for leader_epoch in 1..200 {
        let loss = LogLoss { leader_epoch, offset: 10 * i64::from(leader_epoch) + random.i64(0..25) };
        all.push(loss);
        record(&mut kept, loss);
        assert!(kept.len() <= MAX_LOSSES);
        assert!((0..=leader_epoch).all(|epoch| rewound(9999, epoch, &kept) <= rewound(9999, epoch, &all)));
        assert_eq!([leader_epoch - 1, leader_epoch].map(|epoch| rewound(9999, epoch, &kept)), [loss.offset, 9999]);
    }
}
