//! A connection's output, written in the protocol version that it asked for.

use super::{put_bulk, put_header, put_line};
use crate::number::Double;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// Replies, appended one after another. Each RESP3 type falls back to its RESP2 form by itself.
#[derive(Debug, Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub protocol: Protocol,
}

impl Reply {
    pub fn new(protocol: Protocol) -> Reply {
        Reply { bytes: Vec::new(), protocol }
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.single_line(b'+', text.as_ref());
    }

    /// An error. Its first word is its code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.single_line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        match usize::try_from(number) {
            Ok(count) => self.count(count),
            Err(_) => {
                put_line(&mut self.bytes, b':', itoa::Buffer::new().format(number).as_bytes())
            }
        }
    }

    /// An integer that counts something.
    #[inline]
    pub fn count(&mut self, count: usize) {
        put_header(&mut self.bytes, b':', count);
    }

    /// The integer 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, set: bool) {
        self.count(set.into());
    }

    /// A RESP3 boolean.
    pub fn boolean(&mut self, value: bool) {
        if self.is_resp3() {
            put_line(&mut self.bytes, b'#', if value { b"t" } else { b"f" });
        } else {
            self.flag(value);
        }
    }

    #[inline(always)]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        put_bulk(&mut self.bytes, bytes.as_ref());
    }

    /// A number sent as a string.
    pub fn bulk_integer(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number));
    }

    #[inline(always)]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    #[inline]
    pub fn double(&mut self, number: f64) {
        let text = Double::new(number);
        if self.is_resp3() {
            put_line(&mut self.bytes, b',', text.as_ref());
        } else {
            self.bulk(text);
        }
    }

    /// Text meant to be shown as it is, such as the reply to `INFO`.
    pub fn text(&mut self, text: &str) {
        self.verbatim(*b"txt", text.as_bytes());
    }

    /// The same, in a format that three letters name.
    pub fn verbatim(&mut self, format: [u8; 3], text: &[u8]) {
        if self.is_resp3() {
            put_header(&mut self.bytes, b'=', text.len() + 4);
            self.bytes.extend([&format[..], b":", text, b"\r\n"].into_iter().flatten());
        } else {
            self.bulk(text);
        }
    }

    /// An integer of any size.
    pub fn big_number(&mut self, digits: &[u8]) {
        if self.is_resp3() {
            self.single_line(b'(', digits);
        } else {
            self.bulk(on_one_line(digits).collect::<Vec<_>>());
        }
    }

    /// A missing string.
    #[inline]
    pub fn null(&mut self) {
        self.bytes.extend_from_slice(if self.is_resp3() { b"_\r\n" } else { b"$-1\r\n" });
    }

    /// A missing array.
    pub fn null_array(&mut self) {
        self.bytes.extend_from_slice(if self.is_resp3() { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        put_header(&mut self.bytes, b'*', len);
    }

    #[inline]
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() {
            put_header(&mut self.bytes, b'%', pairs)
        } else {
            self.array(2 * pairs)
        }
    }

    #[inline]
    pub fn set(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'~' } else { b'*' };
        put_header(&mut self.bytes, kind, len);
    }

    /// A message that answers no request.
    pub fn push(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'>' } else { b'*' };
        put_header(&mut self.bytes, kind, len);
    }

    /// An array of strings.
    pub fn bulks(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// A key of a map; its value follows, as in `reply.field("port").integer(port)`.
    pub fn field(&mut self, name: &str) -> &mut Reply {
        self.bulk(name);
        self
    }

    /// An aggregate whose length is known only afterwards. `items` writes them and returns the
    /// length that `header` (such as [`Reply::array`]) is given.
    pub fn counted(
        &mut self,
        header: fn(&mut Reply, usize),
        items: impl FnOnce(&mut Reply) -> usize,
    ) {
        let start = self.bytes.len();
        let len = items(self);
        self.insert_header(start, header, len);
    }

    /// Makes an aggregate of all that has been written since `start`.
    pub fn insert_header(&mut self, start: usize, header: fn(&mut Reply, usize), len: usize) {
        let items_end = self.bytes.len();
        header(self, len);
        let header_len = self.bytes.len() - items_end;
        self.bytes[start..].rotate_right(header_len);
    }

    fn single_line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend(on_one_line(text));
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// A line often quotes a client's input, which must not be able to end it early.
fn on_one_line(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(protocol: Protocol, write: impl Fn(&mut Reply)) -> String {
        let mut reply = Reply::new(protocol);
        write(&mut reply);
        String::from_utf8(reply.bytes).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn resp3_types_fall_back_in_resp2() {
        let write = |reply: &mut Reply| {
            reply.map(1);
            reply.set(0);
            reply.null();
            reply.null_array();
            reply.double(1.5);
            reply.boolean(true);
            reply.text("hi");
        };
        assert_eq!(written(Protocol::Resp2, write), "*2 *0 $-1 *-1 $3 1.5 :1 $2 hi ");
        assert_eq!(written(Protocol::Resp3, write), "%1 ~0 _ _ ,1.5 #t =6 txt:hi ");
    }

    #[test]
    fn integers_of_every_width_are_written() {
        for number in [0, 9, 10, 99, 100, -1, i64::MIN, i64::MAX] {
            assert_eq!(written(Protocol::Resp2, |r| r.integer(number)), format!(":{number} "));
        }
    }

    #[test]
    fn an_error_stays_on_one_line() {
        let mut reply = Reply::default();
        reply.error("ERR a\r\n+OK");
        assert_eq!(reply.bytes, b"-ERR a  +OK\r\n");
    }

    #[test]
    fn a_late_length_goes_before_its_items() {
        let write = |reply: &mut Reply| {
            reply.ok();
            reply.counted(Reply::array, |reply| (0..2).map(|n| reply.count(n)).count());
        };
        assert_eq!(written(Protocol::Resp2, write), "+OK *2 :0 :1 ");
    }
}
