//! A connection that one client has to itself, for a command that could keep a node from answering
//! others, or that must get past one which does.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use skerry_net::stream::{Stream, exchange};
use skerry_net::trust::Dialer;
use skerry_protocol::Address;
use skerry_protocol::resp::{OwnedArgs, Protocol};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::router::Peer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The most lines kept open to one node between uses.
const MAX_IDLE: usize = 64;

pub(crate) struct Line {
    pub(crate) stream: Stream,
    protocol: Protocol,
}

impl Line {
    /// Succeeds once the node has answered, so a frozen one is sent nothing that matters.
    pub(crate) async fn open(
        dialer: &Dialer,
        address: &Address,
        protocol: Protocol,
        greeting: Option<&str>,
        patience: Duration,
    ) -> io::Result<Line> {
        let open = async {
            let mut line = Line { stream: dialer.dial(address, patience).await?, protocol };
            let hello = OwnedArgs::new(&["HELLO", &(protocol as u8).to_string()]);
            for request in [hello].into_iter().chain(greeting.map(|it| OwnedArgs::new(&[it]))) {
                if let Some(error) = line.call(request.args().resp()).await?.strip_prefix(b"-") {
                    return Err(io::Error::other(String::from_utf8_lossy(error).trim_end()));
                }
            }
            Ok(line)
        };
        timeout(patience, open).await?
    }

    async fn call(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        exchange(&mut self.stream, request, 1).await
    }

    fn is_closed(&mut self) -> bool {
        self.stream.read_u8().now_or_never().is_some()
    }
}

impl Peer {
    /// Waits for as long as the node is thought to be up.
    pub(crate) async fn ask(&self, request: &[u8], protocol: Protocol) -> io::Result<Vec<u8>> {
        let ask = async {
            let mut line = match self.idle_line(protocol) {
                Some(line) => line,
                None => {
                    Line::open(&self.dialer, &self.address, protocol, None, CONNECT_TIMEOUT).await?
                }
            };
            let reply = line.call(request).await?;
            let mut idle = self.idle_lines.borrow_mut();
            let has_room = idle.len() < MAX_IDLE;
            idle.extend(has_room.then_some(line));
            Ok(reply)
        };
        let lost = async {
            if !self.is_down.get() {
                self.lost.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = lost => Err(io::Error::other("it is down")),
            reply = ask => reply,
        }
    }

    fn idle_line(&self, protocol: Protocol) -> Option<Line> {
        let mut idle = self.idle_lines.borrow_mut();
        idle.retain_mut(|line| !line.is_closed());
        let index = idle.iter().position(|line| line.protocol == protocol)?;
        Some(idle.swap_remove(index))
    }
}
