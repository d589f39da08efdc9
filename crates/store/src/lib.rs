//! The keyspace: values, expiry and snapshots.
