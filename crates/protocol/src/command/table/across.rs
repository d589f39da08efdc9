use super::*;

group! {
    /// The steps of a transaction across shards. Each names the transaction, the shard that it is
    /// meant for, and the protocol of the replies to its work.
    AcrossCommand("server");

    /// Sent by a member: drops a transaction's intent and its locks.
    Abort("skerry.abort", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol");
    /// Sent by a proxy: runs the work that a transaction has locked slots for, and decides it.
    Commit("skerry.commit", AtLeast(6), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol work version [participant ...]");
    /// Sent by a member: runs the intent of a transaction that has been committed.
    Finish("skerry.finish", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol");
    /// Sent by a member: drops the decision on a transaction that every shard has finished.
    Forget("skerry.forget", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol");
    /// Sent by a member: locks slots for a transaction, and fetches what it needs of them.
    Lock("skerry.lock", Exactly(9), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol <READ | WRITE> slots <WAIT | TRY | MORE> needs limit");
    /// Sent by a member: asks whether a transaction was committed. One that was not never will be.
    Outcome("skerry.outcome", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol");
    /// Sent by a proxy: logs the work that a transaction is to run here if it is committed.
    Prepare("skerry.prepare", Exactly(7), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol work version decider");
    /// Sent by a member: gives a transaction up, and leaves whatever it has logged to the shards.
    Release("skerry.release", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol");
    /// Sent by a proxy: runs a whole transaction whose slots are all on this shard.
    Run("skerry.run", Exactly(8), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "id shard protocol <READ | WRITE> slots work may-block");
}
