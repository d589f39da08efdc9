//! Answers other sentinels.

use std::fmt::Display;
use std::sync::{Arc, Once};

use openraft::Snapshot;
use openraft::raft::StreamAppendError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use skerry_net::cluster::transport::{admit, caller_cluster};
use skerry_net::cluster::wire::proto::{self, RaftReply, RaftRequest};
use skerry_net::cluster::wire::{malformed, render_all};
use skerry_protocol::ClusterId;
use tonic::{Request, Response, Result, Status, Streaming};

use crate::gossip;
use crate::raft::{SnapshotHeader, decode, encode};
use crate::sentinel::Sentinel;

/// Far above the topology of any real cluster, which takes about 500 bytes a node.
const LARGEST_SNAPSHOT_BYTES: usize = 64 << 20;

pub(super) struct PeerService {
    sentinel: Arc<Sentinel>,
    mistaken_identity: Once,
}

impl PeerService {
    pub(super) fn new(sentinel: Arc<Sentinel>) -> PeerService {
        PeerService { sentinel, mistaken_identity: Once::new() }
    }

    /// Decodes a Raft message if it is for this sentinel. The first one enrols it in the cluster.
    async fn open<T: DeserializeOwned>(
        &self,
        cluster: Option<ClusterId>,
        request: &RaftRequest,
    ) -> Result<T> {
        let cluster = cluster.ok_or_else(|| malformed("it names no cluster"))?;
        if request.recipient != self.sentinel.id {
            *self.sentinel.caller.lock() = request.sender.parse().ok();
            self.mistaken_identity.call_once(|| {
                tracing::info!("cluster {cluster:.8} knew another sentinel at this address");
            });
            return Err(Status::not_found("another sentinel has this address now"));
        }
        self.sentinel.join(cluster).await.map_err(failed)?;
        admit(self.sentinel.affiliation.cluster(), Some(cluster))?;
        decode(&request.payload)
    }
}

fn failed(error: impl Display) -> Status {
    Status::internal(error.to_string())
}

fn reply(result: Result<impl Serialize, impl Display>) -> Result<Response<RaftReply>> {
    Ok(Response::new(RaftReply { payload: encode(&result.map_err(failed)?) }))
}

#[tonic::async_trait]
impl proto::peer_server::Peer for PeerService {
    async fn introduce(
        &self,
        _: Request<proto::IntroduceRequest>,
    ) -> Result<Response<proto::Introduction>> {
        Ok(Response::new(proto::Introduction {
            sentinel: self.sentinel.id,
            affiliated: self.sentinel.affiliation.cluster().is_some(),
            founders: render_all(&self.sentinel.founders),
            address: self.sentinel.address.to_string(),
        }))
    }

    async fn gossip(
        &self,
        request: Request<proto::GossipRequest>,
    ) -> Result<Response<proto::GossipReply>> {
        gossip::receive(&self.sentinel, request.into_inner())?;
        Ok(Response::new(proto::GossipReply {}))
    }

    async fn append_entries(&self, request: Request<RaftRequest>) -> Result<Response<RaftReply>> {
        let message = self.open(caller_cluster(&request)?, request.get_ref()).await?;
        let result = self.sentinel.raft.append_entries(message).await;
        reply(result.map(|appended| appended.map_err(StreamAppendError::from)))
    }

    async fn pre_vote(&self, request: Request<RaftRequest>) -> Result<Response<RaftReply>> {
        let message = self.open(caller_cluster(&request)?, request.get_ref()).await?;
        reply(self.sentinel.raft.pre_vote(message).await)
    }

    async fn vote(&self, request: Request<RaftRequest>) -> Result<Response<RaftReply>> {
        let message = self.open(caller_cluster(&request)?, request.get_ref()).await?;
        reply(self.sentinel.raft.vote(message).await)
    }

    async fn transfer_leader(&self, request: Request<RaftRequest>) -> Result<Response<RaftReply>> {
        let message = self.open(caller_cluster(&request)?, request.get_ref()).await?;
        reply(self.sentinel.raft.handle_transfer_leader(message).await)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<RaftRequest>>,
    ) -> Result<Response<RaftReply>> {
        let cluster = caller_cluster(&request)?;
        let mut chunks = request.into_inner();
        let header = chunks.message().await?.ok_or_else(|| malformed("the snapshot is empty"))?;
        let (vote, meta): SnapshotHeader = self.open(cluster, &header).await?;
        let mut body = Vec::new();
        while let Some(chunk) = chunks.message().await? {
            body.extend(chunk.payload);
            if body.len() > LARGEST_SNAPSHOT_BYTES {
                return Err(Status::resource_exhausted("the snapshot is too large"));
            }
        }
        let snapshot = Snapshot { meta, snapshot: decode(&body)? };
        reply(self.sentinel.raft.install_full_snapshot(vote, snapshot).await)
    }
}
