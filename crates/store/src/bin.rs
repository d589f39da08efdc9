//! Frees large things away from the engine.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// How many things may wait to be freed. Past that, whoever discards one frees it.
const CAPACITY: usize = 256;

/// Something that takes long to drop.
pub type Garbage = Box<dyn Send>;

/// Takes what would be slow to free. The default one frees it on the spot.
#[derive(Clone, Debug, Default)]
pub struct Bin(Option<SyncSender<Garbage>>);

impl Bin {
    /// A bin, and the end from which another thread is to empty it.
    pub fn new() -> (Bin, Receiver<Garbage>) {
        let (sender, receiver) = sync_channel(CAPACITY);
        (Bin(Some(sender)), receiver)
    }

    pub fn discard(&self, garbage: impl Send + 'static) {
        if let Some(sender) = &self.0 {
            // If the bin is full the garbage comes back, and is dropped here.
            let _ = sender.try_send(Box::new(garbage));
        }
    }
}
