//! The data that a log adds up to. It mirrors the store's `slots`.

use std::collections::BTreeMap;
use std::rc::Rc;

use skerry_protocol::{Slot, Tenure};

use crate::env::Env;
use crate::message::{Record, RequestId};
use crate::sabotage::Sabotage;

#[derive(Default)]
pub(super) struct Keys {
    lists: BTreeMap<Slot, Vec<RequestId>>,
    pub(super) tenure: Option<Rc<Tenure>>,
}

impl Keys {
    pub(super) fn load(env: &Env, log: &[Record]) -> Keys {
        let mut keys = Keys::default();
        log.iter().for_each(|record| keys.apply(env, record));
        keys
    }

    pub(super) fn apply(&mut self, env: &Env, record: &Record) {
        match record {
            Record::Write(slot, id) => self.lists.entry(*slot).or_default().push(*id),
            Record::Tenure(next) => {
                let old = self.tenure.replace(next.clone()).unwrap_or_default();
                let emptied = if env.is(Sabotage::KeepAbandonedImport) {
                    &old.owned - &next.owned
                } else {
                    old.emptied_by(next)
                };
                self.lists.retain(|&slot, _| !emptied.contains(slot));
            }
            Record::Epoch(_) | Record::Ping | Record::Release => {}
        }
    }

    pub(super) fn list(&self, slot: Slot) -> Vec<RequestId> {
        self.lists.get(&slot).cloned().unwrap_or_default()
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.lists.keys().copied()
    }

    pub(super) fn owns(&self, slot: Slot) -> bool {
        self.tenure.as_ref().is_some_and(|it| it.owned.contains(slot))
    }

    /// The slots whose keys are here, but hidden.
    pub(super) fn hidden(&self) -> impl Iterator<Item = Slot> {
        self.slots()
            .filter(|&slot| self.tenure.as_ref().is_some_and(|it| it.importing.contains(slot)))
    }
}
