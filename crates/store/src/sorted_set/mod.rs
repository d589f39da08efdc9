//! Sorted sets: members in the order of their scores, and of their bytes where scores tie.
//!
//! A small set is one run of entries. A large one is a tree of such runs, beside a [`Dict`] that
//! gives each member's score. No score is NaN, and the two zeros are equal. As in Redis, only a
//! large set remembers the sign of a zero.
//!
//! A large set holds each member twice. In return, neither a range nor a look-up follows a pointer
//! for each member, and neither half points into the other, so both can be shared in pieces.

mod run;
mod tree;

use std::cmp::Ordering;
use std::ops::{ControlFlow, Range};

use arrayvec::ArrayVec;
use fastrand::Rng;

use self::run::Run;
use self::tree::Tree;
use crate::dict::DictBuilder;
use crate::sieve::Sieve;
use crate::{Bin, Body, Dict, Draw, Form, FormMut, Object, Packing, Record, Structure};

/// A member and its score.
pub type Entry<'a> = (&'a [u8], f64);

/// A sorted set in either form, to read.
#[derive(Clone, Copy, Debug)]
pub struct SortedSetRef<'a>(Form<'a, Large>);

impl<'a> SortedSetRef<'a> {
    #[inline]
    pub fn new(body: Body<'a>) -> SortedSetRef<'a> {
        SortedSetRef(body.form())
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(packed) => Run::new(packed).len(),
            Form::Large(large) => large.order.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.0 {
            Form::Packed(packed) => Run::new(packed).find(member).map(|(_, score)| score),
            Form::Large(large) => large.score(member),
        }
    }

    /// How many members come before this one, and its score.
    #[inline]
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0 {
            Form::Packed(packed) => Run::new(packed).find(member),
            Form::Large(large) => {
                let score = large.score(member)?;
                Some((large.order.count_before(Cut::after((member, score))) - 1, score))
            }
        }
    }

    #[inline]
    pub fn count_before(self, cut: Cut<'_>) -> usize {
        match self.0 {
            Form::Packed(packed) => Run::new(packed).count_before(cut),
            Form::Large(large) => large.order.count_before(cut),
        }
    }

    /// The entries of these ranks, which the set must have.
    #[inline]
    pub fn range(self, ranks: Range<usize>) -> Entries<'a> {
        let (run, tree) = match self.0 {
            Form::Packed(packed) => (Run::new(packed), None),
            Form::Large(large) => (Run::new(&[]), Some(&large.order)),
        };
        Entries { ranks, run, run_start: 0, tree }
    }

    #[inline]
    pub fn iter(self) -> Entries<'a> {
        self.range(0..self.len())
    }

    pub fn for_each(self, mut visit: impl FnMut(&[u8], f64)) {
        self.iter().for_each(|(member, score)| visit(member, score));
    }

    /// Visits entries chosen at random.
    pub fn draw(
        self,
        draw: Draw,
        rng: &mut Rng,
        mut visit: impl FnMut(Entry<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self.0 {
            Form::Packed(packed) => {
                let run = Run::new(packed);
                draw.among(0..run.len(), run.len(), rng, |rank| visit(run.entry(rank)))
            }
            Form::Large(large) => {
                let visit = |record: Record<'a>| visit((record.key(), stored_score(record.body())));
                draw.in_dict(&large.scores, |_| true, rng, visit)
            }
        }
    }

    /// Visits about `count` entries from `cursor` on, and returns the next cursor: 0 at the end. A
    /// packed set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Entry<'a>)) -> u64 {
        match self.0 {
            Form::Packed(_) => {
                self.iter().for_each(visit);
                0
            }
            Form::Large(large) => large.scores.scan(cursor, count, |record| {
                visit((record.key(), stored_score(record.body())));
            }),
        }
    }
}

/// A sorted set in either form, to change.
#[derive(Debug)]
pub struct SortedSetMut<'a> {
    object: &'a mut Object,
    packing: &'a Packing,
}

impl<'a> SortedSetMut<'a> {
    #[inline]
    pub fn new(object: &'a mut Object, packing: &'a Packing) -> SortedSetMut<'a> {
        SortedSetMut { object, packing }
    }

    #[inline]
    pub fn read(&self) -> SortedSetRef<'_> {
        SortedSetRef::new(self.object.body())
    }

    /// Shows `decide` the member's score, if it has one, and gives the member any score that comes
    /// back.
    #[inline]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) {
        match self.object.form_mut::<Large>() {
            FormMut::Large(large) => large.update(member, decide),
            FormMut::Packed(packed) => {
                let run = Run::new(packed);
                let (rank, old) = run.find(member).unzip();
                let Some(score) = decide(old) else { return };
                if rank.is_some() || may_pack(self.packing, run.len() + 1, member.len()) {
                    run::put(packed, (member, without_negative_zero(score)), rank);
                } else {
                    let mut large =
                        Large::new(&self.read().iter().collect::<Vec<_>>()).expect(DISTINCT);
                    large.update(member, |_| Some(score));
                    *self.object = Object::large(large);
                }
            }
        }
    }

    /// Returns whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self.object.form_mut::<Large>() {
            FormMut::Packed(packed) => {
                let Some((rank, _)) = Run::new(packed).find(member) else { return false };
                run::remove(packed, rank..rank + 1);
            }
            FormMut::Large(large) => {
                let Some(score) = large.score(member) else { return false };
                large.scores.remove(member);
                large.order.remove((member, score));
            }
        }
        true
    }

    /// Removes the members of these ranks, which the set must have.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        if ranks.is_empty() {
            return;
        }
        match self.object.form_mut::<Large>() {
            FormMut::Packed(packed) => run::remove(packed, ranks),
            FormMut::Large(large) if ranks.len() == large.order.len() => {
                *self.object = Object::empty();
            }
            FormMut::Large(Large { scores, order }) => {
                let tree = Some(&*order);
                let doomed =
                    Entries { ranks: ranks.clone(), run: Run::new(&[]), run_start: 0, tree };
                for (member, _) in doomed {
                    scores.remove(member);
                }
                order.remove_range(ranks);
            }
        }
    }
}

/// Makes a set, in the form that suits it, of distinct members in any order.
pub fn build(entries: Vec<Entry<'_>>, packing: &Packing) -> Object {
    assemble(entries, Some(packing)).expect(DISTINCT)
}

/// The same for a set that has been stored or sent, which must keep its scores to the bit. `None`
/// if a member comes twice.
pub fn load(entries: Vec<Entry<'_>>, packing: &Packing) -> Option<Object> {
    let has_negative_zero = entries.iter().any(|(_, score)| score.to_bits() == (-0f64).to_bits());
    assemble(entries, (!has_negative_zero).then_some(packing))
}

/// With no `packing`, it is large.
fn assemble(mut entries: Vec<Entry<'_>>, packing: Option<&Packing>) -> Option<Object> {
    entries.sort_unstable_by(order);
    let longest = entries.iter().map(|(member, _)| member.len()).max();
    let fits = |longest| packing.is_some_and(|it| may_pack(it, entries.len(), longest));
    if !longest.is_none_or(fits) {
        return Large::new(&entries).map(Object::large);
    }
    let mut seen = Sieve::default();
    let has_repeat = entries.iter().enumerate().any(|(at, (member, _))| {
        !seen.is_surely_new(member) && entries[..at].iter().any(|(other, _)| other == member)
    });
    let entries = entries.iter().map(|&(member, score)| (member, without_negative_zero(score)));
    (!has_repeat).then(|| Object::Bytes(run::build(entries)))
}

const DISTINCT: &str = "the members are distinct";

/// The order of the entries in a set.
#[inline]
pub fn order(a: &Entry<'_>, b: &Entry<'_>) -> Ordering {
    compare_scores(a.1, b.1).then_with(|| a.0.cmp(b.0))
}

/// A place in a set's order, between two entries.
#[derive(Clone, Copy, Debug)]
pub struct Cut<'a> {
    score: Option<f64>,
    member: Option<&'a [u8]>,
    is_after: bool,
}

impl<'a> Cut<'a> {
    /// Just before all the members with this score, or just after them.
    #[inline]
    pub fn at_score(score: f64, is_after: bool) -> Cut<'a> {
        Cut { score: Some(score), member: None, is_after }
    }

    /// Just before this member, or just after it, in a set whose scores are all equal. In any other
    /// set, the place depends on how the set happens to be laid out.
    #[inline]
    pub fn at_member(member: &'a [u8], is_after: bool) -> Cut<'a> {
        Cut { score: None, member: Some(member), is_after }
    }

    #[inline]
    fn after((member, score): Entry<'a>) -> Cut<'a> {
        Cut { score: Some(score), member: Some(member), is_after: true }
    }

    /// Whether it comes after an entry, whose member is fetched only if its score does not say.
    #[inline(always)]
    fn follows<'m>(self, score: f64, member: impl FnOnce() -> &'m [u8]) -> bool {
        let by_score = self.score.map_or(Ordering::Equal, |own| compare_scores(own, score));
        match by_score.then_with(|| self.member.map_or(Ordering::Equal, |own| own.cmp(member()))) {
            Ordering::Equal => self.is_after,
            unequal => unequal.is_gt(),
        }
    }
}

/// The entries of a range of ranks. It goes down the tree again for each leaf, since leaves that
/// are shared between trees cannot point to their neighbours.
#[derive(Clone, Debug)]
pub struct Entries<'a> {
    ranks: Range<usize>,
    run: Run<'a>,
    run_start: usize,
    tree: Option<&'a Tree>,
}

impl<'a> Entries<'a> {
    #[inline(always)]
    fn at(&mut self, rank: usize) -> Entry<'a> {
        if rank.wrapping_sub(self.run_start) >= self.run.len() {
            (self.run, self.run_start) = self.tree.expect("the set has the rank").leaf_of(rank);
        }
        self.run.entry(rank - self.run_start)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        self.ranks.next().map(|rank| self.at(rank))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Entries<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.ranks.next_back().map(|rank| self.at(rank))
    }
}

impl ExactSizeIterator for Entries<'_> {}

/// The two halves hold the same entries.
#[derive(Clone, Debug)]
struct Large {
    scores: Dict,
    order: Tree,
}

impl Large {
    /// `None` if a member comes twice.
    fn new(sorted: &[Entry<'_>]) -> Option<Large> {
        let mut scores = DictBuilder::new(sorted.len());
        sorted.iter().for_each(|&(member, score)| scores.add(member, &score_to_store(score), None));
        Some(Large { scores: scores.build()?, order: Tree::new(sorted) })
    }

    #[inline]
    fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).map(|record| stored_score(record.body()))
    }

    #[inline]
    fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) {
        self.scores.update(member, |record| {
            let old = record.map(|record| stored_score(record.body()));
            let score = decide(old)?;
            if let Some(old) = old {
                self.order.remove((member, old));
            }
            self.order.insert((member, score));
            Some((score_to_store(score), None))
        });
    }
}

impl Structure for Large {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    fn relocate(&mut self, place: u64, bin: &Bin) -> Option<u64> {
        const RANKS: u64 = 1 << 32;
        match place.checked_sub(RANKS) {
            None => self.scores.relocate(place, bin).or(Some(RANKS)),
            Some(rank) => Some(RANKS + self.order.relocate(rank as usize, bin)? as u64),
        }
    }

    fn members(&self) -> Option<&Dict> {
        Some(&self.scores)
    }

    fn elements(&self) -> usize {
        self.order.len()
    }

    fn memory_usage(&self) -> usize {
        size_of::<Large>() + self.scores.memory_usage() + self.order.memory_usage()
    }
}

fn may_pack(packing: &Packing, len: usize, member_len: usize) -> bool {
    len <= packing.sorted_set_entries && member_len <= packing.sorted_set_value
}

/// Most scores are counts or times in seconds, and those take four bytes.
#[inline]
fn score_to_store(score: f64) -> ArrayVec<u8, 8> {
    let (bits, len) = match run::as_integer(score) {
        Some(whole) => (u64::from(whole as u32), 4),
        None => (score.to_bits(), 8),
    };
    let mut bytes = ArrayVec::from(bits.to_le_bytes());
    bytes.truncate(len);
    bytes
}

#[inline]
fn stored_score(body: Body<'_>) -> f64 {
    match body.bytes().try_into() {
        Ok(whole) => i32::from_le_bytes(whole).into(),
        Err(_) => f64::from_le_bytes(body.bytes().try_into().expect("it has four bytes or eight")),
    }
}

#[inline(always)]
fn compare_scores(a: f64, b: f64) -> Ordering {
    (a > b).cmp(&(a < b))
}

#[inline]
fn without_negative_zero(score: f64) -> f64 {
    score + 0.0
}
