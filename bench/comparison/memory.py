"""Measures Skerry beside Redis at a memory limit. In bench/, run `python3 -m comparison.memory`."""

import itertools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from . import usage
from .arguments import parser_for, programs_of
from .client import Client
from .deployments import REDIS, Starter, skerry_node
from .exits import exit_status
from .site import Site
from .table import markdown
from .usage import MIB

PIPELINE = 100

ZIPF_KEYS, ZIPF_EXPONENT, ZIPF_LIMIT = 1_000_000, 0.99, 16 * MIB
ZIPF_REQUESTS = 3_000_000
"""The first half warms the cache, and the second is measured."""

CHURN_LIMIT = 256 * MIB
SETTLING_SECONDS = 15
"""Both servers' allocator takes ten seconds to return a free page to the system."""


class Server(Client):
    def __init__(self, label: str, port: int, pid: int) -> None:
        super().__init__(port)
        self.label = label
        self.pid = pid

    def configure(self, name: str, value: str | int) -> None:
        self.ask("CONFIG", "SET", name, value)

    def resident(self) -> int:
        return usage.resident(self.pid)


@contextmanager
def launch(start: Starter, site: Site, policy: str, limit: int) -> Iterator[Server]:
    with site:
        deployment = start(site)
        with Server(deployment.label, deployment.port, site.processes[0].popen.pid) as server:
            server.configure("maxmemory-policy", policy)
            server.configure("maxmemory", limit)
            yield server


def zipf_trace() -> list[bytes]:
    keys = [b"key:%012d" % rank for rank in range(ZIPF_KEYS)]
    weights = itertools.accumulate(rank**-ZIPF_EXPONENT for rank in range(1, ZIPF_KEYS + 1))
    return random.Random(1).choices(keys, cum_weights=list(weights), k=ZIPF_REQUESTS)


def hit_rate(server: Server, trace: Sequence[bytes], value: bytes) -> list[str]:
    """Reads each key of the trace, and writes those that were missing."""
    misses, measured_from = 0, len(trace) // 2
    for start in range(0, len(trace), PIPELINE):
        keys = trace[start : start + PIPELINE]
        found = server.run([(b"GET", key) for key in keys])
        missing = [key for key, reply in zip(keys, found, strict=True) if reply is None]
        server.run([(b"SET", key, value) for key in missing])
        misses += len(missing) if start >= measured_from else 0
    return [f"{1 - misses / (len(trace) - measured_from):.1%}", f"{server.ask('DBSIZE'):,}"]


def churn(server: Server) -> dict[str, int]:
    """Writes one and a half times the limit in each shape. Returns the peak resident bytes."""

    def members(count: int) -> list[bytes]:
        return [b"%020d" % number for number in range(count)]

    shapes: dict[str, tuple[bytes, list[bytes]]] = {
        "100-byte strings": (b"SET", [b"v" * 100]),
        "5,000-byte strings": (b"SET", [b"v" * 5000]),
        "300-byte strings": (b"SET", [b"v" * 300]),
        "Hashes of 20 fields": (b"HSET", members(40)),
        "Sets of 300 members": (b"SADD", members(300)),
        "50,000-byte strings": (b"SET", [b"v" * 50_000]),
    }
    keys = (b"key:%012d" % number for number in itertools.count())
    peaks = {"Empty": server.resident()}
    for name, (command, words) in shapes.items():
        peaks[name] = 0
        for _ in range(CHURN_LIMIT * 3 // 2 // (16 + sum(map(len, words))) // PIPELINE):
            server.run([(command, next(keys), *words) for _ in range(PIPELINE)])
            peaks[name] = max(peaks[name], server.resident())
    return peaks


def lower(server: Server) -> dict[str, int]:
    """Fills the server, and cuts its limit to a quarter. Returns the resident bytes."""
    for start in range(0, CHURN_LIMIT // 300, PIPELINE):
        server.run([(b"SET", b"%016d" % n, b"v" * 300) for n in range(start, start + PIPELINE)])
    full = server.resident()
    server.configure("maxmemory", CHURN_LIMIT // 4)
    time.sleep(SETTLING_SECONDS)
    return {"Full of 300-byte strings": full, "Limit cut to a quarter": server.resident()}


def compare(parts: Sequence[str], new_site: Callable[[], Site]) -> None:
    starters = (skerry_node, REDIS.node)
    if "hits" in parts:
        trace, rows = zipf_trace(), []
        for size, order in itertools.product((100, 1000), ("lru", "lfu", "random")):
            header, row = ["Policy", "Value bytes"], [f"allkeys-{order}", str(size)]
            for start in starters:
                with launch(start, new_site(), row[0], ZIPF_LIMIT * size // 100) as server:
                    header += [f"{server.label} hits", "Keys"]
                    row += hit_rate(server, trace, b"v" * size)
            rows.append(row)
        print(f"### Hit rates\n\n{markdown(header, rows)}\n", flush=True)
    for name, load in (("churn", churn), ("lower", lower)):
        if name in parts:
            columns = {}
            for start in starters:
                with launch(start, new_site(), "allkeys-random", CHURN_LIMIT) as server:
                    columns[server.label] = load(server)
            phases = columns["Skerry"]
            rows = [[at, *(f"{it[at] / MIB:.0f}" for it in columns.values())] for at in phases]
            table = markdown(["Phase", *columns], rows)
            print(f"### Resident MiB at a limit of {CHURN_LIMIT // MIB}\n\n{table}\n", flush=True)


def main() -> None:
    parts = ["hits", "churn", "lower"]
    parser = parser_for("python3 -m comparison.memory", __doc__, ["redis"])
    add = parser.add_argument
    add("--only", choices=parts, help="run one part")
    args = parser.parse_args()
    programs = programs_of(args)
    core = min(os.sched_getaffinity(0))
    compare([args.only] if args.only else parts, lambda: Site(programs, args.port, core))


if __name__ == "__main__":
    sys.exit(exit_status(main))
