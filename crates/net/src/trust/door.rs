//! Lets a connection in: TLS, then the proof of membership if one is offered, then protected mode.
//!
//! This is for the connection's own task, never for the loop that accepts. It needs no engine, so
//! a member gets in while a script is busy, and nothing of a proof reaches `MONITOR` or a log.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{Secret, proof};
use crate::http;
use crate::process::hang_up;
use crate::stream::{Stream, send};

/// How long a caller may take over a TLS handshake, and then over a proof.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A member speaks at once. Whoever is silent for this long is a client, and is counted as one.
const FIRST_WORD: Duration = Duration::from_secs(2);

/// Clients know this refusal by its first word.
const DENIED: &[u8] = b"-DENIED Skerry is running in protected mode: the default user has no \
    password, so it accepts clients only from the loopback interface. Set 'requirepass' or, if the \
    network is trusted, 'protected-mode no'.\r\n";
const MEMBERS_ONLY: &[u8] =
    b"-NOAUTH this port is for members of the cluster and their operator\r\n";

#[derive(Clone, Default)]
pub struct Door {
    pub(super) secret: Option<Secret>,
    pub(super) tls: Option<TlsAcceptor>,
}

/// A connection that has been let in.
pub struct Arrival {
    pub stream: Stream,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// It has proved that it has the cluster's secret.
    pub is_member: bool,
    /// The start of its requests, which has been read already.
    pub input: Vec<u8>,
}

impl Door {
    /// The same, for a port that is in the clear.
    #[must_use]
    pub fn without_tls(&self) -> Door {
        Door { secret: self.secret.clone(), tls: None }
    }

    /// Does only the TLS handshake, if there is to be one.
    pub(crate) async fn secure(&self, socket: TcpStream) -> io::Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(socket)) };
        let stream = timeout(HANDSHAKE_TIMEOUT, Box::pin(tls.accept(socket))).await??;
        Ok(Stream::Tls(Box::new(stream.into())))
    }

    /// For a RESP port. While `is_protected`, only members may come from other machines.
    pub(super) async fn admit(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        is_protected: bool,
    ) -> Option<Arrival> {
        let is_open = !is_protected || peer.ip().to_canonical().is_loopback();
        self.admit_or_refuse(socket, peer, (!is_open).then_some(DENIED)).await
    }

    /// For a gRPC port. Anyone else is handed to `http`, which has guards of its own.
    pub(crate) async fn admit_member(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        http: Option<&http::Server>,
    ) -> Option<Stream> {
        let arrival =
            self.admit_or_refuse(socket, peer, http.is_none().then_some(MEMBERS_ONLY)).await?;
        if arrival.is_member {
            return Some(arrival.stream);
        }
        http?.take_over(arrival);
        None
    }

    /// `refusal` is what anyone but a member is told, if they are not to be let in.
    pub(super) async fn admit_or_refuse(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        refusal: Option<&'static [u8]>,
    ) -> Option<Arrival> {
        let admit = async {
            let local = socket.local_addr()?;
            let (mut stream, mut input) = (self.secure(socket).await?, Vec::new());
            if let Some(secret) = &self.secret
                && let Ok(is_offered) =
                    timeout(FIRST_WORD, proof::is_offered(&mut stream, &mut input)).await
                && is_offered?
            {
                timeout(HANDSHAKE_TIMEOUT, proof::examine(&mut stream, secret, &input)).await??;
                return Ok(Arrival { stream, peer, local, is_member: true, input: Vec::new() });
            }
            let Some(refusal) = refusal else {
                return Ok(Arrival { stream, peer, local, is_member: false, input });
            };
            send(&mut stream, refusal).await?;
            hang_up(stream).await?;
            Err(io::Error::new(ErrorKind::PermissionDenied, "it has no credentials"))
        };
        let outcome: io::Result<_> = Box::pin(admit).await;
        // Not a warning, or anyone who can connect could fill the log.
        outcome.inspect_err(|error| tracing::debug!("turned away {peer}: {error}")).ok()
    }
}
