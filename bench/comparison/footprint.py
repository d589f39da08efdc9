"""Measures what each type costs in memory. In bench/, run `python3 -m comparison.footprint`."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from .arguments import parser_for, programs_of
from .client import encode
from .deployments import REDIS, VALKEY, skerry_node
from .exits import exit_status
from .memory import SETTLING_SECONDS, Server, launch
from .site import Site
from .table import markdown

BATCH = 1000
VALUE = b"v" * 32


def key(number: int) -> bytes:
    return b"key:%012d" % number


def member(number: int) -> bytes:
    return b"member:%09d" % number


@dataclass(frozen=True)
class Shape:
    name: str
    request: Callable[[int], list[bytes]]
    """Adds the item of this number."""
    payload: float
    """The bytes of one item, with its share of the key. A score or an id counts for nothing."""
    target: float = 1


def among(
    count: int, command: bytes, words: Callable[[int], list[bytes]]
) -> Callable[[int], list[bytes]]:
    return lambda n: [command, key(n // count), *words(n)]


def whole(command: bytes, words: Callable[[int], list[bytes]]) -> Callable[[int], list[bytes]]:
    return lambda n: [command, key(0), *words(n)]


COLLECTIONS: list[tuple[str, bytes, Callable[[int], list[bytes]], int]] = [
    ("hash", b"HSET", lambda n: [member(n), VALUE], 48),
    ("list", b"RPUSH", lambda n: [member(n)], 16),
    ("set", b"SADD", lambda n: [member(n)], 16),
    ("sorted set", b"ZADD", lambda n: [b"%d" % (n * 7919 % 1_000_003), member(n)], 16),
    ("stream", b"XADD", lambda n: [b"*", b"field", VALUE], 32),
]
SHAPES = [
    Shape("String", lambda n: [b"SET", key(n), VALUE], 48, 1.3),
    Shape("String with an expiry", lambda n: [b"SET", key(n), VALUE, b"EX", b"9999"], 48, 1.5),
    Shape("String of 600 bytes", lambda n: [b"SET", key(n), b"v" * 600], 616),
    Shape("Counter", lambda n: [b"INCRBY", key(n), b"%d" % (100_000 + n)], 16, 1.2),
    Shape("Hash of two fields", lambda n: [b"HSET", key(n), b"a", VALUE, b"b", VALUE], 82, 1.2),
    *(
        Shape(f"Element of a {name} of {count}", among(count, command, words), size + 16 / count)
        for count in (10, 300)
        for name, command, words, size in COLLECTIONS
    ),
    *(
        Shape(f"Element of one large {name}", whole(command, words), size, target)
        for name, command, words, size in COLLECTIONS
        for target in [1.3 if command == b"ZADD" else 1]
    ),
]


def overhead(server: Server, shape: Shape, batches: list[bytes], settle: float) -> float:
    before = server.resident()
    for batch in batches:
        server.feed(batch, BATCH)
    time.sleep(settle)
    return (server.resident() - before) / (len(batches) * BATCH) - shape.payload


def main() -> None:
    parser = parser_for("python3 -m comparison.footprint", __doc__)
    add = parser.add_argument
    add("--items", type=int, default=3_000_000)
    add("--settle", type=float, default=SETTLING_SECONDS, metavar="SECONDS")
    args = parser.parse_args()
    programs, core = programs_of(args), min(os.sched_getaffinity(0))

    rows, costs = [], {}
    for shape in SHAPES:
        starts = range(0, args.items, BATCH)
        batches = [b"".join(encode(shape.request(at + n)) for n in range(BATCH)) for at in starts]
        for start in (REDIS.node, VALKEY.node, skerry_node):
            with launch(start, Site(programs, args.port, core), "noeviction", 0) as server:
                costs[server.label] = overhead(server, shape, batches, args.settle)
        *peers, own = costs.values()
        ratio = min(peers) / own
        verdict = f"{shape.target:g}x, {'met' if ratio >= shape.target else '**missed**'}"
        rows.append([shape.name, *(f"{it:.1f}" for it in costs.values()), f"{ratio:.2f}x", verdict])
        print(*rows[-1], file=sys.stderr)
    print(markdown(["Resident bytes beyond the payload", *costs, "Ratio", "Target"], rows))


if __name__ == "__main__":
    sys.exit(exit_status(main))
