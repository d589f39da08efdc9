//! `skerry up`: a whole cluster on one machine, as separate processes.
//!
//! All processes start at once and find each other. `up` forms the shards if the sentinels know of
//! none, so a first start that was cut short is completed by the next. After `ready` it only
//! restarts what dies: the cluster heals itself, as it would across machines.

mod launch;
mod layout;
mod supervisor;

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, future};

use anyhow::{Context, Result};
use launch::{DECIDED_BY_UP, Launch, ScriptArgs, is_only_for_proxy};
use layout::{Layout, LayoutArgs, Role, Seat};
use skerry_net::cluster::Sentinels;
use skerry_net::process::{DataFolder, stop_requested};
use skerry_node::NodeSettings;
use skerry_proxy::ProxySettings;
use supervisor::{Job, Supervisor};

use crate::credentials::{self, DEFAULT_FOLDER, as_member};
use crate::flags::SettingFlags;
use crate::health::{Health, probe};
use crate::init;
use crate::status::table;

const LAYOUT_FILE: &str = "layout.json";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often a slow start says what it is waiting for.
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(mut_args = hide_if_decided_by_up)]
#[command(
    after_help = "Settings are passed to every node, or to the proxy if only a proxy has them. \
    Those of passwords and TLS go to every process, and TLS is on if it is given \
    --tls-cert-file.\n\n\
    Examples:\n  \
    skerry up\n  \
    skerry up --dir cache --shards 4 --maxmemory 1gb --maxmemory-policy allkeys-lru\n  \
    skerry up --unsharded --replicas 2"
)]
pub(crate) struct UpArgs {
    /// The folder for the data and the logs of every process
    #[arg(long, env = "SKERRY_DIR", default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    scripts: ScriptArgs,
    #[command(flatten)]
    settings: SettingFlags<NodeSettings>,
    #[command(flatten)]
    proxy_settings: SettingFlags<ProxySettings>,
}

impl UpArgs {
    /// A setting that both roles have is one flag, which both tables have read.
    fn setting_flags(&self) -> Vec<(String, String)> {
        let of_proxy = self.proxy_settings.given.iter().filter(|(name, _)| is_only_for_proxy(name));
        self.settings.given.iter().chain(of_proxy).cloned().collect()
    }
}

fn hide_if_decided_by_up(flag: clap::Arg) -> clap::Arg {
    let decided = flag.get_long().is_some_and(|name| DECIDED_BY_UP.contains(&name));
    if decided { flag.hide(true) } else { flag }
}

pub(crate) async fn run(args: UpArgs) -> Result<()> {
    let started = Instant::now();
    let cluster = LocalCluster::prepare(&args)?;
    let program = env::current_exe().context("cannot find the skerry binary")?;
    let (layout, folder) = (cluster.layout, cluster.folder.path());
    let job = |seat: Seat| Job {
        arguments: cluster.launch.arguments(&seat, layout, folder),
        variables: cluster.launch.variables(&seat),
        name: seat.name,
        program: program.clone(),
        folder: folder.to_owned(),
    };
    let mut sentinels = Supervisor::start(layout.sentinels().map(job));
    let mut servers = Supervisor::start(layout.nodes().chain([layout.proxy()]).map(job));

    let outcome = tokio::select! {
        () = stop_requested() => Ok(()),
        Err(error) = serve(&cluster, &mut sentinels, &mut servers, started) => Err(error),
    };
    say("stopping");
    // Sentinels go first, or they would take each master's exit for a failure.
    sentinels.stop().await;
    servers.stop().await;
    say("stopped");
    outcome
}

async fn serve(
    cluster: &LocalCluster,
    sentinels: &mut Supervisor,
    servers: &mut Supervisor,
    started: Instant,
) -> Result<Infallible> {
    let health = tokio::select! {
        biased;
        error = sentinels.failure() => Err(error),
        error = servers.failure() => Err(error),
        health = cluster.wait_until_ready() => health,
    }?;
    sentinels.restart_from_now_on();
    servers.restart_from_now_on();

    let proxy = cluster.launch.address(&cluster.layout.proxy());
    say(cluster.endpoints(&health));
    say(format!("\ndata and logs are in {}", cluster.folder.path().display()));
    say(format!(
        "to look at it: skerry status --cluster {proxy}{}",
        cluster.launch.operator_flags()
    ));
    say(format!("the dashboard is at {}", cluster.launch.dashboard(cluster.layout)?));
    say(format!("ready in {:.2}s: connect to {proxy}", started.elapsed().as_secs_f64()));
    future::pending().await
}

struct LocalCluster {
    folder: DataFolder,
    layout: Layout,
    launch: Launch,
}

impl LocalCluster {
    /// Checks all that can be checked before a process starts or the folder is tied to a layout.
    fn prepare(args: &UpArgs) -> Result<LocalCluster> {
        let mut launch = Launch::new(&args.setting_flags(), args.scripts.clone())?;
        launch.warnings().for_each(say);
        let folder = DataFolder::open(&args.dir)?;
        let stored = folder.read_json(LAYOUT_FILE)?;
        let layout = args.layout.resolve(stored);
        let layout = layout.with_context(|| format!("cannot start in {}", args.dir.display()))?;
        credentials::adopt(launch.establish_trust(folder.path())?);
        launch.check_ports(layout)?;
        if stored.is_none() {
            folder.write_json(LAYOUT_FILE, &layout)?;
        }
        Ok(LocalCluster { folder, layout, launch })
    }

    /// Has no deadline: a shard that waits for an operator needs the rest to keep running.
    async fn wait_until_ready(&self) -> Result<Health> {
        let sentinels =
            Sentinels::new(&self.launch.sentinels(self.layout), None, &as_member().dialer)?;
        let mut last_notice = Instant::now();
        loop {
            match self.advance(&sentinels).await {
                Ok(health) => return Ok(health),
                Err(obstacle) if last_notice.elapsed() >= NOTICE_INTERVAL => {
                    say(format!("still starting: {obstacle:#}"));
                    last_notice = Instant::now();
                }
                Err(_) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Forms the shards if that is due. Fails with the reason why the cluster is not yet ready.
    async fn advance(&self, sentinels: &Sentinels) -> Result<Health> {
        let status = sentinels.status().await?;
        if status.topology.shards.is_empty() {
            sentinels.init(self.layout.shape().plan(init::spares(&status))?).await?;
        }
        let health = Health::examine(&status).await;
        health.verdict.require_no_complaints()?;
        let proxy = self.launch.address(&self.layout.proxy());
        for shard in &status.topology.shards {
            probe::read(&proxy, shard).await.context("the proxy")?;
        }
        Ok(health)
    }

    fn endpoints(&self, health: &Health) -> String {
        let duty = |seat: &Seat| match seat.role {
            Role::Proxy => Some("for any Redis client".to_owned()),
            Role::Sentinel => None,
            Role::Node => health.shards.iter().find_map(|shard| {
                let node = shard.nodes.iter().find(|node| node.address.port == seat.port)?;
                Some(format!("{} of {}", node.role, shard.name))
            }),
        };
        let row = |seat: Seat| {
            let (address, duty) = (self.launch.address(&seat), duty(&seat));
            [seat.name, address.to_string(), duty.unwrap_or_default()]
        };
        table(["PROCESS", "ADDRESS", "ROLE"], self.layout.seats().map(row))
    }
}

/// Prints a line. A closed terminal or pipe is no reason to take the cluster down.
fn say(line: impl AsRef<str>) {
    let _ = writeln!(io::stdout(), "{}", line.as_ref());
}
