"""Clients that know the outcome of each of their writes, and check every one.

Each write adds a new number to a page, which is one key. No write covers up another, so a loss
shows whenever the page is read. A page is read for the last time just before it is deleted, which
bounds the keys. Names are not used again, since a write of unknown outcome may land late.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any

from .. import Failure
from ..client import Request
from .routes import Outcome, Route
from .worker import Worker

PAGE_WRITES = 20
LASTING_PAGES = 50
"""The first pages stay to the end, and so go through every disturbance."""
MOST_PAGES = 200
AUDIT_SHARE = 0.1
DAY_SECONDS = 86_400

ACCOUNTS = [f"account:{number}" for number in range(32)]
OPENING_BALANCE = 1000


@dataclass(frozen=True)
class Kind:
    name: str
    write: Callable[[str, int], Sequence[Request]]
    read: Callable[[str], Request]
    numbers: Callable[[Any], Sequence[bytes]] = list


def transaction(*requests: Request) -> Sequence[Request]:
    return [("MULTI",), *requests, ("EXEC",)]


def transfer(key: str, number: int) -> Sequence[Request]:
    """The entry shows a transfer that is lost whole, which the total cannot."""
    random = Random(f"{key} {number}")
    (payer, payee), amount = random.sample(ACCOUNTS, 2), random.randint(1, 100)
    return transaction(("DECRBY", payer, amount), ("INCRBY", payee, amount), ("RPUSH", key, number))


def whole_list(key: str) -> Request:
    return ("LRANGE", key, 0, -1)


def words(text: bytes | None) -> Sequence[bytes]:
    return (text or b"").split()


PUSH = "return redis.call('RPUSH', KEYS[1], ARGV[1])"
ONE_SLOT_KINDS = (
    Kind("string", lambda key, n: [("APPEND", key, f"{n} ")], lambda key: ("GET", key), words),
    Kind(
        "expiring",
        lambda key, n: transaction(("APPEND", key, f"{n} "), ("EXPIRE", key, 30 * DAY_SECONDS)),
        lambda key: ("GET", key),
        words,
    ),
    Kind("hash", lambda key, n: [("HSET", key, n, n)], lambda key: ("HVALS", key)),
    Kind("list", lambda key, n: [("RPUSH", key, n)], whole_list),
    Kind("set", lambda key, n: [("SADD", key, n)], lambda key: ("SMEMBERS", key)),
    Kind("zset", lambda key, n: [("ZADD", key, n, n)], lambda key: ("ZRANGE", key, 0, -1)),
    Kind(
        "stream",
        lambda key, n: [("XADD", key, "*", "number", n)],
        lambda key: ("XRANGE", key, "-", "+"),
        lambda entries: [fields[1] for _, fields in entries],
    ),
    Kind("script", lambda key, n: [("EVAL", PUSH, 1, key, n)], whole_list),
)
TRANSFERS = (Kind("transfer", transfer, whole_list),)


@dataclass
class Page:
    key: str
    kind: Kind
    certain: set[int] = field(default_factory=set)
    """The writes that were acknowledged, or that a read has shown."""
    possible: set[int] = field(default_factory=set)

    def check(self, reply: Any) -> None:
        found = [int(number) for number in self.kind.numbers(reply)]
        faults = {
            "has lost the writes": self.certain.difference(found),
            "holds writes that were refused or never sent:": {*found}
            - self.certain
            - self.possible,
            "holds more than once the writes": {it for it in found if found.count(it) > 1},
        }
        for fault, numbers in faults.items():
            if numbers:
                raise Failure(f"{self.key} {fault} {sorted(numbers)}. It holds {found}")
        self.certain.update(found)


class Ledger(Worker):
    def __init__(self, name: str, route: Route, seed: int, kinds: Sequence[Kind]) -> None:
        super().__init__(name, route, seed)
        self.numbers = count()
        self.open = [self.new_page(kind) for kind in kinds]
        self.full: list[Page] = []

    def new_page(self, kind: Kind) -> Page:
        return Page(f"{self.name.replace(' ', '-')}:{kind.name}:{next(self.numbers)}", kind)

    def step(self) -> bool:
        index, number = self.random.randrange(len(self.open)), next(self.numbers)
        page = self.open[index]
        outcome, _ = self.route.send(page.key, page.kind.write(page.key, number))
        self.done[f"ledger writes {outcome.value}"] += 1
        if outcome is Outcome.ACKNOWLEDGED:
            page.certain.add(number)
        elif outcome is Outcome.UNKNOWN:
            page.possible.add(number)

        if len(page.certain) >= PAGE_WRITES:
            self.full.append(page)
            self.open[index] = self.new_page(page.kind)
        if len(self.full) > MOST_PAGES:
            self.retire(self.full.pop(self.random.randrange(LASTING_PAGES, len(self.full))))
        if self.random.random() < AUDIT_SHARE:
            # An open page is the likeliest to show a stale read.
            self.audit(self.random.choice(self.random.choice([self.open, self.full or self.open])))
        return outcome is Outcome.ACKNOWLEDGED

    def audit(self, page: Page) -> None:
        page.check(self.insist(page.key, page.kind.read(page.key)))

    def retire(self, page: Page) -> None:
        self.audit(page)
        self.done["ledger writes read back"] += len(page.certain - page.possible)
        self.done["ledger writes of unknown outcome that had run"] += len(
            page.certain & page.possible
        )
        self.insist(page.key, ("DEL", page.key))

    def finish(self) -> None:
        for page in self.open + self.full:
            self.retire(page)


class Auditor(Worker):
    """Reads all the accounts at once, while others transfer between them."""

    PAUSE_SECONDS = 0.05

    def open_accounts(self) -> None:
        for account in ACCOUNTS:
            self.insist(account, ("SET", account, OPENING_BALANCE))

    def step(self) -> bool:
        balances = self.insist(ACCOUNTS[0], ("MGET", *ACCOUNTS))
        expected = OPENING_BALANCE * len(ACCOUNTS)
        if None in balances or sum(map(int, balances)) != expected:
            raise Failure(f"the accounts do not add up to {expected}: {balances}")
        self.done["totals of the accounts checked"] += 1
        return True

    def finish(self) -> None:
        self.step()
