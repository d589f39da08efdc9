//! Unions, intersections and differences, of sorted sets and of plain ones.
//!
//! Scores are combined from the smallest set to the largest, as in Redis. The order matters, since
//! floating-point addition is not associative.

use std::ops::ControlFlow;

use ahash::{HashMap, HashSet};
use skerry_protocol::CommandError;
use skerry_protocol::number::parse_double;
use skerry_store::set::SetRef;
use skerry_store::sorted_set::{self, Entry, SortedSetRef};
use skerry_store::{Body, Kind};

use super::{Listing, store};
use crate::parse::{self, integer, keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

pub(super) fn list(cx: &mut Context<'_>, req: &Request<'_>, operation: Operation) -> Outcome {
    let mut with_scores = false;
    let inputs = Inputs::parse(cx.db, req, 1, operation, Some(&mut with_scores))?;
    inputs.combine(operation, |mut entries| {
        entries.sort_unstable_by(sorted_set::order);
        Listing::new(with_scores, cx.reply).write(cx.reply, entries.into_iter());
    });
    Ok(())
}

pub(super) fn keep(cx: &mut Context<'_>, req: &Request<'_>, operation: Operation) -> Outcome {
    let packing = cx.db.keyspace.packing;
    let inputs = Inputs::parse(cx.db, req, 2, operation, None)?;
    let result = inputs.combine(operation, |entries| sorted_set::build(entries, &packing));
    store(cx, req.key(1), result, req.command.name);
    Ok(())
}

pub(super) fn count_common(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut sources = Source::read_all(cx.db, req, 1)?;
    let (mut options, mut limit) = (req.from(2 + sources.len()), 0);
    while let Some(option) = options.next() {
        if !option.eq_ignore_ascii_case(b"limit") {
            return Err(CommandError::SYNTAX);
        }
        limit = parse::count(operand(&mut options)?).map_err(|_| "ERR LIMIT can't be negative")?;
    }
    let limit = if limit == 0 { usize::MAX } else { limit };
    sources.sort_by_key(Source::len);
    let mut count = 0;
    let mut tally = |member: &[u8]| {
        count += usize::from(sources[1..].iter().all(|other| other.score(member).is_some()));
        if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let _ = match sources[0].set {
        Set::Sorted(set) => set.iter().try_for_each(|(member, _)| tally(member)),
        Set::Plain(set) => set.try_for_each(tally),
    };
    cx.reply.count(count);
    Ok(())
}

struct Inputs<'a> {
    /// At least one.
    sources: Vec<Source<'a>>,
    aggregate: Aggregate,
}

impl<'a> Inputs<'a> {
    /// `with_scores` is `None` for a command that lacks that option.
    fn parse(
        db: &'a mut Dataset,
        req: &Request<'_>,
        count_at: usize,
        operation: Operation,
        mut with_scores: Option<&mut bool>,
    ) -> Outcome<Inputs<'a>> {
        let (mut sources, mut aggregate) = (Source::read_all(db, req, count_at)?, Aggregate::Sum);
        let combines_scores = operation != Operation::Difference;
        let mut options = req.from(count_at + 1 + sources.len());
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"weights" if combines_scores && options.len() >= sources.len() => {
                    for (source, weight) in sources.iter_mut().zip(&mut options) {
                        source.weight =
                            parse_double(weight).ok_or("ERR weight value is not a float")?;
                    }
                }
                b"aggregate" if combines_scores => {
                    aggregate = Aggregate::parse(operand(&mut options)?)?;
                }
                b"withscores" => **with_scores.as_mut().ok_or(CommandError::SYNTAX)? = true,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if combines_scores {
            sources.sort_by_key(Source::len);
        }
        Ok(Inputs { sources, aggregate })
    }

    /// Gives `finish` the result, in no particular order.
    fn combine<R>(&self, operation: Operation, finish: impl FnOnce(Vec<Entry<'_>>) -> R) -> R {
        let mut buffers = vec![Vec::new(); self.sources.len()];
        finish(match operation {
            Operation::Union => self.union(&mut buffers),
            Operation::Intersection => self.intersection(&mut buffers[0]),
            Operation::Difference => self.difference(&mut buffers),
        })
    }

    fn union<'b>(&'b self, buffers: &'b mut [Vec<u8>]) -> Vec<Entry<'b>> {
        let mut scores = HashMap::default();
        scores.reserve(self.sources.last().map_or(0, Source::len));
        for (source, buffer) in self.sources.iter().zip(buffers) {
            for (member, score) in source.entries(buffer) {
                let score = zero_if_nan(score * source.weight);
                let combine = |total: &mut f64| *total = self.aggregate.apply(*total, score);
                scores.entry(member).and_modify(combine).or_insert(score);
            }
        }
        scores.into_iter().collect()
    }

    fn intersection<'b>(&'b self, buffer: &'b mut Vec<u8>) -> Vec<Entry<'b>> {
        let (smallest, others) = (&self.sources[0], &self.sources[1..]);
        let in_all = |(member, score): Entry<'b>| {
            let first = zero_if_nan(score * smallest.weight);
            let total = others.iter().try_fold(first, |total, other| {
                Some(self.aggregate.apply(total, other.score(member)? * other.weight))
            });
            Some((member, total?))
        };
        smallest.entries(buffer).into_iter().filter_map(in_all).collect()
    }

    /// Each of the other sets is listed or probed, whichever takes fewer steps.
    fn difference<'b>(&'b self, buffers: &'b mut [Vec<u8>]) -> Vec<Entry<'b>> {
        let mut sources = self.sources.iter().zip(buffers);
        let (first, buffer) = sources.next().expect("there is a source");
        let (mut entries, mut excluded) = (first.entries(buffer), HashSet::default());
        for (other, buffer) in sources {
            if other.len() < entries.len() / 2 {
                excluded.extend(other.entries(buffer).into_iter().map(|(member, _)| member));
            } else {
                entries.retain(|(member, _)| other.score(member).is_none());
            }
        }
        entries.retain(|(member, _)| !excluded.contains(member));
        entries
    }
}

struct Source<'a> {
    set: Set<'a>,
    weight: f64,
}

#[derive(Clone, Copy)]
enum Set<'a> {
    Sorted(SortedSetRef<'a>),
    Plain(SetRef<'a>),
}

/// The score of each member of a plain set.
const PLAIN_SCORE: f64 = 1.0;

impl<'a> Source<'a> {
    /// `numkeys key [key ...]`
    fn read_all(db: &'a mut Dataset, req: &Request<'_>, count_at: usize) -> Outcome<Vec<Self>> {
        let (first, name) = (count_at + 1, req.command.name);
        let count = match integer(&req[count_at])? {
            ..1 => Err(format!("ERR at least 1 input key is needed for '{name}' command"))?,
            count if count as usize > req.len() - first => Err(CommandError::SYNTAX)?,
            count => count as usize,
        };
        let records = db.read_all((first..first + count).map(|index| req.key(index)));
        let sets = records.into_iter().map(|record| match record.map(|r| (r.kind(), r.body())) {
            None => Ok(Set::Sorted(SortedSetRef::new(Body::EMPTY))),
            Some((Kind::SortedSet, body)) => Ok(Set::Sorted(SortedSetRef::new(body))),
            Some((Kind::Set, body)) => Ok(Set::Plain(SetRef::new(body))),
            Some(_) => Err(CommandError::WRONG_TYPE),
        });
        sets.map(|set| Ok(Source { set: set?, weight: 1.0 })).collect()
    }

    fn len(&self) -> usize {
        match self.set {
            Set::Sorted(set) => set.len(),
            Set::Plain(set) => set.len(),
        }
    }

    #[inline]
    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.set {
            Set::Sorted(set) => set.score(member),
            Set::Plain(set) => set.contains(member).then_some(PLAIN_SCORE),
        }
    }

    /// A plain set may hold its members as integers, so they are spelt out in `buffer`.
    fn entries<'b>(&'b self, buffer: &'b mut Vec<u8>) -> Vec<Entry<'b>> {
        match self.set {
            Set::Sorted(set) => set.iter().collect(),
            Set::Plain(set) => {
                let mut spans = Vec::with_capacity(set.len());
                set.for_each(|member| {
                    spans.push(buffer.len()..buffer.len() + member.len());
                    buffer.extend_from_slice(member);
                });
                spans.into_iter().map(|span| (&buffer[span], PLAIN_SCORE)).collect()
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    fn parse(arg: &[u8]) -> Outcome<Aggregate> {
        match &*keyword(arg) {
            b"sum" => Ok(Aggregate::Sum),
            b"min" => Ok(Aggregate::Min),
            b"max" => Ok(Aggregate::Max),
            _ => Err(CommandError::SYNTAX),
        }
    }

    /// `score` may be NaN, and the result is not.
    #[inline]
    fn apply(self, total: f64, score: f64) -> f64 {
        match self {
            Aggregate::Sum => zero_if_nan(total + score),
            Aggregate::Min if score < total => score,
            Aggregate::Max if score > total => score,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

#[inline]
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}
