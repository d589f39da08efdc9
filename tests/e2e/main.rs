//! End-to-end tests: real `skerry` processes, reached as a user reaches them.
//!
//! They form one binary, with a module for each subject, so that the suite is linked once.

mod access;
mod backup;
mod bench;
mod blocking;
mod clients;
mod configuration;
#[cfg(target_os = "linux")]
mod crashes;
#[cfg(target_os = "linux")]
mod disk_faults;
#[cfg(target_os = "linux")]
mod drill;
mod eviction;
mod failover;
mod formats;
mod functions;
mod handover;
mod harness;
mod init;
mod inspection;
mod intents;
mod limits;
mod linearizability;
mod migration;
mod migration_faults;
mod monitoring;
mod node;
mod nodes;
mod operator;
mod persistence;
mod proxy;
mod pubsub;
mod recovery;
mod replication;
mod resync;
mod scripts;
mod sentinel_group;
mod sentinel_protocol;
mod standalone_replicas;
mod startup;
mod tls;
mod transactions;
mod trust;
mod up;
