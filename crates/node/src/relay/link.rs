//! The queue of messages for one node, and the connection to its client port that drains it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use skerry_net::stream::Stream;
use skerry_net::trust::Dialer;
use skerry_protocol::Address;
use skerry_protocol::resp::encode_request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::replication::Credentials;

/// With this many bytes waiting for a node, it misses further messages.
const MAX_QUEUED: usize = 32 << 20;
/// The most parcels that share a round trip.
const MAX_IN_FLIGHT: usize = 4096;
/// For how long a node is offered the same messages.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_REPLY: u64 = 1024;

/// Requests that are ready to send. Every link that is to send them shares them.
pub(super) struct Parcel {
    pub(super) requests: Vec<u8>,
    pub(super) count: usize,
}

/// Connects when it first has something to send.
pub(super) struct Link {
    address: Address,
    queue: UnboundedSender<Arc<Parcel>>,
    queued_bytes: Arc<AtomicUsize>,
    /// Messages have been dropped since the queue was last empty.
    has_overflowed: bool,
    task: JoinHandle<()>,
}

impl Link {
    pub(super) fn new(address: Address, credentials: Credentials, dialer: Dialer) -> Link {
        let ((queue, parcels), queued_bytes) = (unbounded_channel(), Arc::<AtomicUsize>::default());
        let courier = Courier { address: address.clone(), credentials, dialer, stream: None };
        let task = tokio::spawn(courier.run(parcels, queued_bytes.clone()));
        Link { address, queue, queued_bytes, has_overflowed: false, task }
    }

    pub(super) fn send(&mut self, parcel: &Arc<Parcel>) {
        let queued = self.queued_bytes.load(Ordering::Relaxed);
        if queued < MAX_QUEUED {
            self.has_overflowed &= queued > 0;
            self.queued_bytes.fetch_add(parcel.requests.len(), Ordering::Relaxed);
            // The task ends before the link only as the process stops.
            let _ = self.queue.send(parcel.clone());
        } else if !std::mem::replace(&mut self.has_overflowed, true) {
            tracing::warn!("the node at {} lags, and is missing published messages", self.address);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Courier {
    address: Address,
    credentials: Credentials,
    dialer: Dialer,
    /// Set only while every request on it has been answered.
    stream: Option<BufStream<Stream>>,
}

impl Courier {
    async fn run(mut self, mut queue: UnboundedReceiver<Arc<Parcel>>, queued: Arc<AtomicUsize>) {
        let mut parcels = Vec::new();
        while queue.recv_many(&mut parcels, MAX_IN_FLIGHT).await > 0 {
            let mut cause = anyhow!("it does not answer");
            let insist = async {
                while let Err(error) = self.deliver(&parcels).await {
                    cause = error;
                    sleep(RETRY_PAUSE).await;
                }
            };
            if timeout(PATIENCE, insist).await.is_err() {
                tracing::warn!(
                    "the node at {} has missed published messages: {cause}",
                    self.address
                );
            }
            let sent = parcels.drain(..).map(|parcel| parcel.requests.len()).sum();
            queued.fetch_sub(sent, Ordering::Relaxed);
        }
    }

    async fn deliver(&mut self, parcels: &[Arc<Parcel>]) -> Result<()> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.connect().await?,
        };
        for parcel in parcels {
            stream.write_all(&parcel.requests).await?;
        }
        confirm(&mut stream, parcels.iter().map(|parcel| parcel.count).sum()).await?;
        self.stream = Some(stream);
        Ok(())
    }

    async fn connect(&self) -> Result<BufStream<Stream>> {
        let stream = self.dialer.dial(&self.address, PATIENCE).await?;
        let (mut stream, mut hello) = (BufStream::new(stream), Vec::new());
        encode_request(
            &mut hello,
            &["REPLCONF", Credentials::OPTION, &self.credentials.to_string()],
        );
        stream.write_all(&hello).await?;
        confirm(&mut stream, 1).await.map(|()| stream)
    }
}

/// Waits until `count` requests have been accepted.
async fn confirm(stream: &mut BufStream<Stream>, count: usize) -> Result<()> {
    stream.flush().await?;
    let mut reply = String::new();
    for _ in 0..count {
        reply.clear();
        let len = (&mut *stream).take(MAX_REPLY).read_line(&mut reply).await?;
        ensure!(len > 0, "it closed the connection");
        ensure!(reply == "+OK\r\n", "it answered {:?}", reply.trim_end());
    }
    Ok(())
}
