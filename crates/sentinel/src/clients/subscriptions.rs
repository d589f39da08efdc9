//! What one client listens to.

use std::collections::BTreeSet;

use skerry_access::User;
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, glob};

use crate::notices::Notice;

/// A sentinel has a dozen channels, and each name is short.
const MOST_SUBSCRIPTIONS: usize = 256;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Topic {
    Channel,
    Pattern,
}

#[derive(Default)]
pub(super) struct Subscriptions([BTreeSet<Vec<u8>>; 2]);

impl Subscriptions {
    pub(super) fn count(&self, topic: Topic) -> usize {
        self.0[topic as usize].len()
    }

    pub(super) fn total(&self) -> usize {
        self.0.iter().map(BTreeSet::len).sum()
    }

    pub(super) fn are_allowed(&self, user: &User) -> bool {
        let [channels, patterns] = &self.0;
        channels.iter().all(|name| user.may_listen(name, false))
            && patterns.iter().all(|name| user.may_listen(name, true))
    }

    pub(super) fn subscribe(
        &mut self,
        topic: Topic,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Result<(), CommandError> {
        let new = args.from(1).filter(|name| !self.0[topic as usize].contains(*name));
        if self.total() + new.count() > MOST_SUBSCRIPTIONS
            || args.from(1).any(|name| name.len() > LONGEST_NAME)
        {
            return Err(format!(
                "ERR a client of a sentinel may have {MOST_SUBSCRIPTIONS} subscriptions, \
                 of up to {LONGEST_NAME} bytes each"
            )
            .into());
        }
        for name in args.from(1) {
            self.0[topic as usize].insert(name.to_vec());
            self.confirm(["subscribe", "psubscribe"][topic as usize], Some(name), reply);
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, topic: Topic, args: Args<'_>, reply: &mut Reply) {
        let action = ["unsubscribe", "punsubscribe"][topic as usize];
        let names: Vec<_> = match args.len() {
            1 => self.0[topic as usize].iter().cloned().collect(),
            _ => args.from(1).map(<[u8]>::to_vec).collect(),
        };
        if names.is_empty() {
            self.confirm(action, None, reply);
        }
        for name in names {
            self.0[topic as usize].remove(&name);
            self.confirm(action, Some(&name), reply);
        }
    }

    pub(super) fn deliver(&self, Notice { channel, payload }: &Notice, reply: &mut Reply) {
        let ([channels, patterns], channel) = (&self.0, channel.as_bytes());
        let mut push = |words: &[&[u8]]| {
            reply.push(words.len());
            words.iter().for_each(|word| reply.bulk(word));
        };
        if channels.contains(channel) {
            push(&[b"message", channel, payload.as_bytes()]);
        }
        for pattern in patterns.iter().filter(|pattern| glob::matches(pattern, channel)) {
            push(&[b"pmessage", pattern, channel, payload.as_bytes()]);
        }
    }

    fn confirm(&self, action: &str, name: Option<&[u8]>, reply: &mut Reply) {
        reply.push(3);
        reply.bulk(action);
        reply.bulk_or_null(name);
        reply.count(self.total());
    }
}
