//! The RDB and DUMP formats, as streams.
