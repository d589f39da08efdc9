//! Frees large things away from the engine.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// How many things may wait to be freed. Past that, whoever discards one frees it.
const CAPACITY: usize = 256;

/// Something that takes long to drop.
pub type Garbage = Box<dyn Send>;

/// Takes what would be slow to free. The default one frees it on the spot.
#[derive(Clone, Debug, Default)]
pub struct Bin {
    sender: Option<SyncSender<Garbage>>,
    /// Each piece of garbage holds a weak reference to this until it has been freed.
    tally: Arc<()>,
}

impl Bin {
    /// A bin, and the end from which another thread is to empty it.
    pub fn new() -> (Bin, Receiver<Garbage>) {
        let (sender, receiver) = sync_channel(CAPACITY);
        (Bin { sender: Some(sender), tally: Arc::default() }, receiver)
    }

    pub fn discard(&self, garbage: impl Send + 'static) {
        if let Some(sender) = &self.sender {
            // If the bin is full the garbage comes back, and is dropped here.
            let _ = sender.try_send(Box::new((garbage, Arc::downgrade(&self.tally))));
        }
    }

    /// How many things have been discarded and not yet freed.
    pub fn len(&self) -> usize {
        Arc::weak_count(&self.tally)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
