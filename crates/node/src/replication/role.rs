//! Changes of role. Each happens while the engine is held, so it falls between two commands.

use std::sync::Arc;

use skerry_engine::{Bar, Duty};
use skerry_protocol::command::Flags;
use skerry_protocol::{Address, Epoch, ReplicationId, Shard, SlotSet};

use super::follow::{self, MasterLink};
use super::{Credentials, record};
use crate::clock::uptime;
use crate::node::{Core, Node};
use crate::rules::{InSync, Part};

impl Node {
    /// `REPLICAOF`: follows `master`, or with `None`, becomes a master.
    pub(crate) fn follow_standalone(self: &Arc<Node>, core: &mut Core, master: Option<Address>) {
        let followed = core.server.master.as_ref().map(|link| &link.address);
        if followed == master.as_ref() && core.engine.services.duty != Duty::Loading {
            return;
        }
        core.server.settings.replicaof.clone_from(&master);
        match master {
            Some(master) => {
                tracing::info!("now a replica of {master}");
                // As in Redis, it serves what it has until it has something better.
                let duty = Duty::Replica(SlotSet::all());
                self.begin_reign(core, duty, Epoch::default(), Part::Follower);
                self.start_following(core, MasterLink::new(master, None));
            }
            None => {
                tracing::info!("now a master, from offset {}", core.server.position.offset);
                self.start_leading(core, SlotSet::all(), Epoch::default(), Part::Standalone);
            }
        }
    }

    /// Becomes the master of `shard`. All that it has acknowledged as a replica it has applied, and
    /// from here on it acknowledges nothing, so the old master can commit nothing more.
    pub(crate) fn lead_shard(self: &Arc<Node>, core: &mut Core, shard: &Shard) {
        let (Shard { name, epoch, .. }, offset) = (shard, core.server.position.offset);
        tracing::info!("now the master of {name}, in epoch {epoch}, from offset {offset}");
        self.start_leading(
            core,
            SlotSet::new(&shard.slots),
            shard.epoch,
            Part::ShardMaster(InSync::new(shard, core.server.grant)),
        );
        core.engine.name_shard(name);
        core.engine.db.effects.start_replicating();
        record::open_epoch(self, core, shard.epoch);
        let node = self.clone();
        tokio::spawn(async move {
            while let Some(Some(left)) = node.log.with_in_sync(|it| it.wait_out_grant(uptime())) {
                tokio::time::sleep(left).await;
            }
        });
    }

    /// Becomes a replica in `shard`. It serves nothing until the master has vouched for its data.
    pub(crate) fn follow_shard(
        self: &Arc<Node>,
        core: &mut Core,
        shard: &Shard,
        master: Address,
        credentials: Credentials,
    ) {
        tracing::info!("now a replica of {master}, in epoch {} of {}", shard.epoch, shard.name);
        self.begin_reign(core, Duty::Idle, shard.epoch, Part::Follower);
        let link = MasterLink::new(master, Some(credentials));
        self.start_following(core, link);
    }

    /// Gives up any role.
    pub(crate) fn stand_by(&self, core: &mut Core) {
        self.begin_reign(core, Duty::Idle, Epoch::default(), Part::Follower);
    }

    fn start_leading(&self, core: &mut Core, slots: SlotSet, epoch: Epoch, part: Part) {
        self.begin_reign(core, Duty::Master(slots), epoch, part);
        // Another node may yet write different bytes at the next offsets of the old history.
        if core.has_history() {
            self.log.fork(ReplicationId::random())
        } else {
            self.log.disown()
        }
        core.engine.db.effects.set_selected_db(None);
    }

    fn start_following(self: &Arc<Node>, core: &mut Core, link: MasterLink) {
        tokio::spawn(follow::run(self.clone(), core.server.position.reign, link.clone()));
        core.server.master = Some(link);
    }

    fn begin_reign(&self, core: &mut Core, duty: Duty, epoch: Epoch, part: Part) {
        let was_replicated = self.identity.is_some() && core.engine.services.duty.is_master();
        core.engine.set_duty(duty, was_replicated);
        core.engine.hold_slots(None);
        core.server.moving = Default::default();
        core.server.position.reign = self.log.begin_reign(epoch, part);
        (core.server.epoch, core.server.master) = (epoch, None);
    }
}

/// What a master must refuse for want of `min-replicas-to-write`.
pub(crate) fn bar(node: &Node, core: &Core) -> Option<Bar> {
    let settings = &core.server.settings;
    let (least, max_lag) = (settings.min_replicas_to_write, settings.min_replicas_max_lag.0);
    let is_checked = least > 0 && !max_lag.is_zero() && core.engine.services.duty.is_master();
    let error = "NOREPLICAS Not enough good replicas to write.".into();
    (is_checked && node.log.count_healthy(max_lag) < least)
        .then_some(Bar { flags: Flags::WRITE, error })
}
