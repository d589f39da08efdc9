//! The gRPC side of a cluster.
