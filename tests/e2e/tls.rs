//! With TLS, everything works as it does in the clear, and nothing is served in the clear.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use skerry_net::stream::BlockingStream;
use skerry_net::trust::{ClientTls, Dialer};
use tempfile::TempDir;

use crate::harness::{
    Certificates, Client, Cluster, Node, Ports, Process, address, assert_contains, skerry,
    wait_until,
};

const PATIENCE: Duration = Duration::from_secs(30);
const PASSWORD: &str = "open-sesame";

struct TlsClient(BufReader<BlockingStream>);

impl TlsClient {
    fn connect(port: u16, files: &Certificates) -> TlsClient {
        let identity = [&files.certificate, &files.key].map(Path::new);
        let tls = ClientTls::new(Some(Path::new(&files.authority)), Some(identity), &[]).unwrap();
        let (dialer, server) = (Dialer { secret: None, tls: Some(tls) }, address(port).to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stream = runtime.block_on(dialer.dial(&server.parse().unwrap(), PATIENCE));
        let stream = stream.unwrap().into_blocking().unwrap();
        stream.socket().set_read_timeout(Some(PATIENCE)).unwrap();
        TlsClient(BufReader::new(stream))
    }

    fn send(&mut self, command: &[&str]) {
        let words = Vec::from_iter(command.iter().map(|word| word.as_bytes().to_vec()));
        self.0.get_mut().send(&redis::pack_command(&words)).unwrap();
    }

    /// The next line, or the next string if that line is its length.
    fn hear(&mut self) -> String {
        let mut text = String::new();
        self.0.read_line(&mut text).unwrap();
        if let Some(Ok(len)) = text.strip_prefix('$').map(|it| it.trim().parse::<u64>()) {
            text.clear();
            (&mut self.0).take(len + 2).read_to_string(&mut text).unwrap();
        }
        text.trim_end().to_owned()
    }

    fn say(&mut self, command: &[&str]) -> String {
        self.send(command);
        self.hear()
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_drill_passes_with_passwords_and_tls_everywhere() {
    let files = Certificates::new();
    let cluster = Cluster::start(&files.with(&["--shards", "2", "--requirepass", PASSWORD]));
    for port in [0, 1, 101].map(|offset| cluster.proxy() + offset) {
        assert_contains(&TlsClient::connect(port, &files).say(&["PING"]), "-NOAUTH");
    }
    let drill = ["drill", "--with-leader", "--yes", "--json", "--user", "default", "--password"];
    let refusal = cluster.operate(&files.with(&[&drill[..], &["wrong"]].concat())).failure();
    assert_contains(&refusal, "refused the password (WRONGPASS)");
    let report = cluster.operate(&files.with(&[&drill[..], &[PASSWORD]].concat())).success();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["passed"], true);
    assert_ne!(report["rounds"][0]["old_master"], report["rounds"][0]["new_master"]);
}

#[test]
fn messages_migrations_backups_and_loads_all_go_by_tls() {
    let (files, folder) = (Certificates::new(), TempDir::new().unwrap());
    let cluster = Cluster::start(&files.with(&["--shards", "2", "--requirepass", PASSWORD]));
    let [mut proxy, mut publisher, mut subscriber] = [0, 1, 2].map(|offset| {
        let mut client = TlsClient::connect(cluster.proxy() + offset, &files);
        assert_eq!(client.say(&["AUTH", PASSWORD]), "+OK");
        client
    });
    assert_eq!(subscriber.say(&["SUBSCRIBE", "news"]), "*3");
    (0..3).for_each(|_| _ = subscriber.hear());
    publisher.say(&["PUBLISH", "news", "relayed"]);
    assert_eq!([(); 4].map(|()| subscriber.hear()), ["*3", "message", "news", "relayed"]);

    // More than the sockets hold, so that the end of each write has to be flushed.
    let large = "0123456789".repeat(2_000_000);
    assert_eq!(proxy.say(&["SET", "b", &large]), "+OK");
    assert!(publisher.say(&["GET", "b"]) == large);

    let backup = folder.path().join("backup").display().to_string();
    let load = ["bench", "--password", PASSWORD, "--keys=50", "-c2", "-d0.1"];
    for command in [
        &[&load[..], &["-P64", "--value-size=100000"]].concat()[..],
        &["migrate", "--slots", "0-5000", "--to", "shard-2"],
        &["backup", &backup],
        &["restore", &backup, "--replace", "--yes"],
        &["check"],
    ] {
        cluster.operate(&files.with(command)).success();
    }
    assert!(proxy.say(&["GET", "b"]) == large);
}

#[test]
fn metrics_and_the_dashboard_go_by_tls() {
    let (files, own_port) = (Certificates::new(), Ports::claim());
    let cluster = Cluster::start(&files.with(&["--shards", "1"]));
    let [http, tls] = [0, 1].map(|offset| (own_port.first + offset).to_string());
    let _node = Node::start(&files.with(&["--http-port", &http, "--tls-port", &tls]));
    let shared = |offset| cluster.proxy() + offset + skerry_protocol::Address::GRPC_PORT_OFFSET;
    for (port, path, last_words) in [
        (shared(0), "/metrics", "skerry_topology_version"),
        (shared(1), "/metrics", "skerry_in_sync_replicas"),
        (shared(101), "/", "</html>"),
        (own_port.first, "/metrics", "skerry_syncs_total"),
    ] {
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let (mut client, mut response) = (TlsClient::connect(port, &files), String::new());
        client.0.get_mut().send(request.as_bytes()).unwrap();
        client.0.read_to_string(&mut response).unwrap();
        assert_contains(&response, last_words);

        let (mut plain, mut response) = (TcpStream::connect(address(port)).unwrap(), Vec::new());
        plain.write_all(request.as_bytes()).unwrap();
        let _ = plain.read_to_end(&mut response);
        assert!(!response.starts_with(b"HTTP"));
    }
}

#[test]
fn no_port_of_a_member_answers_in_the_clear_or_to_a_caller_without_a_certificate() {
    let (files, others) = (Certificates::new(), Certificates::new());
    let cluster = Cluster::start(&files.with(&["--unsharded"]));
    assert_contains(&cluster.up.stdout(), &files.with(&[]).join(" "));
    for port in [0, 1, 101].map(|offset| cluster.proxy() + offset) {
        // One that never begins its handshake holds up nobody else.
        let _silent = [port, port + 10_000].map(|it| TcpStream::connect(address(it)).unwrap());
        let at = address(port).to_string();
        let stranger = ["--tls-cert-file", &others.certificate, "--tls-key-file", &others.key];
        let trusting = ["--tls-ca-cert-file", &files.authority];
        for (flags, complaint) in [
            (vec![], "it speaks only TLS"),
            (trusting.to_vec(), "CertificateRequired"),
            ([&trusting[..], &stranger].concat(), "alert"),
            (others.with(&[]), "invalid peer certificate"),
        ] {
            let refusal = Process::run(skerry(&["status", "--cluster", &at]).args(flags)).failure();
            assert_contains(&refusal, complaint);
        }
        Process::run(&mut skerry(&files.with(&["status", "--cluster", &at]))).success();
        assert_eq!(TlsClient::connect(port, &files).say(&["PING"]), "+PONG");

        let mut plain = Client::connect(port);
        plain.send(&["PING"]);
        assert!(plain.receive().is_none_or(|alert| !alert.starts_with(b"+")));
    }
}

#[test]
fn a_standalone_replica_follows_by_tls_with_a_password() {
    let (files, ports) = (Certificates::new(), Ports::claim());
    let tls_port = ports.first.to_string();
    let master = Node::start(&files.with(&["--tls-port", &tls_port, "--requirepass", PASSWORD]));
    let mut client = master.client();
    client.call(&["AUTH", PASSWORD]);
    assert_eq!(client.call(&["SET", "before", "1"]), "+OK\r\n");

    let follow =
        ["--tls-replication=yes", "--masterauth", PASSWORD, "--replicaof", "127.0.0.1", &tls_port];
    let replica = Node::start(&files.with(&follow));
    wait_until("the link is up", || replica.client().info("master_link_status") == "up");
    client.call(&["SET", "after", "2"]);
    assert_eq!(client.call(&["WAIT", "1", "0"]), ":1\r\n");
    assert_eq!(replica.client().call(&["EXISTS", "before", "after"]), ":2\r\n");
}

#[test]
fn settings_and_files_that_cannot_work_stop_the_start_and_are_named() {
    let (files, others, ports) = (Certificates::new(), Certificates::new(), Ports::claim());
    let (port, own) = (ports.first.to_string(), address(ports.first).to_string());
    let folder = TempDir::new().unwrap();
    for role in [["node", "--sentinels"], ["sentinel", "--sentinels"], ["proxy", "--cluster"]] {
        for (flags, complaint) in [
            (["--port", "1"], "`port` on the command line: a cluster member speaks TLS everywhere"),
            (["--tls-cluster", "no"], "`tls-cluster` on the command line"),
            (["--tls-replication", "no"], "`tls-replication` on the command line"),
            (["--tls-cert-file", "absent.crt"], "cannot read certificates from absent.crt"),
            (["--tls-cert-file", &files.key], "own.key holds no certificate"),
            (["--tls-key-file", &files.certificate], "own.crt holds no unencrypted private key"),
            (["--tls-key-file", &others.key], &format!("cannot use the key in {}", others.key)),
            (["--tls-key-file", ""], "must be set together"),
            (["--tls-ca-cert-file", ""], "set `tls-ca-cert-file`"),
        ] {
            let mut command = skerry(&files.with(&[role[0], role[1], &own, "--tls-port", &port]));
            let refusal = Process::run(command.args(flags).current_dir(&folder)).failure();
            assert_contains(&refusal, complaint);
        }
    }
}
