use super::*;

group! {
    /// Commands that show what the engine holds, and what it has been running.
    DiagnosticCommand("server");

    /// Measures memory.
    Memory("memory", AtLeast(2), , "subcommand");
    /// Lists these subcommands.
    MemoryHelp("memory|help", Exactly(2), LOADING | STALE, "");
    /// Counts the bytes that a key and its value take. Nothing is sampled, whatever SAMPLES says.
    MemoryUsage("memory|usage", AtLeast(3), READONLY, "key [SAMPLES count]") keys [at(2, INSPECT)];
    /// Streams every command that the node runs from now on.
    Monitor("monitor", Exactly(1), ADMIN | NOSCRIPT | LOADING | STALE, "");
    /// Sent by `skerry hotkeys`: ends the sampling, and returns the busiest keys and slots.
    Hottest("skerry.hottest", Exactly(2), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "count");
    /// Sent by `skerry hotkeys`: takes a short step through the keys, and returns its largest.
    Largest("skerry.largest", Exactly(3), FOR_MEMBERS | ADMIN | NOSCRIPT | NO_MULTI, "cursor count");
    /// Sent by `skerry hotkeys`: starts to count uses of keys, while this connection lasts.
    Sample("skerry.sample", Exactly(1), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "");
    /// Reads the log of slow commands.
    SlowLog("slowlog", AtLeast(2), , "subcommand");
    /// Returns the latest entries: ten, or `count`, or all for -1.
    SlowLogGet("slowlog|get", AtLeast(2), ADMIN | LOADING | STALE, "[count]")
        route(Route::AllNodes(Merge::Concatenate));
    /// Lists these subcommands.
    SlowLogHelp("slowlog|help", Exactly(2), LOADING | STALE, "");
    /// Counts the entries.
    SlowLogLen("slowlog|len", Exactly(2), ADMIN | LOADING | STALE, "") route(Route::AllNodes(Merge::Sum));
    /// Forgets the entries.
    SlowLogReset("slowlog|reset", Exactly(2), ADMIN | LOADING | STALE, "")
        route(Route::AllNodes(Merge::AllSucceeded));
}
