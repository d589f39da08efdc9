//! Intersections, unions and differences of sets.

use std::ops::{ControlFlow, Range};

use skerry_protocol::CommandError;
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::Reply;
use skerry_store::set::{SetMut, SetRef};
use skerry_store::{Body, Kind, Object, Packing};

use crate::changes::Event;
use crate::parse::{keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Intersection,
    Union,
    Difference,
}

pub(super) fn list(cx: &mut Context<'_>, req: &Request<'_>, operation: Operation) -> Outcome {
    let packing = cx.db.keyspace.packing;
    let mut sets = operands(cx.db, req, 1..req.len())?;
    cx.reply.counted(Reply::set, |reply| {
        let mut count = 0;
        let add = |member: &[u8]| {
            reply.bulk(member);
            count += 1;
        };
        match operation {
            Operation::Intersection => intersect(&mut sets, usize::MAX, add),
            Operation::Difference => subtract(&mut sets, &packing, add),
            Operation::Union => SetRef::new(SetRef::union(&sets, &packing).body()).for_each(add),
        }
        count
    });
    Ok(())
}

pub(super) fn store(cx: &mut Context<'_>, req: &Request<'_>, operation: Operation) -> Outcome {
    let packing = cx.db.keyspace.packing;
    let (mut sets, mut result) = (operands(cx.db, req, 2..req.len())?, Object::empty());
    let add = |member: &[u8]| _ = SetMut::new(&mut result, &packing).insert(member);
    match operation {
        Operation::Intersection => intersect(&mut sets, usize::MAX, add),
        Operation::Difference => subtract(&mut sets, &packing, add),
        Operation::Union => result = SetRef::union(&sets, &packing),
    }
    cx.reply.count(SetRef::new(result.body()).len());
    cx.db.store_result(req.key(1), Kind::Set, result, Event::Set(req.command.name));
    Ok(())
}

pub(super) fn count_common(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let end = match parse_integer(&req[1]) {
        Some(keys) if keys > req.len() as i64 - 2 => {
            return Err("ERR Number of keys can't be greater than number of args".into());
        }
        Some(keys @ 1..) => 2 + keys as usize,
        _ => return Err("ERR numkeys should be greater than 0".into()),
    };
    let (mut limit, mut options) = (usize::MAX, req.from(end));
    while let Some(option) = options.next() {
        if *keyword(option) != *b"limit" {
            return Err(CommandError::SYNTAX);
        }
        limit = match parse_integer(operand(&mut options)?) {
            Some(0) => usize::MAX,
            Some(limit @ 1..) => limit as usize,
            _ => return Err("ERR LIMIT can't be negative".into()),
        };
    }
    let mut count = 0;
    intersect(&mut operands(cx.db, req, 2..end)?, limit, |_| count += 1);
    cx.reply.count(count);
    Ok(())
}

/// Missing keys are empty sets.
fn operands<'a>(
    db: &'a mut Dataset,
    req: &Request<'_>,
    keys: Range<usize>,
) -> Outcome<Vec<SetRef<'a>>> {
    let records = db.read_all(keys.map(|index| req.key(index))).into_iter();
    let bodies = records.map(|record| match record {
        Some(record) if record.kind() != Kind::Set => Err(CommandError::WRONG_TYPE),
        Some(record) => Ok(record.body()),
        None => Ok(Body::EMPTY),
    });
    bodies.map(|body| body.map(SetRef::new)).collect()
}

/// Visits the members that all of the sets have, but no more than `limit`, which is not zero.
fn intersect(sets: &mut [SetRef<'_>], mut limit: usize, mut visit: impl FnMut(&[u8])) {
    // The smaller a set, the likelier it is to rule a member out.
    sets.sort_by_key(|set| set.len());
    _ = sets[0].try_for_each(|member| {
        if sets[1..].iter().all(|set| set.contains(member)) {
            visit(member);
            limit -= 1;
        }
        if limit == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
}

/// Visits the members that only the first set has.
fn subtract(sets: &mut [SetRef<'_>], packing: &Packing, mut visit: impl FnMut(&[u8])) {
    let (first, others) = (sets[0], &mut sets[1..]);
    let mut visit_unless_in = |others: &[SetRef<'_>]| {
        first.for_each(|member| {
            if !others.iter().any(|set| set.contains(member)) {
                visit(member);
            }
        });
    };
    // Many small sets are joined, rather than each being asked about each member.
    let others_len: usize = others.iter().map(|set| set.len()).sum();
    if first.len().saturating_mul(others.len()) / 2 > first.len() + others_len {
        visit_unless_in(&[SetRef::new(SetRef::union(others, packing).body())]);
    } else {
        others.sort_unstable_by_key(|set| std::cmp::Reverse(set.len()));
        visit_unless_in(others);
    }
}
