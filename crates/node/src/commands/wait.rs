//! `WAIT` and `WAITAOF`.

use skerry_engine::parse::{integer, timeout_millis};
use skerry_engine::{Context, Outcome};
use skerry_protocol::Offset;
use skerry_protocol::resp::{Args, Reply};

use super::{Call, Errand};
use crate::log::Log;
use crate::node::{Core, Node};
use crate::replication;

/// What a client waits for, of the log up to some offset.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wanted {
    Held { replicas: usize },
    Synced { here: bool, replicas: usize },
}

pub(super) fn for_replicas(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !cx.services.duty.is_master() {
        return Err("ERR WAIT cannot be used with replica instances.".into());
    }
    Wanted::Held { replicas: integer(&args[1])?.max(0) as usize }.begin(call, cx, &args[2])
}

pub(super) fn for_disks(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let here = match integer(&args[1])? {
        count @ (0 | 1) => count == 1,
        _ => return Err("ERR value is out of range, value must between 0 and 1".into()),
    };
    let replicas = usize::try_from(integer(&args[2])?);
    let replicas = replicas.map_err(|_| "ERR value is out of range, must be positive")?;
    if !cx.services.duty.is_master() {
        return Err("ERR WAITAOF cannot be used with replica instances.".into());
    }
    if here && !call.server.settings.appendonly {
        let why = "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.";
        return Err(why.into());
    }
    Wanted::Synced { here, replicas }.begin(call, cx, &args[3])
}

impl Wanted {
    pub(crate) fn is_met(self, log: &Log, offset: Offset) -> bool {
        match self {
            Wanted::Held { replicas } => log.count_holding(offset) >= replicas,
            Wanted::Synced { here, replicas } => {
                (!here || log.is_synced(offset)) && log.count_synced(offset) >= replicas
            }
        }
    }

    /// Spares the client the wait for the next second's syncs and acknowledgements.
    pub(crate) fn hasten(self, node: &Node, core: &mut Core, offset: Offset) {
        if let Wanted::Synced { here: true, .. } = self {
            node.log.hasten_sync(offset);
        }
        if let Wanted::Held { replicas: 1.. } | Wanted::Synced { replicas: 1.., .. } = self {
            replication::ask_for_acknowledgements(node, core);
        }
    }

    pub(crate) fn reply(self, log: &Log, offset: Offset, reply: &mut Reply) {
        match self {
            Wanted::Held { .. } => reply.count(log.count_holding(offset)),
            Wanted::Synced { .. } => {
                reply.array(2);
                reply.count(log.is_synced(offset).into());
                reply.count(log.count_synced(offset));
            }
        }
    }

    fn begin(self, call: &mut Call<'_>, cx: &mut Context<'_>, timeout: &[u8]) -> Outcome {
        let deadline = timeout_millis(timeout, cx.db.now())?;
        if cx.may_block() {
            call.leave(cx, Errand::Wait { wanted: self, deadline });
        } else {
            // What this very batch has written is not yet in the log, so nobody has it.
            let unlogged = u64::from(!cx.db.effects.is_empty());
            self.reply(&call.node.log, Offset(call.server.position.offset.0 + unlogged), cx.reply);
        }
        Ok(())
    }
}
