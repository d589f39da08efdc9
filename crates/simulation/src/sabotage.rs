//! Ways to take a rule out, by tampering with what goes into or comes out of it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    // 1. Commit.
    IgnoreReplicas,
    SkipLoneSync,
    AcknowledgeUnwritten,
    ReadUncommitted,
    // 2. Changing the set.
    IgnoreSetVersion,
    ForgetOldMembers,
    ForgetProposedMembers,
    // 3. Leaving.
    NeverDrop,
    DropBeforeSync,
    // 4. Joining.
    JoinUnawaited,
    JoinBeforeCatchingUp,
    // 5. Promotion.
    PromoteOutsider,
    AcknowledgeOldMaster,
    SkipEpochRecord,
    // 6. Deposed masters.
    RedirectExecuted,
    AnswerWhenDeposed,
    // 7. Histories.
    KeepReplicationId,
    ResumeDiverged,
    // 8. Reads.
    SkipLeaseCheck,
    LeaseFromAcknowledgement,
    StopClockWhenSuspended,
    SkipGrant,
    SkipDriftMargin,
    ForgetGrantOnRestart,
    KeepReleasedLeases,
    // 9. Restarts.
    ReuseIncarnation,
    IgnoreBootId,
    RecoverWithoutAll,
    RecoverByOffsetAlone,
    ForgetSuspects,
    LetWipedDiskWin,
    // 10. No safe candidate.
    ForceUnasked,
    // Migration.
    KeepAttemptAcrossEpochs,
    IgnoreAttemptNumber,
    SkipTail,
    SkipSourceHold,
    SkipTargetHold,
    SealUncommitted,
    SkipSourceCommit,
    ReleaseHoldUndecided,
    ProposeEndOnce,
    KeepHoldAfterAttempt,
    ServeImport,
    KeepAbandonedImport,
    ReplicaFollowsTopology,
}
