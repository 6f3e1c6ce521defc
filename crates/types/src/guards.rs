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
}

#[cfg(not(feature = "sabotage"))]
#[inline(always)]
pub fn holds(_: Guard) -> bool {
    true
}

#[cfg(feature = "sabotage")]
pub use sabotage::{holds, proven_by, without};

#[cfg(feature = "sabotage")]
mod sabotage {
    use super::Guard;
    use std::{cell::Cell, panic};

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

    /// Demands that `test` passes as things are, and fails once `guard` is broken.
    pub fn proven_by(guard: Guard, test: impl Fn()) {
        test();
        assert!(without(guard, test).is_err(), "the test still passes without {guard:?}");
    }
}
