//! The workloads that `skerry bench` knows by name. Each stays about the same size as it runs.

use super::workload::Preset;

const GET: &str = "GET {key}";
const SET: &str = "SET {key} {value}";
const SET_EX: &str = "SET {key} {value} EX 3600";
const SET_LARGE: &str = "SET {key} \
    {value}{value}{value}{value}{value}{value}{value}{value}{value}{value}{value}\
    {value}{value}{value}{value}{value}{value}{value}{value}{value}{value}{value}\
    {value}{value}{value}{value}{value}{value}{value}{value}{value}{value}";
const HSET: &str = "HSET {key} {member} {value}";
const LRANGE: &str = "LRANGE {key} 0 4";
const SADD: &str = "SADD {key} {member}";
const ZADD: &str = "ZADD {key} {number} {member}";
const ZSET: &[&str] =
    &[ZADD, "ZSCORE {key} {member}", "ZRANK {key} {member}", "ZRANGE {key} 0 9 REV"];
const XREVRANGE: &str = "XREVRANGE {key} + - COUNT 3";
const PFADD: &str = "PFADD {key} {member}";
const GEOADD: &str = "GEOADD {key} 13.{number} 38.{number} {member}";
const GEO: &[&str] =
    &[GEOADD, "GEOPOS {key} {member}", "GEOSEARCH {key} FROMMEMBER {member} BYRADIUS 300 m"];
const BF_ADD: &str = "BF.ADD {key} {member}";
const EVAL: &str = r#"EVAL "redis.call('get', KEYS[1]) return redis.call('set', KEYS[1], ARGV[1])" 1 {key} {value}"#;

pub(super) const CUSTOM: Preset = Preset {
    name: "custom",
    about: "",
    family: "my",
    keys: 1_000_000,
    members: 1,
    preload: &[],
    commands: &[],
};
const STRINGS: Preset = Preset { family: "st", preload: &[SET], ..CUSTOM };
const EXPIRING: Preset = Preset { family: "ex", preload: &[SET_EX], ..CUSTOM };
const COUNTERS: Preset = Preset { family: "ct", preload: &["SET {key} {number}"], ..CUSTOM };
const SMALL: Preset = Preset { keys: 40_000, members: 10, ..CUSTOM };
const LARGE: Preset = Preset { keys: 4, members: 100_000, ..CUSTOM };

pub(super) const PRESETS: &[Preset] = &[
    Preset { name: "get", about: "Read strings", commands: &[GET], ..STRINGS },
    Preset { name: "set", about: "Overwrite strings", commands: &[SET], ..STRINGS },
    Preset {
        name: "mixed",
        about: "Three reads for every write",
        commands: &[GET, GET, GET, SET],
        ..STRINGS
    },
    Preset {
        name: "mget",
        about: "Read ten strings with each request",
        commands: &["MGET {key} {key} {key} {key} {key} {key} {key} {key} {key} {key}"],
        ..STRINGS
    },
    Preset {
        name: "mset",
        about: "Overwrite four strings with each request",
        commands: &["MSET {key} {value} {key} {value} {key} {value} {key} {value}"],
        ..STRINGS
    },
    Preset { name: "get-ex", about: "Read strings that expire", commands: &[GET], ..EXPIRING },
    Preset {
        name: "set-ex",
        about: "Overwrite strings and renew their expiry",
        commands: &[SET_EX],
        ..EXPIRING
    },
    Preset { name: "incr", about: "Increment counters", commands: &["INCR {key}"], ..COUNTERS },
    Preset {
        name: "string-large",
        about: "Read and overwrite strings of 32 values each",
        family: "sl",
        keys: 50_000,
        preload: &[SET_LARGE],
        commands: &[GET, GET, GET, SET_LARGE],
        ..CUSTOM
    },
    Preset {
        name: "hash-small",
        about: "Read and overwrite fields, on many small keys",
        family: "hs",
        preload: &[HSET],
        commands: &["HGET {key} {member}", HSET],
        ..SMALL
    },
    Preset {
        name: "hash-large",
        about: "Read and overwrite fields, on a few large keys",
        family: "hl",
        preload: &[HSET],
        commands: &["HGET {key} {member}", HSET],
        ..LARGE
    },
    Preset {
        name: "list-small",
        about: "Push, trim or pop, and read a range, on many small keys",
        family: "ls",
        preload: &["RPUSH {key} {member}"],
        commands: &["LPUSH {key} {value}", "LTRIM {key} 0 9", LRANGE],
        ..SMALL
    },
    Preset {
        name: "list-large",
        about: "Push, trim or pop, and read a range, on a few large keys",
        family: "ll",
        preload: &["RPUSH {key} {member}"],
        commands: &["RPUSH {key} {value}", "LPOP {key}", LRANGE],
        ..LARGE
    },
    Preset {
        name: "set-small",
        about: "Add and test members, on many small keys",
        family: "es",
        preload: &[SADD],
        commands: &["SISMEMBER {key} {member}", SADD],
        ..SMALL
    },
    Preset {
        name: "set-large",
        about: "Add and test members, on a few large keys",
        family: "el",
        preload: &[SADD],
        commands: &["SISMEMBER {key} {member}", SADD],
        ..LARGE
    },
    Preset {
        name: "zset-small",
        about: "Change scores, and read scores, ranks and the top ten, on many small keys",
        family: "zs",
        preload: &[ZADD],
        commands: ZSET,
        ..SMALL
    },
    Preset {
        name: "zset-large",
        about: "Change scores, and read scores, ranks and the top ten, on a few large keys",
        family: "zl",
        preload: &[ZADD],
        commands: ZSET,
        ..LARGE
    },
    Preset {
        name: "stream-small",
        about: "Append with a cap, and read the latest entries, on many small keys",
        family: "xs",
        preload: &["XADD {key} * field {member}"],
        commands: &["XADD {key} MAXLEN 10 * field {value}", XREVRANGE],
        ..SMALL
    },
    Preset {
        name: "stream-large",
        about: "Append with a cap, and read the latest entries, on a few large keys",
        family: "xl",
        preload: &["XADD {key} * field {member}"],
        commands: &["XADD {key} MAXLEN ~ 100000 * field {value}", XREVRANGE],
        ..LARGE
    },
    Preset {
        name: "bitmap-small",
        about: "Set, get and count bits, on many small keys",
        family: "bs",
        preload: &[SET],
        commands: &["SETBIT {key} 77 1", "GETBIT {key} 200", "BITCOUNT {key}"],
        ..SMALL
    },
    Preset {
        name: "bitmap-large",
        about: "Set, get and count bits, on a few large keys",
        family: "bl",
        preload: &["SETBIT {key} 1000000 1"],
        commands: &["SETBIT {key} 1{number} 1", "GETBIT {key} 1{number}", "BITCOUNT {key} 0 4095"],
        ..LARGE
    },
    Preset {
        name: "hll-small",
        about: "Add to HyperLogLogs and count them, on many small keys",
        family: "ps",
        preload: &[PFADD],
        commands: &[PFADD, "PFCOUNT {key}"],
        ..SMALL
    },
    Preset {
        name: "hll-large",
        about: "Add to HyperLogLogs and count them, on a few large keys",
        family: "pl",
        preload: &[PFADD],
        commands: &[PFADD, "PFCOUNT {key}"],
        ..LARGE
    },
    Preset {
        name: "geo-small",
        about: "Move places, and search around one, on many small keys",
        family: "gs",
        preload: &[GEOADD],
        commands: GEO,
        ..SMALL
    },
    Preset {
        name: "geo-large",
        about: "Move places, and search around one, on a few large keys",
        family: "gl",
        preload: &[GEOADD],
        commands: GEO,
        ..LARGE
    },
    Preset {
        name: "bloom-small",
        about: "Add to Bloom filters and test them, on many small keys",
        family: "fs",
        preload: &[BF_ADD],
        commands: &["BF.EXISTS {key} {member}", BF_ADD],
        ..SMALL
    },
    Preset {
        name: "bloom-large",
        about: "Add to Bloom filters and test them, on a few large keys",
        family: "fl",
        preload: &[BF_ADD],
        commands: &["BF.EXISTS {key} {member}", BF_ADD],
        ..LARGE
    },
    Preset {
        name: "script",
        about: "Run a script that reads a key and writes it",
        commands: &[EVAL],
        ..STRINGS
    },
    Preset { name: "ping", about: "Touch no key", commands: &["PING"], ..CUSTOM },
];
