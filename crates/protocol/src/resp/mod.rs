//! RESP2 and RESP3, in both directions.
//!
//! A server reads [`Requests`] and writes a [`Reply`]. A client writes with [`encode_request`],
//! finds where each reply ends with a [`ReplyScanner`], and decodes a [`Value`] if it has to.

mod args;
mod inline;
mod reply;
mod requests;
mod scanner;
mod value;

pub use args::{Args, OwnedArgs, encode_request};
pub use inline::split_words;
pub use reply::{Protocol, Reply};
pub use requests::{ProtocolError, RequestLimits, Requests};
pub use scanner::{Item, MalformedReply, ReplyScanner, content, elements, replies};
pub use value::Value;

/// Appends a type byte, a number and a line end: the start of every counted item.
#[inline(always)]
fn put_header(out: &mut Vec<u8>, kind: u8, count: usize) {
    // Nearly all counts are short, and fixed-size appends compile to plain stores.
    if count < 10 {
        out.extend_from_slice(&[kind, b'0' + count as u8, b'\r', b'\n']);
    } else if count < 100 {
        let (tens, ones) = (count as u8 / 10, count as u8 % 10);
        out.extend_from_slice(&[kind, b'0' + tens, b'0' + ones, b'\r', b'\n']);
    } else {
        put_long_header(out, kind, count);
    }
}

fn put_long_header(out: &mut Vec<u8>, kind: u8, count: usize) {
    put_line(out, kind, itoa::Buffer::new().format(count).as_bytes());
}

#[inline]
fn put_line(out: &mut Vec<u8>, kind: u8, text: &[u8]) {
    out.push(kind);
    out.extend_from_slice(text);
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn put_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}
