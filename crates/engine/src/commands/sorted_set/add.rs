//! Giving members their scores.

use skerry_protocol::CommandError;
use skerry_store::sorted_set::{Entry, SortedSetMut};
use skerry_store::{Key, Kind};

use super::reply_score;
use crate::changes::Event;
use crate::parse::{double, keyword};
use crate::{Context, Outcome, Request};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) only_new: bool,
    pub(crate) only_existing: bool,
    /// The reply counts the members whose scores changed, as well as the new ones.
    pub(crate) counts_changes: bool,
    pub(crate) only_higher: bool,
    pub(crate) only_lower: bool,
    pub(crate) is_increment: bool,
}

impl Options {
    pub(super) const INCREMENT: Options = Options {
        only_new: false,
        only_existing: false,
        counts_changes: false,
        only_higher: false,
        only_lower: false,
        is_increment: true,
    };

    /// Returns whether the argument is an option.
    #[inline]
    fn accept(&mut self, arg: &[u8]) -> bool {
        if !arg.first().is_some_and(u8::is_ascii_alphabetic) {
            return false;
        }
        *match &*keyword(arg) {
            b"nx" => &mut self.only_new,
            b"xx" => &mut self.only_existing,
            b"ch" => &mut self.counts_changes,
            b"gt" => &mut self.only_higher,
            b"lt" => &mut self.only_lower,
            b"incr" => &mut self.is_increment,
            _ => return false,
        } = true;
        true
    }

    #[inline]
    fn check(self, pairs: usize) -> Outcome {
        let conditions = [self.only_new, self.only_higher, self.only_lower];
        if self.only_new && self.only_existing {
            Err("ERR XX and NX options at the same time are not compatible".into())
        } else if conditions.into_iter().filter(|&is_set| is_set).count() > 1 {
            Err("ERR GT, LT, and/or NX options at the same time are not compatible".into())
        } else if self.is_increment && pairs > 1 {
            Err("ERR INCR option supports a single increment-element pair".into())
        } else {
            Ok(())
        }
    }

    /// The score that a member is to have, unless a condition fails. It may be NaN.
    #[inline]
    fn apply(self, given: f64, old: Option<f64>) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let score = if self.is_increment { old + given } else { given };
        let is_refused = self.only_new
            || (self.only_higher && score <= old)
            || (self.only_lower && score >= old);
        (!is_refused).then_some(score)
    }
}

pub(super) fn zadd(cx: &mut Context<'_>, req: &Request<'_>, mut options: Options) -> Outcome {
    let first = 2 + req.from(2).take_while(|arg| options.accept(arg)).count();
    let pairs = req.pairs_from(first);
    if pairs.len() == 0 || first + 2 * pairs.len() != req.len() {
        return Err(CommandError::SYNTAX);
    }
    options.check(pairs.len())?;
    if pairs.len() == 1 {
        return add(cx, req.key(1), options, &[(&req[first + 1], double(&req[first])?)]);
    }
    let entries = pairs.map(|(score, member)| Ok((member, double(score)?)));
    add(cx, req.key(1), options, &entries.collect::<Outcome<Vec<_>>>()?)
}

/// Adds or updates members, and replies. An increment must come with a single entry.
pub(crate) fn add(
    cx: &mut Context<'_>,
    key: Key<'_>,
    options: Options,
    entries: &[Entry<'_>],
) -> Outcome {
    let (mut added, mut changed, mut result) = (0, 0, None);
    cx.db.modify_or_create(key, Kind::SortedSet, |object, packing| {
        let mut set = SortedSetMut::new(object, packing);
        for &(member, given) in entries {
            set.update(member, |old| {
                result = options.apply(given, old);
                let score = result.filter(|&score| !score.is_nan() && Some(score) != old)?;
                added += usize::from(old.is_none());
                changed += 1;
                Some(score)
            });
        }
    })?;
    if result.is_some_and(f64::is_nan) {
        return Err("ERR resulting score is not a number (NaN)".into());
    }
    if changed > 0 {
        cx.db.changed(key, Event::SortedSet(if options.is_increment { "zincr" } else { "zadd" }));
    }
    if options.is_increment {
        reply_score(cx.reply, result);
    } else {
        cx.reply.count(if options.counts_changes { changed } else { added });
    }
    Ok(())
}
