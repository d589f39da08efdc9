//! A connection's input: bytes go in, and complete requests are read where they lie.
//!
//! Parsing resumes where it stopped, so a request that trickles in is still read once. Memory
//! follows the bytes that have arrived: a declared length or count reserves nothing.

use super::args::{Args, Span, encode_with_spans};
use super::inline::{is_http_request_line, split_words};
use crate::number::parse_integer;

/// The longest inline request, and the longest line that may still turn out to be a length.
const MAX_LINE: usize = 64 * 1024;
/// The least room offered to a read.
const MIN_ROOM: usize = 2 * 1024;
/// The room offered to a sender that keeps filling it.
const MAX_ROOM: usize = 128 * 1024;
/// The most arguments from a client that has yet to sign in.
const MAX_ANONYMOUS_COUNT: i64 = 10;

#[derive(Debug, Default)]
pub struct Requests {
    limits: RequestLimits,
    is_anonymous: bool,
    bytes: Vec<u8>,
    /// Bytes before this belong to requests that have been consumed.
    consumed: usize,
    /// Bytes before this belong to complete requests.
    parsed: usize,
    /// Complete requests; those from `next` on are not yet consumed.
    frames: Vec<Frame>,
    next: usize,
    /// The arguments of `frames`, then those of the request in progress.
    spans: Vec<Span>,
    progress: Option<Progress>,
    /// Inline requests among `frames`, written again as arrays.
    rewritten: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    /// The longest argument.
    pub argument: usize,
    /// The longest request.
    pub request: u32,
}

impl RequestLimits {
    /// For requests that have been accepted once already.
    pub const NONE: RequestLimits =
        RequestLimits { argument: u32::MAX as usize, request: u32::MAX };
    /// For a client that has yet to sign in.
    pub const ANONYMOUS: RequestLimits = RequestLimits { argument: 16 << 10, request: 1 << 20 };
}

impl Default for RequestLimits {
    fn default() -> Self {
        RequestLimits { argument: 512 << 20, request: 1 << 30 }
    }
}

/// Input that is not RESP. Nothing after it can be trusted, so the connection must close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("ERR Protocol error: invalid multibulk length")]
    InvalidCount,
    #[error("ERR Protocol error: invalid bulk length")]
    InvalidLength,
    #[error("ERR Protocol error: unauthenticated multibulk length")]
    AnonymousCount,
    #[error("ERR Protocol error: unauthenticated bulk length")]
    AnonymousLength,
    #[error("ERR Protocol error: too big mbulk count string")]
    EndlessCount,
    #[error("ERR Protocol error: too big bulk count string")]
    EndlessLength,
    #[error("ERR Protocol error: expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("ERR Protocol error: invalid CRLF in request")]
    MissingLineEnd,
    #[error("ERR Protocol error: too big inline request")]
    EndlessInline,
    #[error("ERR Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("ERR Protocol error: this port does not speak HTTP")]
    Http,
    #[error("ERR Protocol error: the request is larger than client-query-buffer-limit")]
    TooLarge,
}

#[derive(Clone, Copy, Debug)]
struct Frame {
    /// Where its array starts: in `rewritten` if it was inline, else in `bytes`.
    start: usize,
    /// Where it ends in `bytes`.
    received_end: usize,
    len: u32,
    first_span: u32,
    arg_count: u32,
    inline: bool,
}

/// How far the array that starts at `parsed` has been read.
#[derive(Clone, Copy, Debug)]
struct Progress {
    len: usize,
    arg_count: u32,
    args_left: u32,
}

impl Requests {
    /// All the requests of a text that a member has put together.
    pub fn of(bytes: Vec<u8>) -> Result<Requests, ProtocolError> {
        let mut requests = Requests { bytes, limits: RequestLimits::NONE, ..Requests::default() };
        requests.parse(usize::MAX).map(|()| requests)
    }

    pub fn set_limits(&mut self, limits: RequestLimits) {
        (self.limits, self.is_anonymous) = (limits, false);
    }

    /// Takes no more than it needs to sign in, until limits are next set.
    pub fn expect_credentials(&mut self) {
        (self.limits, self.is_anonymous) = (RequestLimits::ANONYMOUS, true);
    }

    /// The buffer to append received bytes to, with room to spare. Only append.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        let unconsumed = self.buffered();
        let filled = self.bytes.len() == self.bytes.capacity();
        // Moving no more than was consumed keeps the cost of moving linear.
        if self.frames.is_empty() && self.consumed >= unconsumed {
            self.bytes.drain(..self.consumed);
            self.parsed -= self.consumed;
            self.consumed = 0;
        }
        if self.bytes.capacity() > 4 * MAX_ROOM.max(self.bytes.len()) {
            self.bytes.shrink_to(MAX_ROOM);
        }
        let room = if filled { 2 * self.bytes.capacity() } else { 0 };
        self.bytes.reserve(room.clamp(MIN_ROOM, MAX_ROOM));
        &mut self.bytes
    }

    /// The number of bytes received and not yet consumed.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.bytes.len() - self.consumed
    }

    /// The bytes allocated for input.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Parses until `most` requests are ready or the input runs out.
    ///
    /// Requests that precede an error stay ready, and the next call returns the error again.
    pub fn parse(&mut self, most: usize) -> Result<(), ProtocolError> {
        while self.len() < most {
            let complete = match self.bytes.get(self.parsed) {
                None => false,
                Some(b'*') => self.parse_array()?,
                Some(_) => self.parse_inline()?,
            };
            if !complete {
                break;
            }
        }
        if self.frames.is_empty() {
            // Whatever was parsed was blank.
            self.consumed = self.parsed;
        }
        Ok(())
    }

    /// The number of requests that are ready.
    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len() - self.next
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A ready request. The oldest is at index 0.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Args<'_> {
        let frame = &self.frames[self.next + index];
        let source = if frame.inline { &self.rewritten } else { &self.bytes };
        Args {
            resp: &source[frame.start..][..frame.len as usize],
            spans: &self.spans[frame.first_span as usize..][..frame.arg_count as usize],
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Args<'_>> + DoubleEndedIterator {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The oldest `count` ready requests, exactly as they were received.
    pub fn received(&self, count: usize) -> &[u8] {
        let taken = &self.frames[self.next..][..count];
        &self.bytes[self.consumed..taken.last().map_or(self.consumed, |last| last.received_end)]
    }

    /// Drops the oldest `count` ready requests. Their memory is reused once none is left, so
    /// finish the ready requests before parsing more.
    pub fn consume(&mut self, count: usize) {
        self.consumed += self.received(count).len();
        self.next += count;
        if self.is_empty() {
            let in_progress = self.progress.map_or(0, |p| p.arg_count - p.args_left);
            self.spans.drain(..self.spans.len() - in_progress as usize);
            self.spans.shrink_to(MAX_ROOM.max(2 * self.spans.len()));
            self.frames.clear();
            self.rewritten.clear();
            self.next = 0;
        }
    }

    /// Returns whether the array was complete.
    #[inline]
    fn parse_array(&mut self) -> Result<bool, ProtocolError> {
        use ProtocolError::{
            AnonymousCount, AnonymousLength, EndlessCount, InvalidCount, InvalidLength,
        };

        let input = &self.bytes[self.parsed..];
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None => {
                let Some((count, len)) = header(input, InvalidCount, EndlessCount)? else {
                    return Ok(false);
                };
                if count <= 0 {
                    self.parsed += len;
                    return Ok(true);
                } else if self.is_anonymous && count > MAX_ANONYMOUS_COUNT {
                    return Err(AnonymousCount);
                }
                let arg_count = i32::try_from(count).map_err(|_| InvalidCount)? as u32;
                Progress { len, arg_count, args_left: arg_count }
            }
        };
        while progress.args_left > 0 {
            match bulk(input, progress.len, self.limits) {
                Ok(Some(span)) => {
                    self.spans.push(span);
                    progress.len = span.end as usize + 2;
                    progress.args_left -= 1;
                }
                stopped => {
                    self.progress = Some(progress);
                    return match stopped {
                        Err(InvalidLength) if self.is_anonymous => Err(AnonymousLength),
                        stopped => stopped.map(|_| false),
                    };
                }
            }
        }
        self.frames.push(Frame {
            start: self.parsed,
            received_end: self.parsed + progress.len,
            len: progress.len as u32,
            first_span: self.spans.len() as u32 - progress.arg_count,
            arg_count: progress.arg_count,
            inline: false,
        });
        self.parsed += progress.len;
        Ok(true)
    }

    /// Returns whether the line was complete.
    #[cold]
    fn parse_inline(&mut self) -> Result<bool, ProtocolError> {
        let input = &self.bytes[self.parsed..];
        let Some(line_len) = find_in_line(b'\n', input, ProtocolError::EndlessInline)? else {
            return Ok(false);
        };
        let words = split_words(&input[..line_len]).ok_or(ProtocolError::UnbalancedQuotes)?;
        if is_http_request_line(&words) {
            return Err(ProtocolError::Http);
        }
        self.parsed += line_len + 1;
        if !words.is_empty() {
            let (start, first_span) = (self.rewritten.len(), self.spans.len() as u32);
            encode_with_spans(&mut self.rewritten, &mut self.spans, &words);
            self.frames.push(Frame {
                start,
                received_end: self.parsed,
                len: (self.rewritten.len() - start) as u32,
                first_span,
                arg_count: words.len() as u32,
                inline: true,
            });
        }
        Ok(true)
    }
}

/// Reads the bulk string that starts at `at` in `request`.
#[inline(always)]
fn bulk(request: &[u8], at: usize, limits: RequestLimits) -> Result<Option<Span>, ProtocolError> {
    use ProtocolError::{EndlessLength, ExpectedBulk, InvalidLength, MissingLineEnd, TooLarge};

    let input = &request[at..];
    match input.first() {
        Some(b'$') => {}
        Some(&other) => return Err(ExpectedBulk(other)),
        None => return Ok(None),
    }
    let Some((len, header_len)) = header(input, InvalidLength, EndlessLength)? else {
        return Ok(None);
    };
    let len = usize::try_from(len).ok().filter(|&n| n <= limits.argument).ok_or(InvalidLength)?;
    let (start, end) = (at + header_len, at + header_len + len);
    if end + 2 > limits.request as usize {
        return Err(TooLarge);
    }
    match request.get(end..end + 2) {
        Some(b"\r\n") => Ok(Some(Span { start: start as u32, end: end as u32 })),
        Some(_) => Err(MissingLineEnd),
        None => Ok(None),
    }
}

/// Reads a type byte, a number and a line end. Returns the number and the length of the line.
#[inline(always)]
fn header(
    input: &[u8],
    invalid: ProtocolError,
    endless: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    match *input {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((i64::from(ones - b'0'), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((i64::from((tens - b'0') * 10 + (ones - b'0')), 5)))
        }
        _ => long_header(input, invalid, endless),
    }
}

fn long_header(
    input: &[u8],
    invalid: ProtocolError,
    endless: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let Some(end) = find_in_line(b'\r', input, endless)? else { return Ok(None) };
    match (input.get(end + 1), parse_integer(&input[1..end])) {
        (None, _) => Ok(None),
        (Some(b'\n'), Some(number)) => Ok(Some((number, end + 2))),
        _ => Err(invalid),
    }
}

fn find_in_line(
    byte: u8,
    input: &[u8],
    endless: ProtocolError,
) -> Result<Option<usize>, ProtocolError> {
    match memchr::memchr(byte, &input[..input.len().min(MAX_LINE)]) {
        None if input.len() >= MAX_LINE => Err(endless),
        found => Ok(found),
    }
}

#[cfg(test)]
mod tests;
