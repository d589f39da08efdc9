//! What each process of a local cluster is told, and where it can then be reached.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Result, ensure};
use skerry_net::process::{BindAddress, listen};
use skerry_net::settings::{self, Assignment, SettingValue, Settings};
use skerry_node::NodeSettings;
use skerry_protocol::Address;
use skerry_sentinel::Script;

use super::layout::{Layout, Role, Seat};

/// Settings of a node that follow from the layout, or from being run by `up`.
pub(super) const DECIDED_BY_UP: [&str; 7] = [
    "sentinels",
    "cluster-enabled",
    "external-address",
    "replicaof",
    "logfile",
    "pidfile",
    "supervised",
];
/// The variables of these names are meant for `up` itself.
const FLAGS_OF_UP: [&str; 4] = ["port", "dir", "notification-script", "client-reconfig-script"];
const FOR_SENTINELS_TOO: [&str; 3] = ["loglevel", "log-format", "down-after-milliseconds"];
const FOR_THE_PROXY_TOO: [&str; 5] =
    ["loglevel", "log-format", "bind", "proto-max-bulk-len", "client-query-buffer-limit"];

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// The settings that the user passes through `up`, all checked.
pub(super) struct Launch {
    /// By each setting's own name, never by an alias.
    given: BTreeMap<String, String>,
    /// What every node has in common.
    node: NodeSettings,
    scripts: ScriptArgs,
}

#[derive(Clone, clap::Args)]
pub(super) struct ScriptArgs {
    /// A program that each sentinel runs for each warning
    #[arg(long, env = "SKERRY_NOTIFICATION_SCRIPT", value_name = "PATH")]
    #[arg(value_parser = Script::parse)]
    notification_script: Option<Script>,
    /// A program that each sentinel runs when a shard's master changes
    #[arg(long, env = "SKERRY_CLIENT_RECONFIG_SCRIPT", value_name = "PATH")]
    #[arg(value_parser = Script::parse)]
    client_reconfig_script: Option<Script>,
}

impl Launch {
    pub(super) fn new(flags: &[(String, String)], scripts: ScriptArgs) -> Result<Launch> {
        let mut assignments = Assignment::outside_files(flags)?;
        assignments.retain(|assignment| !FLAGS_OF_UP.contains(&assignment.name.as_str()));
        let mut node: NodeSettings = settings::resolve(&assignments)?;
        let mut given = BTreeMap::new();
        for Assignment { name, origin, .. } in assignments {
            let setting = NodeSettings::find(&name);
            let name = setting.map_or(name, |setting| setting.name());
            ensure!(
                !DECIDED_BY_UP.contains(&name.as_str()),
                "`{name}` {origin} cannot be passed to the nodes: `skerry up` decides it"
            );
            given.extend(setting.map(|setting| (name, (setting.get)(&node))));
        }
        // Any sentinel will do to have the settings checked as a member's.
        node.sentinels = vec![Address::new(LOOPBACK.to_string(), 1)];
        node.validate()?;
        Ok(Launch { given, node, scripts })
    }

    /// What to say of the Redis directives that were given, which the nodes are not told of.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.node.provenance.warnings()
    }

    /// The arguments of `skerry` that fill `seat`.
    pub(super) fn arguments(&self, seat: &Seat, layout: Layout, folder: &Path) -> Vec<OsString> {
        let mut arguments = vec![seat.role.subcommand().into()];
        let mut set = |name: &str, value: &dyn AsRef<OsStr>| {
            // Joined by `=`, a value may start with a dash.
            arguments.push([format!("--{name}=").as_ref(), value.as_ref()].join("".as_ref()));
        };
        let sentinels = self.sentinels(layout).iter().map(Address::to_string).collect::<Vec<_>>();

        set("port", &seat.port.to_string());
        if seat.role == Role::Proxy {
            set("cluster", &sentinels.join(","));
        } else {
            set("sentinels", &sentinels.join(","));
            set("dir", &folder.join(&seat.name));
        }
        if seat.role == Role::Node {
            set("cluster-enabled", &if layout.unsharded { "no" } else { "yes" });
        }
        if seat.role == Role::Sentinel {
            set("notification-script", &self.scripts.notification_script.render());
            set("client-reconfig-script", &self.scripts.client_reconfig_script.render());
        }
        for (name, value) in &self.given {
            let applies = match seat.role {
                Role::Node => true,
                Role::Sentinel => FOR_SENTINELS_TOO.contains(&name.as_str()),
                Role::Proxy => FOR_THE_PROXY_TOO.contains(&name.as_str()),
            };
            if applies {
                set(name, value);
            }
        }
        arguments
    }

    pub(super) fn sentinels(&self, layout: Layout) -> Vec<Address> {
        layout.sentinels().map(|seat| self.address(&seat)).collect()
    }

    /// Where this machine reaches `seat`.
    pub(super) fn address(&self, seat: &Seat) -> Address {
        let ip = match self.bind(seat).first().map(|first| first.ip) {
            Some(ip) if !ip.is_unspecified() => ip,
            Some(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            _ => LOOPBACK,
        };
        Address::new(ip.to_string(), seat.port)
    }

    /// Fails on a busy port before anything starts, so that no member meets another cluster's.
    pub(super) fn check_ports(&self, layout: Layout) -> Result<()> {
        for seat in layout.seats() {
            for port in [seat.port, seat.port + Address::GRPC_PORT_OFFSET] {
                listen(&self.bind(&seat), port)?;
            }
        }
        Ok(())
    }

    fn bind(&self, seat: &Seat) -> Vec<BindAddress> {
        if seat.role == Role::Sentinel { vec![LOOPBACK.into()] } else { self.node.bind.clone() }
    }
}
