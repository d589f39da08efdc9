//! Closing a client's connection so that its last replies arrive.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::stream::Stream;

/// How long a closing connection waits for the client to close its own end.
const LINGER: Duration = Duration::from_secs(1);

/// Closing with input unread resets a connection, which can destroy the last replies on their way.
pub async fn hang_up(mut stream: Stream) -> io::Result<()> {
    timeout(LINGER, stream.shutdown()).await??;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(())
}
