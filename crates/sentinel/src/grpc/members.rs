//! Answers nodes, proxies and operators.

use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt};
use skerry_net::cluster::Registration;
use skerry_net::cluster::wire::{decode_all, malformed, proto};
use skerry_protocol::{Address, Topology};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use crate::rules::change::Change;
use crate::sentinel::{CommitError, Sentinel};
use crate::{group, handover};

type Result<T, E = Status> = std::result::Result<T, E>;

pub(super) struct MemberService(pub Arc<Sentinel>);

impl MemberService {
    async fn commit(&self, change: Change) -> Result<Response<proto::Topology>> {
        // Before the founding a change would be ignored, and its sender never told why.
        self.0.topology().ok_or_else(unfounded)?;
        respond(self.0.commit(change).await)
    }
}

fn respond(outcome: Result<Arc<Topology>, CommitError>) -> Result<Response<proto::Topology>> {
    match outcome {
        Ok(topology) => Ok(Response::new((&*topology).into())),
        Err(error @ (CommitError::NotLeader | CommitError::Postponed(_))) => {
            Err(Status::unavailable(error.to_string()))
        }
        Err(CommitError::Refused(refusal)) => Err(Status::failed_precondition(refusal.0)),
    }
}

fn sentinel_address(text: &str) -> Result<Address> {
    let address: Address = text.parse().map_err(malformed)?;
    address.grpc().map_err(malformed)?;
    Ok(address)
}

fn unfounded() -> Status {
    Status::unavailable("it has not joined a cluster yet")
}

#[tonic::async_trait]
impl proto::sentinel_server::Sentinel for MemberService {
    type FollowStream = BoxStream<'static, Result<proto::Topology>>;

    async fn register(
        &self,
        request: Request<proto::Registration>,
    ) -> Result<Response<proto::Topology>> {
        let registration = Registration::try_from(request.into_inner())?;
        registration.address.grpc().map_err(malformed)?;
        self.commit(Change::Register(registration)).await
    }

    async fn expose(&self, request: Request<proto::Exposure>) -> Result<Response<proto::Topology>> {
        self.commit(Change::Expose(request.into_inner().try_into()?)).await
    }

    async fn change_in_sync(
        &self,
        request: Request<proto::InSyncChange>,
    ) -> Result<Response<proto::Topology>> {
        self.commit(Change::InSync(request.into_inner().try_into()?)).await
    }

    async fn init(
        &self,
        request: Request<proto::InitRequest>,
    ) -> Result<Response<proto::Topology>> {
        self.commit(Change::Init(decode_all(request.into_inner().shards)?)).await
    }

    async fn fail_over(
        &self,
        request: Request<proto::FailoverRequest>,
    ) -> Result<Response<proto::Topology>> {
        respond(handover::fail_over(&self.0, &request.into_inner().try_into()?).await)
    }

    async fn add_sentinel(
        &self,
        request: Request<proto::SentinelAddress>,
    ) -> Result<Response<proto::Topology>> {
        let address = sentinel_address(&request.get_ref().address)?;
        respond(group::change(&self.0, group::Request::Add(address)).await)
    }

    async fn remove_sentinel(
        &self,
        request: Request<proto::SentinelAddress>,
    ) -> Result<Response<proto::Topology>> {
        let address = sentinel_address(&request.get_ref().address)?;
        respond(group::change(&self.0, group::Request::Remove(address)).await)
    }

    async fn join(&self, request: Request<proto::Seat>) -> Result<Response<proto::Topology>> {
        let proto::Seat { sentinel, address } = request.into_inner();
        let request = group::Request::Join(sentinel, sentinel_address(&address)?);
        respond(group::change(&self.0, request).await)
    }

    async fn move_seat(&self, request: Request<proto::Seat>) -> Result<Response<proto::Topology>> {
        let proto::Seat { sentinel, address } = request.into_inner();
        let request = group::Request::Move(sentinel, sentinel_address(&address)?);
        respond(group::change(&self.0, request).await)
    }

    async fn migrate(
        &self,
        request: Request<proto::MigrationChange>,
    ) -> Result<Response<proto::Topology>> {
        self.commit(Change::Migration(request.into_inner().try_into()?)).await
    }

    async fn change_roster(
        &self,
        request: Request<proto::RosterChange>,
    ) -> Result<Response<proto::Topology>> {
        self.commit(Change::Roster(request.into_inner().try_into()?)).await
    }

    async fn amend(&self, request: Request<proto::Catalog>) -> Result<Response<proto::Topology>> {
        self.commit(Change::Amend(request.into_inner().into())).await
    }

    async fn follow(
        &self,
        _: Request<proto::FollowRequest>,
    ) -> Result<Response<Self::FollowStream>> {
        let topologies = WatchStream::new(self.0.topology.clone())
            .filter_map(|topology| async { topology.map(|topology| Ok((&*topology).into())) });
        Ok(Response::new(topologies.boxed()))
    }

    async fn get_view(&self, _: Request<proto::GetViewRequest>) -> Result<Response<proto::View>> {
        Ok(Response::new(self.0.view().ok_or_else(unfounded)?.into()))
    }
}
