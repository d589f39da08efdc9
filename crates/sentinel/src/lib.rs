//! Watches nodes, holds the topology in Raft and promotes replicas.
