//! Opens a connection: TCP, then TLS, then the proof of membership.

use std::io::{self, ErrorKind};
use std::time::Duration;

use skerry_protocol::Address;
use tokio::time::timeout;

use super::{ClientTls, Secret, proof};
use crate::dial::dial;
use crate::stream::Stream;

#[derive(Clone, Default)]
pub struct Dialer {
    /// With one, both ends must prove that they have it.
    pub secret: Option<Secret>,
    pub tls: Option<ClientTls>,
}

impl Dialer {
    /// Once the host has answered, the server has `patience` to do its part.
    pub async fn dial(&self, address: &Address, patience: Duration) -> io::Result<Stream> {
        let socket = dial(address).await?;
        let greet = async {
            let mut stream = match &self.tls {
                Some(tls) => tls.connect(&address.host, socket).await?,
                None => Stream::Plain(socket),
            };
            if let Some(secret) = &self.secret {
                proof::offer(&mut stream, secret).await?;
            }
            Ok(stream)
        };
        // Boxed, so that a handshake's state is no part of every future that dials.
        let greeted = timeout(patience, Box::pin(greet)).await;
        greeted.unwrap_or_else(|_| Err(io::Error::new(ErrorKind::TimedOut, "it does not answer")))
    }

    /// The same, for connecting as any client would.
    #[must_use]
    pub fn without_secret(&self) -> Dialer {
        Dialer { secret: None, tls: self.tls.clone() }
    }
}
