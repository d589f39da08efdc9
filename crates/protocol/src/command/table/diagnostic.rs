use super::*;

group! {
    /// Commands that show what the engine has been running.
    DiagnosticCommand("server");

    /// Streams every command that the node runs from now on.
    Monitor("monitor", Exactly(1), ADMIN | NOSCRIPT | LOADING | STALE, "");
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
