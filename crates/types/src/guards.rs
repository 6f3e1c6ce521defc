//! Switches that break one safety rule each, so that tests can show that the rule's check fails without it.
//!
//! Without the `sabotage` feature [`holds`] is the constant `true`.

/// Runs `$sabotage` only while a test has `$guard` broken. It stands on a line of its own, so that the rule reads the
/// same without it.
#[macro_export]
macro_rules! when_broken {
    ($guard:ident => $sabotage:expr) => {
        if !$crate::guards::holds($crate::guards::Guard::$guard) {
            $sabotage;
        }
    };
}

/// A safety rule, with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// A follower truncates where its leader epochs part from the leader's. Its high watermark trails, so truncating to
    /// that would drop committed records.
    TruncateByEpoch,
    /// Two logs step back until they meet in an epoch that both have, since equal offsets in different epochs are
    /// different records.
    StepBackToCommonEpoch,
    /// Positions and batches count only in the epoch in which they were sent, or a deposed leader would commit.
    CheckLeaderEpoch,
    /// While an ISR change is pending, a commit waits for old and new members, since the controller may elect from
    /// either set.
    WaitForPendingIsr,
    /// A late request cannot add a replica to the ISR that has restarted since, perhaps on an empty disk.
    CheckBrokerEpoch,
    /// A replica that is back from a crash is not presumed complete, since it may have lost unsynced records.
    DistrustUncleanStop,
    /// A new leader shows no high watermark from before its epoch, since its predecessor may have shown a higher one.
    HideTrailingWatermark,
    /// A follower joins the ISR only past the start of the epoch, since an earlier leader may have acknowledged all
    /// before that.
    JoinAtEpochStart,
    /// Waiting writes fail when their leader is deposed, since another may fill their offsets.
    FailWaitersOnNewEpoch,
    /// A batch that an idempotent producer sends again is answered, and not stored twice.
    DropDuplicates,
    /// A later batch cannot overtake a producer's first one that was refused, which would store them out of order.
    AwaitFirstBatch,
    /// A topic that is made again does not inherit the files of the old one.
    CheckTopicId,
    /// A follower that begins at its leader's start gets the producers' state, or as a leader it would store retries
    /// twice.
    ResetKeepsProducers,
    /// A leader that loses more followers than it keeps is the likelier culprit, so one of them takes over.
    SickLeaderGivesWay,
    /// A record is committed only once every member of the ISR has it, since any of them may be elected.
    AckAfterReplication,
    /// Below `min.insync.replicas` nothing is committed, so whoever leaves the ISR then stays complete.
    RequireMinIsr,
    /// Only a replica that is known to hold every committed record is elected.
    ElectFromIsr,
    /// A decision applies only to the version that it was made on, so a deposed controller's is void.
    FenceStaleController,
    /// A voter asks before it raises the term, so one that returns does not unseat a healthy leader.
    PreVote,
    /// A vote belongs to a directory, since a wiped voter has forgotten what it promised.
    VotersByDirectory,
    /// A second process with a running broker's id is refused, since each would fence the other in turn.
    RefuseDuplicateNode,
    /// A controller that was stalled itself does not take that time for its brokers' silence.
    ForgiveOwnStall,
    /// A restart ends a broker's leaderships and ISR places, however quick it was, since its unsynced state is gone.
    FenceOnBounce,
    /// A half-written batch at the end of a log is cut off, or later batches would lie behind damage.
    TruncateTornTail,
    /// Batches from the disk are checked before they are served or copied.
    VerifyReads,
    /// What must be synced counts towards a commit only once it is.
    SyncBeforeAck,
    /// Nothing is acknowledged while only the process has it.
    WriteBeforeAck,
    /// Queued appends are written before a truncation, or they would land after it.
    DrainBeforeChange,
    /// The shared journal is synced before what it holds counts.
    SyncJournal,
    /// The journal is told of truncations and of new directories, or its replay would bring old records back.
    VoidJournal,
    /// A file of the journal is written over only once every log has synced what it put there.
    LeaseJournal,
    /// Each pass of the journal has checksums of its own, so that what an earlier one left is no record.
    SaltJournal,
    /// An empty path is not formatted while the disk that was there is missing, since it may only be unmounted.
    KeepUnmountedPath,
    /// The only complete copy of a partition is not replaced by an empty one because its disk is gone.
    AwaitLostReplicas,
    /// Of two directories of one partition, the one that was placed later is the replica.
    PreferLaterPlacement,
    /// A hang is judged early only if a second controller misses the node too, and its delays were short before.
    CorroborateHang,
    /// A checkpoint is written after what it vouches for is synced, since recovery trusts it.
    SyncBeforeCheckpoint,
    /// A voter syncs entries and votes before it answers for them.
    SyncMetadata,
    /// A voter that has lost the end of its log is sent it again.
    ResendLostEntries,
    /// A replica is deleted only if the metadata says so. That it is unknown may mean that the metadata is lost.
    DeleteOnlyOnEvidence,
    /// A node that has seen later metadata than the quorum has does not act on the older.
    RefuseOlderMetadata,
    /// A lone voter with an empty disk first listens for a cluster that counts on it.
    ListenBeforeFounding,
    /// A majority of empty voters waits for the rest, which may hold the only copy of a cluster.
    FoundWithAllVoters,
    /// The time that a node gets to reconnect grows with the round trip, so a slow link fences nobody.
    FitGraceToRoundTrip,
    /// A slow follower that the minimum needs stays in the ISR, since dropping it would commit nothing sooner.
    KeepSlowFollowers,
    /// A huge batch is copied in parts, so that it holds up no other partition.
    SendInParts,
    /// A leader does not give way to followers that fell behind for reasons of their own.
    GiveWayOnlyToHealthy,
    /// A follower of whose log the leader has nothing begins again, since no truncation could make them agree.
    RestartPastLeader,
    /// Cancelling a move does not drop the only replicas that are complete.
    CancelKeepsCopies,
    /// A forgotten producer cannot go on in the middle of its sequence, since a retry could not be told from news.
    RefuseForgottenProducer,
    /// Old segments are read in the background, so that damage is found while a good copy exists.
    Scrub,
    /// A coordinator answers once its records are committed, or its successor could contradict it.
    ReplyAfterCommit,
    /// A member that has been evicted cannot commit over the progress of its successor.
    FenceOldMembers,
    /// Only the latest producer of a transactional id can end its transaction.
    FenceAtCoordinator,
    /// A partition refuses an epoch that a later one has fenced.
    FenceAtPartition,
    /// A write opens a transaction only with its coordinator's word, or one that came after its marker would hang.
    VerifyTransaction,
    /// Each end raises the epoch, so that a delayed end cannot decide the next transaction.
    BumpEpochAtEnd,
    /// A coordinator that loads a decision sends its markers again, since its predecessor may not have finished.
    ResumeDecisions,
    /// A deposed coordinator's marker is refused, since it could end a later transaction.
    FenceOldCoordinator,
    /// A marker that comes twice ends nothing the second time.
    DropRepeatedMarker,
    /// A follower that begins at its leader's start learns of open transactions, or it would show their records.
    ResetKeepsTransactions,
    /// A transaction whose marker is truncated is open again.
    ReopenOnTruncation,
    /// Compaction stops at the last stable offset, or a value that is later aborted would replace a committed one.
    CompactOnlyCommitted,
    /// A marker stays until every replica has compacted its records away, or one would see them as open.
    MarkerOutlivesRecords,
    /// A partition's new owner waits for offsets that an open transaction may still commit.
    AwaitPendingOffsets,
    /// A transaction whose producer has vanished is aborted, or readers would wait for ever.
    AbortOnTimeout,
    /// A producer whose epochs have run out gets a new id.
    RotateProducerId,
    /// A transaction does not wait for markers in a topic that has been deleted.
    SkipDeletedTopics,
    /// A producer that repeats its end gets the first outcome, though that has raised its epoch.
    AnswerRepeatedEnd,
    /// Transactions are synced in every topic: after a lost abort marker, the next commit would take its records.
    SyncTransactions,
    /// Mirrors and dead letters are synced in every topic, since their originals are given up for them.
    SyncCopies,
    /// What a replica copied to catch up is synced before it counts, since an old copy may be dropped for it.
    SyncBeforeJoining,
    /// After a loss, readers go back to where it began, since new records get the lost offsets.
    RewindAfterLoss,
    /// A stored majority ignores a wiped voter that has founded a cluster of its own.
    OutvoteForeignVoter,
    /// A directory that comes back counts again, since it may only have been unmounted.
    RememberAbsentDirectories,
    /// A follower serves consumers only up to its high watermark, since the rest may be truncated.
    FollowerShowsOnlyCommitted,
    /// A share group stores an acceptance before it answers, or a failover would deliver the record again.
    StoreAcceptance,
    /// A share group's successor knows which records were taken and not accepted, or they would be skipped.
    KeepUnaccepted,
    /// A source's producer ids are moved into a range of their own, so that they meet none of ours.
    RenameSourceProducers,
    /// A mirror compares its last batch with the source's before it goes on, since the source may have lost it.
    CompareWithSource,
    /// A mirrored topic takes no writes, which would take the offsets of the source's records.
    RefuseWritesToMirror,
    /// A promotion ends the source's open transactions, for which no marker will come.
    AbortOnPromotion,
    /// A group's offset is never past the copy, or it would skip what is written after a promotion.
    FollowOnlyWhatIsCopied,
    /// Offsets follow only once the outputs that went with them are copied.
    FollowAfterOutputs,
    /// A copy that was away for longer than its source keeps markers and tombstones stops, since it may have missed
    /// some.
    StopWhenOutrun,
    /// A partition's pointer moves only for its leader, and only from the manifest that the new one was made from.
    FenceUploads,
    /// Records leave the disk only once the controller has committed that they are in the bucket.
    EvictOnlyUploaded,
    /// Only decided transactions are uploaded as segments, and each block says which were aborted.
    UploadAborts,
    /// A block from the bucket is checked before it is served.
    VerifyBlocks,
    /// A tombstone stays on the disk until the bucket has dropped the value that it deleted.
    TombstoneOutlivesRemoteValue,
    /// A leader whose log ends before the bucket's goes on from there, or its offsets would stand for two records.
    ResumeAtRemoteEnd,
    /// No marker is on its way during a cut, so a restore point has all markers of a transaction or none.
    HoldMarkersForCut,
    /// An object stays while a cluster that was restored from it has a claim.
    HonourClaims,
    /// A recovery is refused while a quorum answers, since that would be a second one.
    RecoverOnlyWithoutQuorum,
    /// A recovery takes the newest metadata of any node, which need not be a voter.
    RecoverFromNewest,
    /// Unless a survivor saw the quorum end, that may have gone on without it, whatever its metadata says of ISRs.
    DoubtUnseenEnd,
    /// A recovery names each partition whose best copy was out of sync.
    NameWhatIsLost,
    /// A new generation begins beyond every epoch and producer id that the lost one can have given out.
    JumpEpochs,
    /// A node with data that a recovery did not know stops, or it would truncate records that only it has.
    RefuseEarlierGeneration,
    /// A change to the registry is decided on all that its log holds, one at a time, or two schemas could get one id.
    DecideOnWholeRegistry,
    /// An id stays taken when its schema is erased or lost, since records and clients' caches still name it.
    NeverReuseSchemaId,
    /// A broker catches up with the registry before it calls a schema unknown.
    ConfirmSchemaIsAbsent,
    /// A schema stays while another references it, which could not be parsed without it.
    KeepReferencedSchema,
    /// A deleted topic is restored only from brokers that still have its files, or an empty log would lead it.
    RestoreFromHolders,
    /// A transaction that ends while its topic is deleted gets its marker at the restore. Otherwise its records would
    /// share the outcome of the producer's next one.
    EndMissedTransactions,
    /// A tiered topic takes no writes between its last upload and its deletion, since a restore would lack them.
    SealBeforeLastUpload,
    /// A member that is opening a partition claims it, and forgets its offset if it is taken away. Another member may
    /// commit before it comes back.
    ReopenAfterHandover,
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
