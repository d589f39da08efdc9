//! What lists and sorted sets share: popping from the first of several keys, or waiting for one.

use std::ops::Range;

use skerry_protocol::CommandError;
use skerry_protocol::number::parse_integer;
use skerry_store::{Found, Key, Kind, Time};

use crate::blocking::Wait;
use crate::parse::{keyword, operand, timeout_seconds};
use crate::{Context, Outcome, Request};

/// A request to pop from several keys. `E` names the ends of a collection.
pub(super) struct Pop<E> {
    pub(super) end: E,
    /// The most elements to take. `None` for a command that takes one, and does not nest it in its
    /// reply.
    pub(super) count: Option<usize>,
    keys: Range<usize>,
    /// `None` for a command that never waits.
    deadline: Option<Time>,
}

/// The keyword for each end, in lower case.
pub(super) type Ends<E> = [(&'static str, E); 2];

impl<E: Copy> Pop<E> {
    /// `key [key ...] timeout`
    pub(super) fn blocking(req: &Request<'_>, end: E, now: Time) -> Outcome<Pop<E>> {
        let timeout_at = req.len() - 1;
        let deadline = Some(timeout_seconds(&req[timeout_at], now)?);
        Ok(Pop { end, count: None, keys: 1..timeout_at, deadline })
    }

    /// `numkeys key [key ...] END [COUNT count]`
    pub(super) fn multiple(req: &Request<'_>, ends: Ends<E>) -> Outcome<Pop<E>> {
        Pop::counted(req, 1, ends)
    }

    /// `timeout numkeys key [key ...] END [COUNT count]`
    pub(super) fn blocking_multiple(
        req: &Request<'_>,
        ends: Ends<E>,
        now: Time,
    ) -> Outcome<Pop<E>> {
        let pop = Pop::counted(req, 2, ends)?;
        Ok(Pop { deadline: Some(timeout_seconds(&req[1], now)?), ..pop })
    }

    fn counted(req: &Request<'_>, count_at: usize, ends: Ends<E>) -> Outcome<Pop<E>> {
        let key_count = positive(&req[count_at]).ok_or("ERR numkeys should be greater than 0")?;
        let keys = count_at + 1..key_count.saturating_add(count_at + 1);
        let mut options = req.from(keys.end);
        let (end, mut count) = (end(operand(&mut options)?, ends)?, None);
        while let Some(option) = options.next() {
            if count.is_some() || &keyword(option)[..] != b"count" {
                return Err(CommandError::SYNTAX);
            }
            let given = positive(operand(&mut options)?);
            count = Some(given.ok_or("ERR count should be greater than 0")?);
        }
        Ok(Pop { end, count: count.or(Some(1)), keys, deadline: None })
    }

    /// The first of the keys that exists. If none does the request has been dealt with: the client
    /// is blocked, or has its null reply.
    pub(super) fn source<'a>(
        &self,
        cx: &mut Context<'_>,
        req: &Request<'a>,
        kind: Kind,
    ) -> Outcome<Option<(Key<'a>, Found<'a>)>> {
        for key in self.keys.clone().map(|index| req.key(index)) {
            if let Some(found) = cx.db.find_as(key, kind)? {
                return Ok(Some((key, found)));
            }
        }
        match self.deadline.filter(|_| cx.may_block()) {
            Some(deadline) => {
                let keys = self.keys.clone().map(|index| req.at(index));
                cx.block(Wait { keys, kind, minds_removal: false, deadline, request: req.args });
            }
            None => cx.reply.null_array(),
        }
        Ok(None)
    }
}

/// The end that an argument names.
pub(super) fn end<E>(arg: &[u8], ends: Ends<E>) -> Outcome<E> {
    let named = ends.into_iter().find(|(name, _)| arg.eq_ignore_ascii_case(name.as_bytes()));
    named.map(|(_, end)| end).ok_or(CommandError::SYNTAX)
}

fn positive(arg: &[u8]) -> Option<usize> {
    usize::try_from(parse_integer(arg)?).ok().filter(|&number| number > 0)
}
