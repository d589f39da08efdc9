//! Only those who have the cluster's secret are members, and a client cannot pass for one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use skerry_net::cluster::Sentinels;
use skerry_net::settings::SettingValue;
use skerry_net::trust::{Dialer, Secret};
use skerry_protocol::command::{self, Arity, Flags};
use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Node, Ports, Process, SECRET, address, assert_contains, skerry, wait_until,
};

const SECRET_VARIABLE: &str = "SKERRY_CLUSTER_SECRET";
const OTHER_SECRET: &str = "the-secret-of-another-cluster";

/// A cluster, and the ports of its proxy, its master, its replica and a sentinel.
fn small_cluster(args: &[&str]) -> (Cluster, [u16; 4]) {
    let cluster = Cluster::start(&[&["--unsharded"], args].concat());
    let ports = [0, 1, 2, 101].map(|offset| cluster.proxy() + offset);
    (cluster, ports)
}

fn without_secret(args: &[&str], folder: &TempDir) -> Command {
    let mut command = skerry(args);
    command.env_remove(SECRET_VARIABLE).current_dir(folder);
    command
}

#[tokio::test]
async fn every_grpc_port_refuses_a_caller_without_the_secret() {
    let (_cluster, ports) = small_cluster(&[]);
    for port in ports {
        for secret in [None, Some(OTHER_SECRET), Some(SECRET)] {
            let dialer = Dialer { secret: secret.map(|it| Secret::parse(it).unwrap()), tls: None };
            let member = address(port).to_string().parse().unwrap();
            let answer = Sentinels::topology_at(&member, &dialer).await;
            assert_eq!(answer.is_ok(), secret == Some(SECRET), "{port} with {secret:?}");
        }
    }
}

#[test]
fn every_command_for_members_refuses_a_client() {
    let (_cluster, [proxy, master, replica, sentinel]) = small_cluster(&[]);
    let internal = command::all().filter(|it| it.has(Flags::FOR_MEMBERS));
    let mut requests = Vec::from_iter(internal.map(|command| {
        let (Arity::Exactly(count) | Arity::AtLeast(count)) = command.arity;
        [vec![command.name], vec!["1"; usize::from(count) - 1]].concat()
    }));
    assert!(requests.len() >= 11);
    requests.push(vec!["REPLCONF", "skerry-member", "1"]);
    for (port, refusal) in [
        (master, "-NOPERM only a member"),
        (replica, "-NOPERM only a member"),
        (proxy, "-ERR this is a proxy"),
        (sentinel, "-ERR unknown command"),
    ] {
        for request in &requests {
            let reply = Client::connect(port).call(request);
            assert!(reply.starts_with(refusal), "{request:?} to {port}: {reply}");
        }
    }

    // The proxy's links are a member's, and scripts and transactions must not borrow that.
    let mut client = Client::connect(proxy);
    assert_contains(
        &client.call(&["EVAL", "return redis.call('skerry.owned')", "0"]),
        "not allowed",
    );
    for request in [&["MULTI"][..], &["SET", "a", "1"], &["SKERRY.OWNED"]] {
        client.call(request);
    }
    assert!(!client.call(&["EXEC"]).contains("0-16383"));

    let mut late = Client::connect(master);
    late.call(&["PING"]);
    assert_contains(&late.call(&["SKERRY.MEMBER", &"0".repeat(64)]), "only as the first request");
}

#[test]
fn a_standalone_node_lets_its_users_observe_and_no_more() {
    let node = Node::start(&[]);
    assert_eq!(node.client().call(&["SKERRY.SAMPLE"]), "+OK\r\n");
    assert_contains(&node.client().call(&["SKERRY.PROXY"]), "-NOPERM");
    assert_contains(&node.client().call(&["SKERRY.DIGEST", "MARK", "x"]), "-NOPERM");
}

#[test]
fn a_client_cannot_forge_a_record_of_the_log() {
    let (_cluster, [proxy, master, ..]) = small_cluster(&[]);
    let (channel, script) = ("\0skerry", "return redis.call('publish', ARGV[1], 'epoch 99')");
    for port in [proxy, master] {
        let mut client = Client::connect(port);
        assert_contains(&client.call(&["PUBLISH", channel, "release"]), "reserved");
        assert_contains(&client.call(&["EVAL", script, "0", channel]), "reserved");
        client.call(&["MULTI"]);
        client.call(&["PUBLISH", channel, "release"]);
        assert_contains(&client.call(&["EXEC"]), "reserved");
    }
}

#[test]
fn a_client_cannot_choose_a_file_or_a_program_or_debug() {
    let (cluster, ports) = small_cluster(&[]);
    let target = cluster.folder.path().join("chosen").display().to_string();
    let paths = "dir logfile pidfile aclfile cluster-secret-file tls-cert-file tls-key-file \
                 tls-ca-cert-file dbfilename appendfilename appenddirname notification-script";
    let mut requests =
        Vec::from_iter(paths.split(' ').map(|it| vec!["CONFIG", "SET", it, &target]));
    requests.extend([
        vec!["DEBUG", "SLEEP", "0"],
        vec!["MODULE", "LOAD", &target],
        vec!["SENTINEL", "SET", "mymaster", "notification-script", "/bin/true"],
        vec!["SENTINEL", "SET", "mymaster", "client-reconfig-script", "/bin/true"],
        vec!["SENTINEL", "DEBUG"],
        vec!["EVAL", "return io.open(ARGV[1], 'w')", "0", &target],
        vec!["EVAL", "return os.execute('true')", "0"],
        vec!["EVAL", "return dofile(ARGV[1])", "0", &target],
    ]);
    for port in ports {
        for request in &requests {
            let reply = Client::connect(port).call(request);
            assert!(reply.starts_with('-'), "{request:?} to {port}: {reply}");
        }
    }
    assert!(!fs::exists(&target).unwrap());
}

/// Sends `body` by HTTP in several ways, and requires that it be answered with nothing but a
/// refusal.
fn post(port: u16, body: &str) {
    for head in
        ["POST / HTTP/1.1\r\nHost: x", "PUT /a HTTP/1.0", "SET /a HTTP/1.1", "GET / HTTP/1.1"]
    {
        let mut client = Client::connect(port);
        client.send_bytes(format!("{head}\r\n\r\n{body}\r\n").as_bytes());
        let replies = Vec::from_iter(std::iter::from_fn(|| client.receive()));
        assert_eq!(replies, [b"-ERR Protocol error: this port does not speak HTTP\r\n"], "{head}");
    }
}

#[test]
fn an_http_request_runs_nothing_even_while_a_script_is_busy() {
    let (_cluster, ports @ [proxy, master, ..]) = small_cluster(&["--busy-reply-threshold", "10"]);
    ports.into_iter().for_each(|port| post(port, "SET a 1\r\nSENTINEL FAILOVER mymaster"));
    let (mut client, mut looper) = (Client::connect(master), Client::connect(master));
    assert_eq!(client.call(&["DBSIZE"]), ":0\r\n");

    looper.send(&["EVAL", "while true do end", "0"]);
    wait_until("it is busy", || client.call(&["PING"]).starts_with("-BUSY"));
    post(master, "SHUTDOWN NOSAVE");
    assert_eq!(Client::connect(proxy).call(&["SCRIPT", "KILL"]), "+OK\r\n");
}

#[test]
fn the_proxy_gets_into_a_busy_node_that_has_a_password() {
    let args = ["--busy-reply-threshold", "10", "--requirepass", "hunter2"];
    let (_cluster, [proxy, master, ..]) = small_cluster(&args);
    let [mut looper, mut prober, mut killer] = [master, master, proxy].map(|port| {
        let mut client = Client::connect(port);
        assert_eq!(client.call(&["AUTH", "hunter2"]), "+OK\r\n");
        client
    });
    looper.send(&["EVAL", "while true do end", "0"]);
    wait_until("it is busy", || prober.call(&["PING"]).starts_with("-BUSY"));
    assert_contains(&Client::connect(master).call(&["SCRIPT", "KILL"]), "-NOAUTH");
    assert_eq!(killer.call(&["SCRIPT", "KILL"]), "+OK\r\n");
}

#[test]
fn up_makes_a_private_secret_that_commands_find_and_nothing_shows() {
    let (folder, elsewhere, ports) =
        (TempDir::new().unwrap(), TempDir::new().unwrap(), Ports::claim());
    let (port, entry) = (ports.first.to_string(), address(ports.first).to_string());
    let args = ["up", "--unsharded", "--port", &port, "--loglevel", "debug"];
    let passwords = ["--requirepass", "hunter2", "--user", "ann on >hunter2 +ping"];
    let mut up = Process::start(without_secret(&args, &folder).args(passwords));
    wait_until("it is ready", || {
        up.assert_running();
        up.stdout().contains("\nready")
    });
    let (data, status) = (folder.path().join("skerry-data"), ["status", "--cluster", &entry]);
    let file = data.join("cluster-secret");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    Process::run(&mut without_secret(&status, &folder)).success();
    Process::run(without_secret(&status, &elsewhere).arg("--cluster-secret-file").arg(&file))
        .success();

    let missing = Process::run(&mut without_secret(&status, &elsewhere)).failure();
    assert_contains(&missing, "cannot read the cluster secret in skerry-data/cluster-secret");
    let wrong = Process::run(&mut skerry(&status)).failure();
    assert_contains(&wrong, "it has another cluster secret");
    for message in [missing, wrong] {
        assert_contains(&message, "--cluster-secret-file");
    }

    for port in [0, 1, 101].map(|offset| ports.first + offset) {
        assert_contains(&Client::connect(port).call(&["PING"]), "-NOAUTH");
        assert_eq!(Client::connect(port).call(&["AUTH", "ann", "hunter2"]), "+OK\r\n");
    }
    let mut shown = up.stdout();
    for name in ["proxy", "node-1", "node-2", "sentinel-1"] {
        shown += &fs::read_to_string(data.join(name).with_extension("log")).unwrap();
        let pid = fs::read_to_string(data.join(name).with_extension("pid")).unwrap();
        if cfg!(target_os = "linux") {
            shown += &fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
        }
    }
    let secret = fs::read_to_string(&file).unwrap();
    for hidden in [secret.trim(), "hunter2", "--user"] {
        assert!(!shown.contains(hidden), "{hidden} in {shown}");
    }
}

#[test]
fn no_reply_shows_the_secret_or_a_proof() {
    let (cluster, [proxy, master, ..]) = small_cluster(&["--slowlog-log-slower-than", "0"]);
    let mut monitor = Client::connect(master);
    monitor.call(&["MONITOR"]);
    cluster.operate(&["check"]).success();
    Client::connect(master).call(&["ECHO", "the end"]);
    let mut shown = String::new();
    while !shown.contains("the end") {
        shown += str::from_utf8(&monitor.receive().unwrap()).unwrap();
    }
    for port in [proxy, master] {
        for request in [&["CONFIG", "GET", "*"][..], &["INFO"], &["SLOWLOG", "GET", "-1"]] {
            shown += &Client::connect(port).call(request);
        }
    }
    assert_contains(&shown, "cluster-secret");
    assert!(!shown.contains(SECRET) && !shown.to_uppercase().contains("SKERRY.MEMBER"), "{shown}");
}

#[test]
fn a_member_needs_a_sound_secret_and_takes_none_from_a_flag() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("short"), "hunter2").unwrap();
    for role in [&["node", "--sentinels"], &["sentinel", "--sentinels"], &["proxy", "--cluster"]] {
        for (flag, complaint) in [
            ("--loglevel=notice", "skerry secret FILE"),
            ("--cluster-secret-file=absent", "cannot read the cluster secret in absent"),
            ("--cluster-secret-file=short", "16 to 4096 characters"),
            ("--cluster-secret=hunter2hunter2hunter2", "use `cluster-secret-file`"),
        ] {
            let ports = Ports::claim();
            let mut command = without_secret(role, &folder);
            command.arg(address(ports.first).to_string()).arg(format!("--port={}", ports.first));
            let message = Process::run(command.arg(flag)).failure();
            assert_contains(&message, complaint);
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}

#[test]
fn a_node_with_another_secret_does_not_join_and_says_why() {
    let (cluster, [.., sentinel]) = small_cluster(&[]);
    let mut command = skerry(&["node", "--sentinels", &address(sentinel).to_string()]);
    let stranger = Node::start_with(command.env(SECRET_VARIABLE, OTHER_SECRET));
    wait_until("it complains", || stranger.process.stderr().contains("another cluster secret"));
    assert!(!cluster.status().to_string().contains(&address(stranger.port()).to_string()));
}
