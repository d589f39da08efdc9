//! Settles the transactions across shards that their proxies have left unfinished.
//!
//! The engine says what to ask of whom, and what follows from the answers. This node's own master
//! is told that as any other would be, so its work is logged and committed like a client's.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skerry_engine::across::{Doubt, Response};
use skerry_net::stream::exchange;
use skerry_protocol::resp::replies;
use skerry_protocol::{Address, Member, Topology};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::node::{Core, Node};

/// How long a master may take to answer before it is asked afresh.
const PATIENCE: Duration = Duration::from_secs(2);

/// The inquiries under way, by the shards that they go to, so that one which is silent holds up
/// only the transactions that it has a part in.
#[derive(Default)]
pub(crate) struct Resolver(BTreeMap<Vec<String>, Inquiry>);

struct Inquiry {
    masters: Vec<Option<Member>>,
    task: JoinHandle<()>,
}

impl Resolver {
    pub(crate) fn tend(&mut self, node: &Arc<Node>, core: &mut Core) {
        let (topology, mut groups) = (&core.server.topology, BTreeMap::<_, Vec<Doubt>>::new());
        let masters = |shards: &[String]| {
            Vec::from_iter(shards.iter().map(|name| topology.shard(name).map(|it| it.master)))
        };
        self.0.retain(|shards, Inquiry { masters: asked, task }| {
            if *asked != masters(shards) {
                task.abort();
            }
            !task.is_finished()
        });
        for doubt in core.engine.review_transactions() {
            if doubt.version <= topology.version && !self.0.contains_key(&doubt.others) {
                groups.entry(doubt.others.clone()).or_default().push(doubt);
            }
        }
        for (shards, doubts) in groups {
            let task = tokio::spawn(settle(node.clone(), topology.clone(), doubts));
            self.0.insert(shards.clone(), Inquiry { masters: masters(&shards), task });
        }
    }
}

/// All the doubts are about the same shards.
async fn settle(node: Arc<Node>, topology: Arc<Topology>, doubts: Vec<Doubt>) {
    let inquire = async |shard: &String| {
        let Some(master) = topology.shard(shard).map(|it| it.master.node) else { return Ok(None) };
        let questions = Vec::from_iter(doubts.iter().map(|doubt| doubt.question(shard)));
        ask(&node, &topology.nodes[&master].address, &questions).await.map(Some)
    };
    let settled = async {
        let answers = join_all(doubts[0].others.iter().map(inquire)).await;
        let answers = answers.into_iter().collect::<io::Result<Vec<_>>>()?;
        let conclude = |(at, doubt): (usize, &Doubt)| {
            let answers = answers.iter().map(Option::as_ref);
            let answers =
                answers.map(|it| it.map_or(Response::Unknown, |it| Response::read(&it[at])));
            doubt.conclusion(&Vec::from_iter(answers))
        };
        let orders = Vec::from_iter(doubts.iter().enumerate().filter_map(conclude));
        if !orders.is_empty() {
            ask(&node, &node.identity.as_ref().expect("it leads a shard").address, &orders).await?;
            tracing::info!("settled {} transactions that their proxy had left", orders.len());
        }
        io::Result::Ok(())
    };
    if let Err(error) = settled.await {
        tracing::debug!("cannot settle transactions yet: {error}");
    }
}

/// Returns a reply for each request.
async fn ask(node: &Node, address: &Address, requests: &[Vec<u8>]) -> io::Result<Vec<Vec<u8>>> {
    let ask = async {
        let mut stream = node.dialer.dial(address, PATIENCE).await?;
        exchange(&mut stream, &requests.concat(), requests.len()).await
    };
    Ok(replies(&timeout(PATIENCE, ask).await??).map(<[u8]>::to_vec).collect())
}
