//! What every server role shares: gRPC, listeners, settings and following the topology.
