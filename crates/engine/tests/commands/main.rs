//! Commands, tested as transcripts. See [`transcript::check`] for the notation.

mod blocking;
mod connections;
mod expiry;
mod geo;
mod bitmaps;
mod bloom;
mod connections;
mod expiry;
mod hyperloglogs;
mod keys;
mod lists;
mod payloads;
mod pubsub;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod tracking;
mod transactions;
mod transcript;
