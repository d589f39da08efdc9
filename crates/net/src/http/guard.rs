//! Who may see more than liveness and readiness.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{Request, StatusCode};
use skerry_access::DEFAULT;

use super::Site;

type Refusal = (StatusCode, &'static str);

const NO_CREDENTIALS: Refusal =
    (StatusCode::UNAUTHORIZED, "This needs the name and password of a user who may run INFO.");
const NO_USERS_YET: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "This member has yet to learn its users from the sentinels.");
const NOT_LOCAL: Refusal = (
    StatusCode::FORBIDDEN,
    "With no password set, this is served only to the same machine. \
     Set `requirepass` or, if the network is trusted, `protected-mode no`.",
);
const FOREIGN_HOST: Refusal = (
    StatusCode::MISDIRECTED_REQUEST,
    "With no password set, this is served only under a name that it knows. \
     Use its IP address, or add the name to `http-hosts`.",
);

pub(super) struct Guard {
    hosts: Vec<String>,
}

impl Guard {
    pub(super) fn new(hosts: Vec<String>) -> Guard {
        Guard { hosts: hosts.into_iter().chain(["localhost".to_owned()]).collect() }
    }

    pub(super) fn admit(
        &self,
        site: &dyn Site,
        request: &Request<()>,
        peer: IpAddr,
    ) -> Result<(), Refusal> {
        let access = site.access();
        // No credentials stand in for these checks, since an open default user takes any.
        if !access.needs_password() {
            if site.is_protected() && !peer.to_canonical().is_loopback() {
                return Err(NOT_LOCAL);
            }
            if !self.is_meant(request) {
                return Err(FOREIGN_HOST);
            }
        }
        if access.is_member() && access.revision().is_none() {
            return Err(NO_USERS_YET);
        }
        let may_watch = |credentials| access.permits(credentials, &["INFO"]);
        let given = credentials(request);
        let given = given.as_ref().map(|pair| pair.each_ref().map(Vec::as_slice));
        if may_watch(None) || may_watch(given) { Ok(()) } else { Err(NO_CREDENTIALS) }
    }

    /// Any web site can point its own name at this machine, and have a visitor's browser read the
    /// answer. The browser still sends that name. An IP address cannot be pointed elsewhere.
    fn is_meant(&self, request: &Request<()>) -> bool {
        let header = request.headers().get(HOST);
        header.and_then(|it| Authority::try_from(it.as_bytes()).ok()).is_some_and(|authority| {
            let host = authority.host();
            host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
        })
    }
}

/// The name and password of HTTP's Basic scheme. With no name, they are the default user's.
fn credentials(request: &Request<()>) -> Option<[Vec<u8>; 2]> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(token.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    let name = if colon == 0 { DEFAULT.as_bytes() } else { &pair[..colon] };
    scheme.eq_ignore_ascii_case("basic").then(|| [name, &pair[colon + 1..]].map(<[u8]>::to_vec))
}
