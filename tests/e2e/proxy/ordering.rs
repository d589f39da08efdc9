//! Clients share links, and each gets its own replies in its own order.

use std::thread;

use crate::harness::{Client, Cluster};

const KEYS: usize = 12;

/// What one client has stored. No two clients ever hold the same value, so a stray reply cannot
/// pass for the right one.
struct Model {
    id: u64,
    random: fastrand::Rng,
    counts: [u64; KEYS],
    texts: [String; KEYS],
}

impl Model {
    fn new(id: u64) -> Model {
        let counts = std::array::from_fn(|key| (id * KEYS as u64 + key as u64) << 20);
        let texts = std::array::from_fn(|_| "nil".to_owned());
        Model { id, random: fastrand::Rng::with_seed(id), counts, texts }
    }

    fn counter(&self, key: usize) -> String {
        format!("{{{}:{key}}}", self.id)
    }

    /// Some commands, each with the reply that it must get.
    fn step(&mut self) -> Vec<(String, String)> {
        let [key, other] = [(); 2].map(|()| self.random.usize(..KEYS));
        let (name, next) = (self.counter(key), self.counts[key] + 1);
        let fixed = |line: &str, reply: &str| (line.to_owned(), reply.to_owned());
        let kind = self.random.u8(..16);
        self.counts[key] += u64::from(kind < 8);
        match kind {
            0..=3 => vec![(format!("INCR {name}"), next.to_string())],
            4 => vec![(
                format!("EVAL return(redis.call('INCR',KEYS[1])) 1 {name}"),
                next.to_string(),
            )],
            5 | 6 => {
                let watch = (kind == 6).then(|| fixed(&format!("WATCH {name}"), "OK"));
                let transaction = [
                    fixed("MULTI", "OK"),
                    fixed(&format!("INCR {name}"), "QUEUED"),
                    fixed(&format!("GET {name}text"), "QUEUED"),
                    ("EXEC".to_owned(), format!("{next} {}", self.texts[key])),
                ];
                watch.into_iter().chain(transaction).collect()
            }
            7 => vec![
                fixed(&format!("RPUSH {name}list {next}"), "1"),
                (format!("BLPOP {name}list 0"), format!("{name}list {next}")),
                (format!("INCR {name}"), next.to_string()),
            ],
            8 | 9 => vec![(format!("GET {name}"), self.counts[key].to_string())],
            10 => {
                let counts = format!("{} nil {}", self.counts[key], self.counts[other]);
                vec![(format!("MGET {name} missing {}", self.counter(other)), counts)]
            }
            11 | 12 => {
                let repeats = if self.random.u8(..6) == 0 { 20_000 } else { 1 };
                self.texts[key] = format!("{next},").repeat(repeats);
                vec![fixed(&format!("SET {name}text {}", self.texts[key]), "OK")]
            }
            13 => vec![(format!("GET {name}text"), self.texts[key].clone())],
            14 => vec![(format!("ECHO {name}"), name)],
            _ => vec![fixed("GET", "-ERR wrong number of arguments for 'get' command")],
        }
    }
}

#[test]
fn no_reply_goes_to_the_wrong_client_or_out_of_turn() {
    let cluster = Cluster::start(&[]);
    let work = |id: u64| {
        let mut client = [Cluster::plain_client, Cluster::resp3_client][id as usize % 2](&cluster);
        let mut model = Model::new(id);
        for (key, count) in model.counts.iter().enumerate() {
            assert_eq!(client.say(&format!("SET {} {count}", model.counter(key))), "OK");
        }
        for depth in [1, 1, 1, 4, 16, 64, 300] {
            let (lines, expected): (Vec<_>, Vec<_>) = (0..depth).flat_map(|_| model.step()).unzip();
            for ((reply, expected), line) in client.pipeline(&lines).iter().zip(expected).zip(lines)
            {
                assert!(*reply == expected, "{line:.80} got {reply:.80}, not {expected:.80}");
            }
        }
        assert_eq!(client.call(&["GET", "missing"]), ["$-1\r\n", "_\r\n"][id as usize % 2]);
    };
    // These leave replies on the shared links that nobody will collect.
    let desert = || {
        for _ in 0..100 {
            let requests = "INCR deserted\r\nMGET a b c\r\nMULTI\r\nINCR a\r\n".repeat(3);
            cluster.plain_client().send_bytes(requests.as_bytes());
        }
    };
    thread::scope(|scope| {
        scope.spawn(desert);
        (0..24).for_each(|id| drop(scope.spawn(move || work(id))));
    });

    assert_eq!(cluster.plain_client().say("GET a"), "nil");
    for shard in 0..3 {
        assert_ne!(Client::connect(cluster.shard(shard)[0]).say("DBSIZE"), "0");
    }
}

#[test]
fn malformed_input_closes_only_its_own_connection() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let mut good = cluster.plain_client();
    let mut silent = cluster.plain_client();
    silent.send_bytes(b"*2\r\n$4\r\nINCR\r\n$1\r\n");

    let malformed = ["*2\r\n$4\r\nINCR\r\n$1\r\nnnn", "*1\r\n$-5", "*1\r\n:1", "*x", "INCR \"n"];
    for (round, malformed) in malformed.into_iter().enumerate() {
        let mut bad = cluster.plain_client();
        bad.send_bytes(format!("INCR n\r\n{malformed}\r\nINCR n\r\n").as_bytes());
        assert_eq!(bad.hear(), (2 * round + 1).to_string());
        assert!(bad.hear().starts_with("-ERR Protocol error"), "{malformed}");
        assert_eq!(bad.receive(), None);
        assert_eq!(good.say("INCR n"), (2 * round + 2).to_string());
    }

    silent.send_bytes(b"n\r\n");
    assert_eq!(silent.hear(), "11");
}
