use super::*;

group! {
    /// Commands that make several others run as one.
    TransactionCommand("transactions", TRANSACTION);

    /// Drops the queued commands and all watches.
    Discard("discard", Exactly(1), NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, "");
    /// Runs the queued commands as one, unless a watched key has changed.
    Exec("exec", Exactly(1), NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG, "");
    /// Starts queueing commands for EXEC.
    Multi("multi", Exactly(1), NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, "");
    /// Drops all watches.
    Unwatch("unwatch", Exactly(1), NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, "");
    /// Makes the next EXEC do nothing if any of the keys changes before it.
    Watch("watch", AtLeast(2), NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY, "key [key ...]")
        keys [rest(1, INSPECT)];
}
