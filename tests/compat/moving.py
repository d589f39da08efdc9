"""Servers of each make, and varied data to move between them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from differential import BLOCKING, contents, name_of, run_together
from grammar import FAMILIES, FAR, Commands
from harness import HOST, redis_program, running_server, wait_until
from raw import RawClient, Reply, items, text

PEERS = ["redis", "valkey"]
LIBRARY = b"#!lua name=library\nredis.register_function('count', function(keys) \
return redis.call('incr', keys[1]) end)"

# What the random commands leave out: those that depend on the clock or on chance, and which a
# server therefore logs as something else, and those on whole databases.
UNREPEATABLE = f"""
    SELECT 1; SET doomed v; FLUSHDB; SET swapped v; SELECT 2; SET other v; SWAPDB 1 2; SELECT 0
    SET brief v PX 1; SET past v; EXPIRE past -1; SET past v; GETEX past PXAT 1; SET past v EXAT 1
    SETEX lasting 100000 v; GETEX lasting PX 200000000; SET lasting w GET KEEPTTL
    XADD timed * f v; XADD timed MAXLEN ~ 1 * f v; XADD timed MINID ~ 1 LIMIT 10 * f v
    XTRIM timed MAXLEN ~ 0; XADD timed * f v; XADD timed * f v; XGROUP CREATE timed readers 0
    XREADGROUP GROUP readers first COUNT 1 STREAMS timed >
    XREADGROUP GROUP readers second NOACK STREAMS timed >
    XAUTOCLAIM timed readers third 0 0; XGROUP DELCONSUMER timed readers first
    SADD drawn a b c d e f g h; SPOP drawn; SPOP drawn 2; SADD gone a; SPOP gone 5
    HSET fading a 1 b 2 c 3 d 4 e 5; HEXPIRE fading 0 FIELDS 1 a; HPEXPIRE fading 1 FIELDS 1 b
    HEXPIREAT fading {FAR} FIELDS 2 c d; HINCRBYFLOAT fading c 0.1; HINCRBY fading d 1
    HGETEX fading PXAT 1 FIELDS 1 e; HSETEX fading PXAT 1 FIELDS 1 f 6
    FCALL count 1 counted; PUBLISH channel message; SCRIPT FLUSH
"""


@dataclass(frozen=True)
class Server:
    port: int
    client: RawClient

    def ok(self, words: str, *more: bytes) -> Reply:
        reply = self.client.ask(words, *more)
        assert reply[0] != "-", (words, reply)
        return reply

    def info(self) -> dict[str, str]:
        lines = text(self.client.ask("INFO everything")).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def data(self) -> dict[object, object]:
        libraries = [items(each)[-1] for each in items(self.ok("FUNCTION LIST WITHCODE"))]
        found = {key: levelled(value) for key, value in contents(self.client).items()}
        return dict([*found.items(), ("libraries", libraries)])

    def follow(self, master: "Server") -> None:
        self.ok(f"REPLICAOF {HOST} {master.port}")
        self.catch_up(master)

    def catch_up(self, master: "Server") -> None:
        def has_caught_up() -> bool:
            ours, theirs = self.info(), master.info()
            same = all(
                ours[name] == theirs[name] for name in ("master_replid", "master_repl_offset")
            )
            return same and ours["master_link_status"] == "up"

        wait_until("the replica catches up", has_caught_up)

    def fill(self, seed: int, count: int = 2000) -> None:
        """Writes every type in every form, hashes with deadlines among them."""
        self.ok("FUNCTION LOAD REPLACE", LIBRARY)
        self.ok("DEL timed fading")
        for line in UNREPEATABLE.strip().splitlines():
            for words in line.split(";"):
                self.ok(words)
        numbers = [b"%d" % number for number in range(seed, seed + 1200)]
        for words in ("RPUSH long", "SADD many", "HSET wide", "ZADD ranked"):
            self.ok(words, *numbers)
        self.ok("SET compressible", b"again and " * 500)
        self.ok("RESTORE restored 100000000", text(self.ok("DUMP fading")), b"REPLACE")

        commands = Commands(seed, list(FAMILIES))
        for _ in range(count):
            command = commands.next()
            if name_of(command) in BLOCKING or commands.random.random() < 0.03:
                run_together(self.client, [command, commands.next()])
            else:
                self.client.call(command)
        wait_until("a key expires", lambda: self.ok("EXISTS brief") == (":", b"0"))
        wait_until("a field expires", lambda: self.ok("HLEN fading") == (":", b"2"))

    def drop_field_deadlines(self) -> None:
        for db in (1, 0):
            self.ok(f"SELECT {db}")
            for key in map(text, items(self.ok("KEYS *"))):
                if fields := [text(field) for field in items(self.client.ask("HKEYS", key))]:
                    self.ok("HPERSIST", key, b"FIELDS", b"%d" % len(fields), *fields)


@dataclass(frozen=True)
class Starter:
    skerry: Path
    folder: Path

    def command(self, make: str) -> list[str]:
        if make == "skerry":
            return [str(self.skerry), "node"]
        return [redis_program(f"{make}-server"), "--repl-diskless-sync-delay", "0"]

    @contextmanager
    def __call__(self, make: str, settings: str = "", folder: str = "data") -> Iterator[Server]:
        """Runs a server on a folder, which another may have left. It ends by being killed."""
        command = self.command(make) + settings.split()
        with running_server(command, self.folder / folder) as port:
            wait_until("the data is loaded", lambda: is_loaded(port))
            with closing(RawClient(port)) as client:
                yield Server(port, client)


def levelled(value: object) -> object:
    """Leaves out of XINFO what differs between Redis, Valkey, and their own replicas."""
    if not isinstance(value, list | tuple):
        return value
    names = [(("$", name),) for name in (b"lag", b"entries-read", b"consumers")]
    kept = (it for it in value if not (isinstance(it, tuple) and it[:1] in names))
    return [levelled(it) for it in kept]


def is_loaded(port: int) -> bool:
    with closing(RawClient(port)) as client:
        return client.ask("DBSIZE")[0] == ":"
