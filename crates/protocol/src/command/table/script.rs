use super::*;

group! {
    /// Commands that run Lua code on the node, and keep it there.
    ScriptCommand("scripting", SCRIPTING);

    /// Runs a script atomically, and caches it.
    Eval("eval", AtLeast(3),
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_REPLICATE,
        "script numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ_UPDATE)];
    /// Runs a script that may only read.
    EvalRo("eval_ro", AtLeast(3),
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        "script numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ)];
    /// Runs the cached script with this digest.
    EvalSha("evalsha", AtLeast(3),
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_REPLICATE,
        "sha1 numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ_UPDATE)];
    /// Runs a cached script that may only read.
    EvalShaRo("evalsha_ro", AtLeast(3),
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        "sha1 numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ)];
    /// Runs a library's function atomically.
    FCall("fcall", AtLeast(3),
        NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | MAY_REPLICATE,
        "function numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ_UPDATE)];
    /// Runs a function that has the `no-writes` flag.
    FCallRo("fcall_ro", AtLeast(3),
        READONLY | NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS,
        "function numkeys [key [key ...]] [arg [arg ...]]") keys [counted(2, READ)];
    /// Manages function libraries, which reach every shard.
    Function("function", AtLeast(2), , "subcommand");
    /// Removes a library.
    FunctionDelete("function|delete", Exactly(3), WRITE | NOSCRIPT, "library")
        route(Route::AllShards(Merge::AllSucceeded));
    /// Returns all libraries as one payload.
    FunctionDump("function|dump", Exactly(2), NOSCRIPT, "");
    /// Removes all libraries.
    FunctionFlush("function|flush", AtLeast(2), WRITE | NOSCRIPT, "[ASYNC | SYNC]")
        route(Route::AllShards(Merge::AllSucceeded));
    /// Lists these subcommands.
    FunctionHelp("function|help", Exactly(2), LOADING | STALE, "");
    /// Stops the running function, unless it has written.
    FunctionKill("function|kill", Exactly(2), NOSCRIPT | ALLOW_BUSY, "")
        route(Route::AllShards(Merge::OneSucceeded));
    /// Describes the libraries and their functions.
    FunctionList("function|list", AtLeast(2), NOSCRIPT, "[LIBRARYNAME pattern] [WITHCODE]");
    /// Adds a library, and returns its name.
    FunctionLoad("function|load", AtLeast(3), WRITE | DENYOOM | NOSCRIPT, "[REPLACE] code")
        route(Route::AllShards(Merge::AllSucceeded));
    /// Adds all the libraries of a payload, or none.
    FunctionRestore("function|restore", AtLeast(3), WRITE | DENYOOM | NOSCRIPT,
        "payload [FLUSH | APPEND | REPLACE]") route(Route::AllShards(Merge::AllSucceeded));
    /// Tells which function is running, and how many there are.
    FunctionStats("function|stats", Exactly(2), NOSCRIPT | ALLOW_BUSY, "")
        route(Route::AllShards(Merge::Special));
    /// Manages this node's cache of scripts.
    Script("script", AtLeast(2), , "subcommand");
    /// Does nothing: there is no debugger to turn off.
    ScriptDebug("script|debug", Exactly(3), NOSCRIPT, "NO");
    /// Tells, for each digest, whether its script is cached.
    ScriptExists("script|exists", AtLeast(3), NOSCRIPT, "sha1 [sha1 ...]")
        route(Route::AllShards(Merge::And));
    /// Empties the cache.
    ScriptFlush("script|flush", AtLeast(2), NOSCRIPT, "[ASYNC | SYNC]")
        route(Route::AllNodes(Merge::AllSucceeded));
    /// Lists these subcommands.
    ScriptHelp("script|help", Exactly(2), LOADING | STALE, "");
    /// Stops the running script, unless it has written.
    ScriptKill("script|kill", Exactly(2), NOSCRIPT | ALLOW_BUSY, "")
        route(Route::AllShards(Merge::OneSucceeded));
    /// Caches a script until the next flush, and returns its digest.
    ScriptLoad("script|load", Exactly(3), NOSCRIPT | STALE, "script")
        route(Route::AllNodes(Merge::AllSucceeded));
    /// Returns the text of a cached script.
    ScriptShow("script|show", Exactly(3), NOSCRIPT, "sha1") route(Route::AllShards(Merge::OneSucceeded));
}
