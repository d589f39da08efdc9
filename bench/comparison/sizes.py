"""Sizes and commands that no preset of `skerry bench` has, as its arguments by name."""

from collections.abc import Iterator, Sequence

ELEMENTS = 200_000
"""In all the collections of one workload."""
STRING_BYTES = 64 << 20
"""In all the strings of one workload."""

SET = "SET {key} {value}"
HSET = "HSET {key} {member} {value}"
RPUSH = "RPUSH {key} {member}"
SADD = "SADD {key} {member}"
ZADD = "ZADD {key} {number} {member}"
XADD = "XADD {key} * field {member}"

Load = tuple[str, ...]


def custom(commands: Sequence[str], preload: Sequence[str], *flags: str) -> Load:
    templates = [f"--command={it}" for it in commands] + [f"--preload={it}" for it in preload]
    return (*templates, *flags)


def of(members: int) -> Load:
    return (f"--keys={ELEMENTS // members}", f"--members={members}")


def loads() -> Iterator[tuple[str, Load]]:
    for kib in (4, 64):
        size = (f"--keys={STRING_BYTES // (kib << 10)}", f"--value-size={kib << 10}")
        for preset in ("get", "set"):
            yield f"{preset}-{kib}KiB", (preset, *size)
    for members in (100, 1000):
        for kind in ("hash", "set", "zset"):
            yield f"{kind}-of-{members}", (f"{kind}-small", *of(members))
        # The presets for these two would change their lengths.
        middle = [f"LINDEX {{key}} {members // 2}", f"LSET {{key}} {members // 2} {{value}}"]
        yield f"list-of-{members}", custom(middle, [RPUSH], *of(members))
        ends = [f"XADD {{key}} MAXLEN {members} * field {{value}}", "XREVRANGE {key} + - COUNT 3"]
        yield f"stream-of-{members}", custom(ends, [XADD], *of(members))

    for command, preload in (
        ("HGETALL {key}", HSET),
        ("SMEMBERS {key}", SADD),
        ("LRANGE {key} 0 99", RPUSH),
        ("ZRANGE {key} 0 99 WITHSCORES", ZADD),
        ("XRANGE {key} - + COUNT 100", XADD),
        ("SINTER {key} {key}", SADD),
        ("ZUNIONSTORE {key}:union 2 {key} {key}", ZADD),
    ):
        yield f"{command.split()[0].lower()}-100", custom([command], [preload], *of(100))
    # Cursors mean different things to each server, so all are asked for the first page.
    yield "scan-100", custom(["SCAN 0 COUNT 100"], [SET], f"--keys={ELEMENTS}")
    transfer = ["DECRBY {key} 5", "INCRBY {key} 5"]
    yield "multi-of-2", custom(transfer, ["SET {key} {number}"], f"--keys={ELEMENTS}", "--multi")
    yield "publish-unheard", custom(["PUBLISH {key} {value}"], [], f"--keys={ELEMENTS}")


# Each has keys of its own, since all run against one server.
LOADS = {name: (*load, f"--prefix={index}:") for index, (name, load) in enumerate(loads())}
