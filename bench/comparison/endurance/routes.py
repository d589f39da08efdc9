"""How clients reach the cluster, and what they may conclude when a request goes wrong."""

import random
from binascii import crc_hqx
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any

from ..client import Client, Error, Request

SLOTS = 16384
REPLY_SECONDS = 30


class Outcome(Enum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    UNKNOWN = "of unknown outcome"


# What the documentation promises of each error that a disturbance may cause.
ERRORS = {
    "MOVED": Outcome.REFUSED,
    "CLUSTERDOWN": Outcome.REFUSED,
    "LOADING": Outcome.REFUSED,
    "READONLY": Outcome.REFUSED,
    "TRYAGAIN": Outcome.REFUSED,
    "ERR outcome unknown": Outcome.UNKNOWN,
    "ERR the write is committed": Outcome.ACKNOWLEDGED,
}


class Route:
    """One client's connection to a proxy. It never sends a request twice."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.clients: dict[int, Client] = {}
        self.surprises: Counter[str] = Counter()
        """The errors that no disturbance explains."""

    def port_for(self, key: str) -> int:
        return self.port

    def send(self, key: str, requests: Sequence[Request]) -> tuple[Outcome, Any]:
        """The outcome of the last request, and its reply."""
        try:
            client = self.client(self.port_for(key))
        except OSError:
            self.start_over()
            return Outcome.REFUSED, None
        try:
            replies = client.attempt(requests)
        except OSError as error:
            if isinstance(error, TimeoutError):
                self.surprises[f"no reply from port {client.port} in {REPLY_SECONDS} s"] += 1
            self.start_over()
            return Outcome.UNKNOWN, None
        outcomes = [self.judge(error) for error in errors_in(replies)]
        if outcomes:
            self.redirected()
        if isinstance(replies[-1], Error):
            return outcomes[-1], None
        return Outcome.ACKNOWLEDGED, replies[-1]

    def judge(self, error: Error) -> Outcome:
        # The cause is among the replies before it.
        if error.text.startswith("EXECABORT"):
            return Outcome.REFUSED
        for start, outcome in ERRORS.items():
            if error.text.startswith(start):
                return outcome
        self.surprises[error.text] += 1
        return Outcome.UNKNOWN

    def client(self, port: int) -> Client:
        if port not in self.clients:
            self.clients[port] = Client(port, REPLY_SECONDS)
        return self.clients[port]

    def redirected(self) -> None:
        """Hears that a request got an error."""

    def start_over(self) -> None:
        while self.clients:
            self.clients.popitem()[1].close()
        self.redirected()


class Direct(Route):
    """One client's connections to the masters."""

    def __init__(self, nodes: Sequence[int]) -> None:
        super().__init__(nodes[0])
        self.nodes = nodes
        self.ranges: list[Any] = []

    def port_for(self, key: str) -> int:
        if not self.ranges:
            self.port = random.choice(self.nodes)
            [reply] = self.client(self.port).attempt([("CLUSTER", "SLOTS")])
            self.ranges = [] if isinstance(reply, Error) else reply
        tag = key.partition("{")[2].partition("}")[0] or key
        slot = crc_hqx(tag.encode(), 0) % SLOTS
        owners = (master[1] for first, last, master, *_ in self.ranges if first <= slot <= last)
        return next(owners, self.port)

    def redirected(self) -> None:
        self.ranges = []


def errors_in(reply: Any) -> Iterator[Error]:
    if isinstance(reply, Error):
        yield reply
    elif isinstance(reply, list):
        for each in reply:
            yield from errors_in(each)
