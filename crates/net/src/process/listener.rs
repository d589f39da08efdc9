//! Listening for connections, and accepting them through hard times.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

/// Room for the crowd that reconnects after a failover. The kernel may lower it.
const BACKLOG: i32 = 16_384;

/// How long to leave a listener alone when the process is short of descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// Opens a non-blocking listener on `port` of each address in `bind`.
pub fn listen(bind: &[IpAddr], port: u16) -> Result<Vec<TcpListener>> {
    ensure!(!bind.is_empty(), "cannot listen on port {port}: `bind` names no address");
    let addresses = bind.iter().map(|&ip| SocketAddr::new(ip, port));
    addresses.map(|at| open(at).with_context(|| format!("cannot listen on {at}"))).collect()
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Otherwise `::` would collide with `0.0.0.0`.
        socket.set_only_v6(true)?;
    }
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// The next connection, with Nagle's algorithm off. Safe to cancel.
///
/// A shortage is waited out and logged once, while newcomers queue in the backlog.
pub async fn accept(listener: &tokio::net::TcpListener) -> (TcpStream, SocketAddr) {
    let mut warned = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // This fails only if the peer has gone, which the first read will report.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const LOOPBACK: [IpAddr; 1] = [IpAddr::V4(Ipv4Addr::LOCALHOST)];

    #[test]
    fn a_busy_port_is_named() {
        let first = listen(&LOOPBACK, 0).unwrap();
        let address = first[0].local_addr().unwrap();
        let error = format!("{:#}", listen(&LOOPBACK, address.port()).unwrap_err());
        assert!(error.starts_with(&format!("cannot listen on {address}: ")), "{error}");
    }

    #[tokio::test]
    async fn accepted_connections_send_without_delay() {
        let listener = listen(&LOOPBACK, 0).unwrap().remove(0);
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, peer) = accept(&listener).await;
        assert_eq!(peer, client.local_addr().unwrap());
        assert!(stream.nodelay().unwrap());
    }
}
