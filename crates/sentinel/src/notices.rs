//! Events in the words of Redis Sentinel, for subscribers and for the notification script.

use skerry_net::cluster::Event;
use skerry_net::cluster::EventKind::*;
use skerry_protocol::{Address, Side, Topology};

pub(crate) struct Notice {
    pub channel: &'static str,
    pub payload: String,
}

impl Notice {
    /// Whether the notification script is told of it.
    pub(crate) fn is_warning(&self) -> bool {
        !["+new-epoch", "+reboot", "+slave", "+sentinel"].contains(&self.channel)
    }
}

/// Where clients had to go for the shard's master before `event`, and after, if that has changed.
pub(crate) fn switch(event: &Event) -> Option<(&Address, &Address)> {
    let (from, to) = (event.master.as_ref()?, event.address.as_ref()?);
    let is_master = event.kind.is_succession() || event.kind == MasterRestarted;
    (is_master && from != to).then_some((from, to))
}

/// A replica is `sdown` whenever it is not fit to be read from, and not only when it is dead.
pub(crate) fn of(event: &Event, topology: &Topology, side: Side) -> Vec<Notice> {
    let Some(address) = &event.address else { return Vec::new() };
    let seen = |address| topology.address_from(side, address);
    let words = |address| format!("{} {}", seen(address).host, seen(address).port);
    let (mut notices, quorum) = (Vec::new(), topology.sentinels.len() / 2 + 1);
    let mut say = |channels: &[&'static str], payload: String| {
        notices
            .extend(channels.iter().map(|&channel| Notice { channel, payload: payload.clone() }));
    };

    if let SentinelAdded | SentinelRemoved = event.kind {
        let channel = if event.kind == SentinelAdded { "+sentinel" } else { "-sentinel" };
        for shard in &topology.shards {
            let master = words(&topology.nodes[&shard.master.node].address);
            let sentinel = format!("sentinel {} {}", seen(address), words(address));
            say(&[channel], format!("{sentinel} @ {} {master}", shard.name));
        }
    }
    let Some(name) = &event.shard else { return notices };
    let old_master = event.master.as_ref().unwrap_or(address);
    let master = |at| format!("master {name} {}", words(at));
    let replica = |at, of| format!("slave {} {} @ {name} {}", seen(at), words(at), words(of));
    match event.kind {
        ShardCreated => say(&["+monitor"], format!("{} quorum {quorum}", master(address))),
        ShardRemoved => say(&["-monitor"], master(address)),
        MasterDown => {
            say(&["+sdown"], master(address));
            say(&["+odown"], format!("{} #quorum {quorum}/{quorum}", master(address)));
        }
        MasterBack => say(&["-sdown", "-odown"], master(address)),
        MasterRestarted => say(&["+reboot"], master(address)),
        NodeRestarted => say(&["+reboot"], replica(address, old_master)),
        NodeDown | OutOfSync => say(&["+sdown"], replica(address, old_master)),
        InSync => say(&["+slave", "-sdown"], replica(address, old_master)),
        Promoted | HandedOver | Forced | Recovered | StartedAfresh => {
            say(&["+new-epoch"], event.epoch.unwrap_or_default().to_string());
            if address != old_master {
                say(&["+promoted-slave"], replica(address, old_master));
            }
            say(&["+failover-end"], master(old_master));
        }
        Founded | SentinelAdded | SentinelRemoved | NodeRegistered | NodeBack | NodeReplaced => {}
        ReplicaAdded | NodeRemoved => {}
        MigrationStarted | MigrationRetried | MigrationDone | MigrationCancelled
        | MigrationFailed => {}
    }
    if let Some((from, to)) = switch(event) {
        say(&["+switch-master"], format!("{name} {} {}", words(from), words(to)));
    }
    match event.kind {
        HandedOver if address != old_master => say(&["+slave"], replica(old_master, address)),
        Forced | StartedAfresh => say(&["+data-loss"], master(address)),
        _ => {}
    }
    notices
}

#[cfg(test)]
mod tests {
    use skerry_net::cluster::EventKind;
    use skerry_protocol::{Epoch, Member};

    use super::*;
    use crate::rules::fixtures::{A, B, address, cluster};

    fn said(kind: EventKind, about: Member, side: Side) -> Vec<String> {
        let event = Event {
            number: 1,
            unix_ms: 0,
            kind,
            address: Some(address(about)),
            shard: Some("shard-1".into()),
            epoch: Some(Epoch(2)),
            master: Some(address(A)),
            detail: None,
        };
        let mut topology = cluster(&[A, B]);
        topology.external.insert(address(B), Address::new("outside", 9));
        let notices = of(&event, &topology, side);
        notices.iter().map(|notice| format!("{} {}", notice.channel, notice.payload)).collect()
    }

    #[test]
    fn a_forced_failover_switches_the_master_and_warns_of_the_loss() {
        let expected = [
            "+new-epoch 2",
            "+promoted-slave slave node:2 node 2 @ shard-1 node 1",
            "+failover-end master shard-1 node 1",
            "+switch-master shard-1 node 1 node 2",
            "+data-loss master shard-1 node 2",
        ];
        assert_eq!(said(Forced, B, Side::Inside), expected);
    }

    #[test]
    fn clients_are_switched_exactly_when_the_address_changes() {
        let switched = |kind, about| {
            said(kind, about, Side::Outside).into_iter().find(|it| it.starts_with("+switch"))
        };
        assert_eq!(switched(Recovered, A), None);
        assert_eq!(switched(InSync, B), None);
        assert_eq!(
            switched(MasterRestarted, B).unwrap(),
            "+switch-master shard-1 node 1 outside 9"
        );
    }
}
