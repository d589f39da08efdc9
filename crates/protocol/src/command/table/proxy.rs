use super::*;

group! {
    /// What a proxy says to a node about the clients that share its connection.
    ProxyCommand("server");

    /// Sent by a proxy: the requests that follow are those of such a client.
    As("skerry.as", AtLeast(7), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | FAST | NO_MULTI,
        "db author watcher watched no-touch stale [user revision]");
    /// Sent by a proxy: this many of its clients listen to a channel, a pattern or a prefix.
    Listen("skerry.listen", Exactly(4), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | FAST | NO_MULTI,
        "<CHANNEL | PATTERN | SHARD | PREFIX> name count");
    /// Sent by a proxy: asks which slots this node is the master of.
    Owned("skerry.owned", Exactly(1), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE,
        "");
    /// Sent by a proxy: this connection is shared, so nothing on it may block.
    Proxy("skerry.proxy", Exactly(1), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | FAST | NO_MULTI,
        "");
    /// Sent by a proxy: asks to be told when each key next changes.
    Track("skerry.track", AtLeast(2), FOR_MEMBERS | ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI,
        "name [name ...]");
}
