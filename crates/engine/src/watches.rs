//! Who is watching which keys, for `WATCH`.

use ahash::{HashMap, HashSet};

use crate::ClientId;

#[derive(Default)]
pub(crate) struct Watches {
    /// For each database, the watchers of each key that has not changed since they began.
    watchers: Vec<HashMap<Vec<u8>, HashSet<ClientId>>>,
    clients: HashMap<ClientId, Watcher>,
}

#[derive(Default)]
struct Watcher {
    keys: Vec<(usize, Vec<u8>)>,
    is_touched: bool,
}

impl Watches {
    pub(crate) fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub(crate) fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.watchers.iter().map(HashMap::len).sum()
    }

    pub(crate) fn watch(&mut self, client: ClientId, db: usize, key: &[u8]) {
        let watcher = self.clients.entry(client).or_default();
        self.watchers.resize_with(self.watchers.len().max(db + 1), HashMap::default);
        if !watcher.is_touched && self.watchers[db].entry(key.to_vec()).or_default().insert(client)
        {
            watcher.keys.push((db, key.to_vec()));
        }
    }

    pub(crate) fn keys_of(&self, client: ClientId) -> &[(usize, Vec<u8>)] {
        self.clients.get(&client).map_or(&[], |watcher| &watcher.keys)
    }

    pub(crate) fn is_touched(&self, client: ClientId) -> bool {
        self.clients.get(&client).is_some_and(|watcher| watcher.is_touched)
    }

    pub(crate) fn unwatch(&mut self, client: ClientId) {
        for (db, key) in self.clients.remove(&client).into_iter().flat_map(|watcher| watcher.keys) {
            if let Some(watchers) = self.watchers[db].get_mut(&key)
                && watchers.remove(&client)
                && watchers.is_empty()
            {
                self.watchers[db].remove(&key);
            }
        }
    }

    pub(crate) fn touch(&mut self, db: usize, key: &[u8]) {
        let watchers = self.watchers.get_mut(db).and_then(|keys| keys.remove(key));
        for client in watchers.into_iter().flatten() {
            self.clients.entry(client).and_modify(|watcher| watcher.is_touched = true);
        }
    }

    pub(crate) fn touch_all(&mut self, db: usize, is_affected: impl Fn(&[u8]) -> bool) {
        let watched = self.watchers.get(db).into_iter().flat_map(HashMap::keys);
        let affected: Vec<_> = watched.filter(|key| is_affected(key)).cloned().collect();
        affected.iter().for_each(|key| self.touch(db, key));
    }
}
