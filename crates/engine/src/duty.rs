//! Which requests for data this node may answer.

use skerry_protocol::command::Flags;
use skerry_protocol::{CommandError, Slot, SlotSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Reads and writes the slots. Only a master removes expired keys.
    Master(SlotSet),
    /// Reads the slots, and takes writes only from the log.
    Replica(SlotSet),
    /// Holds nothing that it can vouch for.
    Idle,
    /// Is reading its data from disk, and answers only what has nothing to do with it.
    Loading,
}

/// Refuses some commands for a time, whatever the duty.
#[derive(Clone, Debug)]
pub struct Bar {
    /// A command with any of these is refused. With `MAY_REPLICATE`, nothing at all is logged, so
    /// expired keys are only hidden.
    pub flags: Flags,
    pub error: CommandError,
}

impl Duty {
    /// `slot` is that of the request's keys, on a sharded node. There, a client reads from a
    /// replica only if it `accepts_stale` data.
    #[inline]
    pub(crate) fn admits(&self, flags: Flags, slot: Option<Slot>, accepts_stale: bool) -> bool {
        match self {
            Duty::Master(slots) => slot.is_none_or(|slot| slots.contains(slot)),
            Duty::Replica(slots) => {
                // A sharded channel can be listened to here, but is fed through the master's log.
                let is_channel = flags & (Flags::PUBSUB | Flags::READONLY) == Flags::PUBSUB;
                let is_welcome = if is_channel {
                    !flags.intersects(Flags::MAY_REPLICATE)
                } else {
                    accepts_stale
                };
                !flags.intersects(Flags::WRITE)
                    && slot.is_none_or(|slot| is_welcome && slots.contains(slot))
            }
            Duty::Idle => slot.is_none() && !flags.intersects(Flags::WRITE | Flags::READONLY),
            Duty::Loading => slot.is_none() && flags.contains(Flags::LOADING),
        }
    }

    #[inline]
    pub fn is_master(&self) -> bool {
        matches!(self, Duty::Master(_))
    }
}
