//! What a node does while a long script holds the engine.
//!
//! The script keeps its thread, and another takes over that thread's sockets. Clients wait there at
//! first. Past `busy-reply-threshold` they are answered without the engine, by its watch.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::MutexGuard;
use skerry_engine::{Answered, Missed, ScriptWatch};
use tokio::time::{sleep, timeout};

use crate::connection::FAREWELL;
use crate::node::{Core, Node, PATIENCE};
use crate::wire::{Event, Wire};

/// How long a script waits for another thread to take over.
const HANDOVER: Duration = Duration::from_secs(1);

/// Makes any running script look at the time now and then. It is for a thread that runs none.
pub(crate) async fn keep_watch(node: &Node) -> Infallible {
    // The ticks are most of what an idle node does, and they disturb a busy one.
    node.scripts.first_script().await;
    loop {
        sleep(ScriptWatch::TICK).await;
        node.scripts.tick();
    }
}

/// Hands this I/O thread's other tasks to a new thread, for good.
pub(crate) fn step_aside() {
    // Tokio takes them back on return unless the new thread has begun, as running a task proves.
    tokio::task::block_in_place(|| {
        let (ran, has_run) = mpsc::channel();
        tokio::spawn(async move { ran.send(()) });
        _ = has_run.recv_timeout(HANDOVER);
    });
}

/// Takes the engine for a client, whose requests may be answered meanwhile. After an error the
/// client has been sent all that it is going to be.
#[inline]
pub(crate) async fn lock<'a>(
    node: &'a Node,
    wire: &mut Wire,
    missed: &mut Option<Box<Missed>>,
) -> io::Result<MutexGuard<'a, Core>> {
    loop {
        if let Some(core) = node.try_lock() {
            return Ok(core);
        }
        Box::pin(wait_or_answer(node, wire, missed)).await?;
    }
}

async fn wait_or_answer(
    node: &Node,
    wire: &mut Wire,
    missed: &mut Option<Box<Missed>>,
) -> io::Result<()> {
    if !node.scripts.is_busy() {
        sleep(PATIENCE).await;
        return Ok(());
    }
    match answer(node, wire, missed.get_or_insert_default()).await? {
        Answered::Continue => return Ok(()),
        Answered::Shutdown => node.shutdown.notify_one(),
        Answered::Close => {}
    }
    timeout(FAREWELL, wire.flush()).await??;
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// Sends replies, reads requests and answers a batch of them, waiting one tick at most.
async fn answer(node: &Node, wire: &mut Wire, missed: &mut Missed) -> io::Result<Answered> {
    let limits = *node.request_limits.read();
    wire.set_limits(limits);
    if let Err(error) = wire.batch.fill() {
        wire.reply.error(error.to_string());
        return Ok(Answered::Close);
    }
    let event = wire.wait(!wire.batch.is_empty(), limits.request as usize);
    Ok(match timeout(ScriptWatch::TICK, event).await.ok().transpose()? {
        Some(Event::Input) => {
            node.scripts.answer(&mut wire.batch, &mut wire.reply, missed, &mut wire.standing)
        }
        Some(Event::End) => Answered::Close,
        // Mail is collected anyway, once the engine is free.
        Some(Event::Bell) | None => Answered::Continue,
    })
}
