//! Arguments as numbers and keywords, with Redis's errors.

use std::ops::Range;

use arrayvec::ArrayVec;
use skerry_protocol::CommandError;
use skerry_protocol::number::{parse_double, parse_integer};
use skerry_store::Time;

#[inline]
pub fn integer(arg: &[u8]) -> Result<i64, CommandError> {
    parse_integer(arg).ok_or(CommandError::NOT_AN_INTEGER)
}

/// An argument in lower case, to match against literals. One too long to be a keyword is empty.
#[inline]
pub fn keyword(arg: &[u8]) -> ArrayVec<u8, 24> {
    let mut word = ArrayVec::try_from(arg).unwrap_or_default();
    word.make_ascii_lowercase();
    word
}

/// Whether it is the one option of the commands that flush something.
pub(crate) fn is_flush_mode(arg: &[u8]) -> bool {
    matches!(&*keyword(arg), b"sync" | b"async")
}

/// The value that an option must be followed by.
#[inline]
pub fn operand<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Result<&'a [u8], CommandError> {
    args.next().ok_or(CommandError::SYNTAX)
}

/// An integer that may not be negative.
#[inline]
pub fn count(arg: &[u8]) -> Result<usize, CommandError> {
    let count = parse_integer(arg).and_then(|count| usize::try_from(count).ok());
    count.ok_or(CommandError::new("ERR value is out of range, must be positive"))
}

#[inline]
pub fn double(arg: &[u8]) -> Result<f64, CommandError> {
    parse_double(arg).ok_or(CommandError::NOT_A_FLOAT)
}

/// When a wait of this many seconds ends. Zero means never.
pub(crate) fn timeout_seconds(arg: &[u8], now: Time) -> Result<Time, CommandError> {
    let seconds = parse_double(arg).ok_or("ERR timeout is not a float or out of range")?;
    wait_end((seconds * 1000.0).ceil() as i64, now)
}

/// When a wait of this many milliseconds ends. Zero means never.
pub fn timeout_millis(arg: &[u8], now: Time) -> Result<Time, CommandError> {
    wait_end(parse_integer(arg).ok_or("ERR timeout is not an integer or out of range")?, now)
}

fn wait_end(millis: i64, now: Time) -> Result<Time, CommandError> {
    match millis {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(Time::NEVER),
        _ => now.0.checked_add(millis).map(Time).ok_or("ERR timeout is out of range".into()),
    }
}

/// The indexes from `start` to `stop` of a sequence, both included. Negative ones count from its
/// end.
#[inline]
pub(crate) fn index_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_start = |index: i64| if index < 0 { index.saturating_add(len as i64) } else { index };
    let end = from_start(stop).saturating_add(1).clamp(0, len as i64) as usize;
    end.min(from_start(start).max(0) as usize)..end
}
