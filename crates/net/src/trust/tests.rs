use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, io};

use skerry_protocol::Address;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::*;
use crate::settings::SettingValue;
use crate::stream::{Stream, send};

const PATIENCE: Duration = Duration::from_secs(30);
const NEAR: &str = "127.0.0.1:1";
/// The door is only told that the caller is there.
const FAR: &str = "192.0.2.1:1";

fn sharing(secret: &str) -> Trust {
    Secret::parse(&secret.repeat(16)).unwrap().into()
}

/// Both ends of TLS, with a certificate for `host` that is its own authority.
fn with_tls(host: &str, clients: ClientAuth) -> Trust {
    let (folder, made) =
        (TempDir::new().unwrap(), rcgen::generate_simple_self_signed([host.into()]));
    let (made, [chain, key]) = (made.unwrap(), ["chain", "key"].map(|it| folder.path().join(it)));
    fs::write(&chain, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let mut trust = sharing("a");
    trust.door.tls = Some(tls::acceptor([&chain, &key], Some(&chain), clients, &[]).unwrap());
    trust.dialer.tls = Some(ClientTls::new(Some(&chain), Some([&chain, &key]), &[]).unwrap());
    trust
}

async fn listen() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address::new("127.0.0.1", listener.local_addr().unwrap().port());
    (listener, address)
}

/// Has `dialer` call on a protected `door` from `peer`, and send a request.
async fn meet(dialer: &Dialer, door: &Door, peer: &str) -> (io::Result<Stream>, Option<Arrival>) {
    let ((listener, address), peer) = (listen().await, peer.parse::<SocketAddr>().unwrap());
    let call = async {
        let mut stream = dialer.dial(&address, PATIENCE).await?;
        send(&mut stream, b"PING\r\n").await.map(|()| stream)
    };
    tokio::join!(call, async { door.admit(listener.accept().await.unwrap().0, peer, true).await })
}

async fn failure(dialer: &Dialer, door: &Door) -> String {
    let (dialled, arrival) = meet(dialer, door, FAR).await;
    assert!(arrival.is_none());
    dialled.err().expect("the dial fails").to_string()
}

#[tokio::test]
async fn only_the_same_secret_makes_a_member() {
    let Trust { dialer, door } = sharing("a");
    assert!(meet(&dialer, &door, NEAR).await.1.unwrap().is_member);
    let client = meet(&Dialer::default(), &door, NEAR).await.1.unwrap();
    assert_eq!((client.is_member, &client.input[..]), (false, &b"PING\r\n"[..]));
    let (dialled, arrival) = meet(&sharing("b").dialer, &door, NEAR).await;
    assert!(is_wrong_secret(&dialled.err().unwrap()) && arrival.is_none());
}

#[tokio::test]
async fn protected_mode_lets_in_only_members_and_loopback() {
    let Trust { dialer, door } = sharing("a");
    assert!(meet(&dialer, &door, FAR).await.1.is_some());
    for door in [door, Door::default()] {
        for peer in [NEAR, "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(meet(&Dialer::default(), &door, peer).await.1.is_some(), "{peer}");
        }
        let ((stream, arrival), mut heard) =
            (meet(&Dialer::default(), &door, FAR).await, String::new());
        stream.unwrap().read_to_string(&mut heard).await.unwrap();
        assert!(arrival.is_none() && heard.starts_with("-DENIED "), "{heard}");
    }
}

#[tokio::test]
async fn an_impostor_is_not_believed_and_learns_nothing_that_it_can_use() {
    let (Trust { dialer, door }, (listener, address)) = (sharing("a"), listen().await);
    let echo = async {
        let (mut socket, mut requests) = (listener.accept().await.unwrap().0, [[0; 95]; 2]);
        for request in &mut requests {
            socket.read_exact(request).await.unwrap();
            socket.write_all(&[b"+", &request[29..]].concat()).await.unwrap();
        }
        requests
    };
    let (dialled, overheard) = tokio::join!(dialer.dial(&address, PATIENCE), echo);
    assert!(is_wrong_secret(&dialled.err().unwrap()));

    let replay = async {
        let mut stream = Dialer::default().dial(&address, PATIENCE).await.unwrap();
        let mut reply = [0; 67];
        stream.write_all(&overheard[0]).await.unwrap();
        stream.read_exact(&mut reply).await.unwrap();
        stream.write_all(&overheard[1]).await.unwrap();
        stream.read_exact(&mut reply[..10]).await.unwrap();
        assert_eq!(&reply[..10], b"-WRONGPASS");
    };
    let admit = async {
        let (socket, peer) = listener.accept().await.unwrap();
        assert!(door.admit(socket, peer, false).await.is_none());
    };
    tokio::join!(replay, admit);
}

#[tokio::test]
async fn a_certificate_must_be_for_the_host_and_from_the_authority() {
    let Trust { dialer, door } = with_tls("127.0.0.1", ClientAuth::Yes);
    assert!(meet(&dialer, &door, FAR).await.1.unwrap().is_member);
    let other = with_tls("127.0.0.1", ClientAuth::No);
    assert!(failure(&dialer, &other.door).await.contains("invalid peer certificate"));
    let misnamed = with_tls("elsewhere.example", ClientAuth::No);
    assert!(failure(&misnamed.dialer, &misnamed.door).await.contains("not valid for name"));
}

#[tokio::test]
async fn ends_that_disagree_about_tls_are_told_so() {
    let (plain, tls) = (sharing("a"), with_tls("127.0.0.1", ClientAuth::No));
    assert_eq!(failure(&plain.dialer, &tls.door).await, "it speaks only TLS");
    assert_eq!(failure(&tls.dialer, &plain.door).await, "it does not speak TLS");
}

#[tokio::test]
async fn input_that_tls_has_buffered_counts_as_ready_and_an_abrupt_end_as_an_end() {
    let Trust { dialer, door } = with_tls("127.0.0.1", ClientAuth::No);
    let (dialled, arrival) = meet(&dialer, &door, NEAR).await;
    let mut stream = arrival.unwrap().stream;
    for &byte in b"PING\r\n" {
        let ready = std::future::poll_fn(|cx| stream.poll_read_ready(cx));
        timeout(PATIENCE, ready).await.unwrap().unwrap();
        assert_eq!(stream.read_u8().await.unwrap(), byte);
    }
    drop(dialled);
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_handshake_that_stalls_is_given_up() {
    let (door, (listener, address)) = (with_tls("127.0.0.1", ClientAuth::No).door, listen().await);
    let _silent = Dialer::default().dial(&address, PATIENCE).await.unwrap();
    let (socket, peer) = listener.accept().await.unwrap();
    assert!(timeout(PATIENCE, door.admit(socket, peer, false)).await.unwrap().is_none());
}
