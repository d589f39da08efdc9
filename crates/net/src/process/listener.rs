//! Listening for connections, and accepting them through hard times.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use skerry_protocol::{Address, Side};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;

use crate::settings::SettingValue;

/// Room for the crowd that reconnects after a failover. The kernel may lower it.
const BACKLOG: i32 = 16_384;

/// After this long without traffic, the kernel asks whether a client's machine is still there.
const QUIET: Duration = Duration::from_secs(240);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// How long to leave a listener alone when the process is short of descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// An address to listen on, written as in Redis: an IP address, a host name, `*` for all of IPv4
/// or `::*` for all of IPv6. After a `-`, it is skipped if this machine does not have it.
#[derive(Clone, Debug)]
pub struct BindAddress {
    pub ip: IpAddr,
    written: String,
}

impl From<IpAddr> for BindAddress {
    fn from(ip: IpAddr) -> BindAddress {
        BindAddress { ip, written: ip.to_string() }
    }
}

impl SettingValue for BindAddress {
    const FORM: &'static str = "IP";

    fn parse(text: &str) -> Result<BindAddress, String> {
        let ip = match text.strip_prefix('-').unwrap_or(text) {
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "::*" => Ipv6Addr::UNSPECIFIED.into(),
            host => {
                let found = (host, 0).to_socket_addrs().into_iter().flatten();
                let first = found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6);
                first.ok_or_else(|| format!("{host:?} is not an IP address or a known host"))?
            }
        };
        Ok(BindAddress { ip, written: text.to_owned() })
    }

    fn render(&self) -> String {
        self.written.clone()
    }
}

/// Opens a non-blocking listener on `port` of each address in `bind`.
pub fn listen(bind: &[BindAddress], port: u16) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for BindAddress { ip, written } in bind {
        let at = SocketAddr::new(*ip, port);
        match open(at) {
            Err(error) if written.starts_with('-') && is_unavailable(&error) => {
                tracing::info!("not listening on {at}: {error}");
            }
            opened => listeners.push(opened.with_context(|| format!("cannot listen on {at}"))?),
        }
    }
    ensure!(!listeners.is_empty(), "cannot listen on port {port}: `bind` names no usable address");
    Ok(listeners)
}

/// Listens on `port` for clients inside the network, and on that of `external` for those outside.
///
/// The port tells them apart. A source address would not, once it has been translated.
pub fn listen_on_both_sides(
    bind: &[BindAddress],
    port: u16,
    external: Option<&Address>,
) -> Result<Vec<(TcpListener, Side)>> {
    let mut listeners = Vec::new();
    for (port, side) in
        [(port, Side::Inside)].into_iter().chain(external.map(|it| (it.port, Side::Outside)))
    {
        listeners.extend(listen(bind, port)?.into_iter().map(|listener| (listener, side)));
    }
    Ok(listeners)
}

/// Whether the machine lacks an address, or its whole family.
fn is_unavailable(error: &io::Error) -> bool {
    let lacks = [Errno::ADDRNOTAVAIL, Errno::AFNOSUPPORT, Errno::PROTONOSUPPORT, Errno::NOPROTOOPT];
    Errno::from_io_error(error).is_some_and(|errno| lacks.contains(&errno))
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Otherwise `::` would collide with `0.0.0.0`.
        socket.set_only_v6(true)?;
    }
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    // Accepted connections inherit this.
    socket
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(QUIET).with_interval(PROBE_INTERVAL))?;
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
    use super::*;

    fn bind(text: &str) -> Vec<BindAddress> {
        SettingValue::parse(text).unwrap()
    }

    #[test]
    fn only_an_optional_address_may_be_missing() {
        // This one is reserved for documentation, so no machine has it.
        assert_eq!(listen(&bind("127.0.0.1 -192.0.2.1"), 0).unwrap().len(), 1);
        assert!(listen(&bind("127.0.0.1 192.0.2.1"), 0).is_err());
        assert!(listen(&bind("-192.0.2.1"), 0).is_err());
    }

    #[test]
    fn stars_and_names_stand_for_addresses() {
        let ips = Vec::from_iter(bind("* -::* localhost").iter().map(|it| it.ip.to_string()));
        assert_eq!(ips, ["0.0.0.0", "::", "127.0.0.1"]);
    }

    #[test]
    fn a_busy_port_is_named() {
        let first = listen(&bind("127.0.0.1"), 0).unwrap();
        let address = first[0].local_addr().unwrap();
        let error = format!("{:#}", listen(&bind("-127.0.0.1"), address.port()).unwrap_err());
        assert!(error.starts_with(&format!("cannot listen on {address}: ")), "{error}");
    }

    #[tokio::test]
    async fn accepted_connections_send_without_delay_and_are_kept_alive() {
        let listener = listen(&bind("127.0.0.1"), 0).unwrap().remove(0);
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, peer) = accept(&listener).await;
        assert_eq!(peer, client.local_addr().unwrap());
        assert!(stream.nodelay().unwrap());
        assert!(socket2::SockRef::from(&stream).keepalive().unwrap());
    }
}
