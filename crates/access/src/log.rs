//! `ACL LOG`: the latest refusals, and how many there have been of each kind.

use std::collections::VecDeque;
use std::time::Duration;

use skerry_protocol::resp::Reply;

/// A refusal counts as a repeat of one among this many of the latest, if that is this recent.
const REPEAT_DEPTH: usize = 10;
const REPEAT_TIME: Duration = Duration::from_secs(60);
/// An entry keeps this much of each thing that a client has chosen.
const MAX_TEXT: usize = 1024;

#[derive(Default)]
pub(crate) struct Log {
    /// The newest first.
    pub(crate) entries: VecDeque<Entry>,
    pub(crate) counts: [u64; 4],
    next_id: usize,
}

/// In the order of [`Log::counts`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

/// The circumstances of a refusal.
pub struct Scene {
    /// Since the Unix epoch.
    pub now: Duration,
    pub place: Place,
    /// The client's line in `CLIENT LIST`.
    pub client: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    TopLevel,
    Transaction,
    Script,
}

pub(crate) struct Entry {
    id: usize,
    count: usize,
    reason: Reason,
    object: Vec<u8>,
    user: Vec<u8>,
    created: Duration,
    latest: Scene,
}

impl Log {
    pub(crate) fn add(
        &mut self,
        reason: Reason,
        [object, user]: [&[u8]; 2],
        mut scene: Scene,
        room: usize,
    ) {
        self.counts[reason as usize] += 1;
        let [object, user] = [object, user].map(|text| &text[..text.len().min(MAX_TEXT)]);
        scene.client.truncate(scene.client.floor_char_boundary(MAX_TEXT));
        scene.client.shrink_to_fit();
        let is_repeated = |it: &Entry| {
            (it.reason, it.latest.place, &*it.object, &*it.user)
                == (reason, scene.place, object, user)
                && it.latest.now.abs_diff(scene.now) <= REPEAT_TIME
        };
        let earlier = self.entries.iter().take(REPEAT_DEPTH).position(is_repeated);
        let entry = match earlier.and_then(|index| self.entries.remove(index)) {
            Some(earlier) => Entry { count: earlier.count + 1, latest: scene, ..earlier },
            None => {
                let (id, object, user) = (self.next_id, object.to_vec(), user.to_vec());
                self.next_id += 1;
                Entry { id, count: 1, reason, object, user, created: scene.now, latest: scene }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(room);
    }
}

impl Entry {
    pub(crate) fn write(&self, now: Duration, reply: &mut Reply) {
        let Scene { now: updated, place, client } = &self.latest;
        reply.map(10);
        reply.field("count").count(self.count);
        reply.field("reason").bulk(["auth", "command", "key", "channel"][self.reason as usize]);
        reply.field("context").bulk(["toplevel", "multi", "lua"][*place as usize]);
        reply.field("object").bulk(&self.object);
        reply.field("username").bulk(&self.user);
        reply.field("age-seconds").double(now.saturating_sub(*updated).as_millis() as f64 / 1e3);
        reply.field("client-info").bulk(client.trim_end());
        reply.field("entry-id").count(self.id);
        reply.field("timestamp-created").integer(self.created.as_millis() as i64);
        reply.field("timestamp-last-updated").integer(updated.as_millis() as i64);
    }
}
