//! What a command of a source's replication stream changes.

use anyhow::{Context, Result, bail};
use skerry_engine::parse::keyword;
use skerry_protocol::command::{KeyAccess, find};
use skerry_protocol::resp::Args;

/// Commands that change a part of one key and set no deadline. They depend on nothing but that key,
/// so they do the same to a copy of it.
const EDITS: &str = "append bitfield setbit setrange hdel hincrby hmset hset hsetnx linsert lpop \
    lpush lpushx lrem lset ltrim rpop rpush rpushx sadd srem geoadd zadd zincrby zpopmax zpopmin \
    zrem zremrangebylex zremrangebyrank zremrangebyscore xack xadd xclaim xdel xgroup xtrim";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change<'a> {
    Nothing,
    Select(usize),
    Edit(&'a [u8]),
    /// Keys, each with its database.
    Keys(Vec<(usize, &'a [u8])>),
    /// Keys that only the source can pick out of the command.
    Unknown,
    /// Of one database, or of all.
    Flush(Option<usize>),
    Swap,
    Libraries,
}

impl<'a> Change<'a> {
    pub(super) fn of(args: Args<'a>, db: usize) -> Result<Change<'a>> {
        let number = |at| {
            let number = args.get(at).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
            number.context("it named a database that is not a number")
        };
        let name = keyword(args.at(0));
        Ok(match (&*name, find(args)) {
            (b"ping" | b"multi" | b"exec" | b"replconf", _) => Change::Nothing,
            (b"publish" | b"spublish" | b"script", _) => Change::Nothing,
            (b"select", _) => Change::Select(number(1)?),
            (b"flushall", _) => Change::Flush(None),
            (b"flushdb", _) => Change::Flush(Some(db)),
            (b"swapdb", _) => Change::Swap,
            (b"function", _) => Change::Libraries,
            (b"eval" | b"evalsha", _) => {
                bail!("it replicates scripts whole: set its lua-replicate-commands to yes")
            }
            (b"move", Some(_)) => Change::Keys(vec![(db, args.at(1)), (number(2)?, args.at(1))]),
            (b"copy", Some(_)) => {
                let option = (3..args.len()).rfind(|&at| args[at].eq_ignore_ascii_case(b"db"));
                Change::Keys(vec![(option.map_or(Ok(db), |at| number(at + 1))?, args.at(2))])
            }
            // Where these store their result depends on how their options are read.
            (b"sort" | b"georadius" | b"georadiusbymember", _) | (_, None) => Change::Unknown,
            (name, Some(command)) => {
                let written = command.keys.iter().filter(|it| !it.access.contains(KeyAccess::RO));
                let positions = written.flat_map(|spec| spec.search.positions(args));
                let keys = Vec::from_iter(positions.map(|at| (db, args.at(at))));
                match keys[..] {
                    [] => Change::Unknown,
                    [(_, key)] if EDITS.split(' ').any(|it| it.as_bytes() == name) => {
                        Change::Edit(key)
                    }
                    _ => Change::Keys(keys),
                }
            }
        })
    }
}
