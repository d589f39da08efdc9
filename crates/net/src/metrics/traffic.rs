//! What nodes and proxies report alike of their clients.

use std::collections::BTreeMap;

use super::Metrics;
use crate::trust::Seats;

pub struct Traffic<'a> {
    pub seats: &'a Seats,
    pub connections: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    /// By command.
    pub calls: Vec<(&'static str, u64)>,
    /// By the first word of the error.
    pub errors: &'a BTreeMap<String, u64>,
}

impl Metrics {
    pub fn add_traffic(&mut self, traffic: Traffic<'_>) {
        let seats = traffic.seats;
        self.gauge("skerry_clients", "Clients that are not members").is(seats.taken());
        self.gauge("skerry_clients_limit", "How many there is room for").is(seats.count());
        self.counter("skerry_clients_refused", "Those turned away for it").is(seats.refusals());
        self.counter("skerry_connections", "Connections accepted").is(traffic.connections);
        self.counter("skerry_input_bytes", "Bytes of requests").is(traffic.input_bytes);
        self.counter("skerry_output_bytes", "Bytes of replies").is(traffic.output_bytes);
        self.counter("skerry_commands", "Commands run").by("command", traffic.calls);
        let errors = traffic.errors.iter().map(|(code, &count)| (code, count));
        self.counter("skerry_errors", "Error replies, by their first word").by("code", errors);
    }
}
