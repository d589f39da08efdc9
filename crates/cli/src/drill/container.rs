//! Finds the container that publishes an address, and breaks it, with the `docker` command.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use skerry_protocol::Address;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;

use super::Fault;

const DOCKER_TIMEOUT: Duration = Duration::from_secs(60);

/// What `docker inspect` says of a container.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Container {
    id: String,
    name: String,
    state: State,
    network_settings: NetworkSettings,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    paused: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    ports: Option<BTreeMap<String, Option<Vec<Binding>>>>,
    networks: BTreeMap<String, Attachment>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attachment {
    aliases: Option<Vec<String>>,
    /// Addresses that were asked for, and not merely handed out.
    #[serde(rename = "IPAMConfig")]
    fixed: Option<BTreeMap<String, serde_json::Value>>,
}

impl Container {
    pub(super) async fn find(address: &Address) -> Result<Container> {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        let target = stream.peer_addr()?;
        let is_local = target.ip().is_loopback() || target.ip() == stream.local_addr()?.ip();
        ensure!(is_local, "{} is not an address of this machine", target.ip());
        // Another machine's engine might publish the same port.
        let engine =
            docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).await?;
        let here = ["unix://", "tcp://127.0.0.1:", "tcp://localhost:"];
        ensure!(here.iter().any(|it| engine.starts_with(it)), "Docker's engine is at {engine}");

        let listed = docker(&["ps", "--quiet"]).await?;
        let mut running = inspect(&Vec::from_iter(listed.lines())).await?;
        running.retain(|container| container.publishes(target));
        match <[Container; 1]>::try_from(running) {
            Ok([container]) => Ok(container),
            Err(others) => bail!("{} containers publish {target}", others.len()),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.name.trim_start_matches('/')
    }

    pub(super) async fn strike(&self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Kill => drop(docker(&["kill", &self.id]).await?),
            Fault::Freeze => drop(docker(&["pause", &self.id]).await?),
            Fault::Partition => {
                for network in self.network_settings.networks.keys() {
                    docker(&["network", "disconnect", network, &self.id]).await?;
                }
            }
        }
        Ok(())
    }

    /// Undoes as much of `fault` as has taken effect.
    pub(super) async fn restore(&self, fault: Fault) -> Result<()> {
        let now = inspect(&[&self.id]).await?.pop().context("it is gone")?;
        match fault {
            Fault::Kill => drop(docker(&["start", &self.id]).await?),
            Fault::Freeze if now.state.paused => drop(docker(&["unpause", &self.id]).await?),
            Fault::Freeze => {}
            Fault::Partition => {
                for (network, attachment) in &self.network_settings.networks {
                    if !now.network_settings.networks.contains_key(network) {
                        let flags = attachment.flags();
                        docker(&[&["network", "connect"], &*flags, &[network, &self.id]].concat())
                            .await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn publishes(&self, target: SocketAddr) -> bool {
        let ports = self.network_settings.ports.iter().flatten();
        let tcp = ports.filter(|(port, _)| port.ends_with("/tcp"));
        tcp.flat_map(|(_, bindings)| bindings.iter().flatten()).any(|binding| {
            let covers = |ip: IpAddr| ip == target.ip() || ip.is_unspecified();
            binding.host_port.parse() == Ok(target.port())
                && binding.host_ip.parse().is_ok_and(covers)
        })
    }
}

impl Attachment {
    /// Those with which `docker network connect` makes it again.
    fn flags(&self) -> Vec<&str> {
        let aliases = self.aliases.iter().flatten().map(|alias| ["--alias", alias]);
        let fixed = [("--ip", "IPv4Address"), ("--ip6", "IPv6Address")]
            .into_iter()
            .filter_map(|(flag, field)| Some([flag, self.fixed.as_ref()?.get(field)?.as_str()?]));
        aliases.chain(fixed).filter(|[_, value]| !value.is_empty()).flatten().collect()
    }
}

async fn inspect(ids: &[&str]) -> Result<Vec<Container>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let text = docker(&[&["container", "inspect"], ids].concat()).await?;
    serde_json::from_str(&text).context("cannot understand `docker container inspect`")
}

async fn docker(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("docker");
    // In a group of its own, it is not cut short by a Ctrl-C that is meant for the drill.
    command.args(arguments).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let line = format!("`docker {}`", arguments.join(" "));
    let output = timeout(DOCKER_TIMEOUT, command.output()).await;
    let output = output.with_context(|| format!("{line} did not finish"))?;
    let output = output.with_context(|| format!("cannot run {line}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    ensure!(output.status.success(), "{line} failed: {}", text(&output.stderr));
    Ok(text(&output.stdout))
}
