//! A node's settings.

mod check;
mod client_limits;
mod directives;
mod parts;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use skerry_engine::KeyspaceEvents;
use skerry_net::process::{BindAddress, LogFormat, LogLevel};
use skerry_net::settings::{ByteSize, Millis, Seconds, SettingValue};
use skerry_net::users::{PubSubDefault, UserLines};
use skerry_protocol::Address;

use self::client_limits::{OutputLimits, Share};
use crate::persistence::{FileName, Fsync, RdbFlavor, SaveRules};
use crate::service::Supervisor;

skerry_net::server_settings! {
    /// What a node can be told.
    pub struct NodeSettings {
        /// The port for clients and replicas. A cluster member also uses the port 10000 above it.
        port: u16 = "6379", fixed;
        /// The addresses to listen on. `*` and `::*` are all of IPv4 and of IPv6. One that starts
        /// with `-` is skipped if the machine lacks it.
        bind: Vec<BindAddress> = "127.0.0.1", fixed;
        /// Whether clients from other machines are turned away while the default user has no
        /// password.
        protected_mode: bool = "yes", live;
        /// The password of the user `default`. On a cluster member, `CONFIG SET` changes it for the
        /// whole cluster.
        requirepass: Option<String> = "", live + Secret;
        /// A user's name and rules, as `ACL SETUSER` takes them. Repeat it for each user, or in
        /// TOML give an array.
        user: UserLines = "", fixed + Lines;
        /// A file of `user` lines, for `ACL LOAD` and `ACL SAVE`. A relative path is in the data
        /// folder.
        aclfile: Option<PathBuf> = "", fixed;
        /// How many entries `ACL LOG` keeps.
        acllog_max_len: usize = "128", live;
        /// Whether a new user may use every channel, or none.
        acl_pubsub_default: PubSubDefault = "resetchannels", live;
        /// The data folder. One process uses it at a time.
        dir: PathBuf = ".", fixed;
        /// How much to log.
        loglevel: LogLevel = "notice", fixed;
        /// How each line of the log is written. `legacy` is Valkey's name for `text`.
        log_format: LogFormat = "text", fixed;
        /// The file to log to, instead of standard error. A relative path is in the data folder.
        logfile: Option<PathBuf> = "", fixed;
        /// A file that holds the process id while the node runs. A relative path is in the data
        /// folder.
        pidfile: Option<PathBuf> = "", fixed;
        /// Whether systemd is told when the node is ready. `auto` tells it if it is listening.
        supervised: Supervisor = "no", fixed;
        /// The threads that read, parse and write. Commands still run one at a time.
        io_threads: NonZeroUsize = "1", fixed;
        /// The number of databases, up to 1024. A sharded node has one, whatever this says.
        databases: NonZeroUsize = "16", fixed;
        /// Whether keys are sharded by hash slot. Needs `sentinels`.
        cluster_enabled: bool = "no", fixed;
        /// The client addresses of the cluster's sentinels. With none, the node is standalone.
        sentinels: Vec<Address> = "", fixed;
        /// The host at which others reach this cluster member. By default, the first `bind`
        /// address.
        announce_host: Option<String> = "", fixed;
        /// Where clients outside this member's network reach it. It listens on that port too, and
        /// gives the clients there external addresses.
        external_address: Option<Address> = "", fixed;
        /// How long a master waits for a silent replica before it asks to go on without it.
        down_after_milliseconds: Millis = "500", live;
        /// Whether a master's replies wait for its in-sync replicas. With `async` they do not, as
        /// in Redis: a failover may then lose writes, and a deposed master may serve stale reads.
        replica_ack: ReplicaAck = "in-sync", live;
        /// Of the in-sync replicas, the one with the lowest number is promoted. With 0, never.
        replica_priority: u32 = "100", live, aliases ["slave-priority"];
        /// How many replicas a master syncs in full at a time.
        parallel_syncs: NonZeroUsize = "1", live;
        /// A master with fewer replicas refuses writes. A cluster member counts those in sync.
        min_replicas_to_write: usize = "0", live, aliases ["min-slaves-to-write"];
        /// A standalone master counts the replicas that it has heard from within this many seconds.
        /// 0 turns `min-replicas-to-write` off.
        min_replicas_max_lag: Seconds = "10", live, aliases ["min-slaves-max-lag"];
        /// After how many seconds in one command or script a master hands its shard over. 0 for
        /// never.
        engine_stall_timeout: Seconds = "60", fixed;
        /// The master that a standalone node follows.
        replicaof: Option<Address> = "", fixed, aliases ["slaveof"];
        /// The user as which a standalone replica signs in to its master.
        masteruser: Option<String> = "", live, aliases ["primaryuser"];
        /// Its password.
        masterauth: Option<String> = "", live + Secret, aliases ["primaryauth"];
        /// How much of the log is kept in memory. A replica that reconnects resumes from this, or
        /// from the append-only file.
        repl_backlog_size: ByteSize = "16mb", live;
        /// How much of the log is kept, on disk, for a connected replica that lags. Past it, the
        /// replica has to sync in full.
        repl_backlog_limit: ByteSize = "16gb", live;
        /// How often a master pings its replicas, in seconds.
        repl_ping_replica_period: Seconds = "10", live, aliases ["repl-ping-slave-period"];
        /// After how many seconds of silence a replication link is given up. Applies to new links.
        repl_timeout: Seconds = "60", live;
        /// The longest string, from 1mb to 2gb.
        proto_max_bulk_len: ByteSize = "512mb", live;
        /// The most input that one client may have waiting, from 1mb to 2gb.
        client_query_buffer_limit: ByteSize = "1gb", live;
        /// The most clients that may be connected at once. Members do not count.
        maxclients: NonZeroUsize = "65536", live;
        /// After how many seconds of silence a client is closed, unless it is blocked or
        /// subscribed. 0 for never.
        timeout: Seconds = "0", live;
        /// How much output may wait for one client: at once, and for so many seconds. 0 for no
        /// limit. The `replica` class has no effect, since `repl-backlog-limit` bounds replicas.
        client_output_buffer_limit: OutputLimits = "normal 0 0 0 replica 0 0 0 pubsub 64mb 0 0", live;
        /// The most memory for the buffers of all clients, in bytes or as a share of `maxmemory`.
        /// Past it, the largest are closed. 0 for no limit.
        maxmemory_clients: Share = "0", live;
        /// How many microseconds a command must take to enter the slow log. Negative for never.
        slowlog_log_slower_than: i64 = "10000", live, aliases ["commandlog-execution-slower-than"];
        /// How many entries the slow log keeps.
        slowlog_max_len: usize = "128", live, aliases ["commandlog-slow-execution-max-len"];
        /// Which changes to keys are published, as letters. `K` and `E` choose the keyspace and
        /// keyevent channels, and `g$lshzxetdnm` the classes of event. `A` is all but the last two.
        notify_keyspace_events: EventLetters = "", live;
        /// The most keys remembered for client-side caches. Past it, some are invalidated early. 0
        /// for no limit.
        tracking_table_max_keys: usize = "1000000", live;
        /// For how many milliseconds a script makes other clients wait, before they are answered
        /// with `BUSY` and can kill it.
        busy_reply_threshold: Millis = "5000", live, aliases ["lua-time-limit"];
        /// The most memory that scripts and functions may use together, from 1mb up. A script that
        /// needs more fails.
        lua_memory_limit: ByteSize = "1gb", live;
        /// The most fields in a packed hash.
        hash_max_listpack_entries: usize = "512", live, aliases ["hash-max-ziplist-entries"];
        /// The longest field or value in a packed hash.
        hash_max_listpack_value: ByteSize = "64", live, aliases ["hash-max-ziplist-value"];
        /// The most members in a packed set.
        set_max_listpack_entries: usize = "128", live;
        /// The longest member of a packed set.
        set_max_listpack_value: ByteSize = "64", live;
        /// The most members in a packed set of integers.
        set_max_intset_entries: usize = "512", live;
        /// The most members in a packed sorted set.
        zset_max_listpack_entries: usize = "128", live, aliases ["zset-max-ziplist-entries"];
        /// The longest member of a packed sorted set.
        zset_max_listpack_value: ByteSize = "64", live, aliases ["zset-max-ziplist-value"];
        /// The most elements in a packed list, or in a chunk of a longer one. -1 to -5 mean 4, 8,
        /// 16, 32 or 64 KiB instead.
        list_max_listpack_size: i64 = "-2", live, aliases ["list-max-ziplist-size"];
        /// Has no effect: lists are never compressed.
        list_compress_depth: usize = "0", live;
        /// The most entries in a chunk of a stream. 0 for no limit.
        stream_node_max_entries: usize = "100", live;
        /// The most bytes in a chunk of a stream. 0 for no limit.
        stream_node_max_bytes: ByteSize = "4096", live;
        /// The size at which a HyperLogLog changes from its sparse form to its dense one.
        hll_sparse_max_bytes: ByteSize = "3000", live;
        /// The most memory to use. At the limit, `maxmemory-policy` applies. 0 for no limit.
        maxmemory: ByteSize = "0", live;
        /// Which keys are evicted at the limit: any, or only the `volatile` ones that expire. With
        /// none to evict, commands that could use more memory get `OOM`.
        maxmemory_policy: EvictionPolicy = "noeviction", live;
        /// How many samples of a few keys each are compared for an eviction, from 1 to 64.
        maxmemory_samples: usize = "5", live;
        /// How many more uses each step of a key's frequency takes than the last, under LFU.
        lfu_log_factor: u32 = "10", live;
        /// For how many minutes a key is idle before its frequency falls by one. 0 for never.
        lfu_decay_time: u32 = "1", live;
        /// When to save a snapshot: after so many seconds, if there have been so many changes. With
        /// any rule, one is also saved on shutdown. Empty for never.
        save: SaveRules = "3600 1 300 100 60 10000", live + Repeated;
        /// The snapshot's name in the data folder.
        dbfilename: FileName = "dump.rdb", fixed;
        /// Which server must be able to load a snapshot that has hash fields with deadlines. Both
        /// load any other.
        rdb_flavor: RdbFlavor = "redis", live;
        /// Whether writes are refused while snapshots fail, if `appendonly` is off and there are
        /// `save` rules.
        stop_writes_on_bgsave_error: bool = "yes", live;
        /// Whether every write goes to the append-only file before it is acknowledged.
        appendonly: bool = "yes", live;
        /// When the append-only file is synced. `auto` is every second while an in-sync replica
        /// also has each write, and otherwise `always`: before each acknowledgement.
        appendfsync: Fsync = "auto", live;
        /// The append-only file is rewritten when it has grown by this percentage. 0 for never.
        auto_aof_rewrite_percentage: u32 = "100", live;
        /// It is not rewritten by itself while it is smaller than this.
        auto_aof_rewrite_min_size: ByteSize = "64mb", live;
        /// The folder in which to look for an append-only file that Redis or Valkey has left.
        appenddirname: FileName = "appendonlydir", fixed;
        /// The name of that file.
        appendfilename: FileName = "appendonly.aof", fixed;
        /// For this start only: cut a damaged append-only file at this place, which the message
        /// about the damage names. Later writes are given up.
        truncate_log_at: Option<String> = "", fixed + OneStart;
        /// For how many seconds a master that is stopping waits for its replicas to catch up.
        shutdown_timeout: Seconds = "10", live;
    }
    dialect = directives::REDIS_CONF;
}

skerry_net::choice! {
    /// Whom a master waits for before it replies.
    pub enum ReplicaAck {
        InSync = "in-sync",
        Async = "async",
    }
}

/// The value of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug)]
pub struct EventLetters(KeyspaceEvents);

impl SettingValue for EventLetters {
    const FORM: &'static str = "LETTERS";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(EventLetters(text.parse()?))
    }

    fn render(&self) -> String {
        self.0.to_string()
    }
}

skerry_net::choice! {
    /// What is done at `maxmemory`.
    pub enum EvictionPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        NoEviction = "noeviction",
    }
}

#[cfg(test)]
mod tests {
    use skerry_store::Packing;

    use super::*;

    #[test]
    fn the_store_has_the_same_defaults() {
        assert_eq!(NodeSettings::default().packing(), Packing::default());
    }

    #[test]
    fn a_mutated_value_is_refused_or_can_be_read_back() {
        use skerry_net::settings::Settings;

        let samples = [
            "bind 127.0.0.1 -::1 *",
            "maxmemory 2gb",
            "save 60 1 3600 10",
            "user a on >b ~c* %R~d &e +@all -get +config|get (+set ~f)",
            "client-output-buffer-limit pubsub 1mb 2k 60",
            "maxmemory-clients 10%",
            "notify-keyspace-events KEA",
            "list-max-ziplist-size -2",
            "sentinels host:1 [::1]:26379",
            "repl-timeout 60",
        ];
        let defaults = NodeSettings::default();
        skerry_fuzz::fuzz(&samples, |line| {
            let line = String::from_utf8_lossy(line);
            let (name, value) = line.split_once(' ').unwrap_or_default();
            let Some(setting) = NodeSettings::find(name) else { return false };
            let mut settings = defaults.clone();
            let is_accepted = (setting.set)(&mut settings, value).is_ok();
            let text = (setting.get)(&settings);
            assert_eq!((setting.set)(&mut settings, &text), Ok(()));
            is_accepted
        });
    }

    /// Reading all the earlier lines again with each would take hours.
    #[test]
    fn many_users_do_not_take_quadratic_time() {
        let line = |n| ("user".to_owned(), format!("u{} on >{n}", n % 4000));
        let flags = Vec::from_iter((0..5000).map(line));
        let settings: NodeSettings = skerry_net::settings::load(None, &flags).unwrap();
        let users = skerry_net::settings::SettingValue::render(&settings.user);
        assert!(users.starts_with("u1000 on #") && users.lines().count() == 4000);
    }
}
