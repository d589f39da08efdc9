//! A whole cluster in one thread, on a pretend clock, network and disks, driven by one seed.
//!
//! Every decision is made by the real rules of `skerry_node` and `skerry_sentinel`. [`node`] and
//! [`sentinel`] mirror the thin layers that drive those, and must be kept in step with them.
//! [`faults`] breaks things, [`moves`] has slots migrate meanwhile, [`checks`] judges what clients
//! see, and [`sabotage`] removes one rule at a time to show that the checks would notice.
//!
//! [`across`] is a simulation of its own, of transactions across shards.

#![cfg(test)]

mod across;
mod checks;
mod env;
mod faults;
mod message;
mod moves;
mod node;
mod raft;
mod sabotage;
mod sentinel;
mod tests;
mod workload;
mod world;
