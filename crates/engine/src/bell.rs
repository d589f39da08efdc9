//! How the engine wakes a connection's task, and learns what that holds.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;

use crate::{Doorbell, Held};

#[derive(Default)]
pub struct Bell {
    has_rung: AtomicBool,
    has_spoken: AtomicBool,
    waker: AtomicWaker,
    unsent: AtomicUsize,
    allocated: AtomicUsize,
}

impl Bell {
    #[inline]
    pub fn declare(&self, held: Held) {
        self.unsent.store(held.unsent, Ordering::Relaxed);
        self.allocated.store(held.allocated, Ordering::Relaxed);
    }

    #[inline]
    pub fn note_input(&self) {
        self.has_spoken.store(true, Ordering::Relaxed);
    }

    pub async fn rung(&self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    #[inline]
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        let has_rung =
            self.has_rung.load(Ordering::Acquire) && self.has_rung.swap(false, Ordering::AcqRel);
        if has_rung { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Doorbell for Bell {
    fn ring(&self) {
        self.has_rung.store(true, Ordering::Release);
        self.waker.wake();
    }

    fn take_has_spoken(&self) -> bool {
        self.has_spoken.swap(false, Ordering::Relaxed)
    }

    fn held(&self) -> Held {
        let (unsent, allocated) = (&self.unsent, &self.allocated);
        Held {
            unsent: unsent.load(Ordering::Relaxed),
            allocated: allocated.load(Ordering::Relaxed),
        }
    }
}
