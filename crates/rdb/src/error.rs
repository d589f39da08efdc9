//! Why a snapshot or a payload cannot be loaded.

use std::borrow::Cow;
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub struct LoadError {
    pub offset: u64,
    /// The database and the name of the key that is to blame, if one is.
    pub key: Option<(usize, String)>,
    pub cause: Cause,
}

impl fmt::Display for LoadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LoadError { offset, key, cause } = self;
        match key {
            Some((db, key)) => {
                write!(out, "{cause}: key {key:?} of database {db}, at byte {offset}")
            }
            None => write!(out, "{cause}, at byte {offset}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not an RDB snapshot of a version that Skerry reads")]
    UnknownFormat,
    #[error("the snapshot ends too soon")]
    Truncated,
    #[error("{0} is damaged")]
    Damaged(&'static str),
    #[error("the snapshot fails its checksum")]
    Checksum,
    #[error("Skerry does not have {0}")]
    Unsupported(Cow<'static, str>),
    #[error("a key comes twice")]
    Duplicate,
    #[error("the snapshot uses database {index}, and this node has only {databases}")]
    NoSuchDb { index: u64, databases: usize },
}
