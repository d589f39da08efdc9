//! Entry ids as text.

use arrayvec::ArrayVec;
use skerry_protocol::CommandError;
use skerry_store::stream::StreamId;

use crate::Outcome;

const INVALID: CommandError =
    CommandError::new("ERR Invalid stream ID specified as stream command argument");
/// However many leading zeros it has.
const MAX_LEN: usize = 127;

#[inline]
pub(super) fn text(id: StreamId) -> ArrayVec<u8, 41> {
    let (mut text, mut digits) = (ArrayVec::new(), itoa::Buffer::new());
    let fits = "two numbers of 20 digits fit";
    text.try_extend_from_slice(digits.format(id.ms).as_bytes()).expect(fits);
    text.push(b'-');
    text.try_extend_from_slice(digits.format(id.seq).as_bytes()).expect(fits);
    text
}

/// `ms-seq`, or `ms` for the first id of that millisecond.
#[inline]
pub(super) fn parse(arg: &[u8]) -> Outcome<StreamId> {
    parse_or(arg, 0)
}

/// The same, or `-` or `+` for the least and the greatest id.
pub(super) fn parse_with_extremes(arg: &[u8]) -> Outcome<StreamId> {
    extreme(arg).map_or_else(|| parse(arg), Ok)
}

/// The ids among `args`, once all are known to be valid.
#[inline]
pub(super) fn parse_all<'a>(
    mut args: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Outcome<impl Iterator<Item = StreamId>> {
    // One id is the usual case, and needs no allocation.
    let first = args.next().map(parse).transpose()?;
    Ok(first.into_iter().chain(args.map(parse).collect::<Outcome<Vec<_>>>()?))
}

/// The first id of an interval. `(` excludes the one that follows it.
#[inline]
pub(super) fn parse_start(arg: &[u8]) -> Outcome<StreamId> {
    match arg.strip_prefix(b"(") {
        Some(id) => parse(id)?.next().ok_or("ERR invalid start ID for the interval".into()),
        None => parse_with_extremes(arg),
    }
}

/// The last id of an interval. `ms` is the last id of that millisecond.
#[inline]
pub(super) fn parse_end(arg: &[u8]) -> Outcome<StreamId> {
    match arg.strip_prefix(b"(") {
        Some(id) => {
            parse_or(id, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval".into())
        }
        None => extreme(arg).map_or_else(|| parse_or(arg, u64::MAX), Ok),
    }
}

/// The id that `XADD` is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewId {
    /// `*`
    Any,
    /// `ms-*`
    Within(u64),
    Exactly(StreamId),
}

impl NewId {
    #[inline]
    pub(super) fn parse(arg: &[u8]) -> Outcome<NewId> {
        match arg {
            b"*" => Ok(NewId::Any),
            [ms @ .., b'-', b'*'] if arg.len() <= MAX_LEN => number(ms).map(NewId::Within),
            _ => parse(arg).map(NewId::Exactly),
        }
    }

    /// The id to give the entry that follows `last`.
    #[inline]
    pub(super) fn after(self, last: StreamId, now_ms: u64) -> Outcome<StreamId> {
        let next = last
            .next()
            .ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
        match self {
            NewId::Any => Ok(next.max(StreamId { ms: now_ms, seq: 0 })),
            NewId::Within(ms) if ms >= next.ms => Ok(next.max(StreamId { ms, seq: 0 })),
            NewId::Exactly(id) if id >= next => Ok(id),
            _ => Err(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item"
                    .into(),
            ),
        }
    }
}

fn extreme(arg: &[u8]) -> Option<StreamId> {
    match arg {
        b"-" => Some(StreamId::ZERO),
        b"+" => Some(StreamId::MAX),
        _ => None,
    }
}

#[inline]
fn parse_or(arg: &[u8], default_seq: u64) -> Outcome<StreamId> {
    if arg.len() > MAX_LEN {
        return Err(INVALID);
    }
    Ok(match arg.iter().position(|&byte| byte == b'-') {
        Some(dash) => StreamId { ms: number(&arg[..dash])?, seq: number(&arg[dash + 1..])? },
        None => StreamId { ms: number(arg)?, seq: default_seq },
    })
}

/// Unlike other integers, the parts of an id may begin with spaces, a plus sign or zeros.
#[inline]
fn number(text: &[u8]) -> Outcome<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID)
}
