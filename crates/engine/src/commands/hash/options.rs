//! The arguments of the commands that list their fields after `FIELDS numfields`.
//!
//! Redis words the same mistake differently from one of these commands to the next.

use std::ops::Range;

use skerry_protocol::number::parse_integer;
use skerry_protocol::{CommandError, excerpt};
use skerry_rdb::LATEST_FIELD_DEADLINE;
use skerry_store::Time;

use crate::commands::expiry::{Conditions, When, invalid_time};
use crate::parse::{integer, keyword};
use crate::{Dataset, Outcome, Request};

const NO_FIELDS: &str = "ERR missing FIELDS argument";
const FIELDS_TWICE: &str = "ERR FIELDS keyword specified multiple times";

/// The fields of a command that has no options.
pub(super) fn only_fields(req: &Request<'_>) -> Outcome<Range<usize>> {
    if !req[2].eq_ignore_ascii_case(b"fields") {
        return Err("ERR Mandatory argument FIELDS is missing or not at the right position".into());
    }
    match parse_integer(&req[3]) {
        Some(count) if count == req.len() as i64 - 4 => Ok(4..req.len()),
        Some(1..) => Err("ERR The `numfields` parameter must match the number of arguments".into()),
        _ => Err("ERR Number of fields must be a positive integer".into()),
    }
}

/// The arguments of `HEXPIRE` and its like.
pub(super) struct Expire {
    pub(super) deadline: Time,
    pub(super) conditions: Conditions,
    pub(super) fields: Range<usize>,
}

impl Expire {
    pub(super) fn parse(req: &Request<'_>, when: When, db: &Dataset) -> Outcome<Expire> {
        let deadline = deadline(req, when, &req[2], db)?;
        let (mut fields, mut condition, mut is_contradicted) = (None, None::<&[u8]>, false);
        let mut at = 3;
        while let Some(option) = req.get(at) {
            at += 1;
            match &*keyword(option) {
                b"fields" if fields.is_some() => return Err(FIELDS_TWICE.into()),
                b"fields" if at + 2 > req.len() => {
                    return Err(
                        "ERR FIELDS requires at least numfields and one field argument".into()
                    );
                }
                b"fields" => {
                    let bad_count = "ERR Parameter `numFields` should be greater than 0";
                    at = fields.insert(counted(req, at, 1, bad_count)?).end;
                }
                b"nx" | b"xx" | b"gt" | b"lt" => {
                    is_contradicted |=
                        !condition.get_or_insert(option).eq_ignore_ascii_case(option);
                }
                _ => return Err(unknown(option)),
            }
        }
        let fields = fields.ok_or(NO_FIELDS)?;
        if is_contradicted {
            return Err("ERR Multiple condition flags specified".into());
        }
        Ok(Expire { deadline, conditions: Conditions::parse(condition.into_iter())?, fields })
    }
}

/// The options of `HGETEX` or `HSETEX`.
#[derive(Default)]
pub(super) struct Options {
    pub(super) lifetime: Option<Lifetime>,
    /// Whether all of the fields must exist, or none may.
    pub(super) must_exist: Option<bool>,
    /// With their values, if the command has any.
    pub(super) fields: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    Until(Time),
    Forever,
    Keep,
}

impl Options {
    pub(super) fn parse(req: &Request<'_>, has_values: bool, db: &Dataset) -> Outcome<Options> {
        let (untimed_name, untimed) =
            if has_values { ("KEEPTTL", Lifetime::Keep) } else { ("PERSIST", Lifetime::Forever) };
        let (mut it, mut at) = (Options::default(), 2);
        while let Some(option) = req.get(at) {
            at += 1;
            let word = keyword(option);
            let when = When::from_option(&word);
            if when.is_some() || option.eq_ignore_ascii_case(untimed_name.as_bytes()) {
                if it.lifetime.is_some() {
                    let choices = format!("EX, PX, EXAT, PXAT or {untimed_name}");
                    return Err(only_one_of(&choices));
                }
                it.lifetime = Some(untimed);
                if let Some(when) = when {
                    let amount = req.get(at).ok_or("ERR missing expire time")?;
                    it.lifetime = Some(Lifetime::Until(deadline(req, when, amount, db)?));
                    at += 1;
                }
                continue;
            }
            match &*word {
                b"fields" if !it.fields.is_empty() => return Err(FIELDS_TWICE.into()),
                b"fields" if at == req.len() => {
                    return Err(CommandError::wrong_arity(req.command.name));
                }
                b"fields" => {
                    let width = 1 + usize::from(has_values);
                    it.fields = counted(req, at, width, "ERR invalid number of fields")?;
                    at = it.fields.end;
                }
                b"fnx" | b"fxx" if has_values => {
                    if it.must_exist.replace(*word == *b"fxx").is_some() {
                        return Err(only_one_of("FXX or FNX"));
                    }
                }
                _ => return Err(unknown(option)),
            }
        }
        if it.fields.is_empty() { Err(NO_FIELDS.into()) } else { Ok(it) }
    }
}

/// The arguments that follow the count at `at`, which is of groups of `width`.
fn counted(
    req: &Request<'_>,
    at: usize,
    width: usize,
    bad_count: &'static str,
) -> Outcome<Range<usize>> {
    let count = parse_integer(&req[at]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let end = at + 1 + count.ok_or(bad_count)? as usize * width;
    if end > req.len() { Err("ERR wrong number of arguments".into()) } else { Ok(at + 1..end) }
}

fn deadline(req: &Request<'_>, when: When, amount: &[u8], db: &Dataset) -> Outcome<Time> {
    let amount @ 0.. = integer(amount)? else {
        return Err("ERR invalid expire time, must be >= 0".into());
    };
    match when.deadline(amount, db.now()) {
        // A Valkey master allows later ones, and what it has done is not its replica's to refuse.
        Some(at) if db.is_verbatim() => Ok(at.min(LATEST_FIELD_DEADLINE)),
        Some(at) if at <= LATEST_FIELD_DEADLINE => Ok(at),
        _ => Err(invalid_time(req)),
    }
}

fn unknown(option: &[u8]) -> CommandError {
    format!("ERR unknown argument: {}", excerpt(option)).into()
}

fn only_one_of(choices: &str) -> CommandError {
    format!("ERR Only one of {choices} arguments can be specified").into()
}
