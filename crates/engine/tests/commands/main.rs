//! Commands, tested as transcripts. See [`transcript::check`] for the notation.

mod connections;
mod expiry;
mod keys;
mod strings;
mod transactions;
mod transcript;
