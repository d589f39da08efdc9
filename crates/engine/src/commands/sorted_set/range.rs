//! Ranges of a sorted set. However one is given, it is first turned into ranks.
//!
//! What lies between two strings is unspecified when scores differ, and a replica might find
//! something else there. A write to such a range is therefore logged by its ranks.

use std::ops::Range;

use skerry_protocol::CommandError;
use skerry_protocol::number::parse_double_leniently;
use skerry_store::Kind;
use skerry_store::sorted_set::{self, Cut, SortedSetMut, SortedSetRef};

use super::{End, Listing, read, store};
use crate::changes::Event;
use crate::parse::{index_range, integer, keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

/// What the ends of a range are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Member,
}

/// `by` and `from` are `None` where the options decide.
pub(super) fn list(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    by: Option<By>,
    from: Option<End>,
) -> Outcome {
    let query = Query::parse(req, 1, by, from)?;
    let set = read(cx.db, req.key(1))?;
    let listing = Listing::new(query.with_scores, cx.reply);
    listing.write_from(query.from, cx.reply, set.range(query.ranks(set)));
    Ok(())
}

pub(super) fn copy(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let query = Query::parse(req, 2, None, None)?;
    let packing = cx.db.keyspace.packing;
    let set = read(cx.db, req.key(2))?;
    let ranks = query.ranks(set);
    let copy = sorted_set::build(set.range(ranks.clone()).collect(), &packing);
    if query.by == By::Member {
        if !ranks.is_empty() {
            log_by_rank(cx.db, &[b"ZRANGESTORE", &req[1], &req[2]], ranks);
        } else if cx.db.find(req.key(1)).is_some() {
            cx.db.log(&[b"DEL", &req[1]]);
        }
    }
    store(cx, req.key(1), copy, "zrangestore");
    Ok(())
}

pub(super) fn count(cx: &mut Context<'_>, req: &Request<'_>, by: By) -> Outcome {
    let span = Span::parse(by, &req[2], &req[3])?;
    cx.reply.count(span.ranks(read(cx.db, req.key(1))?).len());
    Ok(())
}

pub(super) fn remove(cx: &mut Context<'_>, req: &Request<'_>, by: By) -> Outcome {
    let span = Span::parse(by, &req[2], &req[3])?;
    let ranks = cx.db.modify(req.key(1), Kind::SortedSet, |object, packing| {
        let mut set = SortedSetMut::new(object, packing);
        let ranks = span.ranks(set.read());
        set.remove_range(ranks.clone());
        ranks
    })?;
    let ranks = ranks.unwrap_or_default();
    cx.reply.count(ranks.len());
    if !ranks.is_empty() {
        cx.db.changed(req.key(1), Event::SortedSet(req.command.name));
        if by == By::Member {
            log_by_rank(cx.db, &[b"ZREMRANGEBYRANK", &req[1]], ranks);
        }
    }
    Ok(())
}

fn log_by_rank(db: &mut Dataset, command: &[&[u8]], ranks: Range<usize>) {
    let [mut first, mut last] = [itoa::Buffer::new(); 2];
    let ends = [first.format(ranks.start), last.format(ranks.end - 1)].map(str::as_bytes);
    db.log(&[command, &ends].concat());
}

/// The arguments of `ZRANGE` and its relatives.
struct Query<'a> {
    by: By,
    span: Span<'a>,
    from: End,
    /// A negative offset selects nothing, and a negative limit is none.
    offset: i64,
    limit: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    #[inline]
    fn parse(
        req: &Request<'a>,
        key_at: usize,
        mut by: Option<By>,
        mut from: Option<End>,
    ) -> Outcome<Query<'a>> {
        let (mut offset, mut limit, mut with_scores) = (0, -1, false);
        let is_stored = key_at > 1;
        let mut options = req.from(key_at + 3);
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"withscores" if !is_stored => with_scores = true,
                b"limit" if options.len() >= 2 => {
                    offset = integer(operand(&mut options)?)?;
                    limit = integer(operand(&mut options)?)?;
                }
                b"rev" if from.is_none() => from = Some(End::Max),
                b"byscore" if by.is_none() => by = Some(By::Score),
                b"bylex" if by.is_none() => by = Some(By::Member),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Min));
        if by == By::Rank && limit != -1 {
            return Err("ERR syntax error, LIMIT is only supported in combination with either \
                        BYSCORE or BYLEX"
                .into());
        }
        if by == By::Member && with_scores {
            return Err(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX".into()
            );
        }
        let (first, second) = (req.at(key_at + 1), req.at(key_at + 2));
        let span = match (by, from) {
            (By::Rank, _) | (_, End::Min) => Span::parse(by, first, second)?,
            (_, End::Max) => Span::parse(by, second, first)?,
        };
        Ok(Query { by, span, from, offset, limit, with_scores })
    }

    #[inline]
    fn ranks(&self, set: SortedSetRef<'_>) -> Range<usize> {
        let (mut within, mut wanted) = (self.span.ranks(set), 0..0);
        if self.by == By::Rank {
            (within, wanted) = (0..set.len(), within);
        } else if let Ok(offset) = usize::try_from(self.offset) {
            let end = offset.saturating_add(self.limit.try_into().unwrap_or(usize::MAX));
            wanted = offset.min(within.len())..end.min(within.len());
        }
        match self.from {
            End::Min => within.start + wanted.start..within.start + wanted.end,
            End::Max => within.end - wanted.end..within.end - wanted.start,
        }
    }
}

/// The two ends of a range, the lower first.
enum Span<'a> {
    Ranks(i64, i64),
    Between(Bound<'a>, Bound<'a>),
}

impl<'a> Span<'a> {
    #[inline]
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Outcome<Span<'a>> {
        let (bounds, error) = match by {
            By::Rank => return Ok(Span::Ranks(integer(min)?, integer(max)?)),
            By::Score => (
                Bound::score(min, End::Min).zip(Bound::score(max, End::Max)),
                "ERR min or max is not a float",
            ),
            By::Member => (
                Bound::member(min, End::Min).zip(Bound::member(max, End::Max)),
                "ERR min or max not valid string range item",
            ),
        };
        bounds.map(|(min, max)| Span::Between(min, max)).ok_or(error.into())
    }

    #[inline]
    fn ranks(&self, set: SortedSetRef<'_>) -> Range<usize> {
        match *self {
            Span::Ranks(start, stop) => index_range(start, stop, set.len()),
            Span::Between(min, max) => {
                let start = min.rank(set);
                start..max.rank(set).max(start)
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Bound<'a> {
    BeforeAll,
    At(Cut<'a>),
    AfterAll,
}

impl<'a> Bound<'a> {
    /// A score, which is included unless it follows `(`.
    fn score(arg: &[u8], end: End) -> Option<Bound<'a>> {
        let excluded = arg.strip_prefix(b"(");
        let is_after = excluded.is_some() == (end == End::Min);
        Some(match (parse_double_leniently(excluded.unwrap_or(arg))?, is_after) {
            (f64::NEG_INFINITY, false) => Bound::BeforeAll,
            (f64::INFINITY, true) => Bound::AfterAll,
            (score, _) => Bound::At(Cut::at_score(score, is_after)),
        })
    }

    fn member(arg: &'a [u8], end: End) -> Option<Bound<'a>> {
        match arg {
            b"-" => Some(Bound::BeforeAll),
            b"+" => Some(Bound::AfterAll),
            [b'(', member @ ..] => Some(Bound::At(Cut::at_member(member, end == End::Min))),
            [b'[', member @ ..] => Some(Bound::At(Cut::at_member(member, end == End::Max))),
            _ => None,
        }
    }

    #[inline]
    fn rank(self, set: SortedSetRef<'_>) -> usize {
        match self {
            Bound::BeforeAll => 0,
            Bound::At(cut) => set.count_before(cut),
            Bound::AfterAll => set.len(),
        }
    }
}
