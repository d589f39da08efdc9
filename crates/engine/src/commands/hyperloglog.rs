//! Estimating how many distinct elements have been seen.

use skerry_protocol::CommandError;
use skerry_protocol::command::HyperLogLogCommand;
use skerry_store::hyperloglog::{self, Corrupt, Union};
use skerry_store::{Found, Key, Kind};

use crate::changes::Event;
use crate::dataset::Authority;
use crate::{Context, Dataset, Outcome, Request};

const CORRUPT: CommandError = CommandError::new("INVALIDOBJ Corrupted HLL object detected");

pub(super) fn run(command: HyperLogLogCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    match command {
        HyperLogLogCommand::PfAdd => add(cx, req),
        HyperLogLogCommand::PfCount if req.len() == 2 => count(cx, req.key(1)),
        HyperLogLogCommand::PfCount => count_union(cx, req),
        HyperLogLogCommand::PfMerge => merge(cx, req),
    }
}

fn add(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let key = req.key(1);
    let found = cx.db.find_as(key, Kind::String)?;
    found.map(|found| validated(cx.db.record_of(found).body().bytes())).transpose()?;
    let added =
        edit(cx.db, key, found, |string, limit| hyperloglog::add(string, req.from(2), limit));
    let has_changed = added.map_err(|Corrupt| CORRUPT)? || found.is_none();
    if has_changed {
        cx.db.changed(key, Event::String("pfadd"));
    }
    cx.reply.flag(has_changed);
    Ok(())
}

fn count(cx: &mut Context<'_>, key: Key<'_>) -> Outcome {
    let Some(string) = cx.db.string(key)?.map(validated).transpose()? else {
        cx.reply.integer(0);
        return Ok(());
    };
    if let Some(estimate) = hyperloglog::cached_estimate(string) {
        cx.reply.integer(estimate);
        return Ok(());
    }
    cx.services.stopwatch.has_toiled = true;
    let estimate = hyperloglog::estimate(string).map_err(|Corrupt| CORRUPT)?;
    // The cache is part of the string, so a replica fills it only when its master has.
    if cx.db.authority != Authority::Reader {
        let found = cx.db.find(key);
        cx.db.edit_string(key, found, |string| hyperloglog::cache_estimate(string, estimate));
        cx.db.changed(key, Event::Unnamed);
    }
    cx.reply.integer(estimate);
    Ok(())
}

fn count_union(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut union = Union::default();
    include_keys(&mut union, cx.db, req)?;
    cx.services.stopwatch.has_toiled = true;
    cx.reply.integer(union.estimate());
    Ok(())
}

fn merge(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, mut union) = (req.key(1), Union::default());
    include_keys(&mut union, cx.db, req)?;
    let found = cx.db.find(key);
    edit(cx.db, key, found, |string, limit| union.store(string, limit));
    cx.db.changed(key, Event::String("pfadd"));
    cx.reply.ok();
    Ok(())
}

fn include_keys(union: &mut Union, db: &mut Dataset, req: &Request<'_>) -> Outcome {
    for index in 1..req.len() {
        if let Some(string) = db.string(req.key(index))? {
            union.include(validated(string)?).map_err(|Corrupt| CORRUPT)?;
        }
    }
    Ok(())
}

/// Changes a HyperLogLog, given the most bytes that it may have and stay sparse. A missing one
/// starts out empty.
fn edit<R>(
    db: &mut Dataset,
    key: Key<'_>,
    found: Option<Found<'_>>,
    change: impl FnOnce(&mut Vec<u8>, usize) -> R,
) -> R {
    let limit = db.keyspace.packing.hyperloglog_sparse_bytes;
    db.edit_string(key, found, |string| {
        if found.is_none() {
            string.extend_from_slice(hyperloglog::EMPTY);
        }
        change(string, limit)
    })
}

fn validated(string: &[u8]) -> Outcome<&[u8]> {
    if !hyperloglog::is_valid(string) {
        return Err("WRONGTYPE Key is not a valid HyperLogLog string value.".into());
    }
    Ok(string)
}
