//! What an operator can set.

use std::num::NonZeroUsize;

use anyhow::ensure;
use skerry_net::process::{BindAddress, LogLevel};
use skerry_net::settings::{ByteSize, Millis};
use skerry_protocol::Address;
use skerry_protocol::resp::RequestLimits;

skerry_net::settings! {
    /// The settings of a proxy.
    pub struct ProxySettings {
        /// The port for clients. The port 10000 above it serves the topology.
        port: u16 = "7100", fixed;
        /// The addresses to listen on.
        bind: Vec<BindAddress> = "127.0.0.1", fixed;
        /// How much to log.
        loglevel: LogLevel = "notice", fixed;
        /// The client address of one or more members of the cluster.
        cluster: Vec<Address> = "", fixed;
        /// How long a request waits for a shard that is failing over, or silent, before it gets
        /// an error.
        shard_timeout: Millis = "5000", fixed;
        /// The most clients that may be connected at once.
        maxclients: NonZeroUsize = "65536", fixed;
        /// The longest argument of a request. Keep it no higher than the nodes' own limit.
        proto_max_bulk_len: ByteSize = "512mb", fixed;
        /// The most input held for one client, which is disconnected if it sends more without
        /// reading its replies. Keep it no higher than the nodes' own limit.
        client_query_buffer_limit: ByteSize = "1gb", fixed;
        /// The most replies held for one client. A reply that cannot fit becomes an error.
        client_reply_buffer_limit: ByteSize = "1gb", fixed;
    }
}

/// Lower limits on memory would refuse ordinary traffic.
const SMALLEST_LIMIT: ByteSize = ByteSize(1 << 20);

impl ProxySettings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.cluster.is_empty(),
            "the proxy has no cluster: set `cluster` to the HOST:PORT of any of its members"
        );
        ensure!(self.port != 0, "`port` must not be 0");
        ensure!(!self.shard_timeout.0.is_zero(), "`shard-timeout` must not be 0");
        for (name, limit) in [
            ("proto-max-bulk-len", self.proto_max_bulk_len),
            ("client-query-buffer-limit", self.client_query_buffer_limit),
            ("client-reply-buffer-limit", self.client_reply_buffer_limit),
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

    pub(crate) fn reply_limit(&self) -> usize {
        self.client_reply_buffer_limit.0.try_into().unwrap_or(usize::MAX)
    }
}
