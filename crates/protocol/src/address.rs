//! Where a member listens.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A host name or IP address, and a port. Written `host:port`, or `[::1]:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// A member's gRPC port is always this far above its client port.
    pub const GRPC_PORT_OFFSET: u16 = 10_000;

    pub fn new(host: impl Into<String>, port: u16) -> Address {
        Address { host: host.into(), port }
    }

    /// The gRPC address of the member whose client address this is.
    pub fn grpc(&self) -> Result<Address, AddressError> {
        let port = self.port.checked_add(Self::GRPC_PORT_OFFSET);
        Ok(Address::new(&self.host, port.ok_or(AddressError::NoGrpcPort(self.port))?))
    }

    /// Whether `host` could name a host. Hosts go into URLs and line-based replies unescaped.
    pub fn is_host(host: &str) -> bool {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
        !host.is_empty() && host.bytes().all(allowed)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("{0:?} is not an address: expected HOST:PORT")]
    Malformed(String),
    #[error("port {0} is too high: a cluster member also needs the port 10000 above it")]
    NoGrpcPort(u16),
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Address, AddressError> {
        let malformed = || AddressError::Malformed(text.to_owned());
        let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
        let host = host.strip_prefix('[').and_then(|h| h.strip_suffix(']')).unwrap_or(host);
        match port.parse() {
            Ok(port) if Address::is_host(host) => Ok(Address::new(host, port)),
            _ => Err(malformed()),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Address, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_they_were_written() {
        for text in ["127.0.0.1:7100", "node-1.example:6379", "[::1]:7100"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn text_that_is_no_address_is_refused() {
        for text in ["7100", ":7100", "host:", "host:70000", "a b:1", "host\r\n:1"] {
            assert_eq!(text.parse::<Address>(), Err(AddressError::Malformed(text.to_owned())));
        }
    }
}
