//! The counters that `INFO` reports.

#[derive(Debug, Default)]
pub struct Stats {
    pub connections: u64,
    pub commands: u64,
    pub error_replies: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
}

#[derive(Debug, Default)]
pub struct KeyStats {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
}
