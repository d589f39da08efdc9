"""What DUMP gives on Skerry, RESTORE takes on Redis, and the other way round."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from raw import RawClient, text

OK = ("+", b"OK")
FAR_OFF = 4_000_000_000_000

# Commands that make a value at `k`, one that adds to it, and commands that read it. `$` stands for
# a word and `#` for a number, which differ for each addition.
SAMPLES = {
    "string": ("SET k 12", "APPEND k $", "GET k"),
    "list": ("RPUSH k -70000", "RPUSH k $ #", "LRANGE k 0 -1"),
    "set": ("SADD k a", "SADD k $ #", "SORT k ALPHA"),
    "integer set": ("SADD k -70000", "SADD k #", "SORT k"),
    "sorted set": ("ZADD k -inf a 0.1 b", "ZADD k # $", "ZRANGE k 0 -1 WITHSCORES"),
    "hash": ("HSET k a 1", "HSET k $ #", "HLEN k; HMGET k a word1 word3"),
    "expiring hash": (
        f"HSET k a 1 b 2; HPEXPIREAT k {FAR_OFF} FIELDS 1 a",
        "HSET k $ #",
        "HLEN k; HMGET k a b word3; HPEXPIRETIME k FIELDS 2 a b",
    ),
    "stream": (
        "XADD k 0-1 f v; XADD k 0-2 g 1 h 2; XGROUP CREATE k g 0; "
        "XREADGROUP GROUP g c STREAMS k >; XDEL k 0-1",
        "XADD k #-1 f $",
        "XRANGE k - +; XINFO GROUPS k; XPENDING k g",
    ),
    "hyperloglog": ("PFADD k a", "PFADD k $ #", "PFCOUNT k"),
}


@pytest.fixture
def servers(node: int, real_redis: int) -> Iterator[list[RawClient]]:
    with closing(RawClient(node)) as ours, closing(RawClient(real_redis)) as theirs:
        yield [ours, theirs]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_value_travels_both_ways_small_and_large(servers: list[RawClient], kind: str) -> None:
    making, adding, reading = SAMPLES[kind]
    for source, target in (servers, servers[::-1]):
        for size in (3, 1500):
            additions = [adding.replace("$", "word#").replace("#", str(n + 1)) for n in range(size)]
            for command in ["DEL k", *making.split("; "), *additions]:
                assert source.ask(command)[0] != "-", command

            assert target.ask("RESTORE k 0", text(source.ask("DUMP k")), b"REPLACE") == OK
            for command in reading.split("; "):
                expected = source.ask(command)
                assert expected[0] != "-", command
                assert target.ask(command) == expected, command
