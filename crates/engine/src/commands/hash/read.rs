//! Reading a hash, with its expired fields hidden.

use std::iter::{empty, once};
use std::ops::ControlFlow;

use skerry_protocol::CommandError;
use skerry_protocol::resp::Reply;
use skerry_store::hash::{Entry, HashRef};
use skerry_store::{Body, Draw, Key, Kind, Time};

use crate::commands::draw::{self, Drawn};
use crate::commands::scan::{self, Scan};
use crate::{Context, Dataset, Outcome, Request};

/// `HLEN` looks for expired fields in a hash no larger than this. In a larger one they count until
/// they are removed, as they do in Redis.
const MAX_RECOUNT: usize = 1024;

/// The fields of a hash that have not expired.
#[derive(Clone, Copy)]
pub(super) struct Live<'a> {
    hash: HashRef<'a>,
    horizon: Time,
    /// Whether any field may have expired.
    is_due: bool,
}

impl<'a> Live<'a> {
    #[inline]
    pub(super) fn get(self, field: &[u8]) -> Option<(&'a [u8], Option<Time>)> {
        self.hash.get(field).filter(|&(_, deadline)| !self.is_over(deadline))
    }

    #[inline]
    fn is_over(self, deadline: Option<Time>) -> bool {
        deadline.is_some_and(|deadline| deadline.has_passed(self.horizon))
    }

    fn count(self) -> usize {
        let mut count = self.hash.len();
        if self.is_due {
            self.hash.for_each(|entry| count -= usize::from(self.is_over(entry.deadline)));
        }
        count
    }

    #[inline]
    fn for_each(self, mut visit: impl FnMut(Entry<'a>)) {
        self.hash.for_each(|entry| {
            if !self.is_over(entry.deadline) {
                visit(entry);
            }
        });
    }

    fn draw(
        self,
        draw: Draw,
        rng: &mut fastrand::Rng,
        visit: impl FnMut(Entry<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.hash.draw(draw, |deadline| self.is_over(deadline), rng, visit)
    }
}

/// Shows `answer` the hash, which is empty if the key is missing. `named` are the fields that the
/// command asks for.
#[inline]
pub(super) fn read<'f, R>(
    db: &mut Dataset,
    key: Key<'_>,
    named: impl Iterator<Item = &'f [u8]>,
    answer: impl FnOnce(Live<'_>) -> R,
) -> Outcome<R> {
    let horizon = db.horizon();
    let hash = HashRef::new(db.body(key, Kind::Hash)?.unwrap_or(Body::EMPTY));
    let is_due = hash.next_deadline().has_passed(horizon);
    let result = answer(Live { hash, horizon, is_due });
    if is_due {
        db.expire_fields(key, named);
    }
    Ok(result)
}

#[inline]
pub(super) fn one(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    answer: impl FnOnce(&mut Reply, Option<&[u8]>),
) -> Outcome {
    let field = &req[2];
    read(cx.db, req.key(1), once(field), |live| {
        answer(cx.reply, live.get(field).map(|(value, _)| value));
    })
}

pub(super) fn several<'f>(
    cx: &mut Context<'_>,
    key: Key<'_>,
    fields: impl ExactSizeIterator<Item = &'f [u8]> + Clone,
) -> Outcome {
    read(cx.db, key, fields.clone(), |live| {
        cx.reply.array(fields.len());
        let limit = cx.services.limits.reply_len();
        for value in fields.map(|field| live.get(field).map(|(value, _)| value)) {
            crate::commands::reply_value(cx.reply, value, limit);
        }
    })
}

pub(super) fn len(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    read(cx.db, req.key(1), empty(), |live| {
        let stored = live.hash.len();
        cx.reply.count(if stored <= MAX_RECOUNT { live.count() } else { stored });
    })
}

pub(super) fn all(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    read(cx.db, req.key(1), empty(), |live| {
        cx.reply.map(live.count());
        live.for_each(|entry| {
            cx.reply.bulk(entry.field);
            cx.reply.bulk(entry.value);
        });
    })
}

pub(super) fn column(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    pick: impl Fn(Entry<'_>) -> &[u8],
) -> Outcome {
    read(cx.db, req.key(1), empty(), |live| {
        cx.reply.array(live.count());
        live.for_each(|entry| cx.reply.bulk(pick(entry)));
    })
}

pub(super) fn random(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (rng, limit) = (&mut cx.services.rng, cx.services.limits.string_len);
    let Some(count) = req.get(2) else {
        return read(cx.db, req.key(1), empty(), |live| {
            let mut field = None;
            _ = live.draw(Draw::Distinct(1), rng, |entry| {
                field = Some(entry.field);
                ControlFlow::Break(())
            });
            cx.reply.bulk_or_null(field);
        });
    };
    let (draw, with_values) = draw::parse_with_option(count, req, b"withvalues")?;
    read(cx.db, req.key(1), empty(), |live| {
        Drawn::reply(cx.reply, draw, limit, |drawn| {
            live.draw(draw, rng, |Entry { field, value, .. }| {
                if with_values { drawn.add_pair(field, value) } else { drawn.add(field) }
            })
        })
    })?
}

pub(super) fn scan(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let cursor = Scan::cursor(&req[2])?;
    read(cx.db, req.key(1), empty(), |live| {
        // The options of a missing key are not looked at.
        let options = req.from(if live.hash.is_empty() { req.len() } else { 3 });
        let mut with_values = true;
        let scan = Scan::parse(cursor, options, |option, _| {
            with_values = false;
            if option == b"novalues" { Ok(()) } else { Err(CommandError::SYNTAX) }
        })?;
        scan::reply_page(cx.reply, |add| {
            live.hash.scan(scan.cursor, scan.count, |entry| {
                if !live.is_over(entry.deadline) && scan.matches(entry.field) {
                    add(entry.field);
                    if with_values {
                        add(entry.value);
                    }
                }
            })
        });
        Ok(())
    })?
}
