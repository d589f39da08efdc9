//! The order of a large set: a B+ tree that counts the entries below each node.
//!
//! Nodes are shared, so a clone copies one pointer and a write copies at most one path. No node but
//! the root is empty. A sparse node joins a neighbour if the two fit in one, and otherwise stays as
//! it is: the neighbour is then full enough for both.

use std::ops::Range;
use std::sync::Arc;

use super::run::{self, Run};
use super::{Cut, Entry};
use crate::Bin;

/// Past these a node is split. A leaf's bounds keep the bytes that a write shifts few.
const MAX_ENTRIES: usize = 64;
const MAX_LEAF_BYTES: usize = 4096;
const MAX_CHILDREN: usize = 32;

/// What [`Node::load`] is for a node at its bound.
const FULL: usize = MAX_LEAF_BYTES;

#[derive(Clone, Debug)]
pub(super) struct Tree {
    root: Subtree,
}

#[derive(Clone, Debug)]
struct Subtree {
    /// With `floor_member`, an entry that is above all those of the previous sibling, and above
    /// none of these. It may have left the set. That of a first child means nothing.
    floor_score: f64,
    floor_member: Arc<[u8]>,
    len: usize,
    node: Arc<Node>,
}

#[derive(Clone, Debug)]
enum Node {
    Leaf(Vec<u8>),
    Branch(Vec<Subtree>),
}

impl Tree {
    pub(super) fn new(mut sorted: &[Entry<'_>]) -> Tree {
        let mut level = Vec::new();
        while !sorted.is_empty() || level.is_empty() {
            let mut bytes = 0;
            let fitting = sorted.iter().take(MAX_ENTRIES * 3 / 4).take_while(|(member, _)| {
                let has_room = bytes < MAX_LEAF_BYTES / 2;
                bytes += member.len();
                has_room
            });
            let (leaf, rest) = sorted.split_at(fitting.count());
            level.push(Subtree::leaf(run::build(leaf.iter().copied())));
            sorted = rest;
        }
        while level.len() > 1 {
            let families = level.chunks(MAX_CHILDREN * 3 / 4);
            level = families.map(|children| Subtree::branch(children.to_vec())).collect();
        }
        Tree { root: level.remove(0) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.root.len
    }

    pub(super) fn count_before(&self, cut: Cut<'_>) -> usize {
        let (mut subtree, mut count) = (&self.root, 0);
        loop {
            match &*subtree.node {
                Node::Leaf(leaf) => return count + Run::new(leaf).count_before(cut),
                Node::Branch(children) => {
                    let index = child_at(children, cut);
                    count += total_len(&children[..index]);
                    subtree = &children[index];
                }
            }
        }
    }

    /// The leaf that holds a rank, and the rank of its first entry.
    pub(super) fn leaf_of(&self, rank: usize) -> (Run<'_>, usize) {
        let (mut subtree, mut within) = (&self.root, rank);
        loop {
            match &*subtree.node {
                Node::Leaf(leaf) => return (Run::new(leaf), rank - within),
                Node::Branch(children) => {
                    let index;
                    (index, within) = child_of(children, within);
                    subtree = &children[index];
                }
            }
        }
    }

    /// Its member must not be in the tree.
    pub(super) fn insert(&mut self, entry: Entry<'_>) {
        if let Some(upper) = self.root.insert(entry) {
            self.root = Subtree::branch(vec![self.root.clone(), upper]);
        }
    }

    /// It must be in the tree.
    pub(super) fn remove(&mut self, entry: Entry<'_>) {
        self.root.remove(entry);
        self.lower_root();
    }

    pub(super) fn remove_range(&mut self, ranks: Range<usize>) {
        self.root.remove_range(ranks);
        self.lower_root();
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.root.memory_usage()
    }

    /// Moves the leaf that holds a rank and its later siblings to new memory, unless they are
    /// shared, and bins the old. Returns the rank that follows them.
    pub(super) fn relocate(&mut self, rank: usize, bin: &Bin) -> Option<usize> {
        let (mut subtree, mut within) = (Some(&mut self.root).filter(|it| rank < it.len)?, rank);
        loop {
            let next = rank - within + subtree.len;
            let Some(Node::Branch(children)) = Arc::get_mut(&mut subtree.node) else {
                return Some(next);
            };
            let index;
            (index, within) = child_of(children, within);
            if let Node::Leaf(_) = *children[index].node {
                bin.discard(Vec::from_iter(children[index..].iter_mut().map(Subtree::relocate)));
                return Some(next);
            }
            subtree = &mut children[index];
        }
    }

    fn lower_root(&mut self) {
        while let Node::Branch(children) = &*self.root.node {
            self.root = match &children[..] {
                [] => Subtree::leaf(Vec::new()),
                [only] => only.clone(),
                _ => return,
            };
        }
    }
}

impl Subtree {
    fn leaf(bytes: Vec<u8>) -> Subtree {
        let run = Run::new(&bytes);
        let (member, floor_score) = if run.len() > 0 { run.entry(0) } else { Entry::default() };
        let (floor_member, len) = (member.into(), run.len());
        Subtree { floor_score, floor_member, len, node: Arc::new(Node::Leaf(bytes)) }
    }

    fn branch(children: Vec<Subtree>) -> Subtree {
        let (first, len) = (children[0].clone(), total_len(&children));
        Subtree { len, node: Arc::new(Node::Branch(children)), ..first }
    }

    /// Returns its upper half, if it had to split.
    fn insert(&mut self, entry: Entry<'_>) -> Option<Subtree> {
        self.len += 1;
        let node = Arc::make_mut(&mut self.node);
        match node {
            Node::Leaf(leaf) => run::put(leaf, entry, None),
            Node::Branch(children) => {
                let index = child_at(children, Cut::after(entry));
                let upper = children[index].insert(entry)?;
                children.insert(index + 1, upper);
            }
        }
        let upper = (node.load() > FULL && self.len > 1).then(|| node.split())?;
        self.len -= upper.len;
        Some(upper)
    }

    fn remove(&mut self, entry: Entry<'_>) {
        self.len -= 1;
        match Arc::make_mut(&mut self.node) {
            Node::Leaf(leaf) => {
                let next = Run::new(leaf).count_before(Cut::after(entry));
                run::remove(leaf, next - 1..next);
            }
            Node::Branch(children) => {
                let index = child_at(children, Cut::after(entry));
                children[index].remove(entry);
                tidy(children, index);
            }
        }
    }

    fn remove_range(&mut self, ranks: Range<usize>) {
        self.len -= ranks.len();
        match Arc::make_mut(&mut self.node) {
            Node::Leaf(leaf) => run::remove(leaf, ranks),
            Node::Branch(children) => {
                let mut left = ranks.len();
                while left > 0 {
                    let (index, first) = child_of(children, ranks.start);
                    let count = left.min(children[index].len - first);
                    if count == children[index].len {
                        children.remove(index);
                    } else {
                        children[index].remove_range(first..first + count);
                        tidy(children, index);
                    }
                    left -= count;
                }
            }
        }
    }

    /// Returns the old memory of a leaf that is not shared.
    fn relocate(&mut self) -> Option<Vec<u8>> {
        let Node::Leaf(leaf) = Arc::get_mut(&mut self.node)? else { return None };
        let copy = leaf.clone();
        Some(std::mem::replace(leaf, copy))
    }

    /// Takes in its next sibling.
    fn absorb(&mut self, next: Subtree) {
        self.len += next.len;
        match (Arc::make_mut(&mut self.node), Arc::unwrap_or_clone(next.node)) {
            (Node::Leaf(leaf), Node::Leaf(next)) => {
                let [own, next] = [Run::new(leaf), Run::new(&next)];
                *leaf = run::build(own.entries(0..own.len()).chain(next.entries(0..next.len())));
            }
            (Node::Branch(children), Node::Branch(mut more)) => {
                (more[0].floor_score, more[0].floor_member) = (next.floor_score, next.floor_member);
                children.append(&mut more);
            }
            _ => unreachable!("all leaves are at one depth"),
        }
    }

    fn memory_usage(&self) -> usize {
        let contents = match &*self.node {
            Node::Leaf(leaf) => leaf.capacity(),
            Node::Branch(children) => {
                let below: usize = children.iter().map(Subtree::memory_usage).sum();
                children.capacity() * size_of::<Subtree>() + below
            }
        };
        let reference_counts = 4 * size_of::<usize>();
        reference_counts + self.floor_member.len() + size_of::<Node>() + contents
    }
}

impl Node {
    /// How full it is, on a scale up to [`FULL`].
    #[inline]
    fn load(&self) -> usize {
        match self {
            Node::Leaf(leaf) => leaf.len().max(Run::new(leaf).len() * (FULL / MAX_ENTRIES)),
            Node::Branch(children) => children.len() * (FULL / MAX_CHILDREN),
        }
    }

    /// Gives up its upper half.
    fn split(&mut self) -> Subtree {
        match self {
            Node::Leaf(leaf) => {
                let run = Run::new(leaf);
                let halves = [0..run.len() / 2, run.len() / 2..run.len()];
                let [lower, upper] = halves.map(|half| run::build(run.entries(half)));
                *leaf = lower;
                Subtree::leaf(upper)
            }
            Node::Branch(children) => Subtree::branch(children.split_off(children.len() / 2)),
        }
    }
}

/// The index of the child in which a cut lies.
#[inline]
fn child_at(children: &[Subtree], cut: Cut<'_>) -> usize {
    let follows = |child: &Subtree| cut.follows(child.floor_score, || &child.floor_member);
    // Unlike the steps of a binary search, these neither branch nor wait for each other's memory.
    let count_below = |score| children[1..].iter().filter(|it| it.floor_score < score).count();
    let below = cut.score.map_or(0, count_below);
    match &children[1 + below..] {
        tied @ [first, ..] if follows(first) => below + tied.partition_point(follows),
        _ => below,
    }
}

/// The index of the child that holds a rank, and the rank within it.
#[inline]
fn child_of(children: &[Subtree], mut rank: usize) -> (usize, usize) {
    let mut index = 0;
    while rank >= children[index].len {
        rank -= children[index].len;
        index += 1;
    }
    (index, rank)
}

#[inline]
fn total_len(children: &[Subtree]) -> usize {
    children.iter().map(|child| child.len).sum()
}

/// Deals with a child that has lost entries.
fn tidy(children: &mut Vec<Subtree>, index: usize) {
    if children[index].len == 0 {
        children.remove(index);
    } else if children[index].node.load() <= FULL / 4 {
        let load = |index: usize| children[index].node.load();
        let mut pairs = index.max(1)..children.len().min(index + 2);
        if let Some(upper) = pairs.find(|&upper| load(upper - 1) + load(upper) <= FULL * 3 / 4) {
            let next = children.remove(upper);
            children[upper - 1].absorb(next);
        }
    }
}
