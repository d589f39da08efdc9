//! `DUMP` and `RESTORE`: a value as bytes that another server can take.

use std::collections::BTreeMap;

use skerry_protocol::CommandError;
use skerry_rdb::PayloadError;
use skerry_store::hash::HashRef;
use skerry_store::{Access, Body, Kind, Time};

use super::expiry::{When, invalid_time};
use super::hash::Fate;
use super::key::delete_as_del;
use crate::changes::Event;
use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

pub(super) fn dump(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let record = cx.db.read(req.key(1));
    cx.reply.bulk_or_null(record.map(|record| skerry_rdb::dump(record.kind(), record.body())));
    Ok(())
}

pub(super) fn restore(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (options, key) = (Options::parse(req)?, req.key(1));
    let old = cx.db.find(key);
    if old.is_some() && !options.may_replace {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match integer(&req[2])? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        ttl => Some(options.when.deadline(ttl, cx.db.now()).ok_or_else(|| invalid_time(req))?),
    };
    let (kind, value) =
        skerry_rdb::restore(&req[3], &cx.db.keyspace.packing).map_err(|error| match error {
            PayloadError::Footer => "ERR DUMP payload version or checksum are wrong",
            PayloadError::Value => "ERR Bad data format",
        })?;
    if kind == Kind::String {
        // Compressed, it can be far longer than the request.
        cx.check_string_len(value.body().bytes().len())?;
    }

    cx.reply.ok();
    if deadline.is_some_and(|deadline| cx.db.is_too_late(deadline)) {
        old.inspect(|&old| delete_as_del(cx.db, old));
        return Ok(());
    }
    let is_rewritten = cx.db.effects.is_recording() && !skerry_rdb::is_portable(&req[3]);
    let portable = is_rewritten.then(|| Portable::new(kind, value.body()));
    cx.db.put_whole(key, old, kind, value, deadline);
    // Each option is ignored under the policy that the other is for.
    let now = cx.db.now();
    let access = match cx.db.counting() {
        Some(_) => options.frequency.map(|frequency| Access::with_frequency(frequency, now)),
        None => options.idle_seconds.map(|seconds| Access::before(now, seconds)),
    };
    access.inspect(|&access| cx.db.set_access(key, access));
    cx.db.changed(key, Event::Generic("restore"));
    let relative = deadline.filter(|_| options.when == When::InMillis);
    if relative.is_some() || portable.is_some() {
        let (mut digits, mut logged) = (itoa::Buffer::new(), Vec::from_iter(req.from(0)));
        if let Some(Time(deadline)) = relative {
            logged[2] = digits.format(deadline).as_bytes();
            logged.push(b"ABSTTL");
        }
        logged[3] = portable.as_ref().map_or(logged[3], |it| &it.payload);
        cx.db.log(&logged);
    }
    for (deadline, fields) in portable.into_iter().flat_map(|it| it.expiring) {
        Fate::Expire(deadline).log(cx.db, key, &Vec::from_iter(fields.iter().map(Vec::as_slice)));
    }
    Ok(())
}

/// A value as it goes into the log. Redis and Valkey refuse each other's newer payloads, and as
/// replicas they would go on without the key.
struct Portable {
    payload: Vec<u8>,
    /// The fields that have each deadline.
    expiring: BTreeMap<Time, Vec<Vec<u8>>>,
}

impl Portable {
    fn new(kind: Kind, body: Body<'_>) -> Portable {
        let mut expiring = BTreeMap::<_, Vec<_>>::new();
        if kind == Kind::Hash {
            HashRef::new(body).for_each(|entry| {
                if let Some(deadline) = entry.deadline {
                    expiring.entry(deadline).or_default().push(entry.field.to_vec());
                }
            });
        }
        Portable { payload: skerry_rdb::dump_portable(kind, body), expiring }
    }
}

struct Options {
    may_replace: bool,
    when: When,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(req: &Request<'_>) -> Outcome<Options> {
        let mut it = Options {
            may_replace: false,
            when: When::InMillis,
            idle_seconds: None,
            frequency: None,
        };
        let mut options = req.from(4);
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"replace" => it.may_replace = true,
                b"absttl" => it.when = When::AtMillis,
                b"idletime" if it.frequency.is_none() => {
                    let seconds = u64::try_from(integer(operand(&mut options)?)?).ok();
                    it.idle_seconds =
                        Some(seconds.ok_or("ERR Invalid IDLETIME value, must be >= 0")?);
                }
                b"freq" if it.idle_seconds.is_none() => {
                    let frequency = u8::try_from(integer(operand(&mut options)?)?).ok();
                    it.frequency =
                        Some(frequency.ok_or("ERR Invalid FREQ value, must be >= 0 and <= 255")?);
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(it)
    }
}
