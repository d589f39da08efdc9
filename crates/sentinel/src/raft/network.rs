//! Sends Raft's messages to another sentinel.

use std::time::Duration;

use futures_util::stream;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::impls::BasicNode;
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use serde::Serialize;
use serde::de::DeserializeOwned;
use skerry_net::cluster::Error;
use skerry_net::cluster::transport::{Affiliation, Connection, Link};
use skerry_net::cluster::wire::malformed;
use skerry_net::cluster::wire::proto::peer_client::PeerClient;
use skerry_net::cluster::wire::proto::{RaftReply, RaftRequest};
use skerry_protocol::Address;
use tokio::time::timeout;
use tonic::Response;

use super::state_machine::Agreed;
use super::{SNAPSHOT_CHUNK_BYTES, Types};
use crate::rules::SentinelId;

/// openraft suggests giving up within a heartbeat interval. An answer waits for the peer's disk,
/// so on a slow one that would throw away every answer, and nothing would ever commit.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// The first message of a snapshot's stream.
pub(crate) type SnapshotHeader = (VoteOf<Types>, SnapshotMetaOf<Types>);

pub(super) struct Network {
    pub sender: Address,
    pub affiliation: Affiliation,
}

pub(super) struct Peer {
    id: SentinelId,
    link: Link,
    sender: String,
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("Raft's messages have a JSON form")
}

pub(crate) fn decode<T: DeserializeOwned>(payload: &[u8]) -> tonic::Result<T> {
    serde_json::from_slice(payload).map_err(malformed)
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: SentinelId, node: &BasicNode) -> Peer {
        let link =
            node.addr.parse().and_then(|address| Link::new(&address, self.affiliation.clone()));
        let link = link.expect("an address is checked before it becomes a member's");
        Peer { id, link, sender: self.sender.to_string() }
    }
}

impl Peer {
    fn request(&self, payload: Vec<u8>) -> RaftRequest {
        RaftRequest { recipient: self.id, payload, sender: self.sender.clone() }
    }

    async fn call<T: DeserializeOwned, F>(
        &self,
        limit: Duration,
        rpc: impl FnOnce(PeerClient<Connection>) -> F,
    ) -> Result<T, Unreachable<Types>>
    where
        F: Future<Output = tonic::Result<Response<RaftReply>>>,
    {
        let reply = timeout(limit, self.link.call(|connection| rpc(PeerClient::new(connection))))
            .await
            .unwrap_or_else(|_| Err(Error::timed_out(self.link.address())))
            .map_err(|error| Unreachable::new(&error))?;
        decode(&reply.payload).map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Agreed;

    async fn append_entries(
        &mut self,
        message: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let request = self.request(encode(&message));
        let result: StreamAppendResult<Types> = self
            .call(CALL_TIMEOUT, |mut peer| async move { peer.append_entries(request).await })
            .await?;
        Ok(result.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        message: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = self.request(encode(&message));
        Ok(self.call(CALL_TIMEOUT, |mut peer| async move { peer.pre_vote(request).await }).await?)
    }

    async fn vote(
        &mut self,
        message: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = self.request(encode(&message));
        Ok(self.call(CALL_TIMEOUT, |mut peer| async move { peer.vote(request).await }).await?)
    }

    async fn transfer_leader(
        &mut self,
        message: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = self.request(encode(&message));
        let call =
            self.call(CALL_TIMEOUT, |mut peer| async move { peer.transfer_leader(request).await });
        Ok(call.await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Agreed>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let header: SnapshotHeader = (vote, snapshot.meta);
        let mut requests = vec![self.request(encode(&header))];
        let body = encode(&snapshot.snapshot);
        requests.extend(body.chunks(SNAPSHOT_CHUNK_BYTES).map(|chunk| self.request(chunk.into())));
        let send = self.call(option.soft_ttl(), |mut peer| async move {
            peer.install_snapshot(stream::iter(requests)).await
        });
        tokio::select! {
            response = send => Ok(response?),
            closed = cancel => Err(closed.into()),
        }
    }
}
