//! Whom a process believes: the cluster's secret, TLS, and protected mode.
//!
//! All of it is settled as a connection opens, before anything reads a request from it. A
//! [`Dialer`] opens connections, and a [`Door`] lets them in.

mod dialer;
mod door;
mod proof;
mod seats;
mod secret;
mod settings;
#[cfg(test)]
mod tests;
mod tls;

pub use dialer::Dialer;
pub use door::{Arrival, Door};
pub(crate) use proof::is_wrong_secret;
pub use seats::{Seat, Seats, Visitor};
pub use secret::Secret;
pub use settings::TrustSettings;
pub use tls::{ClientAuth, ClientTls, TlsVersion};

/// Both ends of a server's connections. The default has no secret and no TLS.
#[derive(Clone, Default)]
pub struct Trust {
    pub dialer: Dialer,
    pub door: Door,
}

impl From<Secret> for Trust {
    fn from(secret: Secret) -> Trust {
        let dialer = Dialer { secret: Some(secret.clone()), tls: None };
        Trust { dialer, door: Door { secret: Some(secret), tls: None } }
    }
}
