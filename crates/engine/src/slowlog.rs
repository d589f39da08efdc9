//! The latest commands that were slow.

use std::collections::VecDeque;
use std::time::Duration;

use skerry_protocol::resp::Reply;

use crate::monitors::redacted;
use crate::{Request, Session};

/// An entry keeps only so much of its request.
const MAX_ARGS: usize = 32;
const MAX_ARG_LEN: usize = 128;

#[derive(Default)]
pub(crate) struct SlowLog {
    /// The newest first.
    pub(crate) entries: VecDeque<Entry>,
    next_id: usize,
}

pub(crate) struct Entry {
    id: usize,
    ended: Duration,
    took: Duration,
    args: Vec<Vec<u8>>,
    peer: String,
    name: String,
}

impl SlowLog {
    #[cold]
    pub(crate) fn add(
        &mut self,
        request: &Request<'_>,
        session: &Session,
        ended: Duration,
        took: Duration,
    ) {
        let kept = if request.len() > MAX_ARGS { MAX_ARGS - 1 } else { MAX_ARGS };
        let mut args: Vec<_> = redacted(request).take(kept).map(abridged).collect();
        if request.len() > kept {
            args.push(format!("... ({} more arguments)", request.len() - kept).into_bytes());
        }
        let (peer, name) = (session.peer.to_string(), session.names.name.clone());
        self.entries.push_front(Entry { id: self.next_id, ended, took, args, peer, name });
        self.next_id += 1;
    }
}

fn abridged(arg: &[u8]) -> Vec<u8> {
    match arg.split_at_checked(MAX_ARG_LEN) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => arg.to_vec(),
    }
}

impl Entry {
    pub(crate) fn write(&self, reply: &mut Reply) {
        reply.array(6);
        reply.count(self.id);
        reply.integer(self.ended.as_secs() as i64);
        reply.integer(self.took.as_micros() as i64);
        reply.bulks(&self.args);
        reply.bulk(&self.peer);
        reply.bulk(&self.name);
    }
}
