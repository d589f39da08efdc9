//! Past a limit one client is refused or closed, and the others go on.

use crate::harness::{Client, Cluster, Node, assert_contains, wait_for, wait_until};

const NO_FILES: [&str; 4] = ["--appendonly", "no", "--save", ""];

fn node(args: &[&str]) -> Node {
    Node::start(&[&NO_FILES, args].concat())
}

#[track_caller]
fn wait_for_field(observer: &mut Client, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || observer.info(field) == value);
}

#[test]
fn an_idle_client_is_closed_unless_it_waits_or_listens() {
    let node = node(&["--timeout", "1"]);
    let [mut subscriber, mut blocked, mut waiting] = [(); 3].map(|()| node.client());
    subscriber.say("SUBSCRIBE news");
    blocked.send(&["BLPOP", "queue", "0"]);
    waiting.send(&["WAIT", "1", "2000"]);
    assert_eq!(node.client().receive(), None);

    assert_eq!(node.client().pipeline(&["PUBLISH news x", "RPUSH queue y"]), ["1", "1"]);
    assert_eq!([subscriber.hear(), blocked.hear()], ["message news x", "queue y"]);
    assert_eq!(blocked.say("PING"), "PONG");
    assert_eq!(waiting.hear(), "0");
}

#[test]
fn a_client_that_lets_output_pile_up_is_closed_at_its_class_limit() {
    let node = node(&["--client-output-buffer-limit", "pubsub 0 1mb 1"]);
    let (mut observer, value) = (node.client(), "x".repeat(1 << 20));
    let mut subscriber = node.client();
    subscriber.say("SUBSCRIBE news");
    (0..24).for_each(|_| drop(observer.call(&["PUBLISH", "news", &value])));
    wait_for_field(&mut observer, "client_output_buffer_limit_disconnections", "1");

    observer.call(&["CONFIG", "SET", "client-output-buffer-limit", "normal 4mb 0 0"]);
    let limits = observer.say("CONFIG GET client-output-buffer-limit");
    assert_contains(&limits, "normal 4194304 0 0 slave 0 0 0 pubsub 0 1048576 1");
    observer.call(&["SET", "large", &value]);
    let mut reader = node.client();
    reader.send_bytes("GET large\r\n".repeat(100).as_bytes());
    wait_for_field(&mut observer, "client_output_buffer_limit_disconnections", "2");
}

#[test]
fn past_the_memory_for_all_clients_the_largest_is_closed() {
    let node = node(&["--maxmemory-clients", "24mb"]);
    let [mut observer, mut exempt, mut small, mut large] = [(); 4].map(|()| node.client());
    let begin_set = |client: &mut Client, sent: usize| {
        let header = format!("*3\r\n$3\r\nSET\r\n$1\r\na\r\n${sent}\r\n");
        client.send_bytes((header + &"x".repeat(sent)).as_bytes());
    };
    assert_eq!(exempt.say("CLIENT NO-EVICT ON"), "OK");
    begin_set(&mut exempt, 32 << 20);
    begin_set(&mut small, 1 << 10);
    begin_set(&mut large, 25 << 20);
    wait_for_field(&mut observer, "evicted_clients", "1");
    assert_eq!(large.receive(), None);
    for client in [&mut exempt, &mut small] {
        client.send_bytes(b"\r\n");
        assert_eq!(client.hear(), "OK");
    }
}

#[test]
fn a_short_request_cannot_ask_for_an_endless_reply() {
    let node = node(&["--proto-max-bulk-len", "1mb"]);
    let (mut client, value) = (node.client(), "x".repeat(1 << 20));
    client.call(&["SET", "s", &value]);
    client.call(&["HSET", "h", "f", &value]);
    client.call(&["XADD", "x", "1", "f", &value]);
    client.say("XGROUP CREATE x g 0");
    client.say("XREADGROUP GROUP g c STREAMS x >");
    let times = |word: &str| format!(" {word}").repeat(1000);
    let mut check = |request: String, is_marked: bool| {
        client.send_bytes((request + "\r\n").as_bytes());
        let reply =
            std::iter::from_fn(|| client.receive()).find(|it| it.starts_with(b"*")).unwrap();
        assert!((64 << 20..68 << 20).contains(&reply.len()), "{} bytes", reply.len());
        assert_eq!(reply.ends_with(b"over four times proto-max-bulk-len\r\n"), is_marked);
    };
    check(format!("MGET{}", times("s")), true);
    check(format!("HMGET h{}", times("f")), true);
    check(format!("XCLAIM x g c 0{}", times("1")), true);
    check(format!("XREAD STREAMS{}{}", times("x"), times("0")), false);
    check(format!("MULTI\r\n{}EXEC", "GET s\r\n".repeat(1000)), true);
}

const FULL: &str = "-ERR max number of clients reached";

#[test]
fn a_full_node_turns_clients_away_and_lets_members_in() {
    let cluster = Cluster::start(&["--shards", "1", "--maxclients", "3"]);
    let (master, replica) = (cluster.shard(0)[0], cluster.shard(0)[1]);
    let seated = || {
        wait_for("a seat is free", || {
            let mut client = Client::connect(master);
            (client.say("PING") == "PONG").then_some(client)
        })
    };
    let mut clients = [(); 3].map(|()| seated());
    let _silent_crowd = [(); 200].map(|()| Client::connect(master));
    assert_eq!(Client::connect(master).say("PING"), FULL);

    let before = clients[0].info("sync_partial_ok");
    assert_eq!(clients[0].say("CLIENT KILL TYPE replica"), "1");
    wait_until("the replica is back", || clients[0].info("sync_partial_ok") != before);
    cluster.wait_until_healthy();
    assert_eq!(cluster.shard(0), [master, replica]);

    assert_eq!(clients[0].say("CONFIG SET maxclients 4"), "OK");
    assert_eq!(seated().say("SET a 1"), "OK");
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_is_survived() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let node = Node::start(&[]);
    let mut client = node.client();
    assert_eq!(client.say("SET a 1"), "OK");
    let few = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Some(node.process.pid()), Resource::Nofile, few).unwrap();
    let mut crowd = Vec::from_iter((0..100).map(|_| node.client()));
    wait_until("it has run out", || node.process.stderr().contains("cannot accept connections"));

    assert_eq!(client.pipeline(&["INCR a", "GET a"]), ["2", "2"]);
    assert_contains(&client.say("SAVE"), "Too many open files");
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    assert_eq!(last.say("INCR a"), "3");
    wait_until("it can save again", || client.say("SAVE") == "OK");
}
