//! How both ends of a connection show that they have the cluster's secret, without sending it.
//!
//! ```text
//! caller: SKERRY.MEMBER <its nonce>
//! server: +<its nonce>
//! caller: SKERRY.MEMBER <HMAC-SHA256 of "caller" and both nonces>
//! server: +<HMAC-SHA256 of "server" and both nonces>
//! ```
//!
//! Each value is 32 bytes, in hexadecimal. The caller goes first, so a stranger who merely connects
//! gets nothing to test guesses against. A proof is good for one connection. It says who opened
//! that, and it takes TLS to keep someone on the path from reading or altering what follows.

use std::io::{self, ErrorKind};

use ring::hmac;
use tokio::io::AsyncReadExt;

use super::secret::{Secret, random};
use crate::stream::{Stream, send};

type Token = [u8; 32];

/// A request is always these bytes, a token and a line end.
const REQUEST_START: &[u8] = b"*2\r\n$13\r\nSKERRY.MEMBER\r\n$64\r\n";
const REQUEST_LEN: usize = REQUEST_START.len() + 64 + 2;
const LONGEST_REPLY: usize = 512;
const WRONG: &[u8] = b"-WRONGPASS that is not this cluster's secret\r\n";
/// The first byte of a TLS alert.
const TLS_ALERT: u8 = 21;

/// The caller's part.
pub(super) async fn offer(stream: &mut Stream, secret: &Secret) -> io::Result<()> {
    let own = random();
    let nonces = [own, ask(stream, &own).await?];
    let answer = ask(stream, sign(secret, b"caller", nonces).as_ref()).await?;
    verify(secret, b"server", nonces, &answer).ok_or_else(mismatch)
}

/// Reads for as long as `input` may be the first request of a proof. Safe to cancel.
pub(super) async fn is_offered(stream: &mut Stream, input: &mut Vec<u8>) -> io::Result<bool> {
    while input.iter().zip(REQUEST_START).all(|(got, wanted)| got == wanted) {
        if input.len() >= REQUEST_LEN {
            return Ok(true);
        }
        // Room for all that a client has sent, so that its first batch stays whole.
        input.reserve(16 << 10);
        if stream.read_buf(input).await? == 0 {
            break;
        }
    }
    Ok(false)
}

/// The server's part, once `first` has been found to be an offer.
pub(super) async fn examine(stream: &mut Stream, secret: &Secret, first: &[u8]) -> io::Result<()> {
    let token_in = |request: &[u8]| token(request.strip_prefix(REQUEST_START)?);
    let malformed = || io::Error::new(ErrorKind::InvalidData, "its proof is malformed");
    let nonces = [token_in(first).ok_or_else(malformed)?, random()];
    answer(stream, &nonces[1]).await?;
    let mut second = [0; REQUEST_LEN];
    stream.read_exact(&mut second).await?;
    if token_in(&second).and_then(|proof| verify(secret, b"caller", nonces, &proof)).is_none() {
        send(stream, WRONG).await?;
        return Err(mismatch());
    }
    answer(stream, sign(secret, b"server", nonces).as_ref()).await
}

fn sign(secret: &Secret, party: &[u8], nonces: [Token; 2]) -> hmac::Tag {
    hmac::sign(&secret.0, &[party, nonces.as_flattened()].concat())
}

/// Takes the same time wherever the proof differs.
fn verify(secret: &Secret, party: &[u8], nonces: [Token; 2], proof: &Token) -> Option<()> {
    hmac::verify(&secret.0, &[party, nonces.as_flattened()].concat(), proof).ok()
}

async fn ask(stream: &mut Stream, value: &[u8]) -> io::Result<Token> {
    send(stream, &[REQUEST_START, hex::encode(value).as_bytes(), b"\r\n"].concat()).await?;
    // A gRPC server speaks unasked once it is convinced, so nothing past the reply may be read.
    let mut reply = vec![stream.read_u8().await.map_err(explain_end)?];
    match reply[0] {
        b'+' => {
            let mut line = [0; 64 + 2];
            stream.read_exact(&mut line).await.map_err(explain_end)?;
            token(&line).ok_or_else(|| io::Error::other("it is not a member of a cluster"))
        }
        TLS_ALERT => Err(io::Error::other("it speaks only TLS")),
        _ => {
            while !reply.ends_with(b"\n") && reply.len() < LONGEST_REPLY {
                reply.push(stream.read_u8().await.map_err(explain_end)?);
            }
            let other = format!("it answered \"{}\"", reply.trim_ascii().escape_ascii());
            Err(if reply == WRONG { mismatch() } else { io::Error::other(other) })
        }
    }
}

async fn answer(stream: &mut Stream, value: &[u8]) -> io::Result<()> {
    send(stream, format!("+{}\r\n", hex::encode(value)).as_bytes()).await
}

fn token(line: &[u8]) -> Option<Token> {
    hex::decode(line.strip_suffix(b"\r\n")?).ok()?.try_into().ok()
}

#[derive(Debug, thiserror::Error)]
#[error("it has another cluster secret")]
struct Mismatch;

fn mismatch() -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, Mismatch)
}

/// Whether a dial has failed because the two ends have different secrets.
pub(crate) fn is_wrong_secret(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Mismatch>())
}

fn explain_end(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it closed the connection"),
        _ => error,
    }
}
