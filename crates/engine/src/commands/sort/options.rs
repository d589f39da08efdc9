//! What a `SORT` asks for.

use std::ops::Range;

use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, Slot};

use super::pattern::Pattern;
use crate::Outcome;
use crate::parse::{integer, keyword, operand};

pub(super) struct Options<'a> {
    /// `None` leaves the elements in the order that they have.
    pub(super) by: Option<Pattern<'a>>,
    /// What to give for each element. Never empty.
    pub(super) get: Vec<Pattern<'a>>,
    pub(super) is_alphabetic: bool,
    pub(super) is_descending: bool,
    pub(super) destination: Option<&'a [u8]>,
    offset: usize,
    count: usize,
}

impl<'a> Options<'a> {
    /// On a sharded node, patterns must keep to `slot`.
    pub(super) fn parse(
        args: Args<'a>,
        may_store: bool,
        slot: Option<Slot>,
        may_read_any_key: bool,
    ) -> Outcome<Options<'a>> {
        let confined = |pattern: Pattern<'a>, option: &str| match slot {
            Some(slot) if !pattern.stays_in(slot) => Err(CommandError::from(format!(
                "ERR {option} option of SORT denied in Cluster mode when keys formed by the \
                 pattern may be in different slots."
            ))),
            _ if !may_read_any_key && matches!(pattern, Pattern::Key { .. }) => Err(format!(
                "ERR {option} option of SORT denied due to insufficient ACL permissions."
            )
            .into()),
            _ => Ok(pattern),
        };
        let mut options = Options {
            by: Some(Pattern::Element),
            get: Vec::new(),
            is_alphabetic: false,
            is_descending: false,
            destination: None,
            offset: 0,
            count: usize::MAX,
        };
        let mut args = args.from(2);
        while let Some(option) = args.next() {
            match &keyword(option)[..] {
                b"asc" => options.is_descending = false,
                b"desc" => options.is_descending = true,
                b"alpha" => options.is_alphabetic = true,
                b"limit" => {
                    let (offset, count) = (operand(&mut args)?, operand(&mut args)?);
                    options.offset = integer(offset)?.try_into().unwrap_or(0);
                    options.count = integer(count)?.try_into().unwrap_or(usize::MAX);
                }
                b"store" if may_store => options.destination = Some(operand(&mut args)?),
                // One `BY` without a `*` turns sorting off, whatever others say.
                b"by" => match Pattern::new(operand(&mut args)?) {
                    key @ Pattern::Key { .. } => {
                        options.by = options.by.and(Some(confined(key, "BY")?));
                    }
                    _ => options.by = None,
                },
                b"get" => options.get.push(confined(Pattern::new(operand(&mut args)?), "GET")?),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if options.get.is_empty() {
            options.get.push(Pattern::Element);
        }
        Ok(options)
    }

    /// The places in the result that `LIMIT` selects, out of `len`.
    pub(super) fn window(&self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count).min(len)
    }
}
