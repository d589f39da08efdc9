//! The faults that a setting's type does not rule out.

use skerry_net::settings::ByteSize;

use super::NodeSettings;

const MAX_DATABASES: usize = 1024;

impl NodeSettings {
    /// Fails if a node could not start with these, and says where the faulty one was set.
    pub fn validate(&self) -> anyhow::Result<()> {
        self.check().map_err(|(name, why)| self.provenance.blame(name, why))
    }

    /// Fails if its users could not be loaded.
    pub fn check_users(&self) -> anyhow::Result<()> {
        self.users().open(false).map(drop)
    }

    /// The error is a setting's name and its fault.
    pub(crate) fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_sane = |ByteSize(size)| (1 << 20..=1 << 31).contains(&size);
        let size_fault = "argument must be between 1048576 and 2147483648 inclusive";
        let is_member = !self.sentinels.is_empty();
        let faults = [
            (self.announced_port() == 0, "port", "it cannot be 0 unless there is a `tls-port`"),
            (!is_member && self.port == self.tls_port, "tls-port", "it cannot be `port` too"),
            (!is_member && self.tls_cluster, "tls-cluster", "it needs `sentinels`"),
            (!is_sane(self.proto_max_bulk_len), "proto-max-bulk-len", size_fault),
            (!is_sane(self.client_query_buffer_limit), "client-query-buffer-limit", size_fault),
            (self.lua_memory_limit.0 < 1 << 20, "lua-memory-limit", "it must be at least 1mb"),
            (
                !(1..=64).contains(&self.maxmemory_samples),
                "maxmemory-samples",
                "argument must be between 1 and 64 inclusive",
            ),
            (self.databases.get() > MAX_DATABASES, "databases", "there can be at most 1024"),
            (self.down_after_milliseconds.0.is_zero(), "down-after-milliseconds", "it cannot be 0"),
            (
                self.repl_ping_replica_period.0.is_zero(),
                "repl-ping-replica-period",
                "it cannot be 0",
            ),
            (self.repl_timeout.0.is_zero(), "repl-timeout", "it cannot be 0"),
            (
                self.cluster_enabled && !is_member,
                "cluster-enabled",
                "a sharded node needs `sentinels`",
            ),
            (
                self.replicaof.is_some() && is_member,
                "replicaof",
                "sentinels choose a member's master",
            ),
            (
                is_member && self.address().is_none(),
                "announce-host",
                "name a host that others can reach",
            ),
            (
                !is_member && self.external_address.is_some(),
                "external-address",
                "it needs `sentinels`",
            ),
            (
                self.external_address
                    .as_ref()
                    .is_some_and(|it| [0, self.announced_port()].contains(&it.port)),
                "external-address",
                "it needs a port of its own, by which its clients are told apart",
            ),
        ];
        faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |(_, name, why)| Err((name, why)))
    }
}
