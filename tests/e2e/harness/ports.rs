//! Loopback ports that no other test, in this process or another, will use.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use skerry_protocol::Address;
use socket2::{Domain, Socket, Type};

/// With gRPC ports 10000 higher, all stay below those that the kernel gives to connections.
const RANGE: Range<u16> = 10_000..19_984;
const BLOCK: u16 = 128;

/// A block of free ports, wide enough for `skerry up`, and the gRPC ports that go with them.
pub(crate) struct Ports {
    pub(crate) first: u16,
    /// Whoever listens on a block's last port owns the block, until it lets go or dies.
    _claim: TcpListener,
}

impl Ports {
    pub(crate) fn claim() -> Ports {
        let mut blocks: Vec<u16> = RANGE.step_by(BLOCK.into()).collect();
        fastrand::shuffle(&mut blocks);
        let claim = |first| {
            let last = first + BLOCK - 1;
            let ports = Ports { first, _claim: TcpListener::bind(address(last)).ok()? };
            ports.are_free().then_some(ports)
        };
        blocks.into_iter().find_map(claim).expect("some block of ports is free")
    }

    /// Whether nothing listens on any port of the block.
    pub(crate) fn are_free(&self) -> bool {
        let mut ports = self.first..self.first + BLOCK - 1;
        ports.all(|port| is_free(port) && is_free(port + Address::GRPC_PORT_OFFSET))
    }
}

pub(crate) fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Binds without listening: a child that another thread is just starting shares this socket for a
/// moment, and must not keep the port from a server.
fn is_free(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address(port).into()).is_ok()
}
