//! Arguments as numbers and keywords, with Redis's errors.

use arrayvec::ArrayVec;
use skerry_protocol::CommandError;
use skerry_protocol::number::parse_integer;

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

/// The value that an option must be followed by.
#[inline]
pub fn operand<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Result<&'a [u8], CommandError> {
    args.next().ok_or(CommandError::SYNTAX)
}
