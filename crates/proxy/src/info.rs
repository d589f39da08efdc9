//! `INFO`: the proxy's own process, described as a standalone master that is ready to serve.

use std::{fs, process};

use skerry_protocol::handshake::{REDIS_VERSION, SKERRY_VERSION};
use skerry_protocol::resp::Args;

use crate::server::Proxy;

type Fields = Vec<(&'static str, String)>;
type Section = (&'static str, fn(&Proxy) -> Fields);

const SECTIONS: [Section; 6] = [
    ("Server", server),
    ("Clients", clients),
    ("Persistence", |_| vec![("loading", "0".into())]),
    ("Replication", |_| vec![("role", "master".into())]),
    ("CPU", |_| cpu().unwrap_or_default()),
    ("Cluster", |_| vec![("cluster_enabled", "0".into())]),
];

/// The sections that `args` asks for.
pub(crate) fn report(proxy: &Proxy, args: Args<'_>) -> String {
    let named = |name: &str| args.from(1).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let all = args.len() == 1 || ["all", "default", "everything"].into_iter().any(named);
    let sections =
        SECTIONS.iter().filter(|(title, _)| all || named(title)).map(|(title, fields)| {
            let lines =
                fields(proxy).into_iter().map(|(name, value)| format!("{name}:{value}\r\n"));
            format!("# {title}\r\n{}", lines.collect::<String>())
        });
    sections.collect::<Vec<_>>().join("\r\n")
}

fn server(proxy: &Proxy) -> Fields {
    vec![
        ("redis_version", REDIS_VERSION.into()),
        ("skerry_version", SKERRY_VERSION.into()),
        ("redis_mode", "standalone".into()),
        ("process_id", process::id().to_string()),
        ("tcp_port", proxy.settings.port.to_string()),
        ("uptime_in_seconds", proxy.started.elapsed().as_secs().to_string()),
    ]
}

fn clients(proxy: &Proxy) -> Fields {
    vec![
        ("connected_clients", proxy.clients.get().to_string()),
        ("maxclients", proxy.settings.maxclients.to_string()),
    ]
}

/// `None` on a system with no `/proc`.
fn cpu() -> Option<Fields> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes in parentheses and may hold spaces. The times are well after it.
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut seconds = || {
        let ticks: f64 = times.next()?.parse().ok()?;
        Some(format!("{:.6}", ticks / rustix::param::clock_ticks_per_second() as f64))
    };
    let (user, system) = (seconds()?, seconds()?);
    Some(vec![("used_cpu_sys", system), ("used_cpu_user", user)])
}
