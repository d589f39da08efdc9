//! What each process of a local cluster is told, and where it can then be reached.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{self, Path};

use anyhow::{Result, ensure};
use skerry_net::process::{BindAddress, listen};
use skerry_net::settings::{self, Assignment, Quirk, SettingValue, Settings, VARIABLE_PREFIX};
use skerry_net::trust::{Dialer, Secret};
use skerry_node::NodeSettings;
use skerry_protocol::Address;
use skerry_proxy::ProxySettings;
use skerry_sentinel::{Script, SentinelSettings};

use super::layout::{Layout, Role, Seat};
use crate::credentials::{DEFAULT_FOLDER, SECRET_FILE};

/// Settings that follow from the layout, or from being run by `up`.
pub(super) const DECIDED_BY_UP: [&str; 11] = [
    "cluster",
    "mode",
    "http-port",
    "tls-port",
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
const FOR_SENTINELS_TOO: [&str; 2] = ["loglevel", "down-after-milliseconds"];
/// Those whose names start with one of these go to every role that has them.
const FOR_EVERY_ROLE: [&str; 8] = [
    "cluster-secret",
    "tls-",
    "protected-mode",
    "requirepass",
    "acl",
    "user",
    "log-format",
    "http-hosts",
];
const FOR_THE_PROXY_TOO: [&str; 4] =
    ["loglevel", "bind", "proto-max-bulk-len", "client-query-buffer-limit"];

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
        let (for_proxy, assignments): (Vec<_>, Vec<_>) =
            assignments.into_iter().partition(|assignment| is_only_for_proxy(&assignment.name));
        let mut node: NodeSettings = settings::resolve(&assignments)?;
        // Each member would look for it in a folder of its own.
        node.aclfile = node.aclfile.map(path::absolute).transpose()?;
        let mut given = to_pass_on(assignments, &node, "the nodes")?;
        let proxy: ProxySettings = settings::resolve(&for_proxy)?;
        given.extend(to_pass_on(for_proxy, &proxy, "the proxy")?);
        // Any sentinel will do to have the settings checked as a member's.
        node.sentinels = vec![Address::new(LOOPBACK.to_string(), 1)];
        node.validate()?;
        node.check_users()?;
        Ok(Launch { given, node, scripts })
    }

    /// Reads the certificates and the secret, which is made in `folder` unless one was given.
    pub(super) fn establish_trust(&mut self, folder: &Path) -> Result<Dialer> {
        if self.node.trust().secret()?.is_none() {
            let file = folder.join(SECRET_FILE);
            Secret::create(&file)?;
            self.node.cluster_secret_file = Some(file);
        }
        // Any port will do here too.
        self.node.tls_port = self.has_tls().into();
        Ok(self.node.trust().for_member()?.dialer)
    }

    /// The flags that an operator's command needs, beyond its defaults.
    pub(super) fn operator_flags(&self) -> String {
        let node = &self.node;
        let default = path::absolute(Path::new(DEFAULT_FOLDER).join(SECRET_FILE)).ok();
        let (certificate, key) = match node.tls_client_cert_file {
            Some(_) => (&node.tls_client_cert_file, &node.tls_client_key_file),
            None => (&node.tls_cert_file, &node.tls_key_file),
        };
        let files = [
            ("cluster-secret-file", &node.cluster_secret_file, node.cluster_secret_file != default),
            ("tls-ca-cert-file", &node.tls_ca_cert_file, self.has_tls()),
            ("tls-cert-file", certificate, self.has_tls()),
            ("tls-key-file", key, self.has_tls()),
        ];
        let needed = files.into_iter().filter(|(_, file, is_needed)| *is_needed && file.is_some());
        needed.map(|(name, file, _)| format!(" --{name} {}", file.render())).collect()
    }

    /// Any one of the files is taken as asking for it, so that a missing one is an error.
    fn has_tls(&self) -> bool {
        let NodeSettings { tls_cert_file, tls_key_file, tls_ca_cert_file, .. } = &self.node;
        [tls_cert_file, tls_key_file, tls_ca_cert_file].into_iter().any(Option::is_some)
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

        set(if self.has_tls() { "tls-port" } else { "port" }, &seat.port.to_string());
        if let Some(file) = &self.node.cluster_secret_file {
            set("cluster-secret-file", file);
        }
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
        for (name, value) in self.given_to(seat.role).filter(|(name, _)| !is_secret(name)) {
            set(name, value);
        }
        arguments
    }

    /// The variables that tell `seat` the secrets.
    pub(super) fn variables(&self, seat: &Seat) -> Vec<(String, String)> {
        let variable =
            |name: &str| VARIABLE_PREFIX.to_owned() + &name.replace('-', "_").to_uppercase();
        let secrets = self.given_to(seat.role).filter(|(name, _)| is_secret(name));
        secrets.map(|(name, value)| (variable(name), value.clone())).collect()
    }

    fn given_to(&self, role: Role) -> impl Iterator<Item = (&String, &String)> {
        self.given.iter().filter(move |(name, _)| {
            let is_common = FOR_EVERY_ROLE.iter().any(|start| name.starts_with(start));
            match role {
                Role::Node => !is_only_for_proxy(name),
                Role::Sentinel if is_common => SentinelSettings::find(name).is_some(),
                Role::Proxy if is_common => ProxySettings::find(name).is_some(),
                Role::Sentinel => FOR_SENTINELS_TOO.contains(&name.as_str()),
                Role::Proxy => {
                    FOR_THE_PROXY_TOO.contains(&name.as_str()) || is_only_for_proxy(name)
                }
            }
        })
    }

    pub(super) fn sentinels(&self, layout: Layout) -> Vec<Address> {
        layout.sentinels().map(|seat| self.address(&seat)).collect()
    }

    /// As the first sentinel serves it.
    pub(super) fn dashboard(&self, layout: Layout) -> Result<String> {
        let scheme = if self.has_tls() { "https" } else { "http" };
        Ok(format!("{scheme}://{}/", self.sentinels(layout)[0].grpc()?))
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

/// Each setting that `assignments` name, with the value that it has come to in `settings`.
fn to_pass_on<S: Settings>(
    assignments: Vec<Assignment>,
    settings: &S,
    recipient: &str,
) -> Result<BTreeMap<String, String>> {
    let mut given = BTreeMap::new();
    for Assignment { name, value, origin, .. } in assignments {
        let setting = S::find(&name);
        let name = setting.map_or(name, |setting| setting.name());
        ensure!(
            !DECIDED_BY_UP.contains(&name.as_str()),
            "`{name}` {origin} cannot be passed to {recipient}: `skerry up` decides it"
        );
        // This one cannot be read back.
        let as_typed = (name == "cluster-secret").then_some(value);
        given.extend(setting.map(|it| (name, as_typed.unwrap_or_else(|| (it.get)(settings)))));
    }
    Ok(given)
}

pub(super) fn is_only_for_proxy(name: &str) -> bool {
    NodeSettings::find(name).is_none() && ProxySettings::find(name).is_some()
}

/// The lines that define users hold their passwords, or hashes of them.
fn is_secret(name: &str) -> bool {
    NodeSettings::find(name)
        .is_some_and(|setting| matches!(setting.quirk, Some(Quirk::Secret | Quirk::Lines)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::{Cli, Command};

    fn launch(flags: &str) -> Result<Launch> {
        let cli = Cli::try_parse_from(["skerry", "up"].into_iter().chain(flags.split(' ')))?;
        let Command::Up(args) = cli.command else { panic!() };
        Launch::new(&args.setting_flags(), args.scripts)
    }

    #[test]
    fn a_setting_that_only_a_proxy_has_goes_only_to_the_proxy() {
        let launch = launch("--shard-timeout 9 --maxclients 7").unwrap();
        let value = |role, name: &str| {
            launch.given_to(role).find(|it| it.0 == name).map(|it| it.1.as_str())
        };
        let values = |name| [Role::Proxy, Role::Node, Role::Sentinel].map(|role| value(role, name));
        assert_eq!(values("shard-timeout"), [Some("9"), None, None]);
        assert_eq!(values("maxclients"), [None, Some("7"), None]);
    }

    #[test]
    fn a_setting_of_the_proxy_is_checked_before_anything_starts() {
        for (flags, reason) in [
            ("--shard-timeout soon", "invalid value"),
            ("--mode redirect", "`skerry up` decides it"),
            ("--cluster other:1", "`skerry up` decides it"),
        ] {
            let error = launch(flags).err().unwrap().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
