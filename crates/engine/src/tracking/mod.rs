//! Client-side caching: tells clients when a key that they may have cached has changed.
//!
//! A client is told once about each key that it has read, right after the command that changes it.
//! In broadcast mode it is told instead about every key with one of its prefixes, in one message
//! for each prefix and batch.

mod proxied;
mod readers;

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;
use readers::Readers;
use skerry_protocol::command::{Categories, CommandId, Flags};

use crate::changes::{Change, Event};
use crate::proxies::Notice;
use crate::session::Caller;
use crate::{ClientId, Context, Flow, Request, Sender, Services};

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
    /// Set in a proxy: the prefixes whose listeners have changed, for it to pass on.
    pub(crate) changed: Option<Vec<Vec<u8>>>,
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
    /// A proxy, which names the keys and prefixes that it wants, and is told in its own way.
    Proxy,
}

#[derive(Default)]
struct Broadcast {
    listeners: BTreeSet<u64>,
    /// The keys that have changed, each with its author if it has had only one.
    news: BTreeMap<Vec<u8>, Option<u64>>,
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
            self.add_listener(prefix, number);
        }
        if let Some(old) = self.trackers.remove(&number) {
            let added = std::mem::replace(&mut tracker.prefixes, old.prefixes);
            tracker.prefixes.extend(added);
        }
        self.trackers.insert(number, tracker);
    }

    pub(crate) fn stop(&mut self, client: ClientId) {
        let Some(tracker) = self.trackers.remove(&client.number) else { return };
        tracker.prefixes.iter().for_each(|prefix| self.remove_listener(prefix, client.number));
        if self.trackers.is_empty() {
            *self = Tracking { changed: self.changed.take(), ..Tracking::default() };
        }
    }

    fn add_listener(&mut self, prefix: &[u8], number: u64) {
        self.broadcasts.entry(prefix.to_vec()).or_default().listeners.insert(number);
        self.changed.iter_mut().for_each(|changed| changed.push(prefix.to_vec()));
    }

    fn remove_listener(&mut self, prefix: &[u8], number: u64) {
        let broadcast = self.broadcasts.get_mut(prefix).expect("both sides list a prefix");
        broadcast.listeners.remove(&number);
        if broadcast.listeners.is_empty() {
            self.broadcasts.remove(prefix);
        }
        self.changed.iter_mut().for_each(|changed| changed.push(prefix.to_vec()));
    }
}

impl Broadcast {
    fn add_news(&mut self, key: &[u8], author: Option<u64>) {
        let sole_author = self.news.entry(key.to_vec()).or_insert(author);
        sole_author.take_if(|earlier| Some(*earlier) != author);
    }
}

impl Context<'_> {
    /// Remembers the keys of a command that a tracking client has just run.
    #[cold]
    pub(crate) fn track(&mut self, request: &Request<'_>) {
        let (client, command) = (self.session.id, request.command);
        let Some(tracker) = self.services.tracking.of(client) else { return };
        // A script counts for the keys that its commands read, not for those that it names.
        let is_script =
            (command.acl | command.id.group().categories).contains(Categories::SCRIPTING);
        if tracker.may_cache() && command.has(Flags::READONLY) && !is_script {
            for position in command.key_positions(request.args) {
                self.services.remember_reader(client, &request[position]);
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
    /// Has a tracking client told when the key next changes.
    pub fn remember_reader(&mut self, client: ClientId, key: &[u8]) {
        let Tracking { readers, trackers, .. } = &mut self.tracking;
        readers.add(key, client.number, |number| trackers.contains_key(&number));
        self.shed_tracked_keys(1);
    }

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
                broadcast.add_news(change.key, author);
                tracking.has_news = true;
            }
        }
        self.tell_readers(change.key, author);
    }

    /// Tells every tracking client to drop its whole cache.
    pub fn invalidate_everything(&mut self) {
        self.tracking.readers = Readers::default();
        let numbers: Vec<_> = self.tracking.trackers.keys().copied().collect();
        for number in numbers {
            match self.tracking.trackers[&number].mode {
                Mode::Proxy => self.notify_proxy(number, Notice::Everything),
                _ => self.tell(number, None),
            }
        }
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
        for (prefix, Broadcast { listeners, news }) in &mut broadcasts {
            for &number in listeners.iter().take_while(|_| !news.is_empty()) {
                let tracker = &self.tracking.trackers[&number];
                if tracker.mode == Mode::Proxy {
                    for (key, &author) in &*news {
                        self.notify_proxy(number, Notice::Broadcast { prefix, key, author });
                    }
                    continue;
                }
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

    pub(crate) fn tell_readers(&mut self, key: &[u8], author: Option<u64>) {
        for number in self.tracking.readers.take(key) {
            let Some(tracker) = self.tracking.trackers.get(&number) else { continue };
            // A proxy's client that is not told of its own write may have read the key since, for
            // all that the proxy can tell. So the key stays tracked, on the node and in the proxy.
            let stays = match tracker.mode {
                Mode::Proxy => author.is_some_and(|author| Sender::AUTHORS.contains(&author)),
                _ => tracker.knows_of(author) && self.tracking.changed.is_some(),
            };
            if stays {
                self.tracking.readers.add(key, number, |_| true);
            }
            match tracker.mode {
                Mode::Proxy => self.notify_proxy(number, Notice::Changed { key, author }),
                Mode::Broadcast => {}
                _ if tracker.knows_of(author) => {}
                _ => self.tell(number, Some(&[key])),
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
    fn knows_of(&self, author: Option<u64>) -> bool {
        self.no_loop && author == Some(self.client.number)
    }

    /// Whether it may cache what it reads next.
    pub(crate) fn may_cache(&self) -> bool {
        match self.mode {
            Mode::EveryRead => true,
            Mode::OptIn => self.makes_exception,
            Mode::OptOut => !self.makes_exception,
            Mode::Broadcast | Mode::Proxy => false,
        }
    }
}
