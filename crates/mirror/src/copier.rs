//! Copying one partition from one leader of the source.
//!
//! A copier first proves that the source goes on from where the copy ends. After any error, or any change of leader on
//! either side, a new one takes its place and proves that again.

use crate::fit::{Fitting, Whole, whole_batches};
use crate::last_batch::{LastBatch, Likeness};
use crate::{Bounds, Fetched, OpenTransactions};
use bytes::Bytes;
use minikafka_types::api::Done;
use minikafka_types::internal::{Divergence, ProducerIdAndEpoch, Resumption, copy_report::Finding};
use minikafka_types::when_broken;
use minikafka_types::{Code, LeaderEpoch, Offset, Result, ensure};

/// The copy, as its leader has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub high_watermark: Offset,
    /// Where its oldest open transaction begins.
    pub oldest_open: Option<Offset>,
    pub resumption: Resumption,
    /// The source has seemed to be shorter, so only proof of the opposite lets it go on.
    pub is_in_doubt: bool,
    /// It has been behind for so long that a gap at the source may have held a tombstone or a marker.
    pub is_outrun: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Bounds,
    Fetch(Offset),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Nothing,
    Append(Bytes),
    /// For the controller. This copier is then done.
    Report(Finding),
}

enum Stage {
    AwaitingBounds(Option<LastBatch>),
    Comparing(LastBatch),
    Copying,
}

pub struct Copier {
    stage: Stage,
    epoch: LeaderEpoch,
    pub(crate) end: Offset,
    source_start: Offset,
    pub(crate) source_end: Option<Offset>,
    pub(crate) newest_timestamp: Option<i64>,
    open: OpenTransactions,
    /// The last answer showed a transaction as ended that is open here.
    misses_marker: bool,
}

fn diverged(reason: String) -> Outcome {
    Outcome::Report(Finding::Divergence(Divergence { reason, is_final: true }))
}

fn marker_compacted(open: Offset) -> Outcome {
    diverged(format!("the source compacted the end of the transaction at offset {open} before it was copied"))
}

fn outrun(gap: Offset) -> Outcome {
    diverged(format!(
        "the source compacted offset {gap} after the copy had been behind for longer than delete.retention.ms, so a \
         tombstone or the end of the transaction there may be lost: delete the copy to begin afresh, with a longer \
         delete.retention.ms at the source if it happens again"
    ))
}

impl Copier {
    pub fn new(epoch: LeaderEpoch, end: Offset, mut last: Option<LastBatch>) -> Self {
        let newest_timestamp = last.as_ref().map(|last| last.header.max_timestamp).filter(|time| *time >= 0);
        when_broken!(CompareWithSource => last = None);
        Self {
            newest_timestamp,
            stage: Stage::AwaitingBounds(last),
            epoch,
            end,
            source_start: Offset::ZERO,
            source_end: None,
            open: OpenTransactions::default(),
            misses_marker: false,
        }
    }

    pub fn with_open(self, open: OpenTransactions) -> Self {
        Self { open, ..self }
    }

    /// Of the copy, once all that was given out has been appended.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Whether the source has shown that it goes on from the copy, so that what it says of its log holds for that too.
    pub fn is_in_step(&self) -> bool {
        matches!(self.stage, Stage::Copying)
    }

    /// For [`crate::RecentCommits`].
    pub fn take_commits(&mut self) -> Vec<ProducerIdAndEpoch> {
        std::mem::take(&mut self.open.commits)
    }

    pub fn next(&self) -> Next {
        match &self.stage {
            Stage::AwaitingBounds(_) => Next::Bounds,
            Stage::Comparing(last) => Next::Fetch(last.header.base_offset.max(self.source_start)),
            Stage::Copying => Next::Fetch(self.end.max(self.source_start)),
        }
    }

    pub fn on_bounds(&mut self, bounds: Bounds, held: Held) -> Outcome {
        let Stage::AwaitingBounds(last) = std::mem::replace(&mut self.stage, Stage::Copying) else {
            return Outcome::Nothing;
        };
        let Bounds { start, high_watermark, .. } = bounds;
        let end = self.end;
        self.source_start = start;
        self.source_end = Some(high_watermark);
        if high_watermark < end {
            let reason =
                format!("the source has been truncated: it ends before offset {end}, which was copied from it");
            let finding = Finding::Divergence(Divergence { reason, is_final: false });
            return Outcome::Report(finding);
        }
        match last.filter(|_| start < end) {
            Some(last) => self.stage = Stage::Comparing(last),
            None if held.is_in_doubt => return self.unprovable(),
            None if start > end => return self.skip_to(start, held),
            None => {}
        }
        Outcome::Nothing
    }

    fn unprovable(&self) -> Outcome {
        diverged(format!("the source has been truncated before offset {}, and has been written again", self.end))
    }

    /// The source has deleted what would come next. That is put on record before it is skipped.
    fn skip_to(&self, offset: Offset, held: Held) -> Outcome {
        if let Some(open) = held.oldest_open {
            return diverged(format!(
                "the source deleted the end of the transaction at offset {open} before it was copied"
            ));
        }
        if held.resumption.offset >= offset {
            return Outcome::Nothing;
        }
        let has_records = self.end > held.resumption.start;
        let start = if has_records { held.resumption.start } else { offset };
        Outcome::Report(Finding::Resumption(Resumption { start, offset }))
    }

    /// An error may pass: the bytes may have been spoilt on their way.
    pub fn on_fetched(&mut self, fetched: &Fetched, held: Held) -> Result<Outcome> {
        self.source_end = Some(fetched.bounds.high_watermark.max(self.end));
        match whole_batches(&fetched.batches).and_then(|batches| self.on_batches(&batches, fetched.bounds, held)) {
            Err(error) if error.code == Code::InvalidRecord => {
                Ok(diverged(format!("the source's next batch cannot be copied: {error}")))
            }
            outcome => outcome,
        }
    }

    fn on_batches(&mut self, batches: &[Whole], bounds: Bounds, held: Held) -> Result<Outcome> {
        let is_repeat = self.is_in_step() && batches.last().is_some_and(|last| last.header.end_offset() <= self.end);
        ensure!(!is_repeat, OffsetNotAvailable, "asked for offset {}, the source repeats an older batch", self.end);
        if let Stage::Comparing(last) = &self.stage {
            let first = batches.iter().find(|batch| batch.header.end_offset() > last.header.base_offset);
            let Some(first) = first else { return Ok(Outcome::Nothing) };
            match last.compare(&first.header, first.data)? {
                Likeness::Same if held.is_in_doubt => return Ok(Outcome::Report(Finding::Agreement(Done {}))),
                Likeness::Gone if held.is_in_doubt => return Ok(self.unprovable()),
                Likeness::Different => return Ok(self.unprovable()),
                Likeness::Same | Likeness::Gone => self.stage = Stage::Copying,
            }
        }
        let mut fitting = Fitting::onto(self.end);
        fitting.take(batches)?;
        // Any other start may lie within a batch.
        if bounds.high_watermark == self.source_start {
            fitting.fill_to(self.source_start);
        }
        if fitting.end == self.end {
            return Ok(self.check_transactions(bounds, held));
        }
        if let Some(open) = fitting.missed_marker(&mut self.open) {
            return Ok(marker_compacted(open));
        }
        if let Some(gap) = fitting.first_gap(bounds.start).filter(|_| held.is_outrun) {
            return Ok(outrun(gap));
        }
        self.misses_marker = false;
        self.end = fitting.end;
        self.newest_timestamp = fitting.newest_timestamp.or(self.newest_timestamp);
        Ok(Outcome::Append(fitting.finish(self.epoch)))
    }

    /// Compaction at the source can take a marker that was never copied. One answer may only show a race.
    fn check_transactions(&mut self, bounds: Bounds, held: Held) -> Outcome {
        let has_ended =
            |open: &Offset| bounds.high_watermark == self.end && bounds.last_stable_offset > bounds.start.max(*open);
        let missed = held.oldest_open.filter(has_ended);
        let was_missed = std::mem::replace(&mut self.misses_marker, missed.is_some());
        missed.filter(|_| was_missed).map_or(Outcome::Nothing, marker_compacted)
    }
}
