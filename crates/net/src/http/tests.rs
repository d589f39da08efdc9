use skerry_access::Users;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;

const NEAR: &str = "127.0.0.1:1";
/// Only ever claimed for a connection in memory.
const FAR: &str = "192.0.2.1:1";

struct Example {
    access: Access,
    is_protected: bool,
}

impl Site for Example {
    fn role(&self) -> &'static str {
        "example"
    }

    fn is_ready(&self) -> bool {
        false
    }

    fn access(&self) -> &Access {
        &self.access
    }

    fn is_protected(&self) -> bool {
        self.is_protected
    }

    fn metrics(&self) -> BoxFuture<'_, Metrics> {
        Box::pin(async { Metrics::default() })
    }
}

fn server(users: &str, is_protected: bool, is_member: bool) -> Server {
    let options = Access::default().options();
    let users = Users::parse(users, "", options.new_channels).unwrap();
    let site = Example { access: Access::new(users, options, is_member), is_protected };
    Server::new(site, vec!["node-1".to_owned()], Handle::current())
}

fn connect(server: &Server, peer: &str) -> DuplexStream {
    let (client, stream) = duplex(1 << 20);
    server.take(async { Ok(stream) }, peer.parse().unwrap());
    client
}

async fn status(server: &Server, peer: &str, request: &str, headers: &str) -> u16 {
    let (mut client, mut response) = (connect(server, peer), String::new());
    let request = format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n");
    client.write_all(request.as_bytes()).await.unwrap();
    client.read_to_string(&mut response).await.unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn with_no_password_only_this_machine_is_served_and_only_under_its_own_names() {
    let (protected, open) = (server("", true, false), server("", false, false));
    for (server, peer, host, expected) in [
        (&protected, NEAR, "127.0.0.1:17100", 200),
        (&protected, NEAR, "[::1]:17100", 200),
        (&protected, NEAR, "LOCALHOST", 200),
        (&protected, NEAR, "node-1:16379", 200),
        (&protected, NEAR, "localhost.example", 421),
        (&protected, NEAR, "127.0.0.1.example", 421),
        (&protected, NEAR, "", 421),
        (&protected, FAR, "localhost", 403),
        (&open, FAR, "node-1", 200),
        (&open, FAR, "rebound.example", 421),
    ] {
        // An open default user takes any password, which must not pass for proof.
        let headers = format!("Host: {host}\r\nAuthorization: Basic OmE6Yg==");
        let found = status(server, peer, "GET /metrics", &headers).await;
        assert_eq!(found, expected, "{host} from {peer}");
    }
}

#[tokio::test]
async fn a_password_is_needed_for_all_but_the_probes() {
    let server = server("user default on >a:b +@all\nuser app on >a +get", true, false);
    for (request, authorization, expected) in [
        ("GET /livez", "", 200),
        ("GET /readyz", "", 503),
        ("GET /metrics", "", 401),
        ("GET /nothing", "", 401),
        ("GET /metrics", "Basic !", 401),
        ("GET /metrics", "Bearer OmE6Yg==", 401),
        // `app:a`, `:wrong`, `:a:b` and `default:a:b`.
        ("GET /metrics", "Basic YXBwOmE=", 401),
        ("GET /metrics", "Basic Ondyb25n", 401),
        ("GET /metrics", "Basic OmE6Yg==", 200),
        ("HEAD /metrics", "basic ZGVmYXVsdDphOmI=", 200),
        ("GET /nothing", "Basic OmE6Yg==", 404),
        ("POST /metrics", "Basic OmE6Yg==", 405),
    ] {
        let headers = format!("Host: any.example\r\nAuthorization: {authorization}");
        assert_eq!(status(&server, FAR, request, &headers).await, expected, "{request} {headers}");
    }
}

#[tokio::test]
async fn a_member_shows_nothing_until_it_knows_the_clusters_users() {
    let server = server("", true, true);
    assert_eq!(status(&server, NEAR, "GET /metrics", "Host: localhost").await, 503);
    assert_eq!(status(&server, NEAR, "GET /livez", "Host: localhost").await, 200);
}

#[tokio::test]
async fn headers_have_a_limit() {
    let (server, cookie) = (server("", true, false), |len| format!("Cookie: {}", "x".repeat(len)));
    assert_eq!(status(&server, NEAR, "GET /livez", &cookie(MAX_HEAD / 2)).await, 200);
    assert_eq!(status(&server, NEAR, "GET /livez", &cookie(4 * MAX_HEAD)).await, 431);
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe() {
    let server = server("", true, false);
    let mut idle = Vec::from_iter((0..MAX_CONNECTIONS).map(|_| connect(&server, FAR)));
    assert_eq!(status(&server, NEAR, "GET /livez", "Host: a").await, 200);
    assert_eq!(timeout(TIME_LIMIT / 2, idle[0].read(&mut [0])).await.unwrap().unwrap(), 0);
}
