//! Any client can give `RESTORE` any bytes under a valid checksum. Whatever it accepts must be a
//! value that every command can work on.

use crc_fast::CrcAlgorithm::Crc64Redis;
use skerry_fuzz::fuzz;
use skerry_protocol::resp::Value;
use skerry_store::Packing;

use crate::transcript::Lone;

const FOOTER: usize = 10;

/// Commands that make a value at `k`, and commands that use it.
const SAMPLES: [(&str, &str); 8] = [
    ("SET k hello", "APPEND k x; GET k"),
    ("RPUSH k a 1 bb -70000 ccc", "LINSERT k AFTER 1 x; LRANGE k 0 -1; LREM k 0 a; RPOP k 9"),
    ("SADD k 1 2 300 70000", "SADD k 5 a; SMEMBERS k; SREM k 2; SPOP k 2; SPOP k 9"),
    ("HSET k a 1 b 2 c three", "HINCRBY k a 1; HGETALL k; HRANDFIELD k -3; HDEL k a b c"),
    (
        "HSET k a 1 b 2 c three; HPEXPIRE k 5000 FIELDS 2 a c",
        "HPTTL k FIELDS 2 a b; HGETALL k; HPERSIST k FIELDS 1 c; HSET k a 2; HDEL k a b c",
    ),
    (
        "ZADD k 1 a 2 b 2.5 c inf d",
        "ZINCRBY k 1 a; ZRANK k c; ZRANGE k 0 9 BYSCORE; GEOPOS k a b; ZREM k b; ZPOPMAX k 9",
    ),
    (
        "XADD k 1-1 f v; XADD k 1-2 f w; XADD k 2-0 g 1 h 2; XADD k 3-0 f x; XGROUP CREATE k g 0; \
         XREADGROUP GROUP g a COUNT 2 STREAMS k >; XREADGROUP GROUP g b COUNT 1 STREAMS k >; \
         XDEL k 1-2",
        "XINFO STREAM k FULL; XINFO CONSUMERS k g; XREVRANGE k + -; XPENDING k g - + 9; \
         XREADGROUP GROUP g a STREAMS k 0; XADD k * f y; XREADGROUP GROUP g a STREAMS k >; \
         XAUTOCLAIM k g c 0 0; XACK k g 1-1; XGROUP DELCONSUMER k g b; XDEL k 2-0; \
         XTRIM k MAXLEN 1; XINFO GROUPS k",
    ),
    (
        "BF.RESERVE k 0.1 2; BF.MADD k a b c d",
        "BF.INFO k; BF.MEXISTS k a z; BF.MADD k e f g h i j k l; BF.CARD k",
    ),
];

#[test]
fn a_mutated_payload_is_refused_or_gives_a_sound_value() {
    let mut node = Lone::new();
    for (making, using) in SAMPLES {
        assert!(!run(&mut node, making).iter().any(is_error), "{making}");
        let sound = dump(&mut node).expect("it has been made");
        assert!(restore(&mut node, &sound), "{making}");
        assert!(!run(&mut node, using).iter().any(is_error), "{using}");

        let (value, footer) = sound.split_at(sound.len() - FOOTER);
        fuzz(&[value], |value| {
            let mut payload = [value, &footer[..2]].concat();
            let checksum = crc_fast::checksum(Crc64Redis, &payload);
            payload.extend(checksum.to_le_bytes());
            node.engine.db.keyspace.packing =
                if checksum.is_multiple_of(2) { Packing::default() } else { loose() };
            if !restore(&mut node, &payload) {
                return false;
            }
            if let Some(again) = dump(&mut node) {
                assert!(restore(&mut node, &again), "its own dump is refused");
            }
            run(&mut node, using);
            true
        });
        run(&mut node, "DEL k");
    }
}

fn loose() -> Packing {
    let (hash_entries, set_entries, set_integers, sorted_set_entries) = (0, 0, 0, 0);
    let rest = Packing { list_size: 2, ..Packing::default() };
    Packing { hash_entries, set_entries, set_integers, sorted_set_entries, ..rest }
}

fn run(node: &mut Lone, commands: &str) -> Vec<Value> {
    commands.split("; ").map(|command| node.ask(&Vec::from_iter(command.split(' ')))).collect()
}

fn dump(node: &mut Lone) -> Option<Vec<u8>> {
    if let Value::Bulk(payload) = node.ask(&["DUMP", "k"]) { Some(payload) } else { None }
}

fn restore(node: &mut Lone, payload: &[u8]) -> bool {
    !is_error(&node.ask(&[b"RESTORE", &b"k"[..], b"0", payload, b"REPLACE"]))
}

fn is_error(reply: &Value) -> bool {
    matches!(reply, Value::Error(_))
}
