//! Finds where a reply ends, without decoding it.

use crate::number::parse_integer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server's reply is not valid RESP")]
pub struct MalformedReply;

/// Remembers how far an incomplete reply has been read, so that each byte is looked at once.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    scanned: usize,
    /// Items that the aggregates opened so far still lack, besides the one at `scanned`.
    owed: u64,
}

impl ReplyScanner {
    /// The length of the reply at the start of `input`, once all of it is there. After `None`,
    /// call again with the same bytes and more.
    #[inline]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, MalformedReply> {
        loop {
            let Some(item) = Item::read(&input[self.scanned..])? else { return Ok(None) };
            self.scanned += item.len;
            self.owed = self.owed.checked_add(item.followers).ok_or(MalformedReply)?;
            if self.owed == 0 {
                return Ok(Some(std::mem::take(&mut self.scanned)));
            }
            self.owed -= 1;
        }
    }
}

/// A scalar, or the header of an aggregate.
pub struct Item<'a> {
    pub kind: u8,
    /// A string's bytes or a line's text. `None` for a null.
    pub content: Option<&'a [u8]>,
    /// The number of items that complete this one.
    pub followers: u64,
    pub len: usize,
}

impl Item<'_> {
    /// The item at the start of `input`, once all of it is there.
    #[inline(always)]
    pub fn read(input: &[u8]) -> Result<Option<Item<'_>>, MalformedReply> {
        // Lines are short, so a plain search beats a vectorised one.
        let Some(newline) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let [kind, line @ .., b'\r'] = &input[..newline] else { return Err(MalformedReply) };
        let mut item = Item { kind: *kind, content: Some(line), followers: 0, len: newline + 1 };
        let count =
            || parse_integer(line).and_then(|n| u64::try_from(n).ok()).ok_or(MalformedReply);
        match kind {
            b'+' | b'-' | b':' | b',' | b'#' | b'(' => {}
            b'_' => item.content = None,
            b'$' | b'*' if line == b"-1" => item.content = None,
            b'$' | b'=' | b'!' => {
                let end = item.len + count()? as usize;
                match input.get(end..end + 2) {
                    Some(b"\r\n") => item.content = Some(&input[item.len..end]),
                    Some(_) => return Err(MalformedReply),
                    None => return Ok(None),
                }
                item.len = end + 2;
            }
            b'*' | b'~' | b'>' => item.followers = count()?,
            b'%' => item.followers = 2 * count()?,
            // Attributes come before the item that they describe.
            b'|' => item.followers = 2 * count()? + 1,
            _ => return Err(MalformedReply),
        }
        Ok(Some(item))
    }
}

/// The complete replies at the start of `input`, undecoded.
pub fn replies(mut input: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        let len = ReplyScanner::default().scan(input).ok()??;
        input.split_off(..len)
    })
}

/// The replies that make up an aggregate, undecoded. Any other reply has none.
pub fn elements(reply: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    replies(Item::read(reply).ok().flatten().map_or(&[], |header| &reply[header.len..]))
}

/// The bytes of a string, or the digits of a number.
pub fn content(reply: &[u8]) -> Option<&[u8]> {
    Item::read(reply).ok()??.content
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_with_its_last_byte_and_no_sooner() {
        for reply in [
            "+OK\r\n",
            "$-1\r\n",
            "*-1\r\n",
            "*0\r\n",
            "$4\r\n\r\n\r\n\r\n",
            "*2\r\n*1\r\n:1\r\n%1\r\n+a\r\n~2\r\n_\r\n,1.5\r\n",
            "|1\r\n+a\r\n+b\r\n=5\r\ntxt:x\r\n",
        ] {
            let input = format!("{reply}+next\r\n").into_bytes();
            let mut scanner = ReplyScanner::default();
            for arrived in 0..reply.len() {
                assert_eq!(scanner.scan(&input[..arrived]), Ok(None), "{reply:?}");
            }
            assert_eq!(scanner.scan(&input), Ok(Some(reply.len())), "{reply:?}");
            assert_eq!(scanner.scan(&input[reply.len()..]), Ok(Some(7)));
        }
    }

    #[test]
    fn what_is_not_resp_is_refused() {
        for input in ["HTTP/1.1 400\r\n", "$x\r\n", "*-2\r\n", "$1\r\nabc", "\n", "+OK\n"] {
            assert_eq!(ReplyScanner::default().scan(input.as_bytes()), Err(MalformedReply));
        }
    }
}
