//! `SKERRY.DIGEST`: digests of a shard's copies at one offset of its log, with no pause in writes.
//!
//! `PREPARE` has each node take its turn for a snapshot, and wait for a mark in the log. `MARK` has
//! the master log it. Each node's snapshot begins just there, and `RESULT` collects its digests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skerry_engine::parse::keyword;
use skerry_engine::{Context, Digests, Outcome};
use skerry_protocol::CommandError;
use skerry_protocol::resp::Args;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Call, Errand};
use crate::node::{Core, Holds, Node};
use crate::persistence::walk_snapshot;

/// Saves, syncs and migrations wait while the turn is held, so it is not held long for nothing.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_NAME: usize = 64;

pub(crate) struct Digesting {
    name: Vec<u8>,
    /// This master is to log the mark.
    is_due: bool,
    outcome: Option<Result<Vec<u8>, &'static str>>,
}

pub(super) fn run(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let name = &args[2];
    let asked = call.server.digesting.as_mut().filter(|it| it.name == name);
    let asked = asked.ok_or("ERR no digest of this name is prepared, or another has displaced it");
    match &*keyword(&args[1]) {
        b"prepare" if name.len() <= MAX_NAME && asked.is_err() => {
            let (name, (ready, done)) = (name.to_vec(), oneshot::channel());
            call.server.digesting =
                Some(Digesting { name: name.clone(), is_due: false, outcome: None });
            tokio::spawn(digest(call.node.clone(), name, ready));
            call.leave(cx, Errand::Await { done, failure: "ERR" });
        }
        b"prepare" => return Err(format!("ERR use a new name, of up to {MAX_NAME} bytes").into()),
        b"mark" if !cx.services.duty.is_master() => return Err("ERR this is not a master".into()),
        b"mark" => {
            asked?.is_due = true;
            cx.reply.ok();
        }
        b"result" => match &asked?.outcome {
            Some(Ok(digests)) => cx.reply.bulk(digests),
            Some(Err(why)) => return Err(format!("ERR {why}").into()),
            None => cx.reply.null(),
        },
        _ => return Err(CommandError::SYNTAX),
    }
    Ok(())
}

async fn digest(node: Arc<Node>, name: Vec<u8>, ready: oneshot::Sender<Result<(), String>>) {
    let _turn = node.files.clone().lock_owned().await;
    node.lock().await.engine.await_mark(Some(&name));
    let _ = ready.send(Ok(()));
    let deadline = Instant::now() + PATIENCE;
    let is_begun = loop {
        if let Some(is_begun) = look_for_mark(&node, &mut *node.lock().await, &name, deadline) {
            break is_begun;
        }
        sleep(POLL_INTERVAL).await;
    };
    let outcome = if is_begun {
        let node = node.clone();
        spawn_blocking(move || walk(&node)).await.map_err(|_| "the node is stopping")
    } else {
        Err("the master's mark did not arrive in time")
    };
    if let Some(asked) = node.lock().await.server.digesting.as_mut().filter(|it| it.name == name) {
        asked.outcome = Some(outcome);
    }
}

/// Whether the snapshot has begun, or `None` if it may yet.
fn look_for_mark(node: &Node, core: &mut Core, name: &[u8], deadline: Instant) -> Option<bool> {
    let is_due = core.server.digesting.as_ref().filter(|it| it.name == name).map(|it| it.is_due);
    let may_log = core.engine.services.duty.is_master()
        && core.server.holds == Holds::default()
        && node.log.state().fault().is_none();
    if is_due == Some(true) && may_log && core.engine.awaits_mark() {
        let record = core.engine.make_mark();
        // A node that keeps no log has no one to tell.
        if core.engine.db.effects.is_replicated() {
            node.append(core, &record);
        }
    }
    if !core.engine.awaits_mark() {
        core.server.is_snapshotting = true;
        return Some(true);
    }
    (is_due.is_none() || Instant::now() >= deadline).then(|| {
        core.engine.await_mark(None);
        false
    })
}

fn walk(node: &Node) -> Vec<u8> {
    let mut digests = Digests::default();
    let walked = walk_snapshot(node, |part| {
        part.records().for_each(|record| digests.add(part.db, record));
        Ok(())
    });
    walked.expect("digesting cannot fail");
    digests.to_bytes()
}
