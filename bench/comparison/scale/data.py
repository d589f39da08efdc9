"""Many keys, and large collections. Each size gets a fresh node with no files."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from .. import Failure, usage
from ..client import Client, Request
from ..deployments import NO_PERSISTENCE, skerry_node
from ..probe import Probe, seconds_for
from ..site import Site
from ..up import Up
from .feed import Item, feed

HEADER = ["Work", "Items", "Seconds", "ns an item", "Slowest `PING`, ms"]
HEADER += ["Resident MiB", "Bytes an item"]
CAPTION = """\
One run, with every core in use. Keys and members have 16 bytes, and values 32. One connection
writes, and another sends `PING` each millisecond. Memory is read when the step is over."""

PING_PAUSE_SECONDS = 0.001
PATIENCE_SECONDS = 300
SECONDS_AFTER_FLUSH = (1, 3, 10)
SECONDS_AFTER_DELETE = 2
VALUE = "v" * 32
KEY = "collection"

Row = list[str]
Rows = Iterator[Row]

# How to add a member, and the command that counts them.
COLLECTIONS: dict[str, tuple[Item, str]] = {
    # The digits change places, so that the scores come in no order.
    "sorted set": (lambda n: ("ZADD", KEY, f"1{n[:-4:-1]}{n[:-3]}", f"member{n}"), "ZCARD"),
    "hash": (lambda n: ("HSET", KEY, f"member{n}", VALUE), "HLEN"),
    "set": (lambda n: ("SADD", KEY, f"member{n}"), "SCARD"),
    "list": (lambda n: ("RPUSH", KEY, f"member{n}"), "LLEN"),
    "stream": (lambda n: ("XADD", KEY, "*", "field", VALUE), "XLEN"),
}


class Node:
    def __init__(self, site: Site, port: int, pid: int, items: int) -> None:
        self.site, self.pid, self.items = site, pid, items
        self.client, self.other = Client(port), Client(port)
        self.empty = usage.resident(pid)

    @staticmethod
    def standalone(site: Site, items: int) -> "Node":
        return Node(site, skerry_node(site).port, site.processes[0].popen.pid, items)

    def step(self, title: str, work: Callable[[], object], then_wait: float = 0) -> Row:
        """The wait is for what the node goes on doing. It is probed, but not timed."""
        probe = Probe(partial(self.other.ask, "PING"), PING_PAUSE_SECONDS)
        seconds = seconds_for(work)
        time.sleep(then_wait)
        slowest, resident = probe.finish(), usage.resident(self.pid)
        row = [title, f"{self.items:,}", f"{seconds:.3f}", f"{seconds / self.items * 1e9:,.0f}"]
        row += [f"{slowest * 1000:.1f}", f"{resident / usage.MIB:,.0f}"]
        row += [f"{(resident - self.empty) / self.items:.1f}"]
        print(*row, sep="  ", file=sys.stderr)
        return row

    def write(self, what: str, item: Item, counting: Request = ("DBSIZE",)) -> Row:
        row = self.step(f"Writing {what}", partial(feed, self.client, item, self.items))
        if (held := self.client.ask(*counting)) != self.items:
            raise Failure(f"after writing {what}, {held} of {self.items} items are there")
        return row

    def wait_for(self, section: str, field: str, value: object) -> None:
        def is_so() -> bool:
            return self.client.info(section)[field] == str(value)

        self.site.wait_until(f"{field} is {value}", is_so, PATIENCE_SECONDS)

    def save(self) -> None:
        self.client.ask("BGSAVE")
        self.wait_for("persistence", "rdb_bgsave_in_progress", 0)
        if self.client.info("persistence")["rdb_last_bgsave_status"] != "ok":
            raise Failure("`BGSAVE` failed")


def string(digits: str, *expiry: str | int) -> Request:
    return ("SET", f"string{digits}", VALUE, *expiry)


def strings(site: Site, items: int) -> Rows:
    node = Node.standalone(site, items)
    yield node.write("strings", string)
    yield node.step("`BGSAVE` of them", node.save)
    first = SECONDS_AFTER_FLUSH[0]
    yield node.step(f"`FLUSHALL`, and {first} s more", partial(node.client.ask, "FLUSHALL"), first)
    for since, until in pairwise(SECONDS_AFTER_FLUSH):
        title, count, _, _, *rest = node.step(f"Until {until} s after", lambda: None, until - since)
        yield [title, count, "", "", *rest]


def expiry(site: Site, items: int) -> Rows:
    node = Node.standalone(site, items)
    # The deadline is in every request, so a rehearsal has to tell how long they will take.
    rehearsal = seconds_for(partial(feed, node.client, lambda n: string(n, "EX", 9999), items))
    deadline = time.time() + 1.5 * rehearsal + 1
    feed(node.client, lambda n: string(n, "PXAT", int(deadline * 1000)), items)
    if (wait := deadline - time.time()) < 0:
        raise Failure("the keys began to expire before the last was written: try again")
    time.sleep(wait)
    yield node.step("Keys expiring at once", partial(node.wait_for, "stats", "expired_keys", items))


def one_tag(site: Site, items: int) -> Rows:
    [pid] = Up(site, "--shards=1", "--replicas=0", *NO_PERSISTENCE).pids("node-*").values()
    node = Node(site, site.port + 1, pid, items)
    yield node.write("keys under one hash tag", lambda n: ("SET", f"{{tag}}:{n}", VALUE))


def collection(kind: str, site: Site, items: int) -> Rows:
    node, (item, counter) = Node.standalone(site, items), COLLECTIONS[kind]
    yield node.write(f"one {kind}", item, (counter, KEY))
    title = f"Deleting the {kind}, and {SECONDS_AFTER_DELETE} s more"
    yield node.step(title, partial(node.client.ask, "DEL", KEY), SECONDS_AFTER_DELETE)
