//! Who listens to which channels and patterns, and the delivery of messages to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ahash::HashMap;
use skerry_protocol::glob;
use skerry_protocol::resp::Reply;

use crate::proxies::Notice;
use crate::{ClientId, Clients, Services};

/// The log's own records are messages on this channel, so it is closed to clients.
pub const RESERVED_CHANNEL: &[u8] = b"\0skerry";

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// For each kind of topic, the subscribers of each name that has any.
    topics: [HashMap<Name, Subscribers>; 3],
    /// For each client that has any subscription, its names of each kind.
    clients: HashMap<ClientId, [BTreeSet<Name>; 3]>,
    /// Set in a proxy: the names whose subscribers have changed, for it to pass on.
    pub(crate) changed: Option<Vec<(Topic, Vec<u8>)>>,
}

type Name = Arc<[u8]>;
type Subscribers = BTreeMap<ClientId, Subscriber>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subscriber {
    Client,
    /// It stands for this many clients of its own.
    Proxy(usize),
}

/// Where a message was published. A proxy listens on every node, so each tells it only of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    Here,
    Elsewhere,
}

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
        self.topics[topic as usize].get(name).map_or(0, head_count)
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
        self.add(client, topic, name, Subscriber::Client);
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
        name.inspect(|name| self.end(client, topic, name));
        let action = ["unsubscribe", "punsubscribe", "sunsubscribe"][topic as usize];
        self.confirm(client, topic, action, name, reply);
    }

    /// Notes how many clients of a proxy are subscribed to a name.
    pub(crate) fn set_proxied(&mut self, proxy: ClientId, topic: Topic, name: &[u8], count: usize) {
        match count {
            0 => self.end(proxy, topic, name),
            _ => self.add(proxy, topic, name, Subscriber::Proxy(count)),
        }
    }

    /// Ends all of a client's subscriptions without a word.
    pub(crate) fn remove(&mut self, client: ClientId) {
        for (names, topic) in self.clients.remove(&client).into_iter().flatten().zip(Topic::ALL) {
            names.iter().for_each(|name| self.drop_subscriber(client, topic, name));
        }
    }

    /// Delivers to the subscribers of a channel, and then to those of each pattern that matches it.
    /// No pattern matches a sharded channel. Returns the number of deliveries.
    pub(crate) fn publish(
        &self,
        clients: &mut Clients,
        is_sharded: bool,
        [channel, payload]: [&[u8]; 2],
        published: Published,
    ) -> usize {
        let mut proxies = BTreeSet::new();
        let mut send = |to: &Subscribers, words: &[&[u8]]| {
            for (&client, subscriber) in to {
                match subscriber {
                    Subscriber::Proxy(_) => _ = proxies.insert(client),
                    Subscriber::Client => clients.deliver(client, |mailbox| {
                        mailbox.push(words.len());
                        words.iter().for_each(|word| mailbox.bulk(word));
                    }),
                }
            }
            head_count(to)
        };
        let (topic, kind): (_, &[u8]) = match is_sharded {
            true => (Topic::ShardChannel, b"smessage"),
            false => (Topic::Channel, b"message"),
        };
        let direct = self.topics[topic as usize].get(channel);
        let mut count = direct.map_or(0, |to| send(to, &[kind, channel, payload]));
        for (pattern, to) in self.topics[Topic::Pattern as usize].iter().take_while(|_| !is_sharded)
        {
            if glob::matches(pattern, channel) {
                count += send(to, &[b"pmessage", pattern, channel, payload]);
            }
        }
        for proxy in proxies.into_iter().filter(|_| published == Published::Here) {
            let notice = Notice::Message { is_sharded, channel, payload };
            clients.deliver(proxy, |mailbox| notice.write(mailbox));
        }
        count
    }

    /// What [`Subscriptions::publish`] would return.
    pub(crate) fn audience(&self, is_sharded: bool, channel: &[u8]) -> usize {
        if is_sharded {
            return self.subscriber_count(Topic::ShardChannel, channel);
        }
        let patterns = self.topics[Topic::Pattern as usize].iter();
        let matching = patterns.filter(|(pattern, _)| glob::matches(pattern, channel));
        self.subscriber_count(Topic::Channel, channel)
            + matching.map(|(_, to)| head_count(to)).sum::<usize>()
    }

    fn add(&mut self, client: ClientId, topic: Topic, name: &[u8], subscriber: Subscriber) {
        let subscribers = self.topics[topic as usize].entry(name.into());
        self.clients.entry(client).or_default()[topic as usize].insert(subscribers.key().clone());
        subscribers.or_default().insert(client, subscriber);
        self.changed.iter_mut().for_each(|changed| changed.push((topic, name.to_vec())));
    }

    fn end(&mut self, client: ClientId, topic: Topic, name: &[u8]) {
        if let Some(names) = self.clients.get_mut(&client)
            && names[topic as usize].remove(name)
        {
            if names.iter().all(BTreeSet::is_empty) {
                self.clients.remove(&client);
            }
            self.drop_subscriber(client, topic, name);
        }
    }

    fn drop_subscriber(&mut self, client: ClientId, topic: Topic, name: &[u8]) {
        let names = &mut self.topics[topic as usize];
        let subscribers = names.get_mut(name).expect("both sides list a subscription");
        subscribers.remove(&client);
        if subscribers.is_empty() {
            names.remove(name);
        }
        self.changed.iter_mut().for_each(|changed| changed.push((topic, name.to_vec())));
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

impl Topic {
    pub(crate) const ALL: [Topic; 3] = [Topic::Channel, Topic::Pattern, Topic::ShardChannel];
}

fn head_count(subscribers: &Subscribers) -> usize {
    let heads = |subscriber: &Subscriber| match subscriber {
        Subscriber::Client => 1,
        Subscriber::Proxy(count) => *count,
    };
    subscribers.values().map(heads).sum()
}

impl Services {
    /// Delivers a message to this node's subscribers alone. Returns the number of deliveries.
    pub fn deliver_message(&mut self, message: [&[u8]; 2], published: Published) -> usize {
        self.subscriptions.publish(&mut self.clients, false, message, published)
    }

    /// Unsubscribes everyone from the sharded channels whose slots this node no longer serves, and
    /// tells them, so that they look for the new owner.
    pub(crate) fn abandon_shard_channels(&mut self, is_served: impl Fn(&[u8]) -> bool) {
        let Services { subscriptions, clients, .. } = self;
        let topic = Topic::ShardChannel;
        let abandoned: Vec<_> = subscriptions.topics[topic as usize]
            .iter()
            .filter(|(channel, _)| !is_served(channel))
            .flat_map(|(channel, to)| to.iter().map(move |subscriber| (subscriber, channel)))
            .filter(|((_, subscriber), _)| **subscriber == Subscriber::Client)
            .map(|((&client, _), channel)| (client, channel.clone()))
            .collect();
        for (client, channel) in abandoned {
            let mut notice = Reply::new(clients.protocol(client));
            subscriptions.unsubscribe(client, topic, Some(&channel), &mut notice);
            clients.session_mut(client).is_subscribed = subscriptions.includes(client);
            clients.deliver(client, |mailbox| mailbox.bytes.append(&mut notice.bytes));
        }
    }
}
