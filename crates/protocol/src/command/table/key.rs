use super::*;

group! {
    /// Commands on keys of any type, and on whole databases.
    KeyCommand("generic", KEYSPACE);

    /// Copies a value and its expiry to another key.
    Copy("copy", AtLeast(3), WRITE | DENYOOM, "source destination [DB index] [REPLACE]")
        keys [at(1, READ), at(2, OVERWRITE)];
    /// Counts the keys in the database.
    DbSize("dbsize", Exactly(1), READONLY | FAST, "") route(Route::AllShards(Merge::Sum));
    /// Deletes keys.
    Del("del", AtLeast(2), WRITE, "key [key ...]")
        keys [rest(1, REMOVE)] route(Route::SplitByKeys(Merge::Sum));
    /// Serializes a value, in the form that RESTORE takes here, in Redis and in Valkey.
    Dump("dump", Exactly(2), READONLY, "key") keys [at(1, READ)];
    /// Counts how many of the keys exist.
    Exists("exists", AtLeast(2), READONLY | FAST, "key [key ...]")
        keys [rest(1, INSPECT)] route(Route::SplitByKeys(Merge::Sum));
    /// Makes a key expire after some seconds.
    Expire("expire", AtLeast(3), WRITE | FAST, "key seconds [NX | XX | GT | LT]")
        keys [at(1, UPDATE)];
    /// Makes a key expire at a Unix time in seconds.
    ExpireAt("expireat", AtLeast(3), WRITE | FAST, "key unix-seconds [NX | XX | GT | LT]")
        keys [at(1, UPDATE)];
    /// Tells when a key expires, as a Unix time in seconds.
    ExpireTime("expiretime", Exactly(2), READONLY | FAST, "key") keys [at(1, READ)];
    /// Empties every database.
    FlushAll("flushall", AtLeast(1), WRITE, "[ASYNC | SYNC]")
        acl(DANGEROUS) route(Route::AllShards(Merge::AllSucceeded));
    /// Empties the database.
    FlushDb("flushdb", AtLeast(1), WRITE, "[ASYNC | SYNC]")
        acl(DANGEROUS) route(Route::AllShards(Merge::AllSucceeded));
    /// Lists every key that matches a pattern.
    Keys("keys", Exactly(2), READONLY, "pattern")
        acl(DANGEROUS) route(Route::AllShards(Merge::Concatenate));
    /// Moves a key to another database.
    Move("move", Exactly(3), WRITE | FAST, "key index") keys [at(1, READ_UPDATE)];
    /// Stops a key from expiring.
    Persist("persist", Exactly(2), WRITE | FAST, "key") keys [at(1, UPDATE)];
    /// Makes a key expire after some milliseconds.
    PExpire("pexpire", AtLeast(3), WRITE | FAST, "key milliseconds [NX | XX | GT | LT]")
        keys [at(1, UPDATE)];
    /// Makes a key expire at a Unix time in milliseconds.
    PExpireAt("pexpireat", AtLeast(3), WRITE | FAST, "key unix-milliseconds [NX | XX | GT | LT]")
        keys [at(1, UPDATE)];
    /// Tells when a key expires, as a Unix time in milliseconds.
    PExpireTime("pexpiretime", Exactly(2), READONLY | FAST, "key") keys [at(1, READ)];
    /// Tells how many milliseconds a key has left.
    PTtl("pttl", Exactly(2), READONLY | FAST, "key") keys [at(1, READ)];
    /// Picks a key at random.
    RandomKey("randomkey", Exactly(1), READONLY, "") route(Route::AllShards(Merge::Special));
    /// Renames a key, replacing whatever has the new name.
    Rename("rename", Exactly(3), WRITE, "key newkey") keys [at(1, TAKE), at(2, OVERWRITE)];
    /// Renames a key unless the new name is taken.
    RenameNx("renamenx", Exactly(3), WRITE | FAST, "key newkey") keys [at(1, TAKE), at(2, CREATE)];
    /// Creates a key from what DUMP returned. A `ttl` is in milliseconds, and 0 means none.
    Restore("restore", AtLeast(4), WRITE | DENYOOM,
        "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds | FREQ frequency]")
        keys [at(1, OVERWRITE)] acl(DANGEROUS);
    /// Walks the keys a few at a time.
    Scan("scan", AtLeast(2), READONLY, "cursor [MATCH pattern] [COUNT count] [TYPE type]")
        route(Route::Special);
    /// Exchanges the contents of two databases.
    SwapDb("swapdb", Exactly(3), WRITE | FAST, "index1 index2") acl(DANGEROUS);
    /// Marks keys as just used, and counts those that exist.
    Touch("touch", AtLeast(2), READONLY | FAST, "key [key ...]")
        keys [rest(1, INSPECT)] route(Route::SplitByKeys(Merge::Sum));
    /// Tells how many seconds a key has left.
    Ttl("ttl", Exactly(2), READONLY | FAST, "key") keys [at(1, READ)];
    /// Names the type of a key's value.
    Type("type", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// The same as DEL, which also frees large values in the background.
    Unlink("unlink", AtLeast(2), WRITE | FAST, "key [key ...]")
        keys [rest(1, REMOVE)] route(Route::SplitByKeys(Merge::Sum));
}
