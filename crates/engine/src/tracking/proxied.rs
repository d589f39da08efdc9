//! Tracking across a proxy: the node takes the proxy for one tracker, and the proxy's own engine
//! tells each of its clients.

use std::collections::BTreeSet;

use super::{Mode, Tracker, Tracking};
use crate::proxies::Notice;
use crate::{ClientId, Services};

impl Tracking {
    /// Makes a proxy's connection a tracker, unless it is one.
    pub(crate) fn enrol_proxy(&mut self, client: ClientId) -> &mut Tracker {
        self.trackers.entry(client.number).or_insert(Tracker {
            client,
            mode: Mode::Proxy,
            redirect: None,
            is_redirect_broken: false,
            no_loop: false,
            makes_exception: false,
            prefixes: BTreeSet::new(),
        })
    }

    /// The prefixes of a proxy may overlap, since they are those of different clients.
    pub(crate) fn set_proxy_prefix(&mut self, client: ClientId, prefix: &[u8], is_wanted: bool) {
        let prefixes = &mut self.enrol_proxy(client).prefixes;
        if is_wanted {
            prefixes.insert(prefix.to_vec());
            self.add_listener(prefix, client.number);
        } else if prefixes.remove(prefix) {
            self.remove_listener(prefix, client.number);
        }
    }

    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        self.broadcasts.keys().map(Vec::as_slice)
    }

    pub(crate) fn listener_count(&self, prefix: &[u8]) -> usize {
        self.broadcasts.get(prefix).map_or(0, |broadcast| broadcast.listeners.len())
    }

    /// In a proxy: takes in one key of a node's broadcast.
    pub(crate) fn add_news(&mut self, prefix: &[u8], key: &[u8], author: Option<u64>) {
        if let Some(broadcast) = self.broadcasts.get_mut(prefix) {
            broadcast.add_news(key, author);
            self.has_news = true;
        }
    }
}

impl Services {
    /// A replica says nothing, since its master has said it all.
    pub(super) fn notify_proxy(&mut self, number: u64, notice: Notice<'_>) {
        if self.duty.is_master() {
            let proxy = self.tracking.trackers[&number].client;
            self.clients.deliver(proxy, |mailbox| notice.write(mailbox));
        }
    }

    /// For a change that stales no cache, but may end the wait of a proxy's client.
    pub(crate) fn tell_proxies(&mut self, key: &[u8]) {
        let Tracking { readers, trackers, .. } = &self.tracking;
        let is_proxy = |number: &u64| trackers.get(number).is_some_and(|it| it.mode == Mode::Proxy);
        let readers = readers.of(key).iter().copied().map(u64::from_be_bytes);
        for number in readers.filter(is_proxy).collect::<Vec<_>>() {
            self.notify_proxy(number, Notice::Stirred { key });
        }
    }
}
