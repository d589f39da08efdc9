//! The few figures of a node that the sentinels keep a history of.
//!
//! They are asked for apart from heartbeats, which are far more frequent and decide failovers.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::NodeId;
use tonic::{Result, Status};

use super::Error;
use super::transport::Link;
use super::wire::proto::pulse_client::PulseClient;
use super::wire::{malformed, parse, proto};
use crate::metrics::Latencies;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// When `commands` was counted, from the start of the run. It stands still while one command
    /// holds the engine.
    pub counted_at: Duration,
    pub commands: u64,
    pub latencies: Latencies,
    pub clients: u64,
    /// In bytes.
    pub memory: u64,
    /// Its `maxmemory`, or 0.
    pub memory_limit: u64,
    /// On a master, how many bytes each linked replica has yet to acknowledge.
    pub lags: BTreeMap<NodeId, u64>,
}

impl Vitals {
    pub async fn ask(link: &Link) -> Result<Vitals, Error> {
        let request = proto::GetVitalsRequest {};
        link.decode(link.call(|c| async { PulseClient::new(c).get_vitals(request).await }).await?)
    }
}

impl From<Vitals> for proto::Vitals {
    fn from(vitals: Vitals) -> Self {
        Self {
            counted_at_microseconds: vitals.counted_at.as_micros() as u64,
            commands: vitals.commands,
            latency_counts: vitals.latencies.counts.into(),
            latency_sum_microseconds: vitals.latencies.sum.as_micros() as u64,
            clients: vitals.clients,
            memory: vitals.memory,
            memory_limit: vitals.memory_limit,
            lags: vitals.lags.iter().map(|(node, &lag)| (node.to_string(), lag)).collect(),
        }
    }
}

impl TryFrom<proto::Vitals> for Vitals {
    type Error = Status;

    fn try_from(vitals: proto::Vitals) -> Result<Self> {
        let counts = vitals.latency_counts[..].try_into().map_err(malformed)?;
        let lags = vitals.lags.iter().map(|(node, &lag)| Ok((parse(node)?, lag)));
        Ok(Self {
            counted_at: Duration::from_micros(vitals.counted_at_microseconds),
            commands: vitals.commands,
            latencies: Latencies {
                counts,
                sum: Duration::from_micros(vitals.latency_sum_microseconds),
            },
            clients: vitals.clients,
            memory: vitals.memory,
            memory_limit: vitals.memory_limit,
            lags: lags.collect::<Result<_>>()?,
        })
    }
}
