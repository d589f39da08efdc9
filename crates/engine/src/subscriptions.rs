//! Who listens to which channels and patterns, and the delivery of messages to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::HashMap;
use skerry_protocol::glob;
use skerry_protocol::resp::Reply;

use crate::{ClientId, Clients, Services};

/// The log's own records are messages on this channel, so it is closed to clients.
pub const RESERVED_CHANNEL: &[u8] = b"\0skerry";

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// For each kind of topic, the subscribers of each name that has any.
    topics: [HashMap<Name, BTreeSet<ClientId>>; 3],
    /// For each client that has any subscription, its names of each kind.
    clients: HashMap<ClientId, [BTreeSet<Name>; 3]>,
}

type Name = Arc<[u8]>;

/// The kinds of thing that can be subscribed to. Each has its own names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

/// What a client has published for the whole cluster.
#[derive(Debug)]
pub struct Message {
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Subscriptions {
    pub(crate) fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn includes(&self, client: ClientId) -> bool {
        self.clients.contains_key(&client)
    }

    /// The names that have a subscriber.
    pub(crate) fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &Name> {
        self.topics[topic as usize].keys()
    }

    pub(crate) fn subscriber_count(&self, topic: Topic, name: &[u8]) -> usize {
        self.topics[topic as usize].get(name).map_or(0, BTreeSet::len)
    }

    pub(crate) fn count_of(&self, client: ClientId, topic: Topic) -> usize {
        self.clients.get(&client).map_or(0, |names| names[topic as usize].len())
    }

    pub(crate) fn names_of(&self, client: ClientId, topic: Topic) -> Vec<Name> {
        let names = self.clients.get(&client).map(|names| &names[topic as usize]);
        names.into_iter().flatten().cloned().collect()
    }

    /// Subscribes, and confirms that in `reply`.
    pub(crate) fn subscribe(
        &mut self,
        client: ClientId,
        topic: Topic,
        name: &[u8],
        reply: &mut Reply,
    ) {
        let subscribers = self.topics[topic as usize].entry(name.into());
        self.clients.entry(client).or_default()[topic as usize].insert(subscribers.key().clone());
        subscribers.or_default().insert(client);
        let action = ["subscribe", "psubscribe", "ssubscribe"][topic as usize];
        self.confirm(client, topic, action, Some(name), reply);
    }

    /// Unsubscribes, and confirms that in `reply`. With no name, it only confirms.
    pub(crate) fn unsubscribe(
        &mut self,
        client: ClientId,
        topic: Topic,
        name: Option<&[u8]>,
        reply: &mut Reply,
    ) {
        if let (Some(name), Some(names)) = (name, self.clients.get_mut(&client))
            && names[topic as usize].remove(name)
        {
            if names.iter().all(BTreeSet::is_empty) {
                self.clients.remove(&client);
            }
            self.drop_subscriber(client, topic as usize, name);
        }
        let action = ["unsubscribe", "punsubscribe", "sunsubscribe"][topic as usize];
        self.confirm(client, topic, action, name, reply);
    }

    /// Ends all of a client's subscriptions without a word.
    pub(crate) fn remove(&mut self, client: ClientId) {
        for (topic, names) in self.clients.remove(&client).into_iter().flatten().enumerate() {
            names.iter().for_each(|name| self.drop_subscriber(client, topic, name));
        }
    }

    /// Delivers to the subscribers of a channel, and then to those of each pattern that matches it.
    /// Returns the number of deliveries.
    pub(crate) fn publish(&self, clients: &mut Clients, channel: &[u8], payload: &[u8]) -> usize {
        let subscribers = self.topics[Topic::Channel as usize].get(channel);
        let direct = subscribers.map_or(0, |to| send(clients, to, [b"message", channel, payload]));
        let matching = self.topics[Topic::Pattern as usize]
            .iter()
            .filter(|(pattern, _)| glob::matches(pattern, channel))
            .map(|(pattern, to)| send(clients, to, [b"pmessage", pattern, channel, payload]));
        direct + matching.sum::<usize>()
    }

    /// The same for a sharded channel, which no pattern matches.
    pub(crate) fn publish_to_shard(
        &self,
        clients: &mut Clients,
        channel: &[u8],
        payload: &[u8],
    ) -> usize {
        let subscribers = self.topics[Topic::ShardChannel as usize].get(channel);
        subscribers.map_or(0, |to| send(clients, to, [b"smessage", channel, payload]))
    }

    fn drop_subscriber(&mut self, client: ClientId, topic: usize, name: &[u8]) {
        let subscribers = self.topics[topic].get_mut(name).expect("both sides list a subscription");
        subscribers.remove(&client);
        if subscribers.is_empty() {
            self.topics[topic].remove(name);
        }
    }

    fn confirm(
        &self,
        client: ClientId,
        topic: Topic,
        action: &str,
        name: Option<&[u8]>,
        reply: &mut Reply,
    ) {
        reply.push(3);
        reply.bulk(action);
        reply.bulk_or_null(name);
        reply.count(match topic {
            Topic::ShardChannel => self.count_of(client, topic),
            _ => self.count_of(client, Topic::Channel) + self.count_of(client, Topic::Pattern),
        });
    }
}

fn send<const N: usize>(
    clients: &mut Clients,
    to: &BTreeSet<ClientId>,
    words: [&[u8]; N],
) -> usize {
    for &client in to {
        clients.deliver(client, |mailbox| {
            mailbox.push(N);
            words.iter().for_each(|word| mailbox.bulk(word));
        });
    }
    to.len()
}

impl Services {
    /// Delivers a message to this node's subscribers alone. Returns the number of deliveries.
    pub fn deliver_message(&mut self, channel: &[u8], payload: &[u8]) -> usize {
        self.subscriptions.publish(&mut self.clients, channel, payload)
    }

    /// Unsubscribes everyone from the sharded channels whose slots this node no longer serves, and
    /// tells them, so that they look for the new owner.
    pub(crate) fn abandon_shard_channels(&mut self, is_served: impl Fn(&[u8]) -> bool) {
        let Services { subscriptions, clients, .. } = self;
        let topic = Topic::ShardChannel;
        let abandoned: Vec<_> = subscriptions.topics[topic as usize]
            .iter()
            .filter(|(channel, _)| !is_served(channel))
            .flat_map(|(channel, to)| to.iter().map(|&client| (client, channel.clone())))
            .collect();
        for (client, channel) in abandoned {
            let mut notice = Reply::new(clients.protocol(client));
            subscriptions.unsubscribe(client, topic, Some(&channel), &mut notice);
            clients.session_mut(client).is_subscribed = subscriptions.includes(client);
            clients.deliver(client, |mailbox| mailbox.bytes.append(&mut notice.bytes));
        }
    }
}
