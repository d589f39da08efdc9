use super::*;

group! {
    /// `OBJECT` and its subcommands, none of which counts as a use of its key.
    ObjectCommand("generic", KEYSPACE);

    /// Tells how a value is held.
    Object("object", AtLeast(2), , "subcommand");
    /// Names the form of a value, by Redis's name for the nearest one.
    Encoding("object|encoding", Exactly(3), READONLY, "key") keys [at(2, INSPECT)];
    /// Fails, as in Redis without an LFU policy: how often a key is used is not tracked.
    Freq("object|freq", Exactly(3), READONLY, "key") keys [at(2, INSPECT)];
    /// Lists these subcommands.
    Help("object|help", Exactly(2), LOADING | STALE, "");
    /// Tells how many seconds ago a key was last used.
    IdleTime("object|idletime", Exactly(3), READONLY, "key") keys [at(2, INSPECT)];
    /// Returns 1: each value belongs to one key.
    RefCount("object|refcount", Exactly(3), READONLY, "key") keys [at(2, INSPECT)];
}
