//! The data server: connections, the log and replication.
