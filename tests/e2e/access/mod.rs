//! Passwords and users, on every role.

mod cluster;
mod standalone;

use crate::harness::{Client, assert_contains, wait_for};

const NO_AUTH: &str = "-NOAUTH Authentication required.";

/// A connection on which `AUTH` has taken these credentials, as soon as it does.
#[track_caller]
fn signed_in(port: u16, credentials: &str) -> Client {
    wait_for(&format!("port {port} takes {credentials}"), || {
        Client::ask(port, &["PING"])?;
        let mut client = Client::connect(port);
        (client.say(&format!("AUTH {credentials}")) == "OK").then_some(client)
    })
}

/// A client that has not signed in cannot make the server hold a large request.
#[track_caller]
fn assert_tight_limits(port: u16) {
    for (input, error) in [("*11\r\n", "multibulk length"), ("*1\r\n$16385\r\n", "bulk length")] {
        let mut client = Client::connect(port);
        client.send_bytes(input.as_bytes());
        assert_contains(&client.hear(), &format!("Protocol error: unauthenticated {error}"));
        assert_eq!(client.receive(), None);
    }
}
