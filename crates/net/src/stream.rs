//! A connection that is plain or TLS.
//!
//! The plain one pays a branch for each call. The other differs from a socket in two ways. What is
//! written may stay behind until it is flushed, and there may be input when the socket has none.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::{ClientConnection, StreamOwned};
use skerry_protocol::resp::ReplyScanner;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

const MAX_REPLIES: usize = 64 << 20;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Evaluates `$call` with `$it` as the pinned stream of either kind.
macro_rules! either {
    ($stream:expr, $it:ident => $call:expr) => {
        match $stream.get_mut() {
            Stream::Plain(plain) => {
                let $it = Pin::new(plain);
                $call
            }
            Stream::Tls(tls) => out_of_line(|| {
                let $it = Pin::new(&mut **tls);
                $call
            }),
        }
    };
}

/// Keeps the code for TLS out of the loops that serve plain connections.
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Stream {
    /// For its addresses and options. It must not be read or written.
    pub fn socket(&self) -> &TcpStream {
        match self {
            Stream::Plain(socket) => socket,
            Stream::Tls(tls) => tls.get_ref().0,
        }
    }

    /// Ready when a read may have something to tell. It takes no buffer.
    #[inline]
    pub fn poll_read_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Stream::Plain(socket) => socket.poll_read_ready(cx),
            Stream::Tls(tls) => out_of_line(|| poll_plaintext(tls, cx).map_ok(drop)),
        }
    }

    /// Takes a connection that this process has dialled out of the runtime's hands.
    pub fn into_blocking(self) -> io::Result<BlockingStream> {
        let stream = match self {
            Stream::Plain(socket) => BlockingStream::Plain(socket.into_std()?),
            Stream::Tls(tls) => {
                let TlsStream::Client(tls) = *tls else {
                    return Err(ErrorKind::Unsupported.into());
                };
                let (socket, session) = tls.into_inner();
                BlockingStream::Tls(Box::new(StreamOwned::new(session, socket.into_std()?)))
            }
        };
        stream.socket().set_nonblocking(false).map(|()| stream)
    }
}

/// Writes all of `bytes`, and leaves none of them behind in a buffer.
#[inline]
pub async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

/// Sends requests, and returns the `count` replies to them, end to end. The peer must say no more.
pub async fn exchange(stream: &mut Stream, requests: &[u8], count: usize) -> io::Result<Vec<u8>> {
    send(stream, requests).await?;
    let (mut replies, mut scanner, mut end) = (Vec::new(), ReplyScanner::default(), 0);
    for _ in 0..count {
        end += loop {
            if let Some(len) = scanner.scan(&replies[end..]).map_err(io::Error::other)? {
                break len;
            } else if replies.len() >= MAX_REPLIES {
                let why = format!("the reply is longer than {MAX_REPLIES} bytes");
                return Err(io::Error::other(why));
            } else if stream.read_buf(&mut replies).await? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
            }
        };
    }
    Ok(replies)
}

fn poll_plaintext<'a>(
    tls: &'a mut TlsStream<TcpStream>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<&'a [u8]>> {
    Pin::new(tls).poll_fill_buf(cx).map(allow_abrupt_end)
}

/// Most peers close without TLS's farewell. That hides nothing, since every message has a length.
fn allow_abrupt_end<T: Default>(read: io::Result<T>) -> io::Result<T> {
    match read {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(T::default()),
        read => read,
    }
}

/// Takes every record that has arrived, so that a pipeline is as large a batch as in the clear.
#[inline(never)]
fn poll_records(
    tls: &mut TlsStream<TcpStream>,
    cx: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    let room = buffer.remaining();
    while buffer.remaining() > 0 {
        match poll_plaintext(tls, cx) {
            Poll::Ready(Ok(text)) if !text.is_empty() => {
                let len = text.len().min(buffer.remaining());
                buffer.put_slice(&text[..len]);
                Pin::new(&mut *tls).consume(len);
            }
            nothing if buffer.remaining() == room => return nothing.map_ok(drop),
            _ => break,
        }
    }
    Poll::Ready(Ok(()))
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Stream::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            Stream::Tls(tls) => poll_records(tls, cx, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self, it => it.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self, it => it.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, it => it.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, it => it.poll_shutdown(cx))
    }
}

/// A [`Stream`] for a thread that has no runtime.
pub enum BlockingStream {
    Plain(net::TcpStream),
    Tls(Box<StreamOwned<ClientConnection, net::TcpStream>>),
}

impl BlockingStream {
    /// For its addresses and options. It must not be read or written.
    pub fn socket(&self) -> &net::TcpStream {
        match self {
            BlockingStream::Plain(socket) => socket,
            BlockingStream::Tls(tls) => &tls.sock,
        }
    }

    /// Writes all of `bytes`, and leaves none of them behind in a buffer.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)?;
        self.flush()
    }
}

impl Read for BlockingStream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            BlockingStream::Plain(socket) => socket.read(buffer),
            BlockingStream::Tls(tls) => allow_abrupt_end(tls.read(buffer)),
        }
    }
}

impl Write for BlockingStream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            BlockingStream::Plain(socket) => socket.write(bytes),
            BlockingStream::Tls(tls) => tls.write(bytes),
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<()> {
        match self {
            BlockingStream::Plain(_) => Ok(()),
            BlockingStream::Tls(tls) => tls.flush(),
        }
    }
}
