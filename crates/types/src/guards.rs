//! Switches that break one safety rule each, so that tests can show that the rule's check fails without it.
//!
//! Without the `sabotage` feature [`holds`] is the constant `true`.

/// A safety rule, named for what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    TruncateByEpoch,
    StepBackToCommonEpoch,
    CheckLeaderEpoch,
    WaitForPendingIsr,
    CheckBrokerEpoch,
    DistrustUncleanStop,
    HideTrailingWatermark,
    JoinAtEpochStart,
    FailWaitersOnNewEpoch,
    DropDuplicates,
    AwaitFirstBatch,
    CheckTopicId,
    ResetKeepsProducers,
    SickLeaderGivesWay,
    AckAfterReplication,
    RequireMinIsr,
    ElectFromIsr,
    FenceStaleController,
    PreVote,
    VotersByDirectory,
    RefuseDuplicateNode,
    ForgiveOwnStall,
    FenceOnBounce,
    TruncateTornTail,
    VerifyReads,
    SyncBeforeAck,
    SyncBeforeCheckpoint,
    SyncMetadata,
    ResendLostEntries,
    DeleteOnlyOnEvidence,
    RefuseOlderMetadata,
    ListenBeforeFounding,
    FoundWithAllVoters,
    FitGraceToRoundTrip,
    KeepSlowFollowers,
    SendInParts,
    GiveWayOnlyToHealthy,
    RestartPastLeader,
    CancelKeepsCopies,
    RefuseForgottenProducer,
    Scrub,
    ReplyAfterCommit,
    FenceOldMembers,
    FenceAtCoordinator,
    FenceAtPartition,
    VerifyTransaction,
    BumpEpochAtEnd,
    ResumeDecisions,
    FenceOldCoordinator,
    DropRepeatedMarker,
    ResetKeepsTransactions,
    ReopenOnTruncation,
    CompactOnlyCommitted,
    MarkerOutlivesRecords,
    AwaitPendingOffsets,
    AbortOnTimeout,
    RotateProducerId,
    SkipDeletedTopics,
    AnswerRepeatedEnd,
    SyncTransactions,
    SyncCopies,
    SyncBeforeJoining,
    RewindAfterLoss,
    OutvoteForeignVoter,
    RememberAbsentDirectories,
    FollowerShowsOnlyCommitted,
    StoreAcceptance,
    KeepUnaccepted,
    RenameSourceProducers,
    CompareWithSource,
    RefuseWritesToMirror,
    AbortOnPromotion,
    FollowOnlyWhatIsCopied,
    FollowAfterOutputs,
    StopWhenOutrun,
}

#[cfg(not(feature = "sabotage"))]
#[inline(always)]
pub fn holds(_: Guard) -> bool {
    true
}

#[cfg(feature = "sabotage")]
pub use sabotage::{holds, panic_message, proven_by, without};

#[cfg(feature = "sabotage")]
mod sabotage {
    use super::Guard;
    use std::{any::Any, cell::Cell, panic};

    thread_local!(static BROKEN: Cell<Option<Guard>> = const { Cell::new(None) });

    pub fn holds(guard: Guard) -> bool {
        BROKEN.get() != Some(guard)
    }

    /// Runs `work` on this thread with `guard` broken.
    pub fn without<T>(guard: Guard, work: impl FnOnce() -> T) -> std::thread::Result<T> {
        BROKEN.set(Some(guard));
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
        BROKEN.set(None);
        outcome
    }

    pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
    }

    /// Demands that `test` passes as things are, and that once `guard` is broken it fails with `symptom` in its message.
    #[track_caller]
    pub fn proven_by(guard: Guard, symptom: &str, test: impl Fn()) {
        test();
        let Err(panic) = without(guard, test) else { panic!("the test still passes without {guard:?}") };
        let message = panic_message(&*panic);
        // What comes before is the simulator's trace.
        let cause = message.rsplit_once("\nbecause: ").map_or(message, |(_, cause)| cause);
        assert!(
            cause.contains(symptom),
            "without {guard:?} the test fails for another reason than {symptom:?}: {cause}"
        );
    }

    #[test]
    #[should_panic(expected = "for another reason")]
    fn any_other_failure_proves_nothing() {
        proven_by(Guard::Scrub, "damage", || assert!(holds(Guard::Scrub), "a slip in the test"));
    }
}
