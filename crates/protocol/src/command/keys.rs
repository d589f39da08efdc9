//! Which arguments of a request are keys.

use std::iter::StepBy;
use std::ops::Range;

use super::Command;
use crate::Slot;
use crate::number::parse_integer;
use crate::resp::Args;

/// A run of keys among a command's arguments, and what the command does with them.
#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub search: KeySearch,
    pub access: KeyAccess,
}

#[derive(Clone, Copy, Debug)]
pub enum KeySearch {
    /// Every `step`-th argument from `first` to `last`. A negative `last` counts from the end.
    Range { first: u8, last: i8, step: u8 },
    /// The argument at `at` says how many keys follow it.
    Counted { at: u8 },
    /// The command's own grammar decides. The range must lie within the arguments.
    Parsed(fn(Args<'_>) -> Range<usize>),
    /// The same, for keys that clients can find by a keyword.
    Introduced(&'static Keyword, fn(Args<'_>) -> Range<usize>),
}

/// How `COMMAND` tells clients to find keys that follow a keyword.
#[derive(Debug)]
pub struct Keyword {
    /// Any of these.
    pub words: &'static [&'static str],
    /// The first index at which one can stand.
    pub from: u8,
    /// Whether half of the remaining arguments are keys, and not just the next.
    pub takes_half: bool,
}

bitflags::bitflags! {
    /// In the order, and with the names, that `COMMAND` reports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyAccess: u16 {
        /// Only read.
        const RO = 1;
        /// Read and changed.
        const RW = 1 << 1;
        /// Overwritten.
        const OW = 1 << 2;
        /// Removed.
        const RM = 1 << 3;
        /// Its data reaches the client, or another key.
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        /// Routed like a key, but not one: a sharded channel.
        const NOT_KEY = 1 << 8;
        /// The other flags are the worst case; options decide.
        const VARIABLE_FLAGS = 1 << 9;
    }
}

impl KeySearch {
    /// The indexes of the keys in a request of valid arity. A key count that is not a number, or
    /// that runs past the end, gives none: the command itself reports it.
    #[inline]
    pub fn positions(self, args: Args<'_>) -> StepBy<Range<usize>> {
        match self {
            KeySearch::Range { first, last, step } => {
                let end = match usize::try_from(last) {
                    Ok(last) => args.len().min(last + 1),
                    Err(_) => args.len() + 1 - usize::from(last.unsigned_abs()),
                };
                (first.into()..end).step_by(step.into())
            }
            KeySearch::Counted { at } => {
                let first = usize::from(at) + 1;
                let count = parse_integer(&args[at.into()]).and_then(|n| usize::try_from(n).ok());
                let count = count.filter(|&count| count <= args.len() - first).unwrap_or(0);
                (first..first + count).step_by(1)
            }
            KeySearch::Parsed(find) | KeySearch::Introduced(_, find) => find(args).step_by(1),
        }
    }
}

/// The keys of a request lie in more than one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("CROSSSLOT Keys in request don't hash to the same slot")]
pub struct CrossSlot;

impl Command {
    /// The index of each key in a request of valid arity.
    #[inline]
    pub fn key_positions(&self, args: Args<'_>) -> impl Iterator<Item = usize> {
        self.keys.iter().flat_map(move |spec| spec.search.positions(args))
    }

    /// What this request, of valid arity, does with the keys of one of the command's specs.
    pub fn key_access(&self, spec: &KeySpec, args: Args<'_>) -> KeyAccess {
        let has =
            |word: &str, from| args.from(from).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        match self.name {
            "set" if !has("get", 3) => KeyAccess::OW | KeyAccess::UPDATE,
            "bitfield" if !has("set", 2) && !has("incrby", 2) => KeyAccess::RO | KeyAccess::ACCESS,
            _ => spec.access - KeyAccess::VARIABLE_FLAGS,
        }
    }

    /// The index of the key, if the command always has exactly one. Most do.
    #[inline]
    pub fn only_key(&self) -> Option<usize> {
        match self.keys {
            [KeySpec { search: KeySearch::Range { first, last, .. }, .. }] => {
                (*first as i8 == *last).then_some(usize::from(*first))
            }
            _ => None,
        }
    }

    /// The one slot that holds all the keys of a request, if it has any.
    #[inline]
    pub fn slot(&self, args: Args<'_>) -> Result<Option<Slot>, CrossSlot> {
        if let Some(position) = self.only_key() {
            return Ok(args.get(position).map(Slot::of));
        }
        let mut slots = self.key_positions(args).map(|position| Slot::of(&args[position]));
        let first = slots.next();
        if slots.all(|slot| Some(slot) == first) { Ok(first) } else { Err(CrossSlot) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::resolve;
    use crate::resp::OwnedArgs;

    fn slot(request: &str) -> Result<Option<Slot>, CrossSlot> {
        let request = OwnedArgs::new(&request.split(' ').collect::<Vec<_>>());
        resolve(request.args()).unwrap().slot(request.args())
    }

    #[test]
    fn only_keys_decide_the_slot() {
        let a = Ok(Some(Slot::of(b"a")));
        assert_eq!(slot("ping a"), Ok(None));
        assert_eq!(slot("set a b"), a);
        assert_eq!(slot("mset a b {a}2 c"), a);
        assert_eq!(slot("mset a 1 b 2"), Err(CrossSlot));
        assert_eq!(slot("rename a b"), Err(CrossSlot));
    }
}
