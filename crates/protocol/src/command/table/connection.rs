use super::*;

group! {
    /// Commands that set up, test or end a connection.
    ConnectionCommand("connection", CONNECTION);

    /// Accepted from cluster clients. No slot is ever half moved, so it changes nothing.
    Asking("asking", Exactly(1), FAST, "");
    /// Signs in as a user, or as `default`.
    Auth("auth", AtLeast(2), NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY,
        "[username] password");
    /// Returns its argument.
    Echo("echo", Exactly(2), LOADING | STALE | FAST, "message");
    /// Chooses RESP2 or RESP3, and describes the server.
    Hello("hello", AtLeast(1), NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY,
        "[version [AUTH username password] [SETNAME name]]");
    /// Answers PONG, or returns its argument.
    Ping("ping", AtLeast(1), FAST, "[message]") route(Route::AllShards(Merge::AllSucceeded));
    /// Closes the connection after its last reply.
    Quit("quit", AtLeast(1), NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, "");
    /// Lets this connection read from a cluster replica, whose data may be stale.
    ReadOnly("readonly", Exactly(1), LOADING | STALE | FAST, "");
    /// Undoes READONLY.
    ReadWrite("readwrite", Exactly(1), LOADING | STALE | FAST, "");
    /// Returns the connection to the state in which it opened.
    Reset("reset", Exactly(1), NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, "");
    /// Opens a connection of a member or an operator, which proves that it has the cluster's
    /// secret.
    Member("skerry.member", Exactly(2), NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | NO_MULTI, "token");
    /// Switches to another database. A sharded cluster has only database 0.
    Select("select", Exactly(2), LOADING | STALE | FAST, "index");
}
