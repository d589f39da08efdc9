//! A map ordered by id, for pending lists: sorted runs, which a clone shares.
//!
//! Ids mostly arrive at the back and leave from the front, so both the runs and their directory are
//! queues. No run is empty unless it is the only one, which spares a consumer that keeps up an
//! allocation for each entry.

use std::collections::VecDeque;
use std::sync::Arc;

use super::StreamId;

const RUN_LEN: usize = 128;

#[derive(Clone, Debug)]
pub struct IdMap<V> {
    runs: VecDeque<Run<V>>,
    len: usize,
}

#[derive(Clone, Debug)]
struct Run<V> {
    /// Above every id of the run before, and not above any of its own.
    floor: StreamId,
    items: Arc<VecDeque<(StreamId, V)>>,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        IdMap { runs: VecDeque::new(), len: 0 }
    }
}

impl<V: Copy> IdMap<V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, id: StreamId) -> Option<V> {
        let run = self.runs.get(self.locate(id))?;
        Some(run.items[run.search(id).ok()?].1)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StreamId, V)> {
        self.runs.iter().flat_map(|run| run.items.iter().copied())
    }

    #[inline]
    pub fn up_from(&self, start: StreamId) -> impl Iterator<Item = (StreamId, V)> {
        self.runs.range(self.locate(start)..).flat_map(move |run| {
            run.items.range(run.search(start).unwrap_or_else(|index| index)..).copied()
        })
    }

    /// Returns the value that it replaces.
    #[inline]
    pub fn insert(&mut self, id: StreamId, value: V) -> Option<V> {
        if self.runs.is_empty() {
            self.runs.reserve_exact(1);
            self.runs.push_back(Run { floor: id, items: Arc::default() });
        }
        let at = self.locate(id);
        let (is_last, run) = (at + 1 == self.runs.len(), &mut self.runs[at]);
        let (found, items) = (run.search(id), Arc::make_mut(&mut run.items));
        let index = match found {
            Ok(index) => return Some(std::mem::replace(&mut items[index].1, value)),
            Err(index) => index,
        };
        self.len += 1;
        run.floor = run.floor.min(id);
        if items.len() < RUN_LEN {
            items.insert(index, (id, value));
            return None;
        }
        // Ids that arrive in order leave full runs behind them.
        let cut = if is_last && index == RUN_LEN { RUN_LEN } else { RUN_LEN / 2 };
        let mut upper = items.split_off(cut);
        match index.checked_sub(cut) {
            Some(index) => upper.insert(index, (id, value)),
            None => items.insert(index, (id, value)),
        }
        self.runs.insert(at + 1, Run { floor: upper[0].0, items: Arc::new(upper) });
        None
    }

    #[inline]
    pub fn remove(&mut self, id: StreamId) -> Option<V> {
        let at = self.locate(id);
        let index = self.runs.get(at)?.search(id).ok()?;
        let items = Arc::make_mut(&mut self.runs[at].items);
        let (_, value) = items.remove(index)?;
        self.len -= 1;
        if items.is_empty() && self.len > 0 {
            self.runs.remove(at);
            shrink_if_sparse(&mut self.runs);
        } else {
            shrink_if_sparse(items);
        }
        Some(value)
    }

    pub(super) fn memory_usage(&self) -> usize {
        let items = self.runs.iter().map(|run| run.items.capacity()).sum::<usize>();
        self.runs.capacity() * size_of::<Run<V>>()
            + self.runs.len() * size_of::<VecDeque<V>>()
            + items * size_of::<(StreamId, V)>()
    }

    /// The index of the run where this id belongs.
    #[inline]
    fn locate(&self, id: StreamId) -> usize {
        match self.runs.back() {
            Some(last) if last.floor <= id => self.runs.len() - 1,
            _ => self.runs.partition_point(|run| run.floor <= id).saturating_sub(1),
        }
    }
}

impl<V> Run<V> {
    #[inline]
    fn search(&self, id: StreamId) -> Result<usize, usize> {
        match (self.items.front(), self.items.back()) {
            (Some(&(first, _)), _) if id == first => Ok(0),
            (_, Some(&(last, _))) if id > last => Err(self.items.len()),
            _ => self.items.binary_search_by_key(&id, |&(id, _)| id),
        }
    }
}

fn shrink_if_sparse<T>(queue: &mut VecDeque<T>) {
    const WORTH_KEEPING: usize = 16;
    if queue.capacity() > WORTH_KEEPING.max(8 * queue.len()) {
        queue.shrink_to(WORTH_KEEPING.max(queue.len()));
    }
}
