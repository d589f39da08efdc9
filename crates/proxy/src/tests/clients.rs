//! What clients see while the shards are well.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use super::rig::{Action, LEFT, MockNode, RIGHT, Rig, assert_starts};

fn bulk(len: usize) -> String {
    format!("${len}\r\n{}", "x".repeat(len))
}

#[test]
fn every_client_gets_its_own_replies_in_order() {
    let rig = Rig::start(&[&MockNode::echoing(), &MockNode::echoing(), &MockNode::echoing()], &[]);
    let work = |seed: u64| {
        let (mut client, mut random) = (rig.connect(), fastrand::Rng::with_seed(seed));
        for batch in 0..10 {
            let request = |n| match random.u8(..20) {
                0 => "PING".to_owned(),
                1..10 => format!("GETRANGE {} {seed} {batch}.{n}", random.u8(..)),
                _ => format!("SET {} {seed}.{batch}.{n}", random.u8(..)),
            };
            let requests: Vec<_> = (0..1 << batch).map(request).collect();
            client.send(&requests.join("\n"));
            for request in requests {
                assert_eq!(client.receive(), format!("+{}", request.replace("PING", "PONG")));
            }
        }
    };
    thread::scope(|scope| (0..16).for_each(|seed| drop(scope.spawn(move || work(seed)))));
}

#[test]
fn a_change_of_protocol_holds_from_the_next_request() {
    let node = MockNode::new(|_, protocol| Action::Say(format!("+{protocol:?}")));
    let rig = Rig::start(&[&node], &[]);
    let mut client = rig.connect();
    client.send("GET a\nHELLO 3\nGET a\nCLIENT GETNAME\nRESET\nGET a");
    for start in ["+Resp2", "%7", "+Resp3", "_", "+RESET", "+Resp2"] {
        assert_starts(&client.receive(), start);
    }
}

#[test]
fn commands_without_keys_are_answered_or_refused_with_no_shard() {
    let rig = Rig::start(&[], &[]);
    let mut client = rig.connect();
    for (request, start) in [
        ("PING a", "$1\r\na"),
        ("PING a b", "-ERR wrong number of arguments"),
        ("ECHO hi", "$2\r\nhi"),
        ("SELECT 0", "+OK"),
        ("AUTH default any", "+OK"),
        ("CLIENT ID", ":1"),
        ("CLIENT SETNAME me", "+OK"),
        ("CLIENT GETNAME", "$2\r\nme"),
        ("CLIENT SETINFO LIB-VER 1", "+OK"),
        ("COMMAND GETKEYS GET a", "*1\r\n$1\r\na"),
        ("INFO CLUSTER", "$30\r\n# Cluster\r\ncluster_enabled:0"),
        ("PSYNC ? -1", "-ERR this is a proxy, and 'psync' is about one node"),
        ("SKERRY.PROXY", "-ERR this is a proxy"),
        ("GET", "-ERR wrong number of arguments"),
        ("NONSENSE", "-ERR unknown command"),
    ] {
        assert_starts(&client.call(request), start);
    }
    assert_eq!([client.call("QUIT\nPING"), client.receive()], ["+OK", ""]);
}

#[test]
fn a_request_goes_as_it_is_to_one_slot_or_to_an_unsharded_group() {
    let node = MockNode::echoing();
    let rig = Rig::start(&[&node], &[]);
    let mut client = rig.connect();
    assert_starts(&client.call("SELECT 1"), "-ERR DB index is out of range");
    assert_eq!(client.call("MGET {a}1 {a}2"), "+MGET {a}1 {a}2");

    let rig = Rig::start(&[], &[]);
    let mut client = rig.connect();
    client.send("MGET a b");
    rig.appoint("mymaster", &[&node]);
    assert_eq!(client.receive(), "+MGET a b");
}

#[test]
fn bad_input_ends_its_connection_and_reaches_no_node() {
    let node = MockNode::echoing();
    let rig = Rig::start(&[&node], &[]);
    let mut client = rig.connect();
    client.send("GET a\n*2\r\n$3\r\nGET\r\n$x\r\nGET b");
    let replies = [(); 3].map(|()| client.receive());
    assert_eq!(replies, ["+GET a", "-ERR Protocol error: invalid bulk length", ""]);
    assert_eq!(rig.connect().call("Host: x\r\n\r\nSET a 1"), "");
    assert_eq!(node.seen(), ["GET a"]);
}

#[test]
fn a_client_may_send_a_huge_pipeline_before_it_reads() {
    let rig = Rig::start(&[&MockNode::echoing()], &[]);
    let mut client = rig.connect();
    let value = "x".repeat(10_000);
    client.send(&format!("*3\r\n$3\r\nSET\r\n$1\r\na\r\n$10000\r\n{value}\r\n").repeat(3000));
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rig.connect().call("GET b"), "+GET b");
    for _ in 0..3000 {
        assert_eq!(client.receive().len(), "+SET a ".len() + value.len());
    }
    assert_eq!(client.receive(), "");
}

#[test]
fn a_client_that_only_sends_is_closed_at_the_limit() {
    let rig = Rig::start(&[], &[("client-query-buffer-limit", "1mb")]);
    let mut client = rig.connect();
    let request = format!("*2\r\n$4\r\nECHO\r\n{}\r\n", bulk(100_000));
    let error = (0..2000).find_map(|_| client.stream.write_all(request.as_bytes()).err());
    assert_ne!(error.expect("200 MB were taken").kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn large_replies_are_fetched_no_faster_than_the_client_reads() {
    let node = MockNode::new(|_, _| Action::Say(bulk(1 << 20)));
    let rig = Rig::start(&[&node], &[]);
    let mut client = rig.connect();
    client.send(&["GET a"; 1000].join("\n"));
    for _ in 0..10 {
        assert_eq!(client.receive(), bulk(1 << 20));
    }
    assert!(node.seen().len() < 200, "{} were fetched", node.seen().len());
}

#[test]
fn a_reply_over_the_limit_is_an_error_and_the_client_carries_on() {
    let large = MockNode::new(|_, _| Action::Say(bulk(3 << 20)));
    let rig = Rig::start(&[&large, &MockNode::echoing()], &[("client-reply-buffer-limit", "1mb")]);
    let mut client = rig.connect();
    client.send(&format!("GET {LEFT}\nGET {RIGHT}"));
    assert_starts(&client.receive(), "-ERR the command ran, but its reply does not fit");
    assert_starts(&client.receive(), "+GET");
}

#[test]
fn a_client_past_maxclients_is_told_so() {
    let rig = Rig::start(&[], &[("maxclients", "1")]);
    let mut first = rig.connect();
    assert_eq!(first.call("PING"), "+PONG");
    assert_eq!(rig.connect().call("PING"), "-ERR max number of clients reached");
}
