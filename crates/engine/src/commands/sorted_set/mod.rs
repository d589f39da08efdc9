//! Commands on sorted sets. Those that look up or remove single members are here.

pub(super) mod add;
mod algebra;
mod pop;
mod range;

use std::ops::ControlFlow;

use skerry_protocol::CommandError;
use skerry_protocol::command::SortedSetCommand;
use skerry_protocol::number::Double;
use skerry_protocol::resp::Reply;
use skerry_store::sorted_set::{Entry, SortedSetMut, SortedSetRef};
use skerry_store::{Body, Draw, Key, Kind, Object};

use self::algebra::Operation::{Difference, Intersection, Union};
use self::range::By;
use super::draw::{self, Drawn};
use super::scan::{self, Scan};
use crate::changes::Event;
use crate::{Context, Dataset, Outcome, Request};

/// An end of a sorted set, from which to count or to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Min,
    Max,
}

pub(super) fn run(command: SortedSetCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use SortedSetCommand::*;
    match command {
        ZAdd => add::zadd(cx, req, add::Options::default()),
        ZIncrBy => add::zadd(cx, req, add::Options::INCREMENT),
        ZRem => remove(cx, req),
        ZCard => read(cx.db, req.key(1)).map(|set| cx.reply.count(set.len())),
        ZScore => read(cx.db, req.key(1)).map(|set| reply_score(cx.reply, set.score(&req[2]))),
        ZMScore => scores(cx, req),
        ZRank => rank(cx, req, End::Min),
        ZRevRank => rank(cx, req, End::Max),
        ZScan => scan(cx, req),
        ZRandMember => random_members(cx, req),

        ZRange => range::list(cx, req, None, None),
        ZRevRange => range::list(cx, req, Some(By::Rank), Some(End::Max)),
        ZRangeByScore => range::list(cx, req, Some(By::Score), Some(End::Min)),
        ZRevRangeByScore => range::list(cx, req, Some(By::Score), Some(End::Max)),
        ZRangeByLex => range::list(cx, req, Some(By::Member), Some(End::Min)),
        ZRevRangeByLex => range::list(cx, req, Some(By::Member), Some(End::Max)),
        ZRangeStore => range::copy(cx, req),
        ZCount => range::count(cx, req, By::Score),
        ZLexCount => range::count(cx, req, By::Member),
        ZRemRangeByRank => range::remove(cx, req, By::Rank),
        ZRemRangeByScore => range::remove(cx, req, By::Score),
        ZRemRangeByLex => range::remove(cx, req, By::Member),

        ZPopMin => pop::from_one(cx, req, End::Min),
        ZPopMax => pop::from_one(cx, req, End::Max),
        BZPopMin => pop::blocking(cx, req, End::Min),
        BZPopMax => pop::blocking(cx, req, End::Max),
        ZMPop => pop::multiple(cx, req),
        BZMPop => pop::blocking_multiple(cx, req),

        ZUnion => algebra::list(cx, req, Union),
        ZInter => algebra::list(cx, req, Intersection),
        ZDiff => algebra::list(cx, req, Difference),
        ZUnionStore => algebra::keep(cx, req, Union),
        ZInterStore => algebra::keep(cx, req, Intersection),
        ZDiffStore => algebra::keep(cx, req, Difference),
        ZInterCard => algebra::count_common(cx, req),
    }
}

/// A missing key is an empty set.
#[inline(always)]
pub(super) fn read<'a>(db: &'a mut Dataset, key: Key<'_>) -> Outcome<SortedSetRef<'a>> {
    Ok(SortedSetRef::new(db.body(key, Kind::SortedSet)?.unwrap_or(Body::EMPTY)))
}

/// Stores the set that a command has computed, and replies with its size.
pub(super) fn store(cx: &mut Context<'_>, key: Key<'_>, set: Object, event: &'static str) {
    cx.reply.count(SortedSetRef::new(set.body()).len());
    cx.db.store_result(key, Kind::SortedSet, set, Event::SortedSet(event));
}

fn remove(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let removed = cx.db.modify(req.key(1), Kind::SortedSet, |object, packing| {
        let mut set = SortedSetMut::new(object, packing);
        req.from(2).filter(|member| set.remove(member)).count()
    })?;
    let removed = removed.unwrap_or(0);
    if removed > 0 {
        cx.db.changed(req.key(1), Event::SortedSet("zrem"));
    }
    cx.reply.count(removed);
    Ok(())
}

fn scores(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let set = read(cx.db, req.key(1))?;
    cx.reply.array(req.len() - 2);
    req.from(2).for_each(|member| reply_score(cx.reply, set.score(member)));
    Ok(())
}

fn rank(cx: &mut Context<'_>, req: &Request<'_>, from: End) -> Outcome {
    let with_score = match req.len() {
        3 => false,
        4 if req[3].eq_ignore_ascii_case(b"withscore") => true,
        4 => return Err(CommandError::SYNTAX),
        _ => return Err(CommandError::wrong_arity(req.command.name)),
    };
    let set = read(cx.db, req.key(1))?;
    let from_end = |rank| if from == End::Min { rank } else { set.len() - 1 - rank };
    match (set.rank(&req[2]), with_score) {
        (None, false) => cx.reply.null(),
        (None, true) => cx.reply.null_array(),
        (Some((rank, _)), false) => cx.reply.count(from_end(rank)),
        (Some((rank, score)), true) => {
            cx.reply.array(2);
            cx.reply.count(from_end(rank));
            cx.reply.double(score);
        }
    }
    Ok(())
}

fn random_members(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (rng, limit) = (&mut cx.services.rng, cx.services.limits.string_len);
    let Some(count) = req.get(2) else {
        let mut chosen = None;
        let _ = read(cx.db, req.key(1))?.draw(Draw::Distinct(1), rng, |(member, _)| {
            chosen = Some(member);
            ControlFlow::Break(())
        });
        cx.reply.bulk_or_null(chosen);
        return Ok(());
    };
    let (draw, with_scores) = draw::parse_with_option(count, req, b"withscores")?;
    let set = read(cx.db, req.key(1))?;
    Drawn::reply(cx.reply, draw, limit, |drawn| {
        set.draw(draw, rng, |(member, score)| {
            if with_scores { drawn.add_scored(member, score) } else { drawn.add(member) }
        })
    })
}

fn scan(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let cursor = Scan::cursor(&req[2])?;
    let body = cx.db.body(req.key(1), Kind::SortedSet)?;
    // The options of a missing key are not looked at.
    let options = req.from(if body.is_none() { req.len() } else { 3 });
    let mut with_scores = true;
    let scan = Scan::parse(cursor, options, |option, _| {
        with_scores = false;
        if option == b"noscores" { Ok(()) } else { Err(scan::unknown_option(option)) }
    })?;
    // Here alone, Redis spells a score differently if its set is large.
    let is_large = matches!(body, Some(Body::Structure(_)));
    let spell = if is_large { Double::with_17_digits } else { Double::new };
    let set = SortedSetRef::new(body.unwrap_or(Body::EMPTY));
    scan::reply_page(cx.reply, |add| {
        set.scan(scan.cursor, scan.count, |(member, score)| {
            if scan.matches(member) {
                add(member);
                if with_scores {
                    add(spell(score).as_ref());
                }
            }
        })
    });
    Ok(())
}

#[inline]
fn reply_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

/// How a list of entries is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listing {
    Members,
    /// Each member is followed by its score.
    Flat,
    /// Each member is in an array with its score.
    Pairs,
}

impl Listing {
    #[inline]
    fn new(with_scores: bool, reply: &Reply) -> Listing {
        match (with_scores, reply.is_resp3()) {
            (false, _) => Listing::Members,
            (true, false) => Listing::Flat,
            (true, true) => Listing::Pairs,
        }
    }

    #[inline]
    fn write<'a>(self, reply: &mut Reply, entries: impl ExactSizeIterator<Item = Entry<'a>>) {
        reply.array(entries.len() * if self == Listing::Flat { 2 } else { 1 });
        entries.for_each(|entry| self.entry(reply, entry));
    }

    /// Writes entries that are in order, starting at one end.
    #[inline]
    fn write_from<'a>(
        self,
        end: End,
        reply: &mut Reply,
        entries: impl ExactSizeIterator<Item = Entry<'a>> + DoubleEndedIterator,
    ) {
        match end {
            End::Min => self.write(reply, entries),
            End::Max => self.write(reply, entries.rev()),
        }
    }

    #[inline(always)]
    fn entry(self, reply: &mut Reply, (member, score): Entry<'_>) {
        if self == Listing::Pairs {
            reply.array(2);
        }
        reply.bulk(member);
        if self != Listing::Members {
            reply.double(score);
        }
    }
}
