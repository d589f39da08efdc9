//! Commands, tested as transcripts. See [`transcript::check`] for the notation.

mod connections;
mod expiry;
mod geo;
mod keys;
mod payloads;
mod pubsub;
mod streams;
mod sorted_sets;
mod strings;
mod tracking;
mod transactions;
mod transcript;
