//! Why a call to another member failed.

use std::{io, iter};

use skerry_protocol::{Address, AddressError};
use tonic::Code;

use crate::trust;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("no sentinel addresses were given")]
    NoSentinels,
    /// The host is there, and no process has the port.
    #[error("no cluster member is listening at {0}")]
    NotListening(Address),
    /// There was no answer, so a change may or may not have been made. Asking again is safe.
    #[error("{0}")]
    Unavailable(String),
    /// The other side belongs to another cluster, or has another secret.
    #[error("{0}")]
    ForeignCluster(String),
    /// The request was understood and turned down. Asking again will not help.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Explains a failed call to the member whose client address is `address`.
    pub(super) fn of_call(address: &Address, status: &tonic::Status) -> Error {
        let causes = || iter::successors(std::error::Error::source(status), |cause| cause.source());
        let failure = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
        let refused = failure.is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
        let message = status.message();
        match status.code() {
            _ if refused => Error::NotListening(address.clone()),
            _ if let Some(mismatch) = failure.filter(|it| trust::is_wrong_secret(it)) => {
                Error::ForeignCluster(format!("{address}: {mismatch}"))
            }
            Code::PermissionDenied => Error::ForeignCluster(format!("{address}: {message}")),
            Code::FailedPrecondition | Code::InvalidArgument => Error::Refused(message.to_owned()),
            Code::Unimplemented => {
                Error::Unavailable(format!("{address}: another kind of member is at this address"))
            }
            _ => Error::Unavailable(match causes().last() {
                Some(root_cause) => format!("{address}: {root_cause}"),
                None => format!("{address}: {message}"),
            }),
        }
    }

    pub fn timed_out(address: &Address) -> Error {
        Error::Unavailable(format!("{address}: no answer in time"))
    }
}
