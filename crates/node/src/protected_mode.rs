//! `protected-mode`: with no passwords, the node serves only its own machine.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::TcpStream;

/// Clients know this refusal by its first word.
const DENIED: &[u8] = b"-DENIED Skerry is running in protected mode: it has no passwords, so it \
    accepts connections only from the loopback interface. If the network is trusted, set \
    'protected-mode no' in the settings file, by a flag, or with CONFIG SET from loopback.\r\n";

/// A copy of the setting, so that accepting a client never waits for the engine.
pub(crate) struct ProtectedMode(AtomicBool);

impl ProtectedMode {
    pub(crate) fn new(is_on: bool) -> ProtectedMode {
        ProtectedMode(is_on.into())
    }

    pub(crate) fn set(&self, is_on: bool) {
        self.0.store(is_on, Ordering::Relaxed);
    }

    /// Returns the connection if `peer` may be served. Otherwise tells it why not, and hangs up.
    pub(crate) fn admit(&self, stream: TcpStream, peer: SocketAddr) -> Option<TcpStream> {
        if !self.0.load(Ordering::Relaxed) || peer.ip().is_loopback() {
            return Some(stream);
        }
        // A new socket has room for this, so a stranger costs no task and no wait.
        let _ = stream.into_std().and_then(|mut stream| stream.write_all(DENIED));
        None
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_loopback_is_served_while_it_is_on() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (is_on, peer, expected) in [
            (true, "192.0.2.1:1", DENIED),
            (true, "127.0.0.1:1", b""),
            (true, "[::1]:1", b""),
            (false, "192.0.2.1:1", b""),
        ] {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (stream, _) = listener.accept().await.unwrap();
            let is_served =
                ProtectedMode::new(is_on).admit(stream, peer.parse().unwrap()).is_some();
            let mut heard = Vec::new();
            client.read_to_end(&mut heard).await.unwrap();
            assert_eq!((is_served, &heard[..]), (expected.is_empty(), expected), "{peer}");
        }
    }
}
