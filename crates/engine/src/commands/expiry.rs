//! Setting, reading and clearing a key's deadline.

use skerry_protocol::{CommandError, excerpt};
use skerry_store::{Found, Time};

use super::key::delete_as_del;
use crate::changes::Event;
use crate::parse::{integer, keyword};
use crate::{Context, Dataset, Outcome, Request};

/// The four ways to state a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum When {
    InSeconds,
    InMillis,
    AtSeconds,
    AtMillis,
}

impl When {
    /// From a keyword in lower case.
    pub(super) fn from_option(option: &[u8]) -> Option<When> {
        match option {
            b"ex" => Some(When::InSeconds),
            b"px" => Some(When::InMillis),
            b"exat" => Some(When::AtSeconds),
            b"pxat" => Some(When::AtMillis),
            _ => None,
        }
    }

    /// `None` if it is too far off to represent.
    pub(super) fn deadline(self, amount: i64, now: Time) -> Option<Time> {
        amount.checked_mul(self.unit())?.checked_add(self.origin(now)).map(Time)
    }

    /// As the options of `SET` take it: zero and less are errors.
    pub(super) fn positive_deadline(
        self,
        amount: &[u8],
        now: Time,
        req: &Request<'_>,
    ) -> Outcome<Time> {
        let amount = integer(amount)?;
        self.deadline(amount, now).filter(|_| amount > 0).ok_or_else(|| invalid_time(req))
    }

    /// A deadline in these terms, rounded to the nearest unit.
    fn express(self, deadline: Time, now: Time) -> i64 {
        let millis = deadline.0.saturating_sub(self.origin(now)).max(0);
        millis.saturating_add(self.unit() / 2) / self.unit()
    }

    /// The same, rounded up, which is how the deadlines of fields are told.
    pub(super) fn express_rounding_up(self, deadline: Time, now: Time) -> i64 {
        self.express(Time(deadline.0.saturating_add((self.unit() - 1) / 2)), now)
    }

    fn unit(self) -> i64 {
        if matches!(self, When::InSeconds | When::AtSeconds) { 1000 } else { 1 }
    }

    fn origin(self, now: Time) -> i64 {
        if matches!(self, When::InSeconds | When::InMillis) { now.0 } else { 0 }
    }
}

pub(super) fn invalid_time(req: &Request<'_>) -> CommandError {
    format!("ERR invalid expire time in '{}' command", req.command.name).into()
}

/// The options of `EXPIRE`, which make it depend on the present deadline.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    if_none: bool,
    if_some: bool,
    if_later: bool,
    if_earlier: bool,
}

impl Conditions {
    pub(super) fn parse<'a>(options: impl Iterator<Item = &'a [u8]>) -> Outcome<Conditions> {
        let mut it = Conditions::default();
        for option in options {
            match &*keyword(option) {
                b"nx" => it.if_none = true,
                b"xx" => it.if_some = true,
                b"gt" => it.if_later = true,
                b"lt" => it.if_earlier = true,
                _ => return Err(format!("ERR Unsupported option {}", excerpt(option)).into()),
            }
        }
        if it.if_none && (it.if_some || it.if_later || it.if_earlier) {
            Err("ERR NX and XX, GT or LT options at the same time are not compatible".into())
        } else if it.if_later && it.if_earlier {
            Err("ERR GT and LT options at the same time are not compatible".into())
        } else {
            Ok(it)
        }
    }

    /// No deadline counts as later than any.
    pub(super) fn allow(self, old: Option<Time>, new: Time) -> bool {
        match old {
            None => !self.if_some && !self.if_later,
            Some(old) => {
                !self.if_none && (!self.if_later || new > old) && (!self.if_earlier || new < old)
            }
        }
    }
}

pub(super) fn expire(cx: &mut Context<'_>, req: &Request<'_>, when: When) -> Outcome {
    let conditions = Conditions::parse(req.from(3))?;
    let deadline =
        when.deadline(integer(&req[2])?, cx.db.now()).ok_or_else(|| invalid_time(req))?;
    let found = cx.db.find(req.key(1));
    let found =
        found.filter(|&found| conditions.allow(cx.db.record_of(found).deadline(), deadline));
    if let Some(found) = found {
        set_deadline(cx.db, found, deadline);
    }
    cx.reply.flag(found.is_some());
    Ok(())
}

pub(super) fn tell(cx: &mut Context<'_>, req: &Request<'_>, when: When) -> Outcome {
    let now = cx.db.now();
    cx.reply.integer(match cx.db.inspect(req.key(1)) {
        Some(record) => record.deadline().map_or(-1, |deadline| when.express(deadline, now)),
        None => -2,
    });
    Ok(())
}

pub(super) fn persist(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let cleared = cx.db.find(req.key(1)).is_some_and(|found| clear_deadline(cx.db, found));
    cx.reply.flag(cleared);
    Ok(())
}

/// Gives a key a deadline, or deletes it if that is not in the future, and logs which.
pub(super) fn set_deadline(db: &mut Dataset, found: Found<'_>, deadline: Time) {
    if db.is_too_late(deadline) {
        return delete_as_del(db, found);
    }
    db.set_deadline(found, Some(deadline));
    db.changed(found.key, Event::Generic("expire"));
    db.log(&[b"PEXPIREAT", found.key.bytes(), itoa::Buffer::new().format(deadline.0).as_bytes()]);
}

/// Returns whether the key had a deadline.
pub(super) fn clear_deadline(db: &mut Dataset, found: Found<'_>) -> bool {
    let had_one = db.record_of(found).deadline().is_some();
    if had_one {
        db.set_deadline(found, None);
        db.changed(found.key, Event::Generic("persist"));
    }
    had_one
}
