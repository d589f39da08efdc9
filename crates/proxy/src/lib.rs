//! Routes commands to the shards that own their keys.
