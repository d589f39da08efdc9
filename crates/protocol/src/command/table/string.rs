use super::*;

group! {
    /// Commands on string values.
    StringCommand("string", STRING);

    /// Adds bytes to the end of a string, and returns its new length.
    Append("append", Exactly(3), WRITE | DENYOOM | FAST, "key value") keys [at(1, INSERT)];
    /// Subtracts one from an integer.
    Decr("decr", Exactly(2), WRITE | DENYOOM | FAST, "key") keys [at(1, READ_UPDATE)];
    /// Subtracts from an integer.
    DecrBy("decrby", Exactly(3), WRITE | DENYOOM | FAST, "key decrement") keys [at(1, READ_UPDATE)];
    /// Reads a string.
    Get("get", Exactly(2), READONLY | FAST, "key") keys [at(1, READ)];
    /// Reads a string and deletes its key.
    GetDel("getdel", Exactly(2), WRITE | FAST, "key") keys [at(1, TAKE)];
    /// Reads a string and changes when it expires.
    GetEx("getex", AtLeast(2), WRITE | FAST,
        "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST]")
        keys [at(1, READ_UPDATE)];
    /// Reads part of a string.
    GetRange("getrange", Exactly(4), READONLY, "key start end") keys [at(1, READ)];
    /// Replaces a string, and returns the old one.
    GetSet("getset", Exactly(3), WRITE | DENYOOM | FAST, "key value") keys [at(1, READ_UPDATE)];
    /// Adds one to an integer.
    Incr("incr", Exactly(2), WRITE | DENYOOM | FAST, "key") keys [at(1, READ_UPDATE)];
    /// Adds to an integer.
    IncrBy("incrby", Exactly(3), WRITE | DENYOOM | FAST, "key increment") keys [at(1, READ_UPDATE)];
    /// Adds to a floating-point number.
    IncrByFloat("incrbyfloat", Exactly(3), WRITE | DENYOOM | FAST, "key increment")
        keys [at(1, READ_UPDATE)];
    /// Finds the longest subsequence that two strings share.
    Lcs("lcs", AtLeast(3), READONLY, "key1 key2 [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]")
        keys [range(1, 2, 1, READ)];
    /// Reads several strings.
    MGet("mget", AtLeast(2), READONLY | FAST, "key [key ...]")
        keys [rest(1, READ)] route(Route::SplitByKeys(Merge::Concatenate));
    /// Writes several strings at once.
    MSet("mset", AtLeast(3), WRITE | DENYOOM, "key value [key value ...]")
        keys [range(1, -1, 2, OVERWRITE)] route(Route::SplitByKeys(Merge::AllSucceeded));
    /// Writes several strings at once, unless any of the keys exists.
    MSetNx("msetnx", AtLeast(3), WRITE | DENYOOM, "key value [key value ...]")
        keys [range(1, -1, 2, CREATE)];
    /// Writes a string that expires after some milliseconds.
    PSetEx("psetex", Exactly(4), WRITE | DENYOOM, "key milliseconds value") keys [at(1, OVERWRITE)];
    /// Writes a string, replacing a value of any type.
    Set("set", AtLeast(3), WRITE | DENYOOM,
        "key value [NX | XX] [GET] \
         [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL]")
        keys [at(1, READ_UPDATE.union(KeyAccess::VARIABLE_FLAGS))];
    /// Writes a string that expires after some seconds.
    SetEx("setex", Exactly(4), WRITE | DENYOOM, "key seconds value") keys [at(1, OVERWRITE)];
    /// Writes a string unless the key exists.
    SetNx("setnx", Exactly(3), WRITE | DENYOOM | FAST, "key value") keys [at(1, CREATE)];
    /// Overwrites part of a string, padding it with zero bytes if it is too short.
    SetRange("setrange", Exactly(4), WRITE | DENYOOM, "key offset value") keys [at(1, UPDATE)];
    /// Measures a string in bytes.
    StrLen("strlen", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// An older name for GETRANGE.
    SubStr("substr", Exactly(4), READONLY, "key start end") keys [at(1, READ)];
}
