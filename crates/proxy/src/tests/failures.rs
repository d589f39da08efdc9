//! What clients see when a shard is not well.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::rig::{Action, LEFT, MockNode, RIGHT, Rig, assert_starts};

const REFUSAL: &str = "-SKERRY.ELSEWHERE";
const UNKNOWN: &str = "-ERR outcome unknown";
const UNAVAILABLE: &str = "-CLUSTERDOWN The shard was unavailable";

/// A node that does `fault` with its first request, and is well after that.
fn faulty_once(fault: impl Fn() -> Action + Send + Sync + 'static) -> MockNode {
    let requests = AtomicUsize::new(0);
    MockNode::new(
        move |_, _| if requests.fetch_add(1, SeqCst) == 0 { fault() } else { Action::Echo },
    )
}

#[test]
fn a_refused_write_is_sent_again() {
    let node = faulty_once(|| Action::Say(REFUSAL.into()));
    assert_eq!(Rig::start(&[&node], &[]).connect().call("INCR a"), "+INCR a");
}

#[test]
fn a_scripts_own_error_is_never_taken_for_a_refusal() {
    for code in ["MOVED", "CLUSTERDOWN", "TRYAGAIN", "LOADING", "READONLY"] {
        let node = faulty_once(move || Action::Say(format!("-{code} not now")));
        assert_starts(&Rig::start(&[&node], &[]).connect().call("EVAL x 1 a"), &format!("-{code}"));
    }
}

#[test]
fn a_transaction_that_was_refused_in_part_is_sent_again_whole() {
    let seen = AtomicUsize::new(0);
    let node = MockNode::new(move |_, _| {
        let replies = ["+OK", REFUSAL, "-EXECABORT", "+OK", "+QUEUED", "*1\r\n:1"];
        Action::Say(replies[seen.fetch_add(1, SeqCst)].into())
    });
    let rig = Rig::start(&[&node], &[]);
    let mut client = rig.connect();
    client.send("MULTI\nECHO x\nINCR a\nEXEC");
    let replies = [(); 4].map(|()| client.receive());
    assert_eq!(replies, ["+OK", "+QUEUED", "+QUEUED", "*2\r\n$1\r\nx\r\n:1"]);
    assert_eq!(node.seen(), ["MULTI", "INCR a", "EXEC"].repeat(2));
}

#[test]
fn after_a_broken_connection_a_read_is_sent_again_and_a_write_is_not() {
    for fault in [|| Action::HangUp, || Action::Say("not RESP".to_owned())] {
        assert_eq!(Rig::start(&[&faulty_once(fault)], &[]).connect().call("GET a"), "+GET a");

        let node = faulty_once(fault);
        let rig = Rig::start(&[&node], &[]);
        let mut client = rig.connect();
        assert_starts(&client.call("INCR a"), UNKNOWN);
        assert_eq!(client.call("INCR b"), "+INCR b");
        assert_eq!(node.seen(), ["INCR a", "INCR b"]);
    }
}

#[test]
fn refused_writes_reach_the_new_master_in_order() {
    let (old, new) = (MockNode::new(|_, _| Action::Say(REFUSAL.into())), MockNode::echoing());
    let rig = Rig::start(&[&old], &[]);
    let mut client = rig.connect();
    let writes: Vec<_> = (0..500).map(|n| format!("SET a {n}")).collect();
    client.send(&writes.join("\n"));
    old.wait_for_requests(3);
    rig.appoint("shard", &[&new]);

    // The refusals of one wave may have been on their way when the proxy hung up.
    let ran: Vec<_> = writes.into_iter().filter(|write| client.receive()[1..] == *write).collect();
    assert!(ran.len() > 400);
    assert_eq!(new.seen(), ran);
}

#[test]
fn a_frozen_master_holds_up_no_other_shard_and_is_left_when_replaced() {
    let (frozen, healthy) = (MockNode::new(|_, _| Action::Freeze), MockNode::echoing());
    let rig = Rig::start(&[&frozen, &healthy], &[]);
    let mut client = rig.connect();
    client.send(&format!("GET {RIGHT}\nINCR {LEFT}"));
    assert_starts(&client.receive(), "+GET");
    frozen.wait_for_requests(1);
    let mut reader = rig.connect();
    reader.send(&format!("GET {LEFT}"));
    frozen.wait_for_requests(2);
    assert_starts(&rig.connect().call(&format!("INCR {RIGHT}")), "+INCR");

    let successor = MockNode::echoing();
    rig.appoint("shard", &[&successor, &healthy]);
    assert_starts(&client.receive(), UNKNOWN);
    assert_starts(&reader.receive(), "+GET");
    assert_eq!(successor.seen(), [format!("GET {LEFT}")]);
}

#[test]
fn a_silent_master_is_waited_for_only_until_the_timeout() {
    let rig = Rig::start(&[&MockNode::new(|_, _| Action::Freeze)], &[("shard-timeout", "100")]);
    assert_starts(&rig.connect().call("GET a"), UNAVAILABLE);
}

#[test]
fn a_pipeline_waits_out_the_timeout_once_and_not_for_each_request() {
    let rig = Rig::start(&[], &[("shard-timeout", "200")]);
    let (mut client, started) = (rig.connect(), Instant::now());
    client.send(&["GET a\nINCR a"; 1000].join("\n"));
    for _ in 0..2000 {
        assert_starts(&client.receive(), UNAVAILABLE);
    }
    assert!((Duration::from_millis(200)..Duration::from_secs(20)).contains(&started.elapsed()));
}
