//! Runs commands against the keyspace.
