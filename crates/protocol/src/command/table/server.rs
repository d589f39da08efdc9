use super::*;

group! {
    /// Commands about the process, its settings and its replication.
    ServerCommand("server");

    /// Starts the append-only file afresh from a snapshot, in the background.
    BgRewriteAof("bgrewriteaof", Exactly(1), ADMIN | NOSCRIPT, "");
    /// Saves a snapshot in the background.
    BgSave("bgsave", AtLeast(1), ADMIN | NOSCRIPT, "[SCHEDULE]");
    /// Reads and changes settings.
    Config("config", AtLeast(2), , "subcommand");
    /// Returns the settings whose names match any of the patterns.
    ConfigGet("config|get", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE, "pattern [pattern ...]");
    /// Lists these subcommands.
    ConfigHelp("config|help", Exactly(2), LOADING | STALE, "");
    /// Zeroes the counters that INFO reports.
    ConfigResetStat("config|resetstat", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "")
        route(Route::AllNodes(Merge::AllSucceeded));
    /// Writes the settings in force to the file that the node was started with.
    ConfigRewrite("config|rewrite", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "")
        route(Route::AllNodes(Merge::AllSucceeded));
    /// Changes all of the given settings, or none.
    ConfigSet("config|set", AtLeast(4), ADMIN | NOSCRIPT | LOADING | STALE,
        "name value [name value ...]") route(Route::AllNodes(Merge::AllSucceeded));
    /// Reports the server's state and counters.
    Info("info", AtLeast(1), LOADING | STALE, "[section [section ...]]")
        acl(DANGEROUS) route(Route::AllShards(Merge::Special));
    /// Tells when a snapshot was last saved, in Unix seconds.
    LastSave("lastsave", Exactly(1), LOADING | STALE | FAST, "") acl(ADMIN | DANGEROUS);
    /// Names the server and its version.
    Lolwut("lolwut", AtLeast(1), READONLY | FAST, "[VERSION version]");
    /// Gives freed memory back to the system.
    MemoryPurge("memory|purge", Exactly(2), , "") route(Route::AllNodes(Merge::AllSucceeded));
    /// Asks about modules, which cannot be loaded.
    Module("module", AtLeast(2), , "subcommand");
    /// Lists these subcommands.
    ModuleHelp("module|help", Exactly(2), LOADING | STALE, "");
    /// Returns an empty list.
    ModuleList("module|list", Exactly(2), ADMIN | NOSCRIPT, "");
    /// Sent by a replica: asks for the log from an offset, or else for a snapshot.
    PSync("psync", AtLeast(3), ADMIN | NOSCRIPT | NO_MULTI, "replication-id offset");
    /// Sent by a replica: describes it, or acknowledges an offset.
    ReplConf("replconf", AtLeast(1), ADMIN | NOSCRIPT | LOADING | STALE | ALLOW_BUSY,
        "[option value [option value ...]]");
    /// Makes a standalone node follow a master, or stop following.
    ReplicaOf("replicaof", Exactly(3), ADMIN | NOSCRIPT | STALE, "<host port | NO ONE>");
    /// Tells whether this is a master or a replica, and how far its log reaches.
    Role("role", Exactly(1), NOSCRIPT | LOADING | STALE | FAST, "") acl(ADMIN | DANGEROUS);
    /// Saves a snapshot, and replies when it is on disk. Other clients are served meanwhile.
    Save("save", Exactly(1), ADMIN | NOSCRIPT | NO_MULTI, "");
    /// Stops the process, after saving a snapshot if there are `save` rules.
    Shutdown("shutdown", AtLeast(1), ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY,
        "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]");
    /// Sent by `skerry check`: digests the data as it is at a mark that the master puts in its log.
    Digest("skerry.digest", Exactly(3), FOR_MEMBERS | ADMIN | NOSCRIPT | NO_MULTI,
        "<PREPARE | MARK | RESULT> name");
    /// Sent by another master: the keys of the slots that it is handing to this one follow.
    Import("skerry.import", Exactly(3), FOR_MEMBERS | ADMIN | NOSCRIPT | NO_MULTI | MAY_REPLICATE,
        "migration attempt");
    /// Sent by another node: a message that was published there.
    Relay("skerry.relay", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | FAST | NO_MULTI,
        "number channel message");
    /// An older name for REPLICAOF.
    SlaveOf("slaveof", Exactly(3), ADMIN | NOSCRIPT | STALE, "<host port | NO ONE>");
    /// Asks for a snapshot, and then for the log.
    Sync("sync", Exactly(1), ADMIN | NOSCRIPT | NO_MULTI, "");
    /// Tells the time, in Unix seconds and microseconds.
    Time("time", Exactly(1), LOADING | STALE | FAST, "");
    /// Waits until enough replicas hold every earlier write, and returns how many do.
    Wait("wait", Exactly(3), BLOCKING, "replicas timeout-milliseconds")
        acl(CONNECTION) route(Route::AllShards(Merge::Min));
    /// Waits until every earlier write is synced to disk here and on enough replicas.
    WaitAof("waitaof", Exactly(4), BLOCKING, "local replicas timeout-milliseconds")
        acl(CONNECTION) route(Route::AllShards(Merge::Min));
}
