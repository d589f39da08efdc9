//! Keyspace notifications: changes to keys, as messages to the subscribers of this node.

use std::fmt::{self, Write};
use std::str::FromStr;

use crate::changes::{Change, Event};
use crate::subscriptions::Topic;
use crate::{Published, Services};

/// The letters of `notify-keyspace-events`: which classes of event are published, and on which of
/// the two kinds of channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyspaceEvents(u16);

/// A bit for each, in the order in which they are shown.
const LETTERS: &str = "g$lshzxetdnKEm";
/// `A` stands for the letters before `n`.
const ALL: u16 = (1 << 10) - 1;

impl KeyspaceEvents {
    fn has(self, letter: char) -> bool {
        LETTERS.find(letter).is_some_and(|bit| self.0 & 1 << bit != 0)
    }
}

impl FromStr for KeyspaceEvents {
    type Err = &'static str;

    fn from_str(letters: &str) -> Result<KeyspaceEvents, Self::Err> {
        let add = |bits, letter| match letter {
            'A' => Some(bits | ALL),
            _ => Some(bits | 1 << LETTERS.find(letter)?),
        };
        let bits = letters.chars().try_fold(0, add);
        bits.map(KeyspaceEvents).ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
    }
}

impl fmt::Display for KeyspaceEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = *self;
        if rest.0 & ALL == ALL {
            rest.0 &= !ALL;
            f.write_char('A')?;
        }
        LETTERS.chars().filter(|&letter| rest.has(letter)).try_for_each(|c| f.write_char(c))
    }
}

impl Services {
    /// Whether a notification could reach anyone.
    pub(crate) fn notifies(&self) -> bool {
        let has_subscribers = |topic| self.subscriptions.names(topic).len() > 0;
        self.limits.keyspace_events != KeyspaceEvents::default()
            && (has_subscribers(Topic::Channel) || has_subscribers(Topic::Pattern))
    }

    pub(crate) fn notify(&mut self, change: Change<'_>) {
        let (class, name) = match change.event {
            Event::Generic(name) => ('g', name),
            Event::String(name) => ('$', name),
            Event::List(name) => ('l', name),
            Event::Set(name) => ('s', name),
            Event::Hash(name) => ('h', name),
            Event::SortedSet(name) => ('z', name),
            Event::Stream(name) | Event::StreamState(name) => ('t', name),
            // In Redis, Bloom filters are a module's type.
            Event::Bloom(name) => ('d', name),
            Event::Expired => ('x', "expired"),
            Event::Evicted => ('e', "evicted"),
            Event::New => ('n', "new"),
            Event::Miss => ('m', "keymiss"),
            Event::Unnamed => return,
        };
        let (wanted, key, name) = (self.limits.keyspace_events, change.key, name.as_bytes());
        let published = if self.duty.is_master() { Published::Here } else { Published::Elsewhere };
        for (letter, family, subject, payload) in
            [('K', b"__keyspace@", key, name), ('E', b"__keyevent@", name, key)]
        {
            if wanted.has(class) && wanted.has(letter) {
                let mut db = itoa::Buffer::new();
                let channel = [family, db.format(change.db).as_bytes(), b"__:", subject].concat();
                self.deliver_message([&channel, payload], published);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_shown_in_one_order() {
        let shown = |letters: &str| letters.parse::<KeyspaceEvents>().map(|it| it.to_string());
        for (given, expected) in [("", ""), ("EKgg", "gKE"), ("mKnA", "AnKm"), ("dtexzhsl$g", "A")]
        {
            assert_eq!(shown(given).as_deref(), Ok(expected));
        }
        assert!(shown("Kq").is_err());
    }
}
