//! Slots that come and go: the record that says so, and the hold while they change hands.

use skerry_protocol::command::{CommandId, TransactionCommand};
use skerry_protocol::resp::{Args, encode_request};
use skerry_protocol::{Slot, SlotSet, Tenure};
use skerry_store::Layout;

use crate::{Dataset, Duty, Engine, RESERVED_CHANNEL, Request, Services, Session};

const PREFIX: &str = "slots ";

impl Engine {
    /// Changes the slots of a master. Returns the record for its log.
    pub fn change_tenure(&mut self, tenure: Tenure) -> Vec<u8> {
        let (mut record, text) = (Vec::new(), format!("{PREFIX}{tenure}"));
        encode_request(&mut record, &[b"PUBLISH", RESERVED_CHANNEL, text.as_bytes()]);
        self.services.change_tenure(&mut self.db, tenure);
        record
    }

    /// Holds back every command for these slots, until this is called with `None`.
    pub fn hold_slots(&mut self, slots: Option<SlotSet>) {
        if std::mem::replace(&mut self.services.held_slots, slots).is_some() {
            self.services.wake_paused();
        }
    }
}

impl Services {
    /// Acts on a record of a log that is not an effect, if it is a mark, or about slots or a
    /// transaction.
    pub(crate) fn heed(&mut self, db: &mut Dataset, record: Args<'_>) {
        let is_own = &record[0] == b"PUBLISH" && record.get(1) == Some(RESERVED_CHANNEL);
        let text = record.get(2).filter(|_| is_own);
        text.inspect(|text| self.reach_mark(db, text));
        if let Some(text) = text.filter(|it| it.starts_with(b"*") && self.is_of_a_shard(db)) {
            return self.across.heed(text).expect("a master's record is well formed");
        }
        let tenure =
            text.and_then(|it| str::from_utf8(it).ok()?.strip_prefix(PREFIX)?.parse().ok());
        if let Some(tenure) = tenure.filter(|_| db.keyspace.layout() == Layout::BySlot) {
            self.change_tenure(db, tenure);
        }
    }

    /// Whether the request itself touches a slot that is held.
    #[inline]
    fn is_held(&self, request: &Request<'_>) -> bool {
        self.held_slots.as_ref().is_some_and(|held| {
            request.has_key() && held.contains(request.slot()) || request.command.is_flush()
        })
    }

    /// Whether it does, or runs a transaction that does.
    pub(crate) fn must_hold(&self, request: &Request<'_>, session: &Session) -> bool {
        match (request.command.id, &session.transaction, &self.held_slots) {
            (CommandId::Transaction(TransactionCommand::Exec), Some(queued), Some(held)) => {
                queued.has_flush
                    || queued.slot.is_ok_and(|it| it.is_some_and(|it| held.contains(it)))
            }
            _ => self.is_held(request),
        }
    }

    fn change_tenure(&mut self, db: &mut Dataset, tenure: Tenure) {
        let owned = tenure.owned.clone();
        let has_lost = db.keyspace.tenure().is_some_and(|old| !(&old.owned - &owned).is_empty());
        let emptied = db.keyspace.change_tenure(tenure);
        // A slot may come back with other contents.
        self.watches.touch_all(0, |key| emptied.contains(Slot::of(key)));
        if has_lost {
            self.invalidate_everything();
        }
        match self.duty {
            Duty::Master(_) => self.set_duty(db, Duty::Master(owned)),
            Duty::Replica(_) => self.set_duty(db, Duty::Replica(owned)),
            Duty::Idle | Duty::Loading => {}
        }
    }
}
