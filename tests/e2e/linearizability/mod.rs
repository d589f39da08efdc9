//! Whatever happens to its processes, a shard behaves as one server that runs one command at a
//! time.
//!
//! The seed fixes the faults and each client's choices, though not their timing. `SEED` sets
//! another.

mod checker;
mod planted;
mod recorder;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, thread};

use checker::{Call, Request, STRIDE, check};
use recorder::{Habit, KEYS, Outcome, Recorder, connect};

use crate::harness::{Client, Cluster, Signal, wait_for, wait_until};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(&'static [Target]),
    Terminate(Target),
    /// Until the rest have carried on without it.
    Freeze(Target),
    HandOver,
}

#[derive(Clone, Copy, Debug)]
enum Target {
    Master,
    Replica(usize),
    Leader,
}

const FAULTS: [Fault; 14] = {
    use Fault::*;
    use Target::*;
    [
        Kill(&[Master]),
        Kill(&[Replica(0)]),
        Kill(&[Leader, Master]),
        Kill(&[Master, Replica(0), Replica(1)]),
        Terminate(Master),
        Terminate(Replica(1)),
        Terminate(Leader),
        Freeze(Master),
        Freeze(Master),
        Freeze(Master),
        Freeze(Replica(0)),
        Freeze(Leader),
        HandOver,
        HandOver,
    ]
};

impl Fault {
    /// Returns once writes are flowing, which is before a dead process is back. So faults overlap.
    fn inflict(self, cluster: &Cluster, recorder: &Recorder) {
        let port = |target: Target| match target {
            Target::Master => cluster.shard(0)[0],
            Target::Replica(index) => cluster.shard(0)[1 + index],
            Target::Leader => cluster.sentinel_leader(),
        };
        let end = |targets: &[Target], signal| {
            let ports = Vec::from_iter(targets.iter().map(|&target| port(target)));
            let pid = |&port: &u16| wait_for("the victim is running", || cluster.pid(port));
            let pids = Vec::from_iter(ports.iter().map(pid));
            ports.iter().for_each(|&port| cluster.signal(port, signal));
            for (port, pid) in ports.into_iter().zip(pids) {
                wait_until("the victim has exited", || cluster.pid(port) != Some(pid));
            }
        };
        match self {
            Fault::Kill(targets) => end(targets, Signal::KILL),
            Fault::Terminate(target) => end(&[target], Signal::TERM),
            Fault::Freeze(target) => {
                // Or the shard might rightly wait for the thaw.
                wait_until("all is well", || {
                    let status = cluster.status();
                    status["healthy"] == true && status["warnings"][0].is_null()
                });
                let port = port(target);
                cluster.signal(port, Signal::STOP);
                recorder.wait_for_writes();
                cluster.signal(port, Signal::CONT);
            }
            Fault::HandOver => wait_until("a replica takes over", || {
                cluster.operate(&["failover", "shard-1"]).status.success()
            }),
        }
        recorder.wait_for_writes();
    }
}

struct Stop<'a>(&'a Recorder);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

#[test]
fn histories_under_random_faults_are_linearizable() {
    let seed = env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut faults) = (fastrand::Rng::with_seed(seed), FAULTS);
    random.shuffle(&mut faults);
    println!("seed {seed}: {faults:?}");
    // On a crowded machine this causes extra failovers, which have to be just as safe.
    let flags = ["--shards", "1", "--replicas", "2", "--down-after-milliseconds", "500"];
    let (cluster, recorder) = (Cluster::start(&flags), Recorder::default());
    let (nodes, proxy) = (cluster.shard(0), [cluster.proxy()]);

    thread::scope(|threads| {
        let direct = [Habit::Roaming, Habit::Clinging].map(|habit| (&nodes[..], habit)).repeat(3);
        for (servers, habit) in direct.into_iter().chain([(&proxy[..], Habit::Roaming)]) {
            let (recorder, random) = (&recorder, random.fork());
            threads.spawn(move || recorder.run_client(servers, habit, random));
        }
        let _stop = Stop(&recorder);
        recorder.wait_for_writes();
        faults.iter().for_each(|fault| fault.inflict(&cluster, &recorder));
        cluster.wait_until_healthy();
        recorder.wait_for_writes();
    });

    let histories = recorder.into_histories();
    for (key, history) in KEYS.iter().zip(&histories) {
        if let Err(call) = check(history) {
            let is_near = |it: &&Call| it.reply.is_none() || it.sent.abs_diff(call.sent) < 200;
            let context = history.iter().filter(is_near).map(|it| format!("{it:?}\n"));
            panic!("on {key}, nothing explains {call:?}, among:\n{}", String::from_iter(context));
        }
    }
    let calls = histories.concat();
    let count = |is_such: fn(&Call) -> bool| calls.iter().filter(|call| is_such(call)).count();
    let unknown = count(|call| call.reply.is_none() && call.request != Request::Get);
    let swaps = count(|call| match (call.request, call.reply) {
        (Request::Swap { expected, .. }, Some((_, found))) => found == expected,
        _ => false,
    });
    println!("{} calls, {unknown} writes with no reply, {swaps} swaps made", calls.len());
    assert!(unknown > 0 && swaps > 0);

    // One stale read is found even in the midst of all that.
    let mut spoiled = histories[0].clone();
    let last_read = spoiled.iter_mut().rfind(|it| it.request == Request::Get && it.reply.is_some());
    let last_read = last_read.unwrap();
    last_read.reply.as_mut().unwrap().1 = 0;
    let stale = *last_read;
    assert_eq!(check(&spoiled), Err(stale));
}

#[test]
fn a_history_from_asynchronous_replication_is_rejected() {
    let cluster = Cluster::start(&["--shards", "1", "--replica-ack", "async"]);
    let ([master, replica], recorder) = (cluster.shard(0).try_into().unwrap(), Recorder::default());
    let is_answered = |port, request| {
        let mut stream = connect(port, Duration::from_secs(30)).unwrap();
        matches!(recorder.call(&mut stream, 0, request), Outcome::Reply(_))
    };
    cluster.leave_behind(replica, &mut Client::connect(master));
    assert!(is_answered(master, Request::Set(STRIDE)));
    cluster.up.signal(Signal::STOP);
    cluster.signal(master, Signal::KILL);
    cluster.signal(replica, Signal::CONT);
    wait_until("the replica serves", || is_answered(replica, Request::Get));

    let [history, ..] = recorder.into_histories();
    assert_eq!(check(&history), Err(*history.last().unwrap()));
}
