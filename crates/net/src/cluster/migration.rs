//! What is said about migrations, and its protobuf forms.

use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};
use skerry_protocol::{Attempt, Epoch, Migration, MigrationState, SlotSet};
use tonic::{Result, Status};

use super::wire::proto::migration_change::{self as parts, Change};
use super::wire::{decode_all, encode_all, malformed, parse, proto, required};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MigrationChange {
    /// Starts all or none. Ignored unless `first` is the number that the next migration is due.
    Start {
        first: u64,
        moves: Vec<Move>,
    },
    Cancel(Vec<u64>),
    /// From the source. Ignored unless the attempt is still running.
    End(Attempt, AttemptOutcome),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub slots: SlotSet,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptOutcome {
    Moved,
    Retry(String),
    GiveUp(String),
}

/// How far a source has got with its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Transfer {
    pub attempt: Attempt,
    pub keys: u64,
    /// An estimate.
    pub keys_sent: u64,
    pub bytes_sent: u64,
}

impl From<Attempt> for proto::Attempt {
    fn from(Attempt { migration, number }: Attempt) -> Self {
        Self { migration, number }
    }
}

impl TryFrom<proto::Attempt> for Attempt {
    type Error = Status;

    fn try_from(proto::Attempt { migration, number }: proto::Attempt) -> Result<Self> {
        Ok(Self { migration, number })
    }
}

impl From<&Migration> for proto::Migration {
    fn from(migration: &Migration) -> Self {
        Self {
            attempt: Some(migration.attempt.into()),
            slots: migration.slots.to_string(),
            from: migration.from.clone(),
            to: migration.to.clone(),
            state: migration.state.to_string(),
            from_epoch: migration.epochs[0].0,
            to_epoch: migration.epochs[1].0,
            setback: migration.setback.clone(),
        }
    }
}

impl TryFrom<proto::Migration> for Migration {
    type Error = Status;

    fn try_from(migration: proto::Migration) -> Result<Self> {
        let state: Result<_, value::Error> =
            MigrationState::deserialize(migration.state.into_deserializer());
        Ok(Self {
            attempt: required(migration.attempt, "attempt")?,
            slots: parse(&migration.slots)?,
            from: migration.from,
            to: migration.to,
            state: state.map_err(malformed)?,
            epochs: [migration.from_epoch, migration.to_epoch].map(Epoch),
            setback: migration.setback,
        })
    }
}

impl From<Transfer> for proto::Transfer {
    fn from(Transfer { attempt, keys, keys_sent, bytes_sent }: Transfer) -> Self {
        Self { attempt: Some(attempt.into()), keys, keys_sent, bytes_sent }
    }
}

impl TryFrom<proto::Transfer> for Transfer {
    type Error = Status;

    fn try_from(
        proto::Transfer { attempt, keys, keys_sent, bytes_sent }: proto::Transfer,
    ) -> Result<Self> {
        Ok(Self { attempt: required(attempt, "attempt")?, keys, keys_sent, bytes_sent })
    }
}

impl From<Move> for parts::Move {
    fn from(Move { slots, from, to }: Move) -> Self {
        Self { slots: slots.to_string(), from, to }
    }
}

impl TryFrom<parts::Move> for Move {
    type Error = Status;

    fn try_from(parts::Move { slots, from, to }: parts::Move) -> Result<Self> {
        Ok(Self { slots: parse(&slots)?, from, to })
    }
}

impl From<MigrationChange> for proto::MigrationChange {
    fn from(change: MigrationChange) -> Self {
        let change = match change {
            MigrationChange::Start { first, moves } => {
                Change::Start(parts::Start { first, moves: encode_all(moves) })
            }
            MigrationChange::Cancel(migrations) => Change::Cancel(parts::Cancel { migrations }),
            MigrationChange::End(attempt, outcome) => {
                let (setback, give_up) = match outcome {
                    AttemptOutcome::Moved => (None, false),
                    AttemptOutcome::Retry(why) => (Some(why), false),
                    AttemptOutcome::GiveUp(why) => (Some(why), true),
                };
                Change::End(parts::End { attempt: Some(attempt.into()), setback, give_up })
            }
        };
        Self { change: Some(change) }
    }
}

impl TryFrom<proto::MigrationChange> for MigrationChange {
    type Error = Status;

    fn try_from(message: proto::MigrationChange) -> Result<Self> {
        Ok(match message.change.ok_or_else(|| malformed("it has no change"))? {
            Change::Start(start) => {
                Self::Start { first: start.first, moves: decode_all(start.moves)? }
            }
            Change::Cancel(cancel) => Self::Cancel(cancel.migrations),
            Change::End(end) => {
                let outcome = match end.setback {
                    None => AttemptOutcome::Moved,
                    Some(why) if end.give_up => AttemptOutcome::GiveUp(why),
                    Some(why) => AttemptOutcome::Retry(why),
                };
                Self::End(required(end.attempt, "attempt")?, outcome)
            }
        })
    }
}
