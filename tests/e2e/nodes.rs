//! A cluster grows and shrinks under load, and clients see nothing but redirections.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use redis::{Commands, ConnectionLike, ProtocolVersion};

use crate::harness::{
    Client, Cluster, Node, Process, Signal, Writers, address, assert_contains, skerry, wait_until,
};

const COUNTERS: usize = 64;

fn at(port: u16) -> String {
    address(port).to_string()
}

/// The port after those of the cluster's own nodes.
fn spare_port(cluster: &Cluster, number: u16) -> u16 {
    cluster.proxy() + 50 + number
}

/// Starts a node that registers with the cluster.
fn start_spare(cluster: &Cluster, number: u16, cluster_enabled: &str) -> Process {
    let (port, sentinel) = (spare_port(cluster, number), at(cluster.proxy() + 101));
    let mut node = skerry(&["node", "--sentinels", &sentinel, "--port", &port.to_string()]);
    node.args(["--cluster-enabled", cluster_enabled, "--down-after-milliseconds", "10000"]);
    let process = Process::start(node.arg("--dir").arg(cluster.folder_of(port)));
    wait_until("the node listens", || Client::ask(port, &["PING"]).is_some());
    process
}

/// Counters that each have one writer, so that every reply has just one right value.
struct Counters {
    acknowledged: Vec<AtomicU64>,
    is_stopping: AtomicBool,
}

impl Counters {
    fn count(&self, parity: usize, mut connection: impl ConnectionLike) {
        let own = (parity..COUNTERS).step_by(2).cycle();
        for index in own.take_while(|_| !self.is_stopping.load(SeqCst)) {
            let value: u64 = connection.incr(format!("counter:{index}"), 1).unwrap();
            assert_eq!(value, self.acknowledged[index].fetch_add(1, SeqCst) + 1, "counter {index}");
        }
    }

    fn read(&self, mut connection: impl ConnectionLike) {
        for index in (0..COUNTERS).cycle().take_while(|_| !self.is_stopping.load(SeqCst)) {
            let least = self.acknowledged[index].load(SeqCst);
            let value: Option<u64> = connection.get(format!("counter:{index}")).unwrap();
            assert!(value.unwrap_or(0) >= least, "counter {index} is {value:?}, and was {least}");
        }
    }

    fn wait_for_a_round(&self) {
        let before = Vec::from_iter(self.acknowledged.iter().map(|count| count.load(SeqCst)));
        wait_until("every counter has risen", || {
            self.acknowledged.iter().zip(&before).all(|(now, &before)| now.load(SeqCst) > before)
        });
    }
}

/// Ends the load even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn three_shards_become_four_and_three_again_with_no_error_loss_or_stale_read() {
    let cluster = Cluster::start(&[]);
    let _nodes = [0, 1].map(|number| start_spare(&cluster, number, "yes"));
    let [master, replica] = [0, 1].map(|number| spare_port(&cluster, number));
    let acknowledged = (0..COUNTERS).map(|_| AtomicU64::new(0)).collect();
    let counters = &Counters { acknowledged, is_stopping: AtomicBool::new(false) };
    let [writer, reader] = [(); 2].map(|()| cluster.connect(ProtocolVersion::RESP2));
    let proxied = redis::Client::open(format!("redis://{}", at(cluster.proxy()))).unwrap();

    thread::scope(|scope| {
        let _stop = StopOnDrop(&counters.is_stopping);
        scope.spawn(move || counters.count(0, writer));
        scope.spawn(move || counters.count(1, proxied.get_connection().unwrap()));
        scope.spawn(move || counters.read(reader));
        counters.wait_for_a_round();

        let added = cluster.operate(&["add-node", &at(master), &at(replica)]).success();
        assert_contains(&added, "created shard-4");
        // Whoever connects now must cope with a shard that has no slots.
        cluster.connect(ProtocolVersion::RESP3).exists::<_, bool>("key").unwrap();
        cluster.operate(&["check"]).success();
        cluster.operate(&["rebalance"]).success();
        counters.wait_for_a_round();
        assert_ne!(Client::connect(master).call(&["DBSIZE"]), ":0\r\n");

        let removed = cluster.operate(&["remove-node", "--shard", "shard-4", "--yes"]).success();
        assert_contains(&removed, "moved 4096 slots, and removed shard-4");
        counters.wait_for_a_round();
    });

    let status = cluster.status();
    assert_eq!((status["shards"].as_array().unwrap().len(), &status["healthy"]), (3, &true.into()));
    for event in ["shard-removed", "node-removed", "migration-started", "migration-done"] {
        assert_contains(&status["events"].to_string(), event);
    }
    assert_contains(&Client::connect(master).call(&["GET", "counter:0"]), "-MOVED");
}

#[test]
fn a_master_is_replaced_by_a_new_node_and_cannot_come_back() {
    let mut cluster = Cluster::start(&["--shards", "1", "--replicas", "0"]);
    let (old, new) = (cluster.shard(0)[0], spare_port(&cluster, 0));
    let _node = start_spare(&cluster, 0, "yes");
    let writers = Writers::start(&cluster);
    cluster.operate(&["add-node", &at(new), "--replica-of", "shard-1"]).success();
    assert_contains(&cluster.operate(&["remove-node", &at(old)]).failure(), "one copy");
    assert_contains(&cluster.operate(&["remove-node", &at(old), "-y"]).success(), "handed over");
    assert_eq!(cluster.shard(0), [new]);
    writers.wait_for_progress();
    writers.finish(&cluster);

    cluster.up.signal(Signal::TERM);
    cluster.up.wait().success();
    cluster.start_again();
    wait_until("the old master is turned away", || {
        let log = std::fs::read_to_string(cluster.folder_of(old).with_extension("log"));
        log.unwrap().contains("this node was removed from the cluster")
    });
    assert_contains(&Client::connect(old).call(&["GET", "key"]), "-MOVED");
}

#[test]
fn a_shard_with_no_slots_restarts_fails_over_and_goes_with_its_last_node() {
    let mut cluster = Cluster::start(&["--shards", "2"]);
    cluster.operate(&["migrate", "--slots", "8192-16383", "--to", "shard-1"]).success();
    cluster.up.signal(Signal::TERM);
    cluster.up.wait().success();
    cluster.start_again();
    cluster.operate(&["check", "--data"]).success();

    let [master, replica] = cluster.shard(1).try_into().unwrap();
    let ask = |command| Client::connect(master).call(&["CLUSTER", command]);
    assert!(ask("SLOTS").starts_with("*1\r\n"));
    assert_contains(&ask("SHARDS"), "slots\r\n*0\r\n");
    let nodes = ask("NODES");
    assert!(nodes.lines().any(|it| it.contains("myself,master") && it.ends_with("connected")));
    assert_eq!(Client::connect(cluster.proxy()).call(&["SET", "foo", "1"]), "+OK\r\n");

    for node in [master, replica] {
        cluster.operate(&["remove-node", &at(node), "--yes"]).success();
    }
    assert_eq!(cluster.status()["shards"].as_array().unwrap().len(), 1);
    let masters = Client::connect(cluster.sentinel_leader()).call(&["SENTINEL", "MASTERS"]);
    assert!(masters.starts_with("*1\r\n"), "{masters}");
}

#[test]
fn a_shard_that_has_lost_every_node_starts_again_on_a_new_one() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (lost, new) = (cluster.shard(1)[0], spare_port(&cluster, 0));
    let _node = start_spare(&cluster, 0, "yes");
    cluster.up.signal(Signal::STOP);
    cluster.signal(lost, Signal::KILL);
    wait_until("it is found down", || cluster.status()["shards"][1]["waiting"].is_string());
    assert_contains(&cluster.operate(&["remove-node", &at(lost), "-y"]).failure(), "cannot drain");

    cluster.operate(&["add-node", &at(new), "--replica-of", "shard-2"]).success();
    assert_contains(&cluster.operate(&["remove-node", &at(lost), "-y"]).failure(), "last copy");
    cluster.operate(&["failover", "shard-2", "--force", "-y"]).success();
    cluster.operate(&["remove-node", &at(lost)]).success();
    cluster.wait_until_healthy();
}

#[test]
fn what_would_do_harm_is_refused_with_the_reason() {
    let cluster = Cluster::start(&["--shards", "1", "--replicas", "0"]);
    let mut used = Node::start(&[]);
    used.client().call(&["SET", "key", "value"]);
    used.stop(Signal::TERM);
    let sentinel = at(cluster.proxy() + 101);
    used.launch_again(&mut skerry(&["node", "--sentinels", &sentinel, "--cluster-enabled", "yes"]));
    wait_until("it registers", || cluster.status()["spare_nodes"][0].is_string());
    let _unsharded = start_spare(&cluster, 0, "no");

    let [master, used, unsharded, absent] =
        [cluster.shard(0)[0], used.port(), spare_port(&cluster, 0), spare_port(&cluster, 1)]
            .map(at);
    for (command, reason) in [
        (&["add-node", &*absent][..], "skerry node --port"),
        (&["add-node", &master], "already in shard-1"),
        (&["add-node", &used], "holds data"),
        (&["add-node", &unsharded], "needs `cluster-enabled yes`"),
        (&["add-node", &used, "--replica-of", "shard-9"], "no shard named"),
        (&["remove-node", &master, "--yes"], "the last shard"),
        (&["remove-node", &absent], "no node is at"),
    ] {
        assert_contains(&cluster.operate(command).failure(), reason);
    }
    cluster.operate(&["remove-node", &used]).success();

    cluster.up.signal(Signal::STOP);
    for sentinel in [101, 102] {
        cluster.signal(cluster.proxy() + sentinel, Signal::KILL);
    }
    assert_contains(&cluster.operate(&["remove-node", &unsharded]).failure(), "a majority");
}
