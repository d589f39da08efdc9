//! The tasks of a proxy, which stop and go on together, and whose threads take no time.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio::task::{spawn_blocking, unconstrained};

#[derive(Default)]
pub(super) struct Process {
    state: Cell<State>,
    /// The tasks that would have run since it froze.
    frozen: RefCell<Vec<Waker>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Running,
    Frozen,
    Dead,
}

impl Process {
    pub(super) fn state(&self) -> State {
        self.state.get()
    }

    pub(super) fn enter(&self, state: State) {
        if self.state() != State::Dead {
            self.state.set(state);
            self.frozen.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) async fn run(&self, task: impl Future<Output = ()>) {
        let mut task = pin!(task);
        poll_fn(|cx| match self.state() {
            State::Running => task.as_mut().poll(cx),
            State::Frozen => {
                self.frozen.borrow_mut().push(cx.waker().clone());
                Poll::Pending
            }
            State::Dead => Poll::Ready(()),
        })
        .await;
    }
}

/// Lets no other task run while `task` waits for the blocking thread, of which there must be only
/// one. Otherwise the order of events would depend on how fast that is.
pub(super) async fn in_step_with_its_thread<T>(task: impl Future<Output = T>) -> T {
    let (mut task, relay) = (pin!(unconstrained(task)), Arc::<Relay>::default());
    let waker = Waker::from(relay.clone());
    poll_fn(|cx| {
        relay.task.take();
        relay.is_woken.store(false, Ordering::SeqCst);
        loop {
            if let Poll::Ready(output) = task.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(output);
            }
            let (idle, is_idle) = mpsc::channel();
            spawn_blocking(move || idle.send(()));
            is_idle.recv().unwrap();
            if !relay.is_woken.swap(false, Ordering::SeqCst) {
                relay.task.register(cx.waker());
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Passes a wake-up on only between polls.
#[derive(Default)]
struct Relay {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Relay>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}
