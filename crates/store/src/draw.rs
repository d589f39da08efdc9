//! Choosing elements of a collection at random.

use std::ops::ControlFlow;

use ahash::AHashSet;
use fastrand::Rng;

use crate::{Dict, Record};

/// After this many unusable guesses in a row, it is quicker to list the entries that will do.
const MAX_GUESSES: usize = 64;

/// How many elements to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    /// No element twice, and so fewer than this if there are no more.
    Distinct(usize),
    /// Each choice is made from all the elements.
    Repeated(usize),
}

impl Draw {
    pub fn count(self) -> usize {
        let (Draw::Distinct(count) | Draw::Repeated(count)) = self;
        count
    }

    /// Chooses among the `len` items of a sequence.
    pub(crate) fn among<T: Copy>(
        self,
        mut items: impl Iterator<Item = T>,
        len: usize,
        rng: &mut Rng,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            _ if len == 0 => ControlFlow::Continue(()),
            _ if self.count() == 1 => items.nth(rng.usize(..len)).into_iter().try_for_each(visit),
            Draw::Repeated(count) => {
                let items: Vec<T> = items.collect();
                (0..count).try_for_each(|_| visit(items[rng.usize(..len)]))
            }
            // Each item is taken with the chance that makes every subset equally likely.
            Draw::Distinct(mut wanted) => {
                for (item, left) in items.zip((1..=len).rev()) {
                    if wanted == 0 {
                        break;
                    } else if rng.usize(..left) < wanted {
                        wanted -= 1;
                        visit(item)?;
                    }
                }
                ControlFlow::Continue(())
            }
        }
    }

    /// Chooses among the entries for which `is_live` holds.
    pub(crate) fn in_dict<'a>(
        self,
        dict: &'a Dict,
        is_live: impl Fn(Record<'a>) -> bool,
        rng: &mut Rng,
        mut visit: impl FnMut(Record<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let may_repeat = matches!(self, Draw::Repeated(_) | Draw::Distinct(1));
        // An entry is known by the address of its member.
        let (mut taken, mut wanted) = (AHashSet::new(), self.count());
        if may_repeat || wanted <= dict.len() / 3 {
            while wanted > 0 {
                let mut guesses = std::iter::from_fn(|| dict.random(rng)).take(MAX_GUESSES);
                let usable = |&record: &Record<'a>| {
                    is_live(record) && (may_repeat || taken.insert(record.key().as_ptr()))
                };
                let Some(record) = guesses.find(usable) else { break };
                wanted -= 1;
                visit(record)?;
            }
        }
        if wanted == 0 {
            return ControlFlow::Continue(());
        }
        let rest = dict.iter().filter(|&it| is_live(it) && !taken.contains(&it.key().as_ptr()));
        let draw = if may_repeat { Draw::Repeated(wanted) } else { Draw::Distinct(wanted) };
        draw.among(rest.clone(), rest.count(), rng, visit)
    }
}
