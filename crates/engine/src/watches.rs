//! Who is watching which keys, for `WATCH`.
//!
//! A watcher is known by a number: that of its connection, or one that its proxy has chosen.

use ahash::{HashMap, HashSet};

use crate::ClientId;

#[derive(Default)]
pub(crate) struct Watches {
    /// For each database, the watchers of each key that has not changed since they began.
    keys: Vec<HashMap<Vec<u8>, HashSet<u64>>>,
    watchers: HashMap<u64, Watcher>,
}

struct Watcher {
    /// The connection on which it began.
    client: ClientId,
    keys: Vec<(usize, Vec<u8>)>,
    is_touched: bool,
}

impl Watches {
    pub(crate) fn is_empty(&self) -> bool {
        self.watchers.is_empty()
    }

    pub(crate) fn client_count(&self) -> usize {
        self.watchers.len()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.keys.iter().map(HashMap::len).sum()
    }

    /// Returns whether the watch is a new one.
    pub(crate) fn watch(&mut self, client: ClientId, number: u64, db: usize, key: &[u8]) -> bool {
        let new = Watcher { client, keys: Vec::new(), is_touched: false };
        let watcher = self.watchers.entry(number).or_insert(new);
        self.keys.resize_with(self.keys.len().max(db + 1), HashMap::default);
        let is_new =
            !watcher.is_touched && self.keys[db].entry(key.to_vec()).or_default().insert(number);
        watcher.keys.extend(is_new.then(|| (db, key.to_vec())));
        is_new
    }

    pub(crate) fn keys_of(&self, number: u64) -> &[(usize, Vec<u8>)] {
        self.watchers.get(&number).map_or(&[], |watcher| &watcher.keys)
    }

    pub(crate) fn is_touched(&self, number: u64) -> bool {
        self.watchers.get(&number).is_some_and(|watcher| watcher.is_touched)
    }

    pub(crate) fn unwatch(&mut self, number: u64) {
        for (db, key) in self.watchers.remove(&number).into_iter().flat_map(|it| it.keys) {
            if let Some(watchers) = self.keys[db].get_mut(&key)
                && watchers.remove(&number)
                && watchers.is_empty()
            {
                self.keys[db].remove(&key);
            }
        }
    }

    /// Ends the watches of all who began on a proxy's connection.
    pub(crate) fn unwatch_all_of(&mut self, proxy: ClientId) {
        let theirs = self.watchers.iter().filter(|(_, watcher)| watcher.client == proxy);
        let numbers: Vec<_> = theirs.map(|(&number, _)| number).collect();
        numbers.into_iter().for_each(|number| self.unwatch(number));
    }

    pub(crate) fn touch(&mut self, db: usize, key: &[u8]) {
        let watchers = self.keys.get_mut(db).and_then(|keys| keys.remove(key));
        for number in watchers.into_iter().flatten() {
            self.watchers.entry(number).and_modify(|watcher| watcher.is_touched = true);
        }
    }

    pub(crate) fn touch_all(&mut self, db: usize, is_affected: impl Fn(&[u8]) -> bool) {
        let watched = self.keys.get(db).into_iter().flat_map(HashMap::keys);
        let affected: Vec<_> = watched.filter(|key| is_affected(key)).cloned().collect();
        affected.iter().for_each(|key| self.touch(db, key));
    }
}
