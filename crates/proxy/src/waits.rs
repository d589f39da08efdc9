//! The clients whose commands wait for a key, in the order in which they came.
//!
//! Those who wait for the same thing stand in one line, and a change to the key signals only the
//! first: if it finds nothing, so would the rest. Whoever leaves the head of a line signals the
//! next.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use skerry_engine::{Bell, Doorbell};
use skerry_protocol::Slot;

use crate::proxy::Proxy;

#[derive(Default)]
pub(crate) struct Waits {
    keys: HashMap<Vec<u8>, HashMap<Wish, Line>>,
    last_ticket: u64,
}

type Line = BTreeMap<u64, Rc<Signal>>;

/// What a client waits for in a key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Wish {
    /// An element of a collection of this kind, in this database.
    Element(usize, Vec<u8>),
    /// A new entry for this consumer group, in this database.
    Delivery(usize, Vec<u8>),
    /// Something that it takes from no other client. This is its number.
    Own(u64),
}

struct Signal {
    is_raised: Cell<bool>,
    bell: Arc<Bell>,
}

/// One client's place in the line of each of its keys, until it is dropped.
pub(crate) struct Place {
    proxy: Rc<Proxy>,
    ticket: u64,
    keys: Vec<Vec<u8>>,
    wish: Wish,
    signal: Rc<Signal>,
}

impl Waits {
    pub(crate) fn signal(&self, key: &[u8]) {
        self.keys.get(key).into_iter().flat_map(HashMap::values).for_each(signal_head);
    }

    pub(crate) fn signal_where(&self, is_affected: impl Fn(Slot) -> bool) {
        let affected = self.keys.iter().filter(|(key, _)| is_affected(Slot::of(key)));
        affected.flat_map(|(_, lines)| lines.values()).for_each(signal_head);
    }

    /// Under the names that `INFO` uses.
    pub(crate) fn key_counts(&self) -> [(&'static str, usize); 2] {
        let minds_removal = |wish: &Wish| matches!(wish, Wish::Delivery(..));
        let of_groups = self.keys.values().filter(|lines| lines.keys().any(minds_removal));
        [
            ("total_blocking_keys", self.keys.len()),
            ("total_blocking_keys_on_nokey", of_groups.count()),
        ]
    }
}

fn signal_head(line: &Line) {
    line.values().next().inspect(|signal| signal.raise());
}

impl Signal {
    fn raise(&self) {
        self.is_raised.set(true);
        self.bell.ring();
    }
}

impl Place {
    pub(crate) fn take(proxy: Rc<Proxy>, keys: Vec<Vec<u8>>, wish: Wish, bell: Arc<Bell>) -> Place {
        let signal = Rc::new(Signal { is_raised: Cell::new(false), bell });
        let mut waits = proxy.waits.borrow_mut();
        waits.last_ticket += 1;
        let ticket = waits.last_ticket;
        for key in &keys {
            let lines = waits.keys.entry(key.clone()).or_default();
            lines.entry(wish.clone()).or_default().insert(ticket, signal.clone());
        }
        drop(waits);
        Place { proxy, ticket, keys, wish, signal }
    }

    pub(crate) fn signal(&self) {
        self.signal.raise();
    }

    /// Whether it has been signalled since this was last asked.
    pub(crate) fn take_signal(&self) -> bool {
        self.signal.is_raised.take()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut waits = self.proxy.waits.borrow_mut();
        for key in &self.keys {
            // A command may name a key twice.
            let Some(lines) = waits.keys.get_mut(key) else { continue };
            let Some(line) = lines.get_mut(&self.wish) else { continue };
            let was_head = line.keys().next() == Some(&self.ticket);
            line.remove(&self.ticket);
            if line.is_empty() {
                lines.remove(&self.wish);
            } else if was_head {
                signal_head(line);
            }
            if lines.is_empty() {
                waits.keys.remove(key);
            }
        }
    }
}
