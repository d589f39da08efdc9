//! Pushes this sentinel's evidence to each of the others: at once when there is news, and
//! periodically so that it stays fresh.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use skerry_net::cluster::Error;
use skerry_net::cluster::transport::Link;
use skerry_net::cluster::wire::proto::peer_client::PeerClient;
use skerry_net::cluster::wire::{decode_all, encode_all, proto};
use skerry_net::process::beat;
use skerry_protocol::{Address, Member};
use tokio::time::sleep;

use crate::rules::detector::Verdict;
use crate::rules::evidence::{GOSSIP_PERIOD, Observation};
use crate::sentinel::Sentinel;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Starts over whenever the group changes.
pub(crate) async fn run(sentinel: &Sentinel) -> Result<()> {
    let mut topology = sentinel.topology.clone();
    loop {
        let members = sentinel.topology().map(|it| it.sentinels.clone()).unwrap_or_default();
        let peers = members.iter().filter(|&peer| *peer != sentinel.address);
        let regrouped =
            topology.wait_for(|it| it.as_ref().is_some_and(|it| it.sentinels != members));
        tokio::select! {
            Err(error) = try_join_all(peers.map(|peer| push(sentinel, peer))) => return Err(error),
            regrouped = regrouped => drop(regrouped?),
        }
    }
}

/// One call at a time, each with all that is known, so a slow peer causes no backlog.
async fn push(sentinel: &Sentinel, peer: &Address) -> Result<()> {
    let link = Link::new(peer, sentinel.affiliation.clone())?;
    let mut news = sentinel.evidence.subscribe();
    let mut warned = false;
    loop {
        news.mark_unchanged();
        let mut request = proto::GossipRequest::default();
        sentinel.evidence.send_if_modified(|evidence| {
            request.observations = encode_all(evidence.tell(Instant::now()));
            false
        });
        // The link's own pings end a call that a dead peer never answers.
        match link.call(|c| async { PeerClient::new(c).gossip(request).await }).await {
            Ok(_) => tokio::select! {
                _ = news.changed() => {}
                () = beat(GOSSIP_PERIOD) => {}
            },
            Err(error) => {
                if matches!(error, Error::ForeignCluster(_))
                    && !std::mem::replace(&mut warned, true)
                {
                    tracing::warn!("refused by the sentinel at {error}");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Takes in what a peer has pushed.
pub(crate) fn receive(sentinel: &Sentinel, request: proto::GossipRequest) -> tonic::Result<()> {
    let mut observations: Vec<Observation> = decode_all(request.observations)?;
    let voters = sentinel.voters();
    observations.retain(|observation| voters.contains(&observation.observer));
    for observation in observations {
        sentinel.evidence.send_if_modified(|evidence| evidence.hear(observation, Instant::now()));
    }
    Ok(())
}

impl From<Observation> for proto::Observation {
    fn from(observation: Observation) -> Self {
        let judged = |verdict| {
            let members = observation.verdicts.iter().filter(|&(_, &given)| given == verdict);
            encode_all(members.map(|(member, _)| member))
        };
        Self {
            observer: observation.observer,
            run: observation.version.0,
            sequence: observation.version.1,
            age_milliseconds: observation.age.as_millis().try_into().unwrap_or(u32::MAX),
            up: judged(Verdict::Up),
            down: judged(Verdict::Down),
        }
    }
}

impl TryFrom<proto::Observation> for Observation {
    type Error = tonic::Status;

    fn try_from(observation: proto::Observation) -> tonic::Result<Self> {
        let up = observation.up.into_iter().map(|member| (member, Verdict::Up));
        let down = observation.down.into_iter().map(|member| (member, Verdict::Down));
        let verdicts = up.chain(down).map(|(m, verdict)| Ok((Member::try_from(m)?, verdict)));
        Ok(Self {
            observer: observation.observer,
            version: (observation.run, observation.sequence),
            age: Duration::from_millis(observation.age_milliseconds.into()),
            verdicts: verdicts.collect::<tonic::Result<_>>()?,
        })
    }
}
