//! The proxies' clients, and what they ask.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use skerry_engine::Sender;
use skerry_protocol::Slot;
use skerry_protocol::resp::Value;
use skerry_proxy::across::Setback;
use tokio::time::sleep;

use super::books::{
    ACCOUNTS, Books, DEPOSIT, Fate, Transfer, all, key, number, numbers, stocktaking, words,
};
use super::process::State;
use super::proxy::{Lane, Proxy};
use super::world::{Broken, World};

const CLIENTS_PER_PROXY: usize = 2;

/// It finds its keys among its arguments, whichever of them are declared. Its first write comes
/// before it reaches for the second account.
const TRANSFER_SCRIPT: &str = "
    redis.call('SET', ARGV[1], redis.call('GET', ARGV[1]) - ARGV[5])
    redis.call('INCR', ARGV[3])
    redis.call('SET', ARGV[2], redis.call('GET', ARGV[2]) + ARGV[5])
    return redis.call('INCR', ARGV[4])";

pub(super) struct Fleet {
    pub(super) books: Books,
    /// Once it is not, no client begins anything.
    pub(super) is_working: Cell<bool>,
    world: Rc<World>,
    proxies: RefCell<Vec<Rc<Proxy>>>,
    clients: RefCell<Vec<Rc<Client>>>,
}

pub(super) struct Client {
    /// How many of its transactions have been answered in full.
    pub(super) successes: Cell<usize>,
    pub(super) has_left: Cell<bool>,
    pub(super) proxy: Rc<Proxy>,
}

impl Fleet {
    pub(super) fn new(world: &Rc<World>) -> Rc<Fleet> {
        Rc::new(Fleet {
            books: Books::new(world),
            is_working: Cell::new(true),
            world: world.clone(),
            proxies: RefCell::default(),
            clients: RefCell::default(),
        })
    }

    pub(super) fn add_idle_proxy(&self) -> Rc<Proxy> {
        let proxy = Proxy::start(&self.world, self.proxies.borrow().len());
        self.proxies.borrow_mut().push(proxy.clone());
        proxy
    }

    pub(super) fn add_proxy(self: &Rc<Fleet>) {
        let proxy = self.add_idle_proxy();
        for _ in 0..CLIENTS_PER_PROXY {
            let (successes, has_left) = Default::default();
            let client = Rc::new(Client { successes, has_left, proxy: proxy.clone() });
            self.clients.borrow_mut().push(client.clone());
            let fleet = self.clone();
            proxy.spawn(async move {
                Session { world: &fleet.world, books: &fleet.books, client: &client }
                    .work(&fleet.is_working)
                    .await;
            });
        }
    }

    pub(super) fn proxy(&self, number: usize) -> Rc<Proxy> {
        self.proxies.borrow()[number].clone()
    }

    pub(super) fn proxies(&self) -> Vec<Rc<Proxy>> {
        self.proxies.borrow().clone()
    }

    /// Those whose proxies are alive.
    pub(super) fn clients(&self) -> Vec<Rc<Client>> {
        let clients = self.clients.borrow();
        clients.iter().filter(|it| it.proxy.process.state() != State::Dead).cloned().collect()
    }
}

struct Session<'a> {
    world: &'a World,
    books: &'a Books,
    client: &'a Client,
}

type Outcome<T = ()> = Result<T, Setback>;

impl Session<'_> {
    async fn work(&self, is_working: &Cell<bool>) {
        let world = self.world;
        while is_working.get() {
            let from = world.below(ACCOUNTS);
            let to = (from + 1 + world.below(ACCOUNTS - 1)) % ACCOUNTS;
            let outcome = match world.below(20) {
                0..9 => self.transfer(from, to).await,
                9..12 => self.move_token(from, to).await,
                12..15 => self.read_balances().await,
                15 => self.transact(&stocktaking()).await.map(|it| self.books.check_tokens(&it)),
                16..18 => self.deposit(from).await,
                _ => self.read_markers().await,
            };
            match outcome {
                Ok(()) | Err(Setback::Touched | Setback::TimedOut | Setback::TooSlow) => {}
                Err(Setback::OutcomeUnknown) => world.reach("an unknown outcome"),
                Err(Setback::ReplyLost) => world.reach("a commit without its replies"),
                Err(setback) => world.fail(Broken::UnexpectedReply, format_args!("{setback:?}")),
            }
            sleep(world.span(1..=60)).await;
        }
        self.client.has_left.set(true);
    }

    async fn transact(&self, requests: &[Vec<String>]) -> Outcome<Vec<Value>> {
        self.transact_watching(requests, 0, &[]).await
    }

    async fn transact_watching(
        &self,
        requests: &[Vec<String>],
        watcher: u64,
        watched: &[Slot],
    ) -> Outcome<Vec<Value>> {
        let replies = self.client.proxy.transact(requests, watcher, watched).await?;
        let is_fine = |it: &Value| !matches!(it, Value::Error(error) if error != "ERR no such key");
        let detail = format_args!("{requests:?} got {replies:?}");
        self.world.require(replies.iter().all(is_fine), Broken::UnexpectedReply, detail);
        self.client.successes.update(|it| it + 1);
        Ok(replies)
    }

    /// A command on one key, which takes no lock.
    async fn plain(&self, words: &[&str]) -> Outcome<i64> {
        let lane = self.world.pick([Lane::Shared, Lane::Direct]);
        self.client.proxy.forward(lane, 0, words).await.map(|it| number(&it))
    }

    async fn transfer(&self, from: usize, to: usize) -> Outcome {
        let transfer = self.books.begin_transfer(from, to);
        let outcome = match self.world.below(3) {
            0 => self.transfer_blindly(transfer).await,
            1 => self.transfer_by_script(transfer).await,
            _ => {
                let watcher = Sender::WATCHERS.start + transfer.id as u64;
                let outcome = self.transfer_under_watch(transfer, watcher).await;
                self.client.proxy.unwatch(watcher);
                outcome
            }
        };
        self.books.end_transfer(transfer, Fate::of(&outcome));
        outcome.map(drop)
    }

    async fn transfer_blindly(&self, transfer: Transfer) -> Outcome<Vec<Value>> {
        let ([from, to], amount) = (transfer.balances(), transfer.amount);
        let writes = [format!("DECRBY {from} {amount}"), format!("INCRBY {to} {amount}")];
        self.transact(&marked(transfer, writes)).await
    }

    async fn transfer_by_script(&self, transfer: Transfer) -> Outcome<Vec<Value>> {
        let [from, to] = transfer.balances();
        let declared = match self.world.below(3) {
            0 => format!("2 {from} {to}"),
            1 => format!("2 {from} {}", key(self.world.below(ACCOUNTS), "balance")),
            _ => format!("1 {from}"),
        };
        let (markers, amount) = (transfer.markers().join(" "), transfer.amount);
        let mut request = words(&format!("EVAL {declared} {from} {to} {markers} {amount}"));
        request.insert(1, TRANSFER_SCRIPT.to_owned());
        self.transact(&[request]).await
    }

    async fn transfer_under_watch(&self, transfer: Transfer, watcher: u64) -> Outcome<Vec<Value>> {
        let (proxy, keys, mut pairs) = (&self.client.proxy, transfer.balances(), Vec::new());
        // Nothing has been written, whatever became of these.
        let ask = async |words: [&str; 2]| {
            proxy.forward(Lane::Shared, watcher, &words).await.map_err(|_| Setback::TimedOut)
        };
        for (key, change) in keys.iter().zip([-transfer.amount, transfer.amount]) {
            ask(["WATCH", key]).await?;
            pairs.push(format!("{key} {}", number(&ask(["GET", key]).await?) + change));
        }
        let writes = match self.world.one_in(2) {
            true => vec![format!("MSET {}", pairs.join(" "))],
            false => pairs.iter().map(|pair| format!("SET {pair}")).collect(),
        };
        let slots = keys.map(|key| Slot::of(key.as_bytes()));
        self.transact_watching(&marked(transfer, writes), watcher, &slots).await
    }

    /// Since nobody knows where a token is, it mostly tries each account in turn.
    async fn move_token(&self, from: usize, to: usize) -> Outcome {
        let (kind, token) = (self.world.below(3), self.world.below(ACCOUNTS));
        let line = |from| match kind {
            0 => format!("LMOVE {} {} LEFT RIGHT", key(from, "list"), key(to, "list")),
            1 => format!("SMOVE {} {} {token}", key(from, "set"), key(to, "set")),
            _ => format!("RENAME {} {}", key(from, "baton"), key(to, "baton")),
        };
        let sources = if self.world.one_in(2) { from..from + 1 } else { 0..ACCOUNTS };
        self.transact(&Vec::from_iter(sources.map(|it| words(&line(it))))).await.map(drop)
    }

    async fn read_balances(&self) -> Outcome {
        let floors = self.books.floors();
        let balances = if self.world.one_in(2) {
            numbers(&self.transact(&[words(&format!("MGET {}", all("balance")))]).await?[0])
        } else {
            let gets = (0..ACCOUNTS).map(|it| words(&format!("GET {}", key(it, "balance"))));
            self.transact(&Vec::from_iter(gets)).await?.iter().map(number).collect()
        };
        self.books.check_balances(&balances, floors);
        Ok(())
    }

    async fn deposit(&self, account: usize) -> Outcome {
        self.books.begin_deposit(account);
        let outcome = self.plain(&["INCRBY", &key(account, "balance"), &DEPOSIT.to_string()]).await;
        self.books.end_deposit(account, Fate::of(&outcome));
        outcome.map(drop)
    }

    /// Whoever has seen one half of a recent transfer must then see the other.
    async fn read_markers(&self) -> Outcome {
        let recent = self.books.transfers().into_iter().nth_back(self.world.below(4));
        let Some((transfer, fate)) = recent else { return Ok(()) };
        let mut markers = transfer.markers();
        markers.rotate_left(self.world.below(2));
        let first = self.plain(&["GET", &markers[0]]).await?;
        let second = self.plain(&["GET", &markers[1]]).await?;
        self.books.check_markers(transfer, fate, [first, second]);
        Ok(())
    }
}

fn marked(transfer: Transfer, writes: impl IntoIterator<Item = String>) -> Vec<Vec<String>> {
    let marks = transfer.markers().map(|marker| format!("INCR {marker}"));
    writes.into_iter().chain(marks).map(|line| words(&line)).collect()
}
