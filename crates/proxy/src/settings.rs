//! What an operator can set.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::ensure;
use skerry_engine::{ClientLimits, Limits, OutputLimit};
use skerry_net::process::{BindAddress, LogFormat, LogLevel};
use skerry_net::settings::{ByteSize, Millis, Seconds};
use skerry_net::users::{PubSubDefault, UserLines, UserSettings};
use skerry_protocol::Address;
use skerry_protocol::resp::RequestLimits;
use skerry_store::Layout;

skerry_net::choice! {
    /// What a proxy does with a request for a key.
    pub enum Mode {
        Route = "route",
        Redirect = "redirect",
    }
}

skerry_net::choice! {
    /// Which of a shard's nodes serves reads.
    pub enum ReadFrom {
        Master = "master",
        Replica = "replica",
    }
}

skerry_net::server_settings! {
    /// The settings of a proxy.
    pub struct ProxySettings {
        /// The port for clients. The port 10000 above it serves the topology.
        port: u16 = "7100", fixed;
        /// The addresses to listen on.
        bind: Vec<BindAddress> = "127.0.0.1", fixed;
        /// Whether clients from other machines are turned away while the default user has no
        /// password.
        protected_mode: bool = "yes", fixed;
        /// How much to log.
        loglevel: LogLevel = "notice", fixed;
        /// How each line of the log is written. `legacy` is Valkey's name for `text`.
        log_format: LogFormat = "text", fixed;
        /// The client address of one or more members of the cluster.
        cluster: Vec<Address> = "", fixed;
        /// `route` looks like one standalone server. `redirect` looks like a node of the cluster
        /// that has no slots, and answers `MOVED`.
        mode: Mode = "route", fixed;
        /// With `replica`, reads go to in-sync replicas where there are any, and may be stale.
        /// `READONLY` and `READWRITE` choose for one connection.
        read_from: ReadFrom = "master", fixed;
        /// Where clients outside the cluster's network reach this proxy. It listens on that port
        /// too, and redirects the clients there to external addresses.
        external_address: Option<Address> = "", fixed;
        /// How long a request waits for a shard that is failing over, or silent, before it gets
        /// an error.
        shard_timeout: Millis = "5000", fixed;
        /// The password of the user `default`. `CONFIG SET` changes it for the whole cluster.
        requirepass: Option<String> = "", live + Secret;
        /// A user's name and rules, as `ACL SETUSER` takes them. Repeat it for each user, or in
        /// TOML give an array.
        user: UserLines = "", fixed + Lines;
        /// A file of `user` lines, for `ACL LOAD` and `ACL SAVE`.
        aclfile: Option<PathBuf> = "", fixed;
        /// How many entries `ACL LOG` keeps.
        acllog_max_len: usize = "128", fixed;
        /// Whether a new user may use every channel, or none.
        acl_pubsub_default: PubSubDefault = "resetchannels", fixed;
        /// The most clients that may be connected at once.
        maxclients: NonZeroUsize = "65536", fixed;
        /// After how many seconds of silence a client is closed, unless it is blocked or
        /// subscribed. 0 for never.
        timeout: Seconds = "0", fixed;
        /// The most memory for the buffers of all clients. Past it, the largest are closed. 0 for
        /// no limit.
        maxmemory_clients: ByteSize = "0", fixed;
        /// The longest argument of a request. The nodes' limit does not apply through a proxy.
        proto_max_bulk_len: ByteSize = "512mb", fixed;
        /// The most input held for one client, which is disconnected if it sends more without
        /// reading its replies.
        client_query_buffer_limit: ByteSize = "1gb", fixed;
        /// The most replies held for one client. A reply that cannot fit becomes an error.
        client_reply_buffer_limit: ByteSize = "1gb", fixed;
        /// The most bytes of values that are fetched for one command, script or transaction whose
        /// keys are on different shards.
        cross_shard_fetch_limit: ByteSize = "64mb", fixed;
        /// The most memory for a script whose keys are on different shards.
        lua_memory_limit: ByteSize = "1gb", fixed;
        /// The most keys that are remembered for client-side caches.
        tracking_table_max_keys: NonZeroUsize = "1000000", fixed;
    }
}

/// A client with this much of messages waiting is not keeping up.
const MAX_MAIL: usize = 64 << 20;
/// Lower limits on memory would refuse ordinary traffic.
const SMALLEST_LIMIT: ByteSize = ByteSize(1 << 20);

impl ProxySettings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.cluster.is_empty(),
            "the proxy has no cluster: set `cluster` to the HOST:PORT of any of its members"
        );
        ensure!(self.trust().member_port() != 0, "`port` must not be 0");
        ensure!(!self.shard_timeout.0.is_zero(), "`shard-timeout` must not be 0");
        for (name, limit) in [
            ("proto-max-bulk-len", self.proto_max_bulk_len),
            ("client-query-buffer-limit", self.client_query_buffer_limit),
            ("client-reply-buffer-limit", self.client_reply_buffer_limit),
            ("lua-memory-limit", self.lua_memory_limit),
        ] {
            ensure!(limit >= SMALLEST_LIMIT, "`{name}` must be at least 1mb");
        }
        for member in &self.cluster {
            member.grpc()?;
        }
        Ok(())
    }

    pub(crate) fn request_limits(&self) -> RequestLimits {
        RequestLimits {
            argument: self.proto_max_bulk_len.0.try_into().unwrap_or(usize::MAX),
            request: self.client_query_buffer_limit.0.try_into().unwrap_or(u32::MAX),
        }
    }

    pub(crate) fn users(&self) -> UserSettings {
        UserSettings {
            requirepass: self.requirepass.clone(),
            aclfile: self.aclfile.clone(),
            lines: self.user.clone(),
            log_len: self.acllog_max_len,
            channels: self.acl_pubsub_default,
        }
    }

    pub(crate) fn layout(&self) -> Layout {
        if self.mode == Mode::Redirect { Layout::BySlot } else { Layout::Whole }
    }

    pub(crate) fn client_limits(&self) -> ClientLimits {
        ClientLimits {
            idle: Some(self.timeout.0).filter(|idle| !idle.is_zero()),
            mail: OutputLimit { hard: Some(MAX_MAIL.min(self.reply_limit())), soft: None },
            memory: Some(self.maxmemory_clients.0 as usize).filter(|&bytes| bytes > 0),
            ..ClientLimits::default()
        }
    }

    /// Those of the front, and of the scratch engines.
    pub(crate) fn engine_limits(&self) -> Limits {
        Limits {
            tracked_keys: self.tracking_table_max_keys.get(),
            transaction_len: self.client_query_buffer_limit.0 as usize,
            string_len: self.request_limits().argument,
            script_memory: self.lua_memory_limit.0.min(isize::MAX as u64) as usize,
            busy_after: self.shard_timeout.0,
            ..Limits::default()
        }
    }

    #[inline]
    pub(crate) fn reply_limit(&self) -> usize {
        self.client_reply_buffer_limit.0.try_into().unwrap_or(usize::MAX)
    }
}
