//! A sentinel's gRPC server.

mod members;
mod peers;

use std::net::TcpListener;
use std::sync::Arc;

use skerry_net::cluster::transport;
use skerry_net::cluster::wire::proto::peer_server::PeerServer;
use skerry_net::cluster::wire::proto::sentinel_server::SentinelServer;
use skerry_net::http;
use tonic::service::Routes;

use self::members::MemberService;
use self::peers::PeerService;
use crate::raft::MAX_MESSAGE;
use crate::sentinel::Sentinel;

pub(crate) async fn serve(
    sentinel: &Arc<Sentinel>,
    listeners: Vec<TcpListener>,
    http: Option<http::Server>,
) -> anyhow::Result<()> {
    let routes = Routes::new(SentinelServer::new(MemberService(sentinel.clone()))).add_service(
        PeerServer::new(PeerService::new(sentinel.clone())).max_decoding_message_size(MAX_MESSAGE),
    );
    let affiliation = sentinel.affiliation.clone();
    transport::serve(
        listeners,
        &sentinel.trust.door,
        http,
        routes,
        sentinel.topology.clone(),
        move || affiliation.cluster(),
    )
    .await
}
