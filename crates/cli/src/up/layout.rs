//! The shape of a local cluster: which processes it has, and where each listens.
//!
//! Sentinels remember addresses and shards, so a folder keeps the layout of its first start.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use skerry_protocol::Address;

use crate::init::Shape;

const SENTINELS: u16 = 3;
/// The sentinels' ports come after the room kept for this many nodes.
const MOST_NODES: u16 = 100;
const HIGHEST_PORT: u16 = u16::MAX - Address::GRPC_PORT_OFFSET - MOST_NODES - SENTINELS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layout {
    port: u16,
    shards: u16,
    replicas: u16,
    pub(super) unsharded: bool,
}

/// What is left out here is as it was at the last start.
#[derive(clap::Args)]
pub(super) struct LayoutArgs {
    /// The proxy's port, P. Nodes take P+1 onward, and sentinels P+101 to P+103 [default: 7100]
    #[arg(long, env = "SKERRY_PORT", value_name = "P")]
    port: Option<u16>,
    /// How many masters share the slots [default: 3]
    #[arg(long, value_name = "NUMBER")]
    shards: Option<u16>,
    /// How many replicas each master has [default: 1]
    #[arg(long, value_name = "NUMBER")]
    replicas: Option<u16>,
    /// Run one group named mymaster, whose nodes look like a standalone Redis
    #[arg(long, conflicts_with = "shards")]
    unsharded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Proxy,
    Node,
    Sentinel,
}

/// The place of one process in a layout.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub(super) role: Role,
    /// Also names its folder and its files.
    pub(super) name: String,
    pub(super) port: u16,
}

impl LayoutArgs {
    pub(super) fn resolve(&self, stored: Option<Layout>) -> Result<Layout> {
        let shards = if self.unsharded { 1 } else { 3 };
        let base = stored.unwrap_or(Layout { port: 7100, shards, replicas: 1, unsharded: false });
        let layout = Layout {
            port: self.port.unwrap_or(base.port),
            shards: self.shards.unwrap_or(base.shards),
            replicas: self.replicas.unwrap_or(base.replicas),
            unsharded: self.unsharded || (base.unsharded && self.shards.is_none()),
        };
        ensure!(
            stored.is_none_or(|stored| stored == layout),
            "it holds a cluster that was made with `{base}`\n\
             Leave those flags out to start it again, or choose another folder with --dir."
        );
        ensure!((1..=HIGHEST_PORT).contains(&layout.port), "--port must be 1 to {HIGHEST_PORT}");
        ensure!(layout.shards > 0, "--shards must be at least 1");
        let nodes = u32::from(layout.shards) * (1 + u32::from(layout.replicas));
        ensure!(nodes <= MOST_NODES.into(), "{nodes} nodes are too many: the most is {MOST_NODES}");
        Ok(layout)
    }
}

impl Layout {
    pub(super) fn seats(self) -> impl Iterator<Item = Seat> {
        std::iter::once(self.proxy()).chain(self.nodes()).chain(self.sentinels())
    }

    pub(super) fn proxy(self) -> Seat {
        Seat { role: Role::Proxy, name: "proxy".to_owned(), port: self.port }
    }

    /// The first masters, then each shard's first replica, and so on.
    pub(super) fn nodes(self) -> impl Iterator<Item = Seat> {
        numbered(Role::Node, self.port, self.shards * (1 + self.replicas))
    }

    pub(super) fn sentinels(self) -> impl Iterator<Item = Seat> {
        numbered(Role::Sentinel, self.port + MOST_NODES, SENTINELS)
    }

    pub(super) fn shape(self) -> Shape {
        Shape { shards: self.shards, replicas: self.replicas, unsharded: self.unsharded }
    }
}

fn numbered(role: Role, after_port: u16, count: u16) -> impl Iterator<Item = Seat> {
    let name = move |number| format!("{}-{number}", role.subcommand());
    (1..=count).map(move |number| Seat { role, name: name(number), port: after_port + number })
}

impl Role {
    pub(super) fn subcommand(self) -> &'static str {
        match self {
            Role::Proxy => "proxy",
            Role::Node => "node",
            Role::Sentinel => "sentinel",
        }
    }
}

/// As the flags that ask for it.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { port, shards, replicas, unsharded } = self;
        let shape = if *unsharded { "--unsharded".into() } else { format!("--shards {shards}") };
        write!(f, "--port {port} {shape} --replicas {replicas}")
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn resolve(flags: &str, stored: Option<Layout>) -> Result<Layout> {
        let command = LayoutArgs::augment_args(Command::new("up")).no_binary_name(true);
        let matches = command.try_get_matches_from(flags.split_whitespace())?;
        LayoutArgs::from_arg_matches(&matches)?.resolve(stored)
    }

    #[test]
    fn ports_follow_the_proxys() {
        let layout = resolve("--shards 2 --replicas 2", None).unwrap();
        let ports = Vec::from_iter(layout.seats().map(|seat| seat.port));
        assert_eq!(ports, [7100, 7101, 7102, 7103, 7104, 7105, 7106, 7201, 7202, 7203]);
    }

    #[test]
    fn later_flags_may_repeat_the_stored_layout_but_not_contradict_it() {
        let stored = resolve("--port 8000 --unsharded", None).unwrap();
        for flags in ["", "--unsharded", &stored.to_string()] {
            assert_eq!(resolve(flags, Some(stored)).unwrap(), stored);
        }
        for flags in ["--port 7100", "--shards 1", "--replicas 2"] {
            let error = resolve(flags, Some(stored)).unwrap_err().to_string();
            assert!(error.contains("`--port 8000 --unsharded --replicas 1`"), "{error}");
        }
        assert!(resolve("--unsharded", resolve("--shards 1", None).ok()).is_err());
    }

    #[test]
    fn a_layout_must_fit_its_ports() {
        for flags in ["--port 55432", "--shards 50"] {
            resolve(flags, None).unwrap();
        }
        for flags in ["--port 0", "--port 55433", "--shards 0", "--shards 51", "--replicas 65535"] {
            assert!(resolve(flags, None).is_err(), "{flags}");
        }
    }
}
