//! What the log says about each event. Only the leader tells it, so it is told once.

use skerry_net::cluster::Event;
use skerry_net::cluster::EventKind::*;

pub(crate) fn tell(event: &Event) {
    // A level is part of a call site, so each needs its own.
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                event = %event.kind,
                shard = event.shard.as_deref(),
                address = event.address.as_ref().map(tracing::field::display),
                epoch = event.epoch.map(|epoch| epoch.0),
                "{event}"
            )
        };
    }
    match event.kind {
        MasterDown | NodeDown | OutOfSync | Forced | StartedAfresh | MigrationFailed => log!(warn),
        NodeRegistered => log!(debug),
        _ => log!(info),
    }
}
