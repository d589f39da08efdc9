//! A server's reply to `INFO`.

use std::collections::BTreeMap;

use skerry_protocol::resp::Value;

#[derive(Default)]
pub(crate) struct Info(BTreeMap<String, String>);

impl Info {
    /// A reply that is not text has no fields.
    pub(crate) fn read(reply: &Value) -> Info {
        let fields = reply.as_str().unwrap_or_default().lines().filter_map(|it| it.split_once(':'));
        Info(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A figure that is not reported counts as zero.
    pub(crate) fn number(&self, name: &str) -> u64 {
        self.get(name).and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.number("cluster_enabled") != 0
    }

    /// Each database that has keys, and how many.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().filter_map(|(name, figures)| {
            let keys = figures.strip_prefix("keys=")?.split(',').next()?;
            Some((name.strip_prefix("db")?.parse().ok()?, keys.parse().ok()?))
        })
    }

    /// The bytes that count against `maxmemory`.
    pub(crate) fn counted_memory(&self) -> u64 {
        self.number("used_memory").saturating_sub(self.number("mem_not_counted_for_evict"))
    }

    /// The bytes that the server can take before it reaches its limit.
    pub(crate) fn room(&self) -> u64 {
        match self.number("maxmemory") {
            0 => u64::MAX,
            limit => limit.saturating_sub(self.counted_memory()),
        }
    }
}
