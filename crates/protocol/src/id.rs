//! The names and counters by which members of a cluster tell each other, and their histories,
//! apart.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an id: expected 40 hexadecimal digits")]
pub struct NotAnId(String);

/// Declares a 160-bit random name, written as Redis writes its own: 40 hexadecimal digits.
macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub [u8; 20]);

        impl $name {
            pub fn random() -> Self {
                let mut bytes = [0; 20];
                getrandom::fill(&mut bytes).expect("the system has a source of randomness");
                Self(bytes)
            }
        }

        impl FromStr for $name {
            type Err = NotAnId;

            fn from_str(text: &str) -> Result<Self, NotAnId> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| NotAnId(text.to_owned()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = NotAnId;

            fn try_from(text: String) -> Result<Self, NotAnId> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> String {
                id.to_string()
            }
        }

        /// A precision shortens the id: `{:.8}`.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{self:.8}")
            }
        }
    };
}

/// Declares a number that only ever rises.
macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

random_id! {
    /// Chosen when a cluster is founded. Members refuse to talk across clusters.
    ClusterId
}

random_id! {
    /// Names a node for as long as its data folder lives, whatever its address.
    NodeId
}

random_id! {
    /// Names one run of a node's process. What one run held in memory, the next does not.
    Incarnation
}

random_id! {
    /// Names one history of a log. Two nodes with the same id hold the same bytes at each offset.
    ReplicationId
}

counter! {
    /// Counts the masters that a shard has had.
    Epoch
}

counter! {
    /// A position in a log: the number of bytes before it.
    Offset
}

counter! {
    /// Counts the changes made to a replicated value, so that the newer of two copies is known.
    Version
}
