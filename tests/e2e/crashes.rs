//! A node that dies at any point, under load, comes back with every acknowledged write and no half
//! transaction.

use std::collections::BTreeSet;
use std::thread;

use redis::{Commands, Connection, RedisResult};

use crate::harness::{Disk, Node, Signal, address, wait_for};

const ROUNDS: u64 = 250;
const WRITERS: usize = 3;
/// A node makes about ten calls to start, and as many for a snapshot or a rewrite.
const LATEST_CRASH: u64 = 70;
const FIELDS: u64 = 40;

const SCRIPT: &str = "redis.call('INCR', KEYS[1]) redis.call('HSET', KEYS[2], ARGV[1], ARGV[2]) \
                      redis.call('INCR', KEYS[3])";

#[test]
fn a_killed_node_keeps_every_acknowledged_write() {
    // The kernel has all that was written, so no sync is needed for this.
    crash_repeatedly(1, &["--appendfsync", "everysec"], false);
}

#[test]
fn a_power_cut_keeps_every_acknowledged_write() {
    crash_repeatedly(2, &[], true);
}

fn crash_repeatedly(seed: u64, args: &[&str], cuts_power: bool) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut node = Node::start(args);
    node.stop(Signal::KILL);
    let mut disk = Disk::under(&node.folder);
    let (mut counts, mut sites) = ([Count::default(); WRITERS], BTreeSet::new());

    for round in 0..ROUNDS {
        node.launch_again(&mut disk.doomed_node(args, rng.u64(1..=LATEST_CRASH)));
        let port = node.port();
        let reached = wait_for("the node serves or dies", || match connect(port) {
            Ok(connection) => Some(Some(connection)),
            Err(_) => node.process.has_exited().then_some(None),
        });
        if let Some(mut connection) = reached
            && check(&mut connection, &mut counts, round).is_ok()
        {
            thread::scope(|threads| {
                for (writer, count) in counts.iter_mut().enumerate() {
                    threads.spawn(move || write_until_it_dies(port, writer, count));
                }
                _ = keep_it_busy(connection, round);
            });
        }
        node.process.wait();
        sites.insert(disk.crash_site().replace(|c: char| c.is_ascii_digit(), ""));
        // Some power cuts come only after a crash or two.
        if cuts_power && rng.u8(..4) > 0 {
            disk.cut_power(&mut rng);
        }
    }

    node.start_again(args);
    check(&mut connect(node.port()).unwrap(), &mut counts, ROUNDS).unwrap();
    assert!(counts.iter().all(|count| count.acknowledged > ROUNDS), "{counts:?}");
    for site in [
        "write skerry-aof/-.aof",
        "write skerry-aof/-.rdb",
        "rename skerry-aof/manifest.json",
        "write dump.rdb.new",
    ] {
        assert!(sites.contains(site), "no crash at {site}, only at {sites:?}");
    }
}

/// How many of a writer's transactions have been acknowledged, and how many sent.
#[derive(Clone, Copy, Debug, Default)]
struct Count {
    acknowledged: u64,
    sent: u64,
}

fn connect(port: u16) -> RedisResult<Connection> {
    let mut connection =
        redis::Client::open(format!("redis://{}", address(port)))?.get_connection()?;
    redis::cmd("PING").exec(&mut connection).map(|()| connection)
}

fn keys(writer: usize) -> [String; 3] {
    ["first", "fields", "last"].map(|name| format!("{name}:{writer}"))
}

/// Some values span sectors, and a few span frames.
fn value(number: u64) -> String {
    number.to_string().repeat(if number.is_multiple_of(997) {
        400_000
    } else {
        1 + number as usize * 37 % 300
    })
}

/// No transaction can be repeated or left out without a trace.
fn write_until_it_dies(port: u16, writer: usize, count: &mut Count) -> RedisResult<()> {
    let (mut connection, [first, fields, last]) = (connect(port)?, keys(writer));
    loop {
        count.sent += 1;
        let (field, value) = (count.sent % FIELDS, value(count.sent));
        if writer == 0 {
            let mut eval = redis::cmd("EVAL");
            eval.arg((SCRIPT, 3, &first, &fields, &last, field, value)).exec(&mut connection)?;
        } else {
            let mut transaction = redis::pipe();
            transaction.atomic().incr(&first, 1).hset(&fields, field, value).incr(&last, 1);
            transaction.exec(&mut connection)?;
        }
        count.acknowledged = count.sent;
    }
}

fn keep_it_busy(mut connection: Connection, round: u64) -> RedisResult<()> {
    for chore in ["BGREWRITEAOF", "SAVE"].into_iter().cycle().skip(round as usize % 2) {
        if let Err(error) = redis::cmd(chore).exec(&mut connection)
            && error.is_io_error()
        {
            return Err(error);
        }
    }
    Ok(())
}

fn check(connection: &mut Connection, counts: &mut [Count], round: u64) -> RedisResult<()> {
    for (writer, count) in counts.iter_mut().enumerate() {
        let [first, fields, last] = keys(writer);
        let [first, last]: [Option<u64>; 2] = connection.mget(&[first, last])?;
        let found = first.unwrap_or(0);
        assert_eq!(first, last, "half a transaction before round {round}");
        assert!(
            (count.acknowledged..=count.sent).contains(&found),
            "{found} of {count:?} in round {round}"
        );
        let mut values: Vec<(u64, String)> = connection.hgetall(fields)?;
        let latest = (1..=found).rev().take(FIELDS as usize);
        let mut expected: Vec<_> = latest.map(|number| (number % FIELDS, value(number))).collect();
        values.sort();
        expected.sort();
        assert!(values == expected, "the fields of writer {writer} differ in round {round}");
        // What has been read must last as well.
        *count = Count { acknowledged: found, sent: found };
    }
    Ok(())
}
