//! The settings in the terms of the parts that obey them.

use std::num::NonZeroUsize;
use std::time::Duration;

use skerry_engine::{ClientLimits, Limits, MemoryLimit};
use skerry_net::trust::Trust;
use skerry_net::users::UserSettings;
use skerry_protocol::Address;
use skerry_protocol::resp::RequestLimits;
use skerry_store::{Counting, Layout, Order, Packing, Policy, Scope};

use super::{EvictionPolicy, NodeSettings};

impl NodeSettings {
    /// Where others reach this node, if that can be told.
    pub(crate) fn address(&self) -> Option<Address> {
        let bound = self.bind.first().map(|first| first.ip).filter(|ip| !ip.is_unspecified());
        let bound = bound.map(|ip| ip.to_string());
        let host = self.announce_host.clone().or(bound).filter(|host| Address::is_host(host))?;
        Some(Address::new(host, self.announced_port()))
    }

    /// A standalone node may have two ports. It tells its master of the one that is like its link.
    pub(crate) fn announced_port(&self) -> u16 {
        let is_plain = self.sentinels.is_empty() && !self.tls_replication && self.port != 0;
        if is_plain { self.port } else { self.trust().member_port() }
    }

    /// Reads the secret and the certificates.
    pub(crate) fn load_trust(&self) -> anyhow::Result<Trust> {
        let trust = self.trust();
        if self.sentinels.is_empty() { trust.for_standalone() } else { trust.for_member() }
    }

    pub(crate) fn users(&self) -> UserSettings {
        UserSettings {
            requirepass: self.requirepass.clone(),
            aclfile: self.aclfile.as_ref().map(|path| self.dir.join(path)),
            lines: self.user.clone(),
            log_len: self.acllog_max_len,
            channels: self.acl_pubsub_default,
        }
    }

    pub(crate) fn layout(&self) -> Layout {
        if self.cluster_enabled { Layout::BySlot } else { Layout::Whole }
    }

    pub(crate) fn client_limits(&self) -> ClientLimits {
        ClientLimits {
            idle: Some(self.timeout.0).filter(|idle| !idle.is_zero()),
            replies: self.client_output_buffer_limit.normal(),
            mail: self.client_output_buffer_limit.pubsub(),
            memory: self.maxmemory_clients.of(self.maxmemory),
        }
    }

    pub(crate) fn engine_limits(&self) -> Limits {
        Limits {
            string_len: self.proto_max_bulk_len.0 as usize,
            keyspace_events: self.notify_keyspace_events.0,
            tracked_keys: NonZeroUsize::new(self.tracking_table_max_keys)
                .map_or(usize::MAX, NonZeroUsize::get),
            transaction_len: self.client_query_buffer_limit.0 as usize,
            slow_from: u64::try_from(self.slowlog_log_slower_than).ok().map(Duration::from_micros),
            slowlog_len: self.slowlog_max_len,
            script_memory: self.lua_memory_limit.0.min(isize::MAX as u64) as usize,
            busy_after: self.busy_reply_threshold.0,
            memory: MemoryLimit {
                bytes: self.maxmemory.0.min(isize::MAX as u64) as usize,
                policy: self.eviction_policy(),
                samples: self.maxmemory_samples,
            },
        }
    }

    fn eviction_policy(&self) -> Option<Policy> {
        use EvictionPolicy::*;

        let counting =
            Counting { log_factor: self.lfu_log_factor, decay_minutes: self.lfu_decay_time };
        let (scope, order) = match self.maxmemory_policy {
            VolatileLru => (Scope::Volatile, Order::LeastRecent),
            VolatileLfu => (Scope::Volatile, Order::LeastFrequent(counting)),
            VolatileRandom => (Scope::Volatile, Order::Random),
            VolatileTtl => (Scope::Volatile, Order::SoonestToExpire),
            AllKeysLru => (Scope::AllKeys, Order::LeastRecent),
            AllKeysLfu => (Scope::AllKeys, Order::LeastFrequent(counting)),
            AllKeysRandom => (Scope::AllKeys, Order::Random),
            NoEviction => return None,
        };
        Some(Policy { scope, order })
    }

    pub(crate) fn packing(&self) -> Packing {
        Packing {
            hash_entries: self.hash_max_listpack_entries,
            hash_value: self.hash_max_listpack_value.0 as usize,
            set_entries: self.set_max_listpack_entries,
            set_value: self.set_max_listpack_value.0 as usize,
            set_integers: self.set_max_intset_entries,
            sorted_set_entries: self.zset_max_listpack_entries,
            sorted_set_value: self.zset_max_listpack_value.0 as usize,
            list_size: self.list_max_listpack_size,
            stream_node_entries: self.stream_node_max_entries,
            stream_node_bytes: self.stream_node_max_bytes.0 as usize,
            hyperloglog_sparse_bytes: self.hll_sparse_max_bytes.0 as usize,
        }
    }

    pub(crate) fn request_limits(&self) -> RequestLimits {
        let (argument, request) = (self.proto_max_bulk_len.0, self.client_query_buffer_limit.0);
        RequestLimits { argument: argument as usize, request: request as u32 }
    }
}
