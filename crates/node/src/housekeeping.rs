//! What a node does unasked: removing expired keys, saving, settling transactions, and pinging its
//! replicas.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use skerry_net::process::beat;

use crate::node::Node;
use crate::resolver::Resolver;
use crate::{libraries, persistence, replication};

const PERIOD: Duration = Duration::from_millis(50);
/// The longest that expiry keeps the engine from clients.
const EXPIRY_SLICE: Duration = Duration::from_micros(250);

pub(crate) async fn run(node: Arc<Node>) {
    let (mut last_ping, mut resolver) = (Instant::now(), Resolver::default());
    let mut last_review = last_ping;
    loop {
        let keys_are_due = {
            let core = &mut *node.lock().await;
            let keys_are_due = expire(|| core.engine.expire_some() | core.engine.free_some());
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
            keys_are_due
        };
        if keys_are_due { tokio::task::yield_now().await } else { beat(PERIOD).await }
    }
}

/// Calls `step` for one slice of time. Returns whether it has more to do.
fn expire(mut step: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while step() {
        if started.elapsed() >= EXPIRY_SLICE {
            return true;
        }
    }
    false
}
