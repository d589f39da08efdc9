//! What the clients have done and been told, against which all that they read is judged.
//!
//! Each account has a slot, which also has its list, its set, perhaps the baton, and a marker for
//! each transfer to or from it. A deposit is worth more than all transfers together, so a balance
//! tells how many the account has had.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use skerry_protocol::resp::Value;
use skerry_proxy::across::Setback;

use super::world::{Broken, World};

pub(super) const ACCOUNTS: usize = 6;
pub(super) const DEPOSIT: i64 = 1_000_000;
const OPENING_BALANCE: i64 = DEPOSIT / 2;

pub(super) struct Books {
    world: Rc<World>,
    transfers: RefCell<Vec<(Transfer, Fate)>>,
    deposits: [Deposits; ACCOUNTS],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub(super) id: usize,
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) amount: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Applied,
    Refused,
    Unknown,
}

/// How many an account must have had by now, and how many it may.
#[derive(Default)]
struct Deposits {
    least: Cell<i64>,
    most: Cell<i64>,
}

pub(super) fn key(account: usize, kind: &str) -> String {
    format!("{{{account}}}{kind}")
}

pub(super) fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

/// The key of that kind of every account.
pub(super) fn all(kind: &str) -> String {
    Vec::from_iter((0..ACCOUNTS).map(|account| key(account, kind))).join(" ")
}

/// A key that is missing counts as 0.
pub(super) fn number(value: &Value) -> i64 {
    match value {
        Value::Null => 0,
        Value::Integer(number) => *number,
        _ => value.as_str().and_then(|it| it.parse().ok()).expect("it is a number"),
    }
}

pub(super) fn numbers(array: &Value) -> Vec<i64> {
    array.as_array().expect("it is an array").iter().map(number).collect()
}

pub(super) fn opening() -> Vec<Vec<String>> {
    let open = |it| {
        [
            format!("SET {} {OPENING_BALANCE}", key(it, "balance")),
            format!("RPUSH {} {it}", key(it, "list")),
            format!("SADD {} {it}", key(it, "set")),
        ]
    };
    let lines = (0..ACCOUNTS).flat_map(open).chain([format!("SET {} 1", key(0, "baton"))]);
    lines.map(|line| words(&line)).collect()
}

/// The requests whose replies [`Books::check_tokens`] takes.
pub(super) fn stocktaking() -> Vec<Vec<String>> {
    let lists = (0..ACCOUNTS).map(|it| format!("LRANGE {} 0 -1", key(it, "list")));
    let rest = [format!("SUNION {}", all("set")), format!("EXISTS {}", all("baton"))];
    let sizes = (0..ACCOUNTS).map(|it| format!("SCARD {}", key(it, "set")));
    lists.chain(sizes).chain(rest).map(|line| words(&line)).collect()
}

impl Transfer {
    pub(super) fn balances(&self) -> [String; 2] {
        [self.from, self.to].map(|it| key(it, "balance"))
    }

    pub(super) fn markers(&self) -> [String; 2] {
        [self.from, self.to].map(|it| key(it, &format!("transfer{}", self.id)))
    }
}

impl Fate {
    pub(super) fn of<T>(outcome: &Result<T, Setback>) -> Fate {
        match outcome {
            Ok(_) | Err(Setback::ReplyLost) => Fate::Applied,
            Err(Setback::OutcomeUnknown) => Fate::Unknown,
            Err(_) => Fate::Refused,
        }
    }
}

impl Books {
    pub(super) fn new(world: &Rc<World>) -> Books {
        Books { world: world.clone(), transfers: RefCell::default(), deposits: Default::default() }
    }

    pub(super) fn begin_transfer(&self, from: usize, to: usize) -> Transfer {
        let (mut transfers, amount) =
            (self.transfers.borrow_mut(), 1 + self.world.below(99) as i64);
        let transfer = Transfer { id: transfers.len(), from, to, amount };
        transfers.push((transfer, Fate::Unknown));
        transfer
    }

    pub(super) fn end_transfer(&self, transfer: Transfer, fate: Fate) {
        self.world.note(format_args!("{transfer:?} is {fate:?}"));
        self.transfers.borrow_mut()[transfer.id].1 = fate;
    }

    pub(super) fn transfers(&self) -> Vec<(Transfer, Fate)> {
        self.transfers.borrow().clone()
    }

    pub(super) fn begin_deposit(&self, account: usize) {
        self.deposits[account].most.update(|it| it + 1);
    }

    pub(super) fn end_deposit(&self, account: usize, fate: Fate) {
        let Deposits { least, most } = &self.deposits[account];
        match fate {
            Fate::Applied => least.update(|it| it + 1),
            Fate::Refused => most.update(|it| it - 1),
            Fate::Unknown => {}
        }
    }

    /// How many deposits a read that begins now must find in each account.
    pub(super) fn floors(&self) -> [i64; ACCOUNTS] {
        self.deposits.each_ref().map(|it| it.least.get())
    }

    pub(super) fn check_balances(&self, balances: &[i64], floors: [i64; ACCOUNTS]) {
        let total: i64 = balances.iter().map(|it| it % DEPOSIT).sum();
        let is_kept = total == OPENING_BALANCE * ACCOUNTS as i64;
        self.world.require(is_kept, Broken::Total, format_args!("the balances are {balances:?}"));
        for (account, balance) in balances.iter().enumerate() {
            let (found, due) =
                (balance / DEPOSIT, floors[account]..=self.deposits[account].most.get());
            let detail = format_args!("account {account} has {found} deposits, not {due:?}");
            self.world.require(due.contains(&found), Broken::Word, detail);
        }
    }

    pub(super) fn check_tokens(&self, replies: &[Value]) {
        let (lists, rest) = replies.split_at(ACCOUNTS);
        let [sizes @ .., union, batons] = rest else { panic!("replies are missing") };
        let mut places = [lists.iter().flat_map(numbers).collect(), numbers(union)];
        places.iter_mut().for_each(|tokens| tokens.sort_unstable());
        let counts = [sizes.iter().map(number).sum(), number(batons)];
        let is_kept = places.iter().all(|tokens| tokens.iter().copied().eq(0..ACCOUNTS as i64))
            && counts == [ACCOUNTS as i64, 1];
        let detail = format_args!("lists and sets hold {places:?}, members and batons {counts:?}");
        self.world.require(is_kept, Broken::Total, detail);
    }

    /// For markers that were read one after the other, once the transfer had that `fate`.
    pub(super) fn check_markers(&self, transfer: Transfer, fate: Fate, [first, second]: [i64; 2]) {
        let detail = format_args!("{transfer:?} is {fate:?}, and marked {first} and {second}");
        self.world.require(first <= second, Broken::Total, detail);
        let is_true = match fate {
            Fate::Applied => [first, second] == [1, 1],
            Fate::Refused => second == 0,
            Fate::Unknown => second <= 1,
        };
        self.world.require(is_true, Broken::Word, detail);
    }

    /// With nothing under way. `markers` are the two of each transfer.
    pub(super) fn close(&self, balances: &[i64], markers: &[i64]) {
        self.check_balances(balances, self.floors());
        let mut due = [OPENING_BALANCE; ACCOUNTS];
        for ((transfer, fate), &[first, second]) in
            self.transfers().into_iter().zip(markers.as_chunks().0)
        {
            self.check_markers(transfer, fate, [first.max(second), first.min(second)]);
            due[transfer.from] -= first * transfer.amount;
            due[transfer.to] += first * transfer.amount;
        }
        let adds_up = balances.iter().map(|it| it % DEPOSIT).eq(due);
        let detail = format_args!("the transfers make {due:?}, not {balances:?}");
        self.world.require(adds_up, Broken::Total, detail);
    }
}
