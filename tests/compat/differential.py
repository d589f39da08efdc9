"""Sends the same random commands to Skerry and to Redis, and reports where their replies differ.

It is also a command, for hunting differences in two servers that are already running.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from grammar import FAMILIES, Commands
from raw import Command, RawClient, Reply, items, text

# What may differ, and is therefore levelled before two replies are compared.

# The order of a hash's or a set's elements is unspecified.
UNORDERED = {"KEYS", "SMEMBERS", "SINTER", "SUNION", "SDIFF", "HKEYS", "HVALS"}
# So is that of places that are equally far, or not asked to be sorted.
UNORDERED |= {"GEOSEARCH", "GEORADIUS", "GEORADIUS_RO", "GEORADIUSBYMEMBER"}
RANDOM = {"SPOP", "SRANDMEMBER", "HRANDFIELD", "ZRANDMEMBER", "RANDOMKEY"}
# The two servers do not read their clocks at the same instant.
TIMES = {"TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME", "HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME"}
TOLERANCE_SECONDS = 5
# XINFO's fields about time, about Redis's own structures, or newer than 7.4.
STREAM_INTERNALS = (b"idle", b"inactive", b"radix-tree-", b"idmp-", b"pids-", b"iids-")

# These run inside a transaction, where they do not wait.
BLOCKING = {"BLPOP", "BRPOP", "BLMOVE", "BRPOPLPUSH", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP"}

# Small enough for the commands to take collections from one form to the other.
SMALL = "hash-max-listpack-entries 6 set-max-listpack-entries 6 set-max-intset-entries 8 \
zset-max-listpack-entries 6 list-max-listpack-size 4 stream-node-max-entries 4 \
hll-sparse-max-bytes 150"
USUAL = "hash-max-listpack-entries 512 set-max-listpack-entries 128 set-max-intset-entries 512 \
zset-max-listpack-entries 128 list-max-listpack-size -2 stream-node-max-entries 100 \
hll-sparse-max-bytes 3000"

Played = list[tuple[Command, Reply]]
# Some commands that go together, to be played on one server and then on the other.
Turn = Callable[[RawClient], Played]


@dataclass(frozen=True)
class Difference:
    command: Command
    skerry: Reply
    redis: Reply
    # The earlier commands that named one of its arguments as their first.
    history: list[Command]
    turn: list[Command]

    def __str__(self) -> str:
        lines = [f"   {show(command)}" for command in self.history[-8:]]
        lines += [
            show(self.command),
            f"  Skerry: {self.skerry!s:.700}",
            f"  Redis:  {self.redis!s:.700}",
        ]
        if len(self.turn) > 1:
            lines += ["  Among:", *(f"   {show(command)}" for command in self.turn)]
        return "\n".join(lines)


def show(command: Command) -> str:
    return " ".join(repr(arg[:30])[2:-1] or '""' for arg in command)


def name_of(command: Command) -> str:
    return command[0].decode().upper()


def is_repeatable(command: Command) -> bool:
    """Whether it leaves the same data on both servers with no help from `run_alone`."""
    return name_of(command) != "SPOP"


def simply(commands: Commands) -> Turn:
    """One command, or now and then a short transaction."""
    group = [commands.next()]
    if name_of(group[0]) not in BLOCKING and commands.random.random() >= 0.03:
        return partial(run_alone, group=group)
    group += [commands.next() for _ in range(commands.random.randint(0, 3))]
    return partial(run_together, group=list(filter(is_repeatable, group)))


def differences(
    skerry: RawClient,
    redis: RawClient,
    commands: Commands,
    count: int,
    arrange: Callable[[Commands], Turn] = simply,
) -> Iterator[Difference]:
    """Plays `count` turns on both servers.

    After each difference they are emptied, since their data may differ too.
    """
    history: list[Command] = []
    for _ in range(count):
        turn = arrange(commands)
        played = turn(skerry)
        for (command, ours), (_, theirs) in zip(played, turn(redis), strict=False):
            if not agree(command, ours, theirs):
                related = [old for old in history if set(old[1:3]) & set(command[1:3])]
                yield Difference(command, ours, theirs, related, [it for it, _ in played])
                history.clear()
                skerry.ask("FLUSHALL"), redis.ask("FLUSHALL")
                break
            history.append(command)
        del history[:-300]


def run_alone(server: RawClient, group: list[list[bytes]]) -> Played:
    [command] = group
    reply = server.call(command)
    if name_of(command) == "SPOP" and reply[0] != "-":
        # The servers chose differently, so each puts its choice back.
        for member in items(reply) if reply[0] in "*~" else [reply] if reply[1] is not None else []:
            if member[0] == "$":
                server.ask("SADD", command[1], text(member))
    return [(command, reply)]


def run_together(server: RawClient, group: list[list[bytes]]) -> Played:
    server.ask("MULTI")
    queued: Played = [([b"QUEUE", *c], server.call(c)) for c in group]
    result = server.ask("EXEC")
    if not isinstance(result[1], list):
        return [*queued, ([b"EXEC"], result)]
    return queued + list(zip(group, items(result), strict=True))


def agree(command: Command, ours: Reply, theirs: Reply) -> bool:
    name = name_of(command)
    # Skerry takes a start with no end, as Valkey does.
    if name == "BITCOUNT" and len(command) == 3:
        return True
    # Skerry words this error as Valkey does.
    if all(text(reply).startswith(b"ERR Unbalanced 'xread'") for reply in (ours, theirs)):
        return True
    if "-" in (ours[0], theirs[0]):
        return ours == theirs
    if name in TIMES:
        return are_close(
            ours, theirs, TOLERANCE_SECONDS * (1000 if "PT" in name or "PE" in name else 1)
        )
    return levelled(name, command, ours) == levelled(name, command, theirs)


def are_close(ours: Reply, theirs: Reply, tolerance: int) -> bool:
    if ours[0] == theirs[0] == ":":
        a, b = int(text(ours)), int(text(theirs))
        return a == b or (min(a, b) > 0 and abs(a - b) <= tolerance)
    pairs = zip(items(ours), items(theirs), strict=False)
    return shape(ours) == shape(theirs) and all(are_close(a, b, tolerance) for a, b in pairs)


def levelled(name: str, command: Command, reply: Reply) -> object:
    kind, parts = reply[0], items(reply)
    if name in RANDOM:
        return shape(reply)
    if name in UNORDERED and parts:
        return kind, sorted(parts, key=repr)
    if name == "HGETALL":
        return kind, sorted(pairs(parts))
    if name == "ZSCAN":
        # How Redis spells a score here depends on whether the set has ever been given to SORT.
        return parts[0], sorted((m, float(text(score))) for m, score in pairs(items(parts[1])))
    if name in ("HSCAN", "SSCAN"):
        found = items(parts[1])
        return parts[0], sorted(
            found if name == "SSCAN" or b"NOVALUES" in command else pairs(found)
        )
    if name == "XPENDING" and len(command) > 3:
        return kind, [items(entry)[:2] + items(entry)[3:] for entry in parts]
    if name == "XINFO":
        maps = [reply] if command[1] == b"STREAM" else parts
        return [
            (it[0], [p for p in pairs(items(it)) if not text(p[0]).startswith(STREAM_INTERNALS)])
            for it in maps
        ]
    return reply


def pairs(parts: list[Reply]) -> list[tuple[Reply, Reply]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def shape(reply: Reply) -> object:
    return reply[0], reply[1] is None, [shape(part) for part in items(reply)]


def contents(server: RawClient, dbs: Sequence[int] = (0, 1)) -> dict[tuple[int, bytes], object]:
    """All that a server holds, in a form that does not depend on how it holds it."""
    found: dict[tuple[int, bytes], object] = {}
    for db in dbs:
        server.ask(f"SELECT {db}")
        for key in map(text, items(server.ask("KEYS *"))):
            found[db, key] = server.ask("PEXPIRETIME", key), value(server, key)
    server.ask("SELECT 0")
    return found


def value(server: RawClient, key: bytes) -> object:
    def read(name: str, *args: bytes) -> object:
        command = [*name.encode().split(), key, *args]
        return levelled(name.split()[0], command, server.call(command))

    match text(server.ask("TYPE", key)):
        case b"string":
            return read("GET")
        case b"list":
            return read("LRANGE", b"0", b"-1")
        case b"set":
            return read("SMEMBERS")
        case b"zset":
            return read("ZRANGE", b"0", b"-1", b"WITHSCORES")
        case b"hash":
            fields = sorted(map(text, items(server.ask("HKEYS", key))))
            return read("HGETALL"), read("HPEXPIRETIME", b"FIELDS", b"%d" % len(fields), *fields)
        case _:
            groups = [text(items(group)[1]) for group in items(server.ask("XINFO GROUPS", key))]
            pending = [read("XPENDING", group, b"-", b"+", b"1000") for group in groups]
            return read("XRANGE", b"-", b"+"), read("XINFO STREAM"), read("XINFO GROUPS"), pending


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} BOTH SERVERS ARE EMPTIED.")
    parser.add_argument("skerry_port", type=int)
    parser.add_argument("redis_port", type=int)
    parser.add_argument("families", nargs="+", choices=list(FAMILIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000, help="commands for each of four runs")
    args = parser.parse_args()
    shown: set[object] = set()
    for run, (protocol, settings) in enumerate((p, s) for p in (2, 3) for s in (SMALL, USUAL)):
        servers = [RawClient(port, protocol) for port in (args.skerry_port, args.redis_port)]
        for server in servers:
            server.ask("FLUSHALL"), server.ask(f"CONFIG SET {settings}")
        commands = Commands(4 * args.seed + run, args.families)
        for found in differences(servers[0], servers[1], commands, args.count):
            errors = [text(reply)[:25] for reply in (found.skerry, found.redis) if reply[0] == "-"]
            if (kind := (name_of(found.command), *errors)) not in shown:
                shown.add(kind)
                print(f"--- RESP{protocol}\n{found}")
    print(f"{len(shown)} kinds of difference")


if __name__ == "__main__":
    main()
