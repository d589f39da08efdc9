//! What a node does unasked: removing expired keys, saving, settling transactions, and pinging its
//! replicas.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use skerry_net::process::beat;
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::node::{Node, PATIENCE};
use crate::resolver::Resolver;
use crate::{libraries, persistence, replication};

const PERIOD: Duration = Duration::from_millis(50);
/// The longest that expiry or grooming keeps the engine from clients.
const SLICE: Duration = Duration::from_micros(250);
/// Between the slices of grooming that can wait, while clients are at work.
const GROOMING_PAUSE: Duration = Duration::from_millis(5);

pub(crate) async fn run(node: Arc<Node>) {
    let (mut last_ping, mut resolver) = (Instant::now(), Resolver::default());
    let (mut last_review, mut last_activity) = (last_ping, (0, 0));
    loop {
        let pause = {
            let core = &mut *node.lock().await;
            let keys_are_due = for_a_slice(|| core.engine.expire_some() | core.engine.free_some());
            let can_groom_on = !keys_are_due && for_a_slice(|| core.engine.groom_some());
            node.log_effects(core);
            core.server.review_memory(&mut core.engine.services);
            persistence::tend(&node, core);
            libraries::reconcile(&node, core);
            core.engine.review_clients();
            if last_review.elapsed() >= PERIOD / 2 {
                last_review = Instant::now();
                resolver.tend(&node, core);
            }
            node.has_progressed.store(true, Ordering::Relaxed);
            node.key_count.store(core.engine.db.keyspace.key_count() as u64, Ordering::Relaxed);
            node.take_checkup(core);
            if last_ping.elapsed() >= core.server.settings.repl_ping_replica_period.0 {
                last_ping = Instant::now();
                replication::ping_replicas(&node, core);
            }
            let activity = (core.engine.services.stats.input_bytes, core.engine.db.stats.changes);
            let is_idle = std::mem::replace(&mut last_activity, activity) == activity;
            let may_hurry = is_idle || core.server.memory.is_pressing;
            match core.engine.services.is_grooming() {
                _ if keys_are_due || can_groom_on && may_hurry => None,
                true => Some(sleep(if may_hurry { PATIENCE } else { GROOMING_PAUSE })),
                false => Some(beat(PERIOD)),
            }
        };
        match pause {
            Some(pause) => pause.await,
            None => yield_now().await,
        }
    }
}

/// Calls `step` for one slice of time. Returns whether it has more to do.
fn for_a_slice(mut step: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while step() {
        if started.elapsed() >= SLICE {
            return true;
        }
    }
    false
}
