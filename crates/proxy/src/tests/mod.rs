//! The proxy between real sockets and mock nodes.

mod clients;
mod failures;
mod rig;
