//! What a sentinel shows over HTTP: its metrics, and the dashboard.
//!
//! Each answer is this sentinel's own view, so it comes even without a leader, and says so. The
//! dashboard's files are in `dashboard/`, and are part of the binary.

mod metrics;
mod overview;
mod trends;

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use skerry_access::Access;
use skerry_net::http::{self, Page, Site};
use skerry_net::metrics::Metrics;
use skerry_net::process::beat;
use skerry_protocol::Address;
use tokio::runtime::Handle;

use self::metrics::Tally;
use self::trends::Trends;
use crate::sentinel::Sentinel;
use crate::{SentinelSettings, group};

/// A lack of a leader is logged once it has outlasted this, which an ordinary election does not.
const ELECTION_GRACE: Duration = Duration::from_secs(2);

macro_rules! files {
    ($($name:literal: $type:literal,)*) => {
        [$((concat!("/", $name), $type, include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

/// The path, media type and text of each.
const FILES: &[(&str, &str, &str)] = &files! {
    "index.html": "text/html",
    "icon.svg": "image/svg+xml",
    "style.css": "text/css",
    "main.js": "text/javascript",
    "chart.js": "text/javascript",
    "cluster.js": "text/javascript",
    "dom.js": "text/javascript",
    "format.js": "text/javascript",
    "timeline.js": "text/javascript",
    "trends.js": "text/javascript",
};

struct SentinelSite {
    sentinel: Arc<Sentinel>,
    is_protected: bool,
    trends: Arc<Mutex<Trends>>,
    tally: Arc<Mutex<Tally>>,
}

/// All of its work is done on `runtime`, which must not be the one that decides failovers.
pub(crate) fn serve(
    sentinel: &Arc<Sentinel>,
    settings: &SentinelSettings,
    runtime: &Handle,
) -> anyhow::Result<Option<http::Server>> {
    let site = SentinelSite {
        sentinel: sentinel.clone(),
        is_protected: settings.protected_mode,
        trends: Arc::default(),
        tally: Arc::default(),
    };
    runtime.spawn(trends::keep(sentinel.clone(), site.trends.clone()));
    runtime.spawn(metrics::keep_tally(sentinel.history.clone(), site.tally.clone()));
    runtime.spawn(log_lack_of_leader(sentinel.clone()));
    let settings = settings.http(Some(settings.announce_host.clone()));
    http::serve(site, settings, &sentinel.trust.door, runtime)
}

impl Site for SentinelSite {
    fn role(&self) -> &'static str {
        "sentinel"
    }

    fn is_ready(&self) -> bool {
        can_decide(&self.sentinel, &seats(&self.sentinel))
    }

    fn access(&self) -> &Access {
        &self.sentinel.access
    }

    fn is_protected(&self) -> bool {
        self.is_protected
    }

    fn metrics(&self) -> BoxFuture<'_, Metrics> {
        Box::pin(ready(metrics::gather(&self.sentinel, &self.tally.lock())))
    }

    fn page(&self, path: &str, query: &str) -> Option<Page> {
        if path == "/overview.json" {
            let overview = overview::describe(&self.sentinel, &self.trends.lock(), query);
            return Some(Page::new("application/json", overview));
        }
        let path = if path == "/" { "/index.html" } else { path };
        let &(_, media_type, text) = FILES.iter().find(|file| file.0 == path)?;
        Some(Page::new(media_type, text))
    }
}

/// A sentinel of the group, as this one sees it.
#[derive(Serialize)]
struct Seat {
    address: Address,
    is_me: bool,
    /// Its gossip is fresh.
    is_heard: bool,
    is_leader: bool,
}

fn seats(sentinel: &Sentinel) -> Vec<Seat> {
    let (leader, now) = (*sentinel.leader.borrow(), Instant::now());
    let seat = |(id, address)| {
        let is_me = id == sentinel.id;
        let is_heard = is_me || sentinel.evidence.borrow().age(id, now).is_some();
        let is_leader = leader == Some(id) && if is_me { sentinel.leads() } else { is_heard };
        Seat { address, is_me, is_heard, is_leader }
    };
    let mut seats = Vec::from_iter(group::voters(sentinel).into_iter().map(seat));
    seats.sort_by(|a, b| a.address.cmp(&b.address));
    seats
}

/// No event can tell of this, since it takes a leader to record one.
async fn log_lack_of_leader(sentinel: Arc<Sentinel>) {
    let mut misses = 0_u32;
    loop {
        beat(ELECTION_GRACE).await;
        let seats = seats(&sentinel);
        if can_decide(&sentinel, &seats) || sentinel.topology().is_none() {
            if std::mem::take(&mut misses) >= 2 {
                tracing::info!("there is a leader again");
            }
            continue;
        }
        misses = misses.saturating_add(1);
        if misses == 2 {
            let (heard, all) = (seats.iter().filter(|seat| seat.is_heard).count(), seats.len());
            tracing::warn!(
                "there is no leader among the {heard} of {all} sentinels that are in touch, \
                 so they cannot fail a shard over"
            );
        }
    }
}

/// Whether it is part of a majority that has a leader. If not, its view may be out of date.
fn can_decide(sentinel: &Sentinel, seats: &[Seat]) -> bool {
    group::is_seated(sentinel)
        && sentinel.topology().is_some()
        && seats.iter().any(|seat| seat.is_leader)
        && seats.iter().filter(|seat| seat.is_heard).count() > seats.len() / 2
}
