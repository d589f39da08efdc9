//! The users of a cluster, on its nodes, its proxy and its sentinels.

use std::fs;

use super::{NO_AUTH, assert_tight_limits, signed_in};
use crate::harness::{
    Client, Cluster, Ports, Process, Signal, address, assert_contains, skerry, wait_until,
};

const ONE_SHARD: [&str; 4] = ["--shards", "1", "--replicas", "1"];
const NO_KEY: &str = "-NOPERM No permissions to access a key";

/// The proxy, the first shard's nodes, and the sentinels.
fn members(cluster: &Cluster) -> Vec<u16> {
    let sentinels = (101..=103).map(|offset| cluster.proxy() + offset);
    [cluster.proxy()].into_iter().chain(cluster.shard(0)).chain(sentinels).collect()
}

fn sentinel(cluster: &Cluster) -> String {
    address(cluster.proxy() + 101).to_string()
}

#[test]
fn every_port_refuses_a_caller_without_credentials() {
    let finder = "finder on >f +sentinel|masters +subscribe &+switch-master";
    let cluster =
        Cluster::start(&[&ONE_SHARD[..], &["--requirepass", "pw", "--user", finder]].concat());
    for port in members(&cluster) {
        let requests = ["PING", "INFO", "ROLE", "ACL SETUSER default nopass", "SUBSCRIBE a"];
        signed_in(port, "pw");
        assert_eq!(Client::connect(port).pipeline(&requests), [NO_AUTH; 5], "port {port}");
        assert_contains(&Client::connect(port).say("HELLO 3"), "-NOAUTH");
        assert_contains(&Client::connect(port).say("AUTH wrong"), "-WRONGPASS");
        assert_eq!(signed_in(port, "pw").info("acl_access_denied_auth"), "1");
    }
    assert_tight_limits(cluster.proxy());
    let (mut client, large) = (Client::connect(cluster.proxy()), "x".repeat(2 << 20));
    assert_eq!(
        client.pipeline(&["AUTH pw", &format!("SET a {large}"), "WAIT 1 0"]),
        ["OK", "OK", "1"]
    );

    let mut master = signed_in(cluster.shard(0)[0], "pw");
    let mut syncs = || ["sync_full", "sync_partial_ok"].map(|name| master.info(name));
    let before = syncs();
    let mut finder = signed_in(cluster.proxy() + 101, "finder f");
    assert_contains(&finder.say("SENTINEL MASTERS"), "shard-1");
    assert_contains(&finder.say("SENTINEL FAILOVER shard-1"), "-NOPERM");
    assert_contains(&finder.say("SUBSCRIBE +sdown"), "-NOPERM");
    assert_eq!(finder.say("SUBSCRIBE +switch-master"), "subscribe +switch-master 1");
    assert_eq!(client.say("ACL SETUSER finder resetchannels"), "OK");
    assert_eq!(finder.receive(), None);
    // A change to the users leaves the members' links alone.
    for port in cluster.shard(0) {
        let mut node = signed_in(port, "pw");
        wait_until("it has the change", || !node.say("ACL LIST").contains("switch-master"));
    }
    assert_eq!(client.pipeline(&["SET a 1", "WAIT 1 0"]), ["OK", "1"]);
    assert_eq!(syncs(), before);
}

#[test]
fn rules_hold_alike_on_a_node_and_through_the_proxy() {
    let cluster = Cluster::start(&ONE_SHARD);
    for port in [cluster.shard(0)[0], cluster.proxy()] {
        let mut admin = Client::connect(port);
        let rules = "ACL SETUSER ann reset on >pw +@all -del ~{t}a* &news";
        assert_eq!(admin.pipeline(&["FLUSHALL", "SET {t}b secret", rules]), ["OK"; 3]);
        // No waiting: the member that has said `OK` has the user, and so have its scripts.
        let mut ann = Client::connect(port);
        assert_eq!(ann.say("AUTH ann pw"), "OK");
        let get = |key: &str| format!("EVAL return(redis.call('get','{key}')) 1 {{t}}a");
        assert_eq!(ann.pipeline(&["SET {t}a 1", &get("{t}a")]), ["OK", "1"]);
        assert_contains(&ann.say(&get("{t}b")), "ACL failure in script");
        assert_eq!(admin.say(&get("{t}b")), "secret");
        assert_eq!(ann.say("EVAL return(redis.acl_check_cmd('get','{t}b')) 0"), "nil");
        assert_eq!(ann.pipeline(&["GET {t}b", "MGET {t}a other", "WATCH {t}b"]), [NO_KEY; 3]);
        assert_contains(&ann.say("DEL {t}a"), "-NOPERM User ann");
        assert_contains(&ann.say("PUBLISH other x"), "-NOPERM");
        assert_contains(&ann.say("SORT {t}a2 GET {t}*"), "insufficient ACL permissions");
        assert_contains(&ann.pipeline(&["MULTI", &get("{t}b"), "EXEC"])[2], "ACL failure");
        assert_contains(&admin.say("CLIENT LIST"), " user=ann ");

        let [mut blocked, mut listener] = [(); 2].map(|()| signed_in(port, "ann pw"));
        blocked.tell("BLPOP {t}a2 0");
        wait_until("it is blocked", || admin.info("blocked_clients") == "1");
        assert_eq!(listener.say("SUBSCRIBE news"), "subscribe news 1");
        assert_eq!(
            ann.pipeline(&["MULTI", "SET {t}a3 1", "INCR {t}a"]),
            ["OK", "QUEUED", "QUEUED"]
        );
        assert_eq!(admin.say("ACL SETUSER ann resetkeys ~{t}a resetchannels"), "OK");
        let replies = ann.say("EXEC");
        assert!(
            replies.starts_with("-NOPERM ACLs rules changed") && replies.ends_with(" 2"),
            "{replies}"
        );
        assert_eq!(listener.receive(), None);
        assert_eq!(admin.say("RPUSH {t}a2 x"), "1");
        assert_eq!(blocked.hear(), NO_KEY);
        assert_eq!(
            admin.pipeline(&["LLEN {t}a2", "EXISTS {t}a3", "ACL DELUSER ann"]),
            ["1", "0", "1"]
        );
        assert_eq!(ann.receive(), None);
    }
}

#[test]
fn the_users_of_any_members_settings_are_those_of_all() {
    let mut cluster = Cluster::start(&[&ONE_SHARD[..], &["--requirepass", "one"]].concat());
    let (port, file) = (cluster.proxy() + 90, cluster.folder.path().join("users.acl"));
    fs::write(&file, "user ann on >pw +@all ~a\nuser bob on >pw +ping\n").unwrap();
    let mut proxy =
        skerry(&["proxy", "--port", &port.to_string(), "--cluster", &sentinel(&cluster)]);
    let proxy = Process::start(proxy.arg("--aclfile").arg(&file));
    let mut ann = signed_in(port, "ann pw");
    assert_eq!(
        Client::connect(port).pipeline(&["GET a", "ACL SETUSER default -keys"]),
        [NO_AUTH; 2]
    );
    assert_eq!(ann.pipeline(&["SET a 1", "EVAL return(redis.call('get','a')) 0"]), ["OK", "1"]);
    assert_contains(&ann.say("EVAL return(redis.call('get','b')) 0"), "ACL failure");

    let mut bob = signed_in(cluster.shard(0)[1], "bob pw");
    fs::write(&file, "user ann on >pw +@all ~b\n").unwrap();
    assert_eq!(ann.pipeline(&["ACL LOAD", "GET a", "GET b"]), ["OK", NO_KEY, "nil"]);
    assert_eq!(bob.receive(), None);
    drop(proxy);

    cluster.up.signal(Signal::TERM);
    cluster.up.wait();
    let mut up = skerry(&["up", "--requirepass", "two", "--down-after-milliseconds", "10000"]);
    cluster.up = Process::start(up.arg("--dir").arg(cluster.folder.path()));
    for port in [0, 1, 101].map(|offset| cluster.proxy() + offset) {
        assert_eq!(signed_in(port, "two").say("ACL USERS"), "ann default");
        assert_contains(&Client::connect(port).say("AUTH one"), "-WRONGPASS");
    }
}

#[test]
fn a_user_that_is_set_once_reaches_every_member_and_outlives_them_all() {
    let mut cluster = Cluster::start(&[&ONE_SHARD[..], &["--user", "old on >o +ping"]].concat());
    let (everyone, nodes) = (members(&cluster), cluster.shard(0));
    assert_eq!(Client::connect(nodes[1]).say("ACL SETUSER ann on >first +ping"), "OK");
    // As a cluster client does.
    for &node in &nodes {
        assert_eq!(Client::connect(node).say("ACL SETUSER ann <first >second (+get ~a)"), "OK");
    }
    assert_eq!(Client::connect(cluster.proxy() + 102).say("ACL DELUSER old"), "1");
    let mut admin = Client::connect(nodes[0]);
    assert_contains(
        &admin.pipeline(&["MULTI", "ACL SETUSER bob", "EXEC"])[2],
        "inside a transaction",
    );
    let setting = ["CONFIG SET requirepass pw", "CONFIG GET requirepass"];
    assert_eq!(admin.pipeline(&setting), ["OK", "requirepass pw"]);
    let listed = admin.say("ACL LIST");
    assert_eq!(listed.matches("(~a ").count(), 1, "{listed}");

    let assert_has_them = |port| {
        wait_until("it needs a password", || {
            Client::ask(port, &["ROLE"]).is_some_and(|reply| reply.starts_with("-NOAUTH"))
        });
        assert_eq!(signed_in(port, "pw").say("ACL LIST"), listed, "port {port}");
        signed_in(port, "ann second");
    };
    everyone.iter().copied().for_each(assert_has_them);

    let port = cluster.proxy() + 50;
    let mut node =
        skerry(&["node", "--sentinels", &sentinel(&cluster), "--port", &port.to_string()]);
    let newcomer = Process::start(node.arg("--dir").arg(cluster.folder_of(port)));
    assert_has_them(port);
    drop(newcomer);

    cluster.up.signal(Signal::TERM);
    cluster.up.wait();
    cluster.start_again();
    everyone.iter().copied().for_each(assert_has_them);
}

#[test]
fn a_member_that_has_not_heard_from_the_sentinels_lets_nobody_in() {
    let (ports, folder) = (Ports::claim(), tempfile::tempdir().unwrap());
    let [node, proxy, sentinel, absent] = [0, 1, 2, 3].map(|offset| ports.first + offset);
    let (nowhere, dir) = (address(absent).to_string(), |name| folder.path().join(name));
    let group = format!("{nowhere},{}", address(sentinel));
    for (port, mut command) in [
        (node, skerry(&["node", "--sentinels", &nowhere, "--dir", dir("n").to_str().unwrap()])),
        (proxy, skerry(&["proxy", "--cluster", &nowhere, "--shard-timeout", "100"])),
        (
            sentinel,
            skerry(&["sentinel", "--sentinels", &group, "--dir", dir("s").to_str().unwrap()]),
        ),
    ] {
        let _process = Process::start(command.args(["--port", &port.to_string()]));
        wait_until("it listens", || Client::ask(port, &["PING"]).is_some());
        for reply in
            Client::connect(port).pipeline(&["INFO", "ACL LIST", "AUTH default x", "HELLO"])
        {
            assert_contains(&reply, "-LOADING this member has yet to hear");
        }
    }
}
