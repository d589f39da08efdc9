//! Commands, tested as transcripts. See [`transcript::check`] for the notation.

mod access;
mod bitmaps;
mod blocking;
mod bloom;
mod connections;
mod damaged_payloads;
mod eviction;
mod expiry;
mod geo;
mod hashes;
mod hyperloglogs;
mod keys;
mod lists;
mod mutated_codecs;
mod payloads;
mod pubsub;
mod scripts;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod tracking;
mod transactions;
mod transcript;
