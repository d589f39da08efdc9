use super::*;

group! {
    /// `CLIENT` and its subcommands.
    ClientCommand("connection", CONNECTION);

    /// Inspects and controls connections.
    Client("client", AtLeast(2), , "subcommand");
    /// Makes the next command an exception to OPTIN or OPTOUT tracking.
    Caching("client|caching", Exactly(3), NOSCRIPT | LOADING | STALE, "<YES | NO>");
    /// Returns this connection's name.
    GetName("client|getname", Exactly(2), NOSCRIPT | LOADING | STALE, "");
    /// Returns the id that gets this connection's invalidations: 0 for itself, -1 if not tracking.
    GetRedir("client|getredir", Exactly(2), NOSCRIPT | LOADING | STALE, "");
    /// Lists these subcommands.
    Help("client|help", Exactly(2), LOADING | STALE, "");
    /// Returns this connection's id.
    Id("client|id", Exactly(2), NOSCRIPT | LOADING | STALE, "");
    /// Describes this connection.
    Info("client|info", Exactly(2), NOSCRIPT | LOADING | STALE, "");
    /// Closes the connections that pass every filter.
    Kill("client|kill", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE,
        "<address | <ID id | TYPE type | USER username | ADDR address | LADDR address \
         | SKIPME <YES | NO> | MAXAGE seconds> [filter value ...]>");
    /// Describes every connection.
    List("client|list", AtLeast(2), ADMIN | NOSCRIPT | LOADING | STALE,
        "[TYPE type | ID id [id ...]]");
    /// Exempts this connection from `maxmemory-clients`.
    NoEvict("client|no-evict", Exactly(3), ADMIN | NOSCRIPT | LOADING | STALE, "<ON | OFF>");
    /// Stops this connection's commands, but for TOUCH, from marking keys as used.
    NoTouch("client|no-touch", Exactly(3), NOSCRIPT | LOADING | STALE, "<ON | OFF>");
    /// Holds back writes, or all commands, for a time. Keys are not removed meanwhile.
    Pause("client|pause", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE, "milliseconds [WRITE | ALL]");
    /// Turns this connection's replies on or off, or drops the next one.
    Reply("client|reply", Exactly(3), NOSCRIPT | LOADING | STALE, "<ON | OFF | SKIP>");
    /// Asks to be told when keys that this connection may have cached change.
    Tracking("client|tracking", AtLeast(3), NOSCRIPT | LOADING | STALE,
        "<ON | OFF> [REDIRECT id] [BCAST] [PREFIX prefix [PREFIX prefix ...]] [OPTIN] [OPTOUT] \
         [NOLOOP]");
    /// Describes this connection's tracking.
    TrackingInfo("client|trackinginfo", Exactly(2), NOSCRIPT | LOADING | STALE, "");
    /// Ends another connection's blocking command.
    Unblock("client|unblock", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE, "id [TIMEOUT | ERROR]");
    /// Ends a pause.
    Unpause("client|unpause", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "");
    /// Records the name or version of this connection's client library.
    SetInfo("client|setinfo", Exactly(4), NOSCRIPT | LOADING | STALE,
        "<LIB-NAME name | LIB-VER version>") route(Route::AllNodes(Merge::AllSucceeded));
    /// Names this connection.
    SetName("client|setname", Exactly(3), NOSCRIPT | LOADING | STALE, "name")
        route(Route::AllNodes(Merge::AllSucceeded));
}
