//! Clients of proxies that move money and tokens between shards, and others that count them.
//!
//! A payment leaves a receipt beside each of its two accounts, so the end shows how often it ran.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, Mutex};
use std::thread;

use fastrand::Rng;
use skerry_protocol::{Slot, SlotRange};

use super::{Client, wait_for, wait_until};

const SHARDS: usize = 3;
/// With fewer, hardly any watch would hold.
const PER_SHARD: usize = 8;
const ACCOUNTS: usize = SHARDS * PER_SHARD;
/// In order of the shard that they start on.
static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let names_in = |slots: SlotRange| {
        let names = (0..).map(|number| format!("account-{number}"));
        names.filter(move |name| slots.contains(Slot::of(name.as_bytes()))).take(PER_SHARD)
    };
    SlotRange::divide(SHARDS).flat_map(names_in).collect()
});
const OPENING_BALANCE: i64 = 1000;
const OPENING_TOKENS: usize = 2;
const PAYMENT: &str = "redis.call('DECRBY',KEYS[1],ARGV[1]);redis.call('INCR',KEYS[3]);\
    redis.call('INCR',KEYS[4]);return(redis.call('INCRBY',KEYS[2],ARGV[1]))";
const JOBS: [Job; 5] = [
    Job::Move(Way::Multi),
    Job::Move(Way::Watch),
    Job::Move(Way::Script),
    Job::Move(Way::Token),
    Job::Count,
];

pub(crate) struct Bank {
    tellers: Vec<Teller>,
    transfers: Mutex<Vec<Transfer>>,
    is_closing: AtomicBool,
}

struct Teller {
    proxy: u16,
    job: Job,
    successes: AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
enum Job {
    Move(Way),
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Multi,
    Watch,
    Script,
    /// This one moves a token, and the others money.
    Token,
}

#[derive(Debug)]
struct Transfer {
    name: String,
    way: Way,
    from: usize,
    to: usize,
    amount: i64,
    fate: Fate,
}

/// What its client may believe.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Done,
    /// A watch has failed, or there was no token to move.
    Void,
    Refused,
    Unknown,
}

impl Bank {
    /// Runs `test` while each proxy has a client for each job, and then audits the books.
    pub(crate) fn run(proxies: &[u16], test: impl FnOnce(&Bank)) {
        let mut client = Client::connect(proxies[0]);
        for (at, account) in NAMES.iter().enumerate() {
            assert_eq!(client.say(&format!("SET {account} {OPENING_BALANCE}")), "OK");
            for token in at * OPENING_TOKENS..(at + 1) * OPENING_TOKENS {
                client.say(&format!("RPUSH {} {token}", tokens(at)));
            }
        }
        let hire = |&proxy| JOBS.map(|job| Teller { proxy, job, successes: 0.into() });
        let tellers = proxies.iter().flat_map(hire).collect();
        let bank = &Bank { tellers, transfers: Mutex::default(), is_closing: false.into() };
        thread::scope(|scope| {
            for (id, teller) in bank.tellers.iter().enumerate() {
                scope.spawn(move || bank.close_after(|| bank.serve(id, teller)));
            }
            bank.close_after(|| {
                wait_until("each way has worked", || bank.has_worked_in_each_way());
                test(bank);
                bank.wait_for_progress(proxies);
            });
        });
        bank.audit(&mut Client::connect(proxies[0]));
    }

    /// Waits until every client of these proxies has done its job some more times.
    #[track_caller]
    pub(crate) fn wait_for_progress(&self, proxies: &[u16]) {
        let tellers = self.tellers.iter().filter(|it| proxies.contains(&it.proxy));
        for (teller, before) in Vec::from_iter(tellers.map(|it| (it, it.successes.load(SeqCst)))) {
            wait_until(&format!("{:?} on {} moves on", teller.job, teller.proxy), || {
                self.assert_open();
                teller.successes.load(SeqCst) >= before + 2
            });
        }
    }

    /// Asserts that nothing has been made or lost. `None` if the proxy could not tell.
    #[track_caller]
    pub(crate) fn count(client: &mut Client) -> Option<()> {
        let mut ask = |lines: &[String]| {
            let reply = client.try_pipeline(lines)?.pop()?;
            (!reply.starts_with("-CLUSTERDOWN")).then(|| numbers(&reply))
        };
        let balances = ask(&[format!("MGET {}", NAMES.join(" "))])?;
        let total = OPENING_BALANCE * ACCOUNTS as i64;
        assert_eq!(balances.iter().sum::<i64>(), total, "the balances are {balances:?}");

        let reads = (0..ACCOUNTS).map(|at| format!("LRANGE {} 0 -1", tokens(at)));
        let mut tokens = ask(&transaction(reads))?;
        tokens.sort_unstable();
        assert_eq!(tokens, Vec::from_iter(0..(OPENING_TOKENS * ACCOUNTS) as i64));
        Some(())
    }

    fn has_worked_in_each_way(&self) -> bool {
        self.assert_open();
        let transfers = self.transfers.lock().unwrap();
        JOBS.iter().all(|&job| match job {
            Job::Move(way) => transfers.iter().any(|it| (it.way, it.fate) == (way, Fate::Done)),
            Job::Count => true,
        })
    }

    fn assert_open(&self) {
        assert!(!self.is_closing.load(SeqCst), "a client has failed");
    }

    /// The clients stop even if `work` fails.
    fn close_after(&self, work: impl FnOnce()) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.is_closing.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn serve(&self, id: usize, teller: &Teller) {
        let (mut rng, mut connection) = (Rng::with_seed(id as u64), None);
        for number in (0..).take_while(|_| !self.is_closing.load(SeqCst)) {
            let client = connection.get_or_insert_with(|| {
                wait_for("the proxy is back", || Client::try_connect(teller.proxy))
            });
            let fate = match teller.job {
                Job::Count => Bank::count(client).map_or(Fate::Unknown, |()| Fate::Done),
                Job::Move(way) => {
                    let from = rng.usize(..ACCOUNTS);
                    let to = (from - from % PER_SHARD + rng.usize(PER_SHARD..ACCOUNTS)) % ACCOUNTS;
                    let (name, amount) = (format!("{id}:{number}"), rng.i64(1..100));
                    let transfer = Transfer { name, way, from, to, amount, fate: Fate::Unknown };
                    let fate = transfer.make(client).unwrap_or(Fate::Unknown);
                    self.transfers.lock().unwrap().push(Transfer { fate, ..transfer });
                    fate
                }
            };
            match fate {
                Fate::Done | Fate::Void => _ = teller.successes.fetch_add(1, SeqCst),
                Fate::Refused => {}
                Fate::Unknown => connection = None,
            }
        }
    }

    fn audit(&self, client: &mut Client) {
        let transfers = self.transfers.lock().unwrap();
        let (moves, payments): (Vec<_>, Vec<_>) =
            transfers.iter().partition(|it| it.way == Way::Token);
        let mut balances = [OPENING_BALANCE; ACCOUNTS];
        for payments in payments.chunks(500) {
            let keys = Vec::from_iter(payments.iter().flat_map(|it| it.receipts()));
            let counts = numbers(&client.say(&format!("MGET {}", keys.join(" "))));
            assert_eq!(counts.len(), keys.len());
            for (payment, counts) in payments.iter().zip(counts.chunks(2)) {
                match (payment.fate, counts) {
                    (Fate::Void | Fate::Refused | Fate::Unknown, [0, 0]) => {}
                    (Fate::Done | Fate::Unknown, [1, 1]) => {
                        balances[payment.from] -= payment.amount;
                        balances[payment.to] += payment.amount;
                    }
                    _ => panic!("{payment:?} has run {counts:?} times on its two shards"),
                }
            }
        }
        assert_eq!(numbers(&client.say(&format!("MGET {}", NAMES.join(" ")))), balances);

        for at in 0..ACCOUNTS {
            let flows = |fate| {
                let moves = moves.iter().filter(|it| it.fate == fate);
                let arrivals = moves.clone().filter(|it| it.to == at).count();
                (arrivals as i64, moves.filter(|it| it.from == at).count() as i64)
            };
            let ((came, left), (may_have_come, may_have_left)) =
                (flows(Fate::Done), flows(Fate::Unknown));
            let held = numbers(&client.say(&format!("LLEN {}", tokens(at))))[0];
            let surplus = held - (OPENING_TOKENS as i64 + came - left);
            assert!((-may_have_left..=may_have_come).contains(&surplus), "{surplus} tokens over");
        }
        Bank::count(client).unwrap();
    }
}

impl Transfer {
    /// `None` if the proxy has died.
    fn make(&self, client: &mut Client) -> Option<Fate> {
        let (from, to, amount) = (&NAMES[self.from], &NAMES[self.to], self.amount);
        let [sent, received] = self.receipts();
        let with_receipts = |debit, credit| {
            transaction([debit, credit, format!("INCR {sent}"), format!("INCR {received}")])
        };
        let lines = match self.way {
            Way::Multi => {
                with_receipts(format!("DECRBY {from} {amount}"), format!("INCRBY {to} {amount}"))
            }
            Way::Watch => {
                let reads = [format!("WATCH {from} {to}"), format!("MGET {from} {to}")];
                let replies = client.try_pipeline(&reads)?;
                if replies.iter().any(|it| it.starts_with("-CLUSTERDOWN")) {
                    return client.try_pipeline(&["UNWATCH"]).map(|_| Fate::Refused);
                }
                let old = numbers(&replies[1]);
                let (less, more) = (old[0] - amount, old[1] + amount);
                with_receipts(format!("SET {from} {less}"), format!("SET {to} {more}"))
            }
            Way::Script => vec![format!("EVAL {PAYMENT} 4 {from} {to} {sent} {received} {amount}")],
            Way::Token => {
                vec![format!("LMOVE {} {} LEFT RIGHT", tokens(self.from), tokens(self.to))]
            }
        };
        Some(match client.try_pipeline(&lines)?.pop()? {
            it if it == "nil" => Fate::Void,
            it if it.starts_with("-CLUSTERDOWN") => Fate::Refused,
            it if it.starts_with("-ERR outcome unknown") => Fate::Unknown,
            it if it.contains("is committed on all its shards") => Fate::Done,
            it => {
                assert!(!numbers(it.trim_start_matches("OK ")).is_empty());
                Fate::Done
            }
        })
    }

    fn receipts(&self) -> [String; 2] {
        [self.from, self.to].map(|at| format!("{{{}}}{}", NAMES[at], self.name))
    }
}

fn tokens(account: usize) -> String {
    format!("{{{}}}tokens", NAMES[account])
}

fn transaction(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    ["MULTI".into()].into_iter().chain(lines).chain(["EXEC".into()]).collect()
}

/// A nil counts as zero.
#[track_caller]
fn numbers(reply: &str) -> Vec<i64> {
    let numbers = reply.split_whitespace().map(|it| if it == "nil" { Ok(0) } else { it.parse() });
    numbers.collect::<Result<_, _>>().unwrap_or_else(|_| panic!("expected numbers, got {reply:?}"))
}
