//! What the log says about each event. Only the leader tells it, so it is told once.

use skerry_net::cluster::Event;
use skerry_net::cluster::EventKind::*;
use tracing::{debug, info, warn};

pub(crate) fn tell(event: &Event) {
    match event.kind {
        MasterDown | NodeDown | OutOfSync | Forced | StartedAfresh | MigrationFailed => {
            warn!("{event}")
        }
        NodeRegistered => debug!("{event}"),
        _ => info!("{event}"),
    }
}
