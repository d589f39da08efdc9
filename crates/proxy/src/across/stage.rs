//! The scratch engines, and the threads on which they do whatever could keep other clients waiting.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::SystemTime;

use skerry_access::Access;
use skerry_engine::across::{Extent, Need, Played, Rehearsal, Scratch, Shortfall};
use skerry_engine::{Limits, ScriptWatch};
use skerry_protocol::resp::elements;
use skerry_store::Time;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// The most transactions that have whole values at once, which bounds the memory of them all.
const SEATS: usize = 32;
/// With no more bytes than this, one command takes less time than a change of thread.
const SMALL: usize = 4 << 10;

pub(super) struct Stage {
    limits: Limits,
    access: Arc<Access>,
    seats: Semaphore,
    idle: RefCell<Vec<Scratch>>,
}

/// A shard's reply to a lock: the time, and then an answer to each need.
pub(super) struct Supply {
    pub(super) needs: Vec<Need>,
    pub(super) reply: Vec<u8>,
}

/// A scratch engine, for as long as one rehearsal lasts.
pub(super) struct Performer<'a> {
    stage: &'a Stage,
    /// Another thread has it during a run.
    scratch: Option<Scratch>,
    needs_thread: bool,
}

impl Stage {
    pub(super) fn new(limits: Limits, access: Arc<Access>) -> Stage {
        Stage { limits, access, seats: Semaphore::new(SEATS), idle: RefCell::default() }
    }

    pub(super) async fn seat(&self, is_needed: bool) -> Option<SemaphorePermit<'_>> {
        if is_needed { self.seats.acquire().await.ok() } else { None }
    }

    pub(super) fn begin(&self, rehearsal: Rehearsal, needs_thread: bool) -> Performer<'_> {
        let mut scratch = self.idle.borrow_mut().pop().unwrap_or_else(|| {
            let clock = Box::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            Scratch::new(self.limits.clone(), self.access.clone(), clock)
        });
        scratch.begin(rehearsal);
        Performer { stage: self, scratch: Some(scratch), needs_thread }
    }
}

impl Supply {
    fn answers(&self) -> impl Iterator<Item = (&Need, &[u8])> {
        self.needs.iter().zip(elements(&self.reply).skip(1))
    }

    /// The size of what counts against the limit on fetching.
    pub(super) fn whole_bytes(&self) -> usize {
        let is_whole =
            |need: &Need| matches!(need, Need::Key(_, Extent::Whole) | Need::Matching(_));
        self.answers().filter(|(need, _)| is_whole(need)).map(|(_, answer)| answer.len()).sum()
    }
}

impl Performer<'_> {
    pub(super) async fn play(
        &mut self,
        supplies: Vec<Supply>,
        time: Time,
    ) -> Result<Vec<Played>, Shortfall> {
        self.needs_thread |= supplies.iter().map(|it| it.reply.len()).sum::<usize>() > SMALL;
        let mut scratch = self.scratch.take().expect("one run at a time");
        let watch = scratch.script_watch();
        let run = move || {
            supplies
                .iter()
                .flat_map(Supply::answers)
                .for_each(|(need, it)| scratch.learn(need, it));
            let played = scratch.play(time);
            // Its values are freed on this thread too.
            if !matches!(played, Err(Shortfall::Needs(_))) {
                scratch.begin(Rehearsal::default());
            }
            (scratch, played)
        };
        let (scratch, played) = if self.needs_thread { ticking(&watch, run).await } else { run() };
        self.scratch = Some(scratch);
        played
    }
}

async fn ticking<R: Send + 'static>(
    watch: &ScriptWatch,
    run: impl FnOnce() -> R + Send + 'static,
) -> R {
    let mut running = spawn_blocking(run);
    loop {
        match timeout(ScriptWatch::TICK, &mut running).await {
            Ok(result) => return result.expect("a panic ends the process"),
            Err(_) => watch.tick(),
        }
    }
}

impl Drop for Performer<'_> {
    fn drop(&mut self) {
        let mut idle = self.stage.idle.borrow_mut();
        if let Some(mut scratch) = self.scratch.take().filter(|_| idle.len() < SEATS) {
            scratch.begin(Rehearsal::default());
            idle.push(scratch);
        }
    }
}
