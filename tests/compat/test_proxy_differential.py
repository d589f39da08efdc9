"""Random commands get the same replies from the proxy of three shards as from one Redis.

`SEEDS=100..140` runs other seeds than the usual two.
"""

import os
import subprocess
import time
from contextlib import closing
from hashlib import sha1
from pathlib import Path

import pytest

from differential import SMALL, USUAL, Played, Turn, contents, differences, name_of, run_together
from grammar import FAMILIES, FAR, Commands, is_key, template
from harness import ENV, HOST, PATIENCE_SECONDS, Cluster, running_cluster, shard_of
from raw import RawClient, Reply, items, text
from turns import LIBRARY, variously

SEEDS = range(*map(int, os.environ.get("SEEDS", "0..2").split("..")))
TURNS_PER_RUN = 150
# One for each shard.
TAGS = ["{a}", "{b}", "{c}"]

SCRIPT = "return#KEYS"
DIGEST = sha1(SCRIPT.encode()).hexdigest()
FAN_OUT = f"""\
MSET (string value) (string value)
MSET (any value)
RPUSH list value
<MGET|EXISTS|TOUCH> (any) (any) [(string)]
<DEL|UNLINK> (any)
KEYS <pattern|*string*|?a*>
<DBSIZE|RANDOMKEY>
<DBSIZE|DBSIZE|DBSIZE|FLUSHALL|FLUSHDB> [SYNC|ASYNC]
SCRIPT <LOAD {SCRIPT}|FLUSH|EXISTS ({DIGEST}|value)>
<EVAL {SCRIPT}|EVALSHA {DIGEST}|EVALSHA {DIGEST}> <0|1 any>""".splitlines()
LIBRARIES = "FUNCTION <LIST|FLUSH|DELETE value|LOAD value>"

SORTING = """\
RPUSH list (<1|2|3>) [number]
SADD set (<1|2|3>)
ZADD zset (count <1|2|3>)
<MSET (string number)|HSET hash a number b value>
<DEL any|LTRIM list 1 4>
SORT <list|set|zset> BY <string:*|hash:*->a> [LIMIT index count] [(GET <#|string:*|hash:*->b>)] [DESC] [STORE list]
SORT list [BY nosort] (GET <#|string:*|hash:*->b|list:*>) [STORE <list|string>]
SORT_RO list BY <string:*|hash:*->a> [GET hash:*->b]""".splitlines()  # noqa: E501

# What each family gets besides its own lines: more keys at a time, and what fills them.
WIDER = {
    "string": ["LCS string string"],
    "key": [
        *["MSET (string value)", "RPUSH list (number)", "HSET hash (member value)"],
        *["SADD set (number)", "ZADD zset (count number)", "XADD stream rising member value"],
        "HEXPIREAT hash at FIELDS 1 member",
        "XGROUP CREATE stream group 0",
        "XREADGROUP GROUP group consumer STREAMS stream fresh",
        *["<RENAME|RENAMENX> any any", "COPY any any [REPLACE]", "<DEL|UNLINK> any any"],
    ],
    "list": [
        "RPUSH list (value) (value)",
        "LMOVE list list <LEFT|RIGHT> <LEFT|RIGHT>",
        "<LMPOP|BLMPOP timeout> 3 list list list <LEFT|RIGHT> [COUNT count]",
        "<DEL list|PEXPIREAT list atmillis>",
    ],
    "set": ["SMOVE set set <member|number>", "<DEL set|PEXPIREAT set atmillis>"],
    "zset": [
        "<ZMPOP|BZMPOP timeout> 3 zset zset zset <MIN|MAX> [COUNT count]",
        "<ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE> zset 3 zset zset <zset|set>",
        "<DEL zset|PEXPIREAT zset atmillis>",
    ],
    "geo": ["GEOADD geo (lon lat member)", "GEORADIUS geo lon lat radius unit STORE geo"],
    "stream": [
        "XGROUP CREATE stream group 0 MKSTREAM",
        "XREAD [COUNT count] [BLOCK 1] STREAMS stream stream stream <0|$|+> <id|$> <recent|+>",
        "XREADGROUP GROUP group consumer [COUNT count] [BLOCK 1] [NOACK] STREAMS "
        "<stream stream <fresh|0> fresh|stream stream stream fresh <fresh|id> fresh>",
    ],
}

MULTI_KEY = """
    MGET MSET MSETNX LCS DEL UNLINK EXISTS TOUCH RENAME RENAMENX COPY SORT BITOP PFCOUNT PFMERGE
    LMOVE RPOPLPUSH LMPOP BLPOP BRPOP BLMOVE BRPOPLPUSH BLMPOP SMOVE SINTER SUNION SDIFF SINTERCARD
    SINTERSTORE SUNIONSTORE SDIFFSTORE ZRANGESTORE ZMPOP BZPOPMIN BZPOPMAX BZMPOP ZUNION ZINTER
    ZUNIONSTORE ZINTERSTORE ZDIFFSTORE ZINTERCARD GEOSEARCHSTORE GEORADIUS GEORADIUSBYMEMBER XREAD
    XREADGROUP ZDIFF WATCH EVAL EVAL_RO EVALSHA FCALL
"""


class ShardedCommands(Commands):
    """Leaves out what needs a second database, and waits only briefly."""

    def __init__(self, seed: int, lines: list[str], prefixes: list[str]) -> None:
        super().__init__(seed, [], prefixes)
        self.templates = [template(line) for line in lines]

    def next(self) -> list[bytes]:
        command = super().next()
        name = name_of(command)
        return self.next() if name == "MOVE" or (name == "COPY" and b"DB" in command) else command

    def word(self, name: str) -> bytes:
        return b"0.001" if name == "timeout" else super().word(name)


def runs(seed: int) -> dict[str, ShardedCommands]:
    lines = {name: own + 2 * WIDER.get(name, []) for name, own in FAMILIES.items()}
    lines |= {"sorting": SORTING, "fan-out": FAN_OUT}
    everything = [line for each in lines.values() for line in each]
    lines |= {"everything": everything, "tagged": everything}
    # This comes last, since it removes the library that the others call.
    lines["fan-out"] = [*lines.pop("fan-out"), LIBRARIES]
    return {
        name: ShardedCommands(
            100 * seed + number, each, TAGS if name == "tagged" else [scattering(seed, name)]
        )
        for number, (name, each) in enumerate(lines.items())
    }


def scattering(seed: int, family: str) -> str:
    """A prefix that is no hash tag, and puts two of a family's keys on one shard and one apart."""

    def shards(prefix: str) -> set[int]:
        return {shard_of(f"{prefix}{family}:{number}".encode()) for number in (1, 2, 3)}

    return next(it for at in range(100) if len(shards(it := f"{seed}.{at}/")) == 2)


def as_copied(reply: Reply) -> Reply:
    """Leaves out what depends on whether a value has been copied between shards."""
    # A copy is packed afresh, and only a large sorted set stores a new zero with its sign.
    if text(reply) == b"-0":
        return reply[0], b"0"
    # A count of a HyperLogLog's copy is not cached in the original.
    if text(reply).startswith(b"HYLL"):
        return reply[0], text(reply)[:8] + text(reply)[16:]
    return (reply[0], list(map(as_copied, items(reply)))) if items(reply) else reply


def roughly(data: object) -> object:
    """Also rounds each deadline that a server has worked out from its own clock."""
    match data:
        case ("$" | "," as kind, bytes(string)):
            return as_copied((kind, string))
        case (":", bytes(digits)) if (now := time.time() * 1000) < int(digits) < FAR * 1000:
            return round((int(digits) - now) / 10_000_000)
        case list() | tuple():
            return [roughly(part) for part in data]
        case dict():
            return {key: roughly(value) for key, value in data.items()}
    return data


@pytest.mark.parametrize("seed", SEEDS)
def test_replies_and_data_agree_across_shards(
    seed: int, cluster: Cluster, real_redis: int, pytestconfig: pytest.Config
) -> None:
    protocol, settings = 2 + seed % 2, (SMALL, USUAL, USUAL, SMALL)[seed % 4]
    spanned: set[str] = set()

    def noting_spans(commands: Commands) -> Turn:
        turn = variously(commands)

        def play(server: RawClient) -> Played:
            played = turn(server)
            for command, reply in played:
                if reply[0] != "-" and len({shard_of(it) for it in command if is_key(it)}) > 1:
                    spanned.add(name_of(command))
            return [(command, as_copied(reply)) for command, reply in played]

        return play

    with (
        closing(RawClient(cluster.proxy, protocol)) as proxy,
        closing(RawClient(real_redis, protocol)) as redis,
    ):
        for server in (proxy, redis):
            assert server.ask(f"CONFIG SET {settings}") == ("+", b"OK")
            assert server.ask("FUNCTION LOAD", LIBRARY) == ("$", b"turns")
        # So that it notices a timeout soon.
        redis.ask("CONFIG SET hz 500")
        for name, commands in runs(seed).items():
            proxy.ask("FLUSHALL"), redis.ask("FLUSHALL")
            found = next(differences(proxy, redis, commands, TURNS_PER_RUN, noting_spans), None)
            assert found is None, f"{name}:\n{found}"
            assert roughly(contents(proxy, [0])) == roughly(contents(redis, [0])), name
            check = [pytestconfig.getoption("skerry"), "check", "--data"]
            check.append(f"--cluster={HOST}:{cluster.proxy}")
            subprocess.run(check, env=ENV, check=True, timeout=PATIENCE_SECONDS)

    # Another seed may miss a command by chance.
    if "SEEDS" not in os.environ:
        assert set(MULTI_KEY.split()) - spanned == set()


def test_an_empty_result_deletes_what_a_pop_has_left(cluster: Cluster) -> None:
    with closing(RawClient(cluster.proxy)) as proxy:
        proxy.ask("ZADD a 1 x 2 y")
        run_together(proxy, [b"ZMPOP 2 a b MIN".split(), b"ZUNIONSTORE a 1 b".split()])
        assert proxy.ask("EXISTS a") == (":", b"0")


def test_a_replaced_function_reaches_other_shards_at_once(cluster: Cluster) -> None:
    code = b"""#!lua name=app
        redis.register_function('f', function(keys) return redis.call('GET', %b) end)"""
    with closing(RawClient(cluster.proxy)) as proxy:
        proxy.ask("MSET a 1 b 2")
        for key, value in [(b"keys[1]", b"1"), (b"'b'", b"2")] * 3:
            assert proxy.ask("FUNCTION LOAD REPLACE", code % key) == ("$", b"app")
            assert proxy.ask("FCALL f 1 a") == ("$", value)


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_agree_with_nothing_left_out_before_an_unsharded_group(
    protocol: int, real_redis: int, pytestconfig: pytest.Config, tmp_path: Path
) -> None:
    with (
        running_cluster(pytestconfig.getoption("skerry"), tmp_path, "--unsharded") as cluster,
        closing(RawClient(cluster.proxy, protocol)) as proxy,
        closing(RawClient(real_redis, protocol)) as redis,
    ):
        commands = Commands(protocol, list(FAMILIES))
        commands.templates += [template(line) for line in [*FAN_OUT, LIBRARIES, "SELECT db"]]
        found = next(differences(proxy, redis, commands, 3200), None)
        assert found is None, found
