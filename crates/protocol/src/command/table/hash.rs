use super::*;

group! {
    /// Commands on hashes, and on the deadlines of their fields.
    HashCommand("hash", HASH);

    /// Removes fields, and counts those that were there.
    HDel("hdel", AtLeast(3), WRITE | FAST, "key field [field ...]") keys [at(1, TRIM)];
    /// Tells whether a hash has a field.
    HExists("hexists", Exactly(3), READONLY | FAST, "key field") keys [at(1, INSPECT)];
    /// Makes fields expire after some seconds.
    HExpire("hexpire", AtLeast(6), WRITE | FAST,
        "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]") keys [at(1, UPDATE)];
    /// Makes fields expire at a Unix time in seconds.
    HExpireAt("hexpireat", AtLeast(6), WRITE | FAST,
        "key unix-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]")
        keys [at(1, UPDATE)];
    /// Tells when fields expire, as Unix times in seconds.
    HExpireTime("hexpiretime", AtLeast(5), READONLY | FAST, "key FIELDS numfields field [field ...]")
        keys [at(1, READ)];
    /// Reads a field.
    HGet("hget", Exactly(3), READONLY | FAST, "key field") keys [at(1, READ)];
    /// Reads every field of a hash, with its value.
    HGetAll("hgetall", Exactly(2), READONLY, "key") keys [at(1, READ)];
    /// Reads fields and removes them.
    HGetDel("hgetdel", AtLeast(5), WRITE | FAST, "key FIELDS numfields field [field ...]")
        keys [at(1, TAKE)];
    /// Reads fields and changes when they expire.
    HGetEx("hgetex", AtLeast(5), WRITE | FAST,
        "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST] \
         FIELDS numfields field [field ...]")
        keys [at(1, READ_UPDATE)];
    /// Adds to the integer in a field.
    HIncrBy("hincrby", Exactly(4), WRITE | DENYOOM | FAST, "key field increment")
        keys [at(1, READ_UPDATE)];
    /// Adds to the floating-point number in a field.
    HIncrByFloat("hincrbyfloat", Exactly(4), WRITE | DENYOOM | FAST, "key field increment")
        keys [at(1, READ_UPDATE)];
    /// Lists the fields of a hash.
    HKeys("hkeys", Exactly(2), READONLY, "key") keys [at(1, READ)];
    /// Counts the fields of a hash.
    HLen("hlen", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Reads several fields.
    HMGet("hmget", AtLeast(3), READONLY | FAST, "key field [field ...]") keys [at(1, READ)];
    /// An older form of HSET, which replies OK.
    HMSet("hmset", AtLeast(4), WRITE | DENYOOM | FAST, "key field value [field value ...]")
        keys [at(1, UPDATE)];
    /// Stops fields from expiring.
    HPersist("hpersist", AtLeast(5), WRITE | FAST, "key FIELDS numfields field [field ...]")
        keys [at(1, UPDATE)];
    /// Makes fields expire after some milliseconds.
    HPExpire("hpexpire", AtLeast(6), WRITE | FAST,
        "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]")
        keys [at(1, UPDATE)];
    /// Makes fields expire at a Unix time in milliseconds.
    HPExpireAt("hpexpireat", AtLeast(6), WRITE | FAST,
        "key unix-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]")
        keys [at(1, UPDATE)];
    /// Tells when fields expire, as Unix times in milliseconds.
    HPExpireTime("hpexpiretime", AtLeast(5), READONLY | FAST,
        "key FIELDS numfields field [field ...]") keys [at(1, READ)];
    /// Tells how many milliseconds fields have left.
    HPTtl("hpttl", AtLeast(5), READONLY | FAST, "key FIELDS numfields field [field ...]")
        keys [at(1, READ)];
    /// Picks fields at random. A negative count lets them repeat.
    HRandField("hrandfield", AtLeast(2), READONLY, "key [count [WITHVALUES]]") keys [at(1, READ)];
    /// Lists the fields of a hash and their values, a few at a time.
    HScan("hscan", AtLeast(3), READONLY, "key cursor [MATCH pattern] [COUNT count] [NOVALUES]")
        keys [at(1, READ)];
    /// Writes fields, and counts those that are new.
    HSet("hset", AtLeast(4), WRITE | DENYOOM | FAST, "key field value [field value ...]")
        keys [at(1, UPDATE)];
    /// Writes fields and says when they expire.
    HSetEx("hsetex", AtLeast(6), WRITE | DENYOOM | FAST,
        "key [FNX | FXX] \
         [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL] \
         FIELDS numfields field value [field value ...]")
        keys [at(1, UPDATE)];
    /// Writes a field unless it exists.
    HSetNx("hsetnx", Exactly(4), WRITE | DENYOOM | FAST, "key field value") keys [at(1, INSERT)];
    /// Measures a field's value in bytes.
    HStrLen("hstrlen", Exactly(3), READONLY | FAST, "key field") keys [at(1, INSPECT)];
    /// Tells how many seconds fields have left.
    HTtl("httl", AtLeast(5), READONLY | FAST, "key FIELDS numfields field [field ...]")
        keys [at(1, READ)];
    /// Lists the values of a hash.
    HVals("hvals", Exactly(2), READONLY, "key") keys [at(1, READ)];
}
