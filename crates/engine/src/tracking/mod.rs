//! Client-side caching: tells clients when a key that they may have cached has changed.
//!
//! A client is told once about each key that it has read, right after the command that changes it.
//! In broadcast mode it is told instead about every key with one of its prefixes, in one message
//! for each prefix and batch.

mod readers;

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;
use readers::Readers;
use skerry_protocol::command::{Categories, CommandId, Flags};

use crate::changes::{Change, Event};
use crate::session::Caller;
use crate::{ClientId, Context, Flow, Request, Services};

/// The most keys given up in one step, after `tracking-table-max-keys` has been lowered.
const MAX_SHED: usize = 256;

#[derive(Default)]
pub(crate) struct Tracking {
    /// By client number.
    trackers: HashMap<u64, Tracker>,
    readers: Readers,
    broadcasts: BTreeMap<Vec<u8>, Broadcast>,
    /// Some broadcast has keys to tell of.
    has_news: bool,
}

/// A client that has turned tracking on.
#[derive(Debug)]
pub(crate) struct Tracker {
    pub(crate) client: ClientId,
    pub(crate) mode: Mode,
    /// Who is told in its place.
    pub(crate) redirect: Option<ClientId>,
    /// A message could not be sent, because that client has gone.
    pub(crate) is_redirect_broken: bool,
    /// It is not told of its own writes.
    pub(crate) no_loop: bool,
    /// `CLIENT CACHING` has made the next command an exception to the mode.
    pub(crate) makes_exception: bool,
    pub(crate) prefixes: BTreeSet<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    EveryRead,
    OptIn,
    OptOut,
    Broadcast,
}

#[derive(Default)]
struct Broadcast {
    listeners: BTreeSet<u64>,
    /// The keys that have changed, each with its author if it has had only one.
    news: BTreeMap<Vec<u8>, Option<ClientId>>,
}

impl Tracking {
    pub(crate) fn client_count(&self) -> usize {
        self.trackers.len()
    }

    /// The sizes of the tables, under the names that `INFO` uses.
    pub(crate) fn counts(&self) -> [(&'static str, usize); 3] {
        [
            ("tracking_total_keys", self.readers.key_count()),
            ("tracking_total_items", self.readers.item_count()),
            ("tracking_total_prefixes", self.broadcasts.len()),
        ]
    }

    pub(crate) fn of(&self, client: ClientId) -> Option<&Tracker> {
        self.trackers.get(&client.number)
    }

    pub(crate) fn of_mut(&mut self, client: ClientId) -> Option<&mut Tracker> {
        self.trackers.get_mut(&client.number)
    }

    /// Turns tracking on, or changes its options. The client keeps the prefixes that it had.
    pub(crate) fn start(&mut self, mut tracker: Tracker) {
        let number = tracker.client.number;
        for prefix in &tracker.prefixes {
            self.broadcasts.entry(prefix.clone()).or_default().listeners.insert(number);
        }
        if let Some(old) = self.trackers.remove(&number) {
            let added = std::mem::replace(&mut tracker.prefixes, old.prefixes);
            tracker.prefixes.extend(added);
        }
        self.trackers.insert(number, tracker);
    }

    pub(crate) fn stop(&mut self, client: ClientId) {
        let Some(tracker) = self.trackers.remove(&client.number) else { return };
        for prefix in &tracker.prefixes {
            let broadcast = self.broadcasts.get_mut(prefix).expect("both sides list a prefix");
            broadcast.listeners.remove(&client.number);
            if broadcast.listeners.is_empty() {
                self.broadcasts.remove(prefix);
            }
        }
        if self.trackers.is_empty() {
            *self = Tracking::default();
        }
    }
}

impl Context<'_> {
    /// Remembers the keys of a command that a tracking client has just run.
    #[cold]
    pub(crate) fn track(&mut self, request: &Request<'_>) {
        let (client, command) = (self.session.id, request.command);
        let Some(tracker) = self.services.tracking.of(client) else { return };
        let may_be_cached = match tracker.mode {
            Mode::EveryRead => true,
            Mode::OptIn => tracker.makes_exception,
            Mode::OptOut => !tracker.makes_exception,
            Mode::Broadcast => false,
        };
        // A script counts for the keys that its commands read, not for those that it names.
        let is_script =
            (command.acl | command.id.group().categories).contains(Categories::SCRIPTING);
        if may_be_cached && command.has(Flags::READONLY) && !is_script {
            for position in command.key_positions(request.args) {
                let Tracking { readers, trackers, .. } = &mut self.services.tracking;
                readers.add(&request[position], client.number, |n| trackers.contains_key(&n));
                self.services.shed_tracked_keys(1);
            }
        }
        if !matches!(command.id, CommandId::Client(_)) {
            self.end_caching_exception();
        }
    }

    /// `CLIENT CACHING` holds for one command, or for all of one transaction or script.
    pub(crate) fn end_caching_exception(&mut self) {
        let is_blocked = matches!(self.session.flow, Flow::Block(_));
        if self.session.caller == Caller::Client
            && self.session.transaction.is_none()
            && let Some(tracker) = self.services.tracking.of_mut(self.session.id)
        {
            // A blocked command has yet to read. Tracking too much is safe, and too little is not.
            tracker.makes_exception &= is_blocked && tracker.mode == Mode::OptIn;
        }
    }
}

impl Services {
    pub(crate) fn invalidate(&mut self, change: Change<'_>) {
        let tracking = &mut self.tracking;
        if tracking.trackers.is_empty() {
            return;
        }
        // Expiry is nobody's write, whoever's command came upon it.
        let has_expired = matches!(change.event, Event::Expired | Event::Hash("hexpired"));
        let author = change.author.filter(|_| !has_expired);
        for (prefix, broadcast) in &mut tracking.broadcasts {
            if change.key.starts_with(prefix) {
                let sole_author = broadcast.news.entry(change.key.to_vec()).or_insert(author);
                sole_author.take_if(|earlier| Some(*earlier) != author);
                tracking.has_news = true;
            }
        }
        self.tell_readers(change.key, author);
    }

    /// Tells every tracking client to drop its whole cache.
    pub(crate) fn invalidate_everything(&mut self) {
        self.tracking.readers = Readers::default();
        let numbers: Vec<_> = self.tracking.trackers.keys().copied().collect();
        numbers.into_iter().for_each(|number| self.tell(number, None));
    }

    /// Sends the broadcasts of a batch that has ended.
    #[inline]
    pub(crate) fn settle_tracking(&mut self) {
        if !self.tracking.trackers.is_empty() {
            self.broadcast();
            self.shed_tracked_keys(MAX_SHED);
        }
    }

    fn broadcast(&mut self) {
        if !std::mem::take(&mut self.tracking.has_news) {
            return;
        }
        let mut broadcasts = std::mem::take(&mut self.tracking.broadcasts);
        for Broadcast { listeners, news } in broadcasts.values_mut().filter(|b| !b.news.is_empty())
        {
            for &number in &*listeners {
                let tracker = &self.tracking.trackers[&number];
                let unknown = news.iter().filter(|(_, author)| !tracker.knows_of(**author));
                let keys: Vec<_> = unknown.map(|(key, _)| &key[..]).collect();
                if !keys.is_empty() {
                    self.tell(number, Some(&keys));
                }
            }
            news.clear();
        }
        self.tracking.broadcasts = broadcasts;
    }

    /// Invalidates up to `most` keys at random, if there are too many to remember.
    fn shed_tracked_keys(&mut self, most: usize) {
        let excess = self.tracking.readers.key_count().saturating_sub(self.limits.tracked_keys);
        for _ in 0..excess.min(most) {
            let key = self.tracking.readers.random_key(&mut self.rng).expect("there are too many");
            self.tell_readers(&key, None);
        }
    }

    fn tell_readers(&mut self, key: &[u8], author: Option<ClientId>) {
        for number in self.tracking.readers.take(key) {
            let tracker = self.tracking.trackers.get(&number);
            if tracker.is_some_and(|it| it.mode != Mode::Broadcast && !it.knows_of(author)) {
                self.tell(number, Some(&[key]));
            }
        }
    }

    /// Sends a tracker an invalidation of these keys, or of all.
    fn tell(&mut self, number: u64, keys: Option<&[&[u8]]>) {
        let tracker = self.tracking.trackers.get_mut(&number).expect("it is tracking");
        if let Some(gone) = tracker.redirect.filter(|&target| !self.clients.is_alive(target)) {
            tracker.is_redirect_broken = true;
            return self.clients.deliver(tracker.client, |mailbox| {
                if mailbox.is_resp3() {
                    mailbox.push(2);
                    mailbox.field("tracking-redir-broken").integer(gone.number as i64);
                }
            });
        }
        // RESP2 has no pushes, but a subscriber expects messages at any time.
        let is_listening = tracker.redirect.is_some_and(|it| self.subscriptions.includes(it));
        self.clients.deliver(tracker.redirect.unwrap_or(tracker.client), |mailbox| {
            let heading: &[&str] = match (mailbox.is_resp3(), is_listening) {
                (true, _) => &["invalidate"],
                (false, true) => &["message", "__redis__:invalidate"],
                (false, false) => return,
            };
            mailbox.push(heading.len() + 1);
            heading.iter().for_each(|word| mailbox.bulk(word));
            match keys {
                Some(keys) => mailbox.bulks(keys),
                None => mailbox.null(),
            }
        });
    }
}

impl Tracker {
    /// Whether it needs no telling of a change by this author.
    fn knows_of(&self, author: Option<ClientId>) -> bool {
        self.no_loop && author == Some(self.client)
    }
}
