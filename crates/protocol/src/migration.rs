//! A move of slots from one shard to another, as the topology records it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Epoch, SlotSet};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    pub attempt: Attempt,
    pub slots: SlotSet,
    pub from: String,
    pub to: String,
    pub state: MigrationState,
    /// The epochs of the source and the target, in which the attempt runs.
    pub epochs: [Epoch; 2],
    /// Why the last attempt was given up.
    pub setback: Option<String>,
}

/// One try at a migration. A new epoch on either side ends it, so it stands for both epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Counts a cluster's migrations from 1.
    pub migration: u64,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MigrationState {
    /// A shard takes part in one migration at a time.
    Queued,
    Running,
    Done,
    Cancelled,
    Failed,
}

impl MigrationState {
    pub fn is_over(self) -> bool {
        !matches!(self, MigrationState::Queued | MigrationState::Running)
    }
}

impl Migration {
    pub fn is_over(&self) -> bool {
        self.state.is_over()
    }

    pub fn involves(&self, shard: &str) -> bool {
        self.from == shard || self.to == shard
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of migration {}", self.number, self.migration)
    }
}

/// As in JSON: `running`.
impl fmt::Display for MigrationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
