//! Overlaps the cache misses of clients that do not pipeline.
//!
//! A lone request has no neighbours whose misses could overlap with its own. So it announces its
//! key, and lets the other connections that are ready do the same. Whichever runs first prefetches
//! for them all.

use std::future::poll_fn;
use std::task::Poll;

use parking_lot::Mutex;
use skerry_engine::{Batch, Engine};
use skerry_store::Hash;

/// A longer batch has enough keys of its own.
const MAX_BATCH: usize = 2;
/// More would be out of the cache again before their turn.
const MAX_KEYS: usize = 256;

#[derive(Default)]
pub(crate) struct Upcoming(Mutex<Vec<Hash>>);

impl Upcoming {
    pub(crate) async fn announce(&self, batch: &Batch) {
        if batch.len() > MAX_BATCH {
            return;
        }
        {
            let mut keys = self.0.lock();
            let room = MAX_KEYS - keys.len();
            keys.extend(batch.hashes().iter().take(room));
        }
        go_to_back_of_queue().await;
    }

    pub(crate) fn prefetch(&self, engine: &Engine) {
        let mut keys = self.0.lock();
        engine.prefetch(&keys);
        keys.clear();
    }
}

/// Unlike `yield_now`, this does not wait for the sockets to be polled, which costs a system call.
async fn go_to_back_of_queue() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
