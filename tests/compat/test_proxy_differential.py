"""Random commands get the same replies from the proxy of three shards as from one Redis."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from hashlib import sha1
from pathlib import Path

import pytest
from redis.crc import key_slot

from differential import SMALL, differences, name_of
from grammar import FAMILIES, Commands, template
from harness import Cluster, running_cluster
from raw import Command, RawClient, items, text

# Whether every command and transaction may have keys on any shards.
ATOMIC_ACROSS_SHARDS = True

COMMANDS_PER_FAMILY = 800
# One for each shard.
TAGS = ["{a}", "{b}", "{c}"]

SPLIT = {"MGET", "MSET", "DEL", "UNLINK", "EXISTS", "TOUCH"}
WHOLE_KEYSPACE = {"KEYS", "DBSIZE", "RANDOMKEY", "FLUSHALL", "FLUSHDB", "SCRIPT", "FUNCTION"}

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
<EVAL {SCRIPT}|EVALSHA {DIGEST}|EVALSHA {DIGEST}> <0|1 any>
FUNCTION <LIST|FLUSH|DELETE value|LOAD value>"""


def is_served(redis: RawClient, group: Sequence[Command], is_transaction: bool) -> bool:
    """Leaves out what a sharded cluster refuses, and one Redis does not."""
    names = {name_of(command) for command in group}
    # It has one database.
    if "MOVE" in names or any(name_of(it) == "COPY" and b"DB" in it for it in group):
        return False
    if ATOMIC_ACROSS_SHARDS or (not is_transaction and names <= SPLIT | WHOLE_KEYSPACE):
        return True
    keys = [text(key) for it in group for key in items(redis.ask("COMMAND GETKEYS", *it))]
    # These add the patterns of SORT, and the keys of commands that are malformed.
    keys += [word for command in group for word in command if word.startswith(b"{")]
    return len(set(map(key_slot, keys))) <= 1 and not names & WHOLE_KEYSPACE


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_agree_across_shards(protocol: int, cluster: Cluster, real_redis: int) -> None:
    with (
        closing(RawClient(cluster.proxy, protocol)) as proxy,
        closing(RawClient(real_redis, protocol)) as redis,
    ):
        for server in (proxy, redis):
            assert server.ask(f"CONFIG SET {SMALL}") == ("+", b"OK")
        fan_out = Commands(protocol, [], TAGS)
        fan_out.templates = [template(line) for line in FAN_OUT.splitlines()]
        runs = {"fan-out": fan_out}
        for number, families in enumerate([[family] for family in FAMILIES] + [list(FAMILIES)]):
            runs[" ".join(families)] = Commands(100 * protocol + number, families, TAGS)

        served = partial(is_served, redis)
        for name, commands in runs.items():
            found = next(differences(proxy, redis, commands, COMMANDS_PER_FAMILY, served), None)
            assert found is None, f"{name}:\n{found}"

    for port in cluster.masters:
        with closing(RawClient(port)) as master:
            assert int(text(master.ask("DBSIZE"))) > 5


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
        commands.templates += [template(line) for line in [*FAN_OUT.splitlines(), "SELECT db"]]
        found = next(differences(proxy, redis, commands, 4 * COMMANDS_PER_FAMILY), None)
        assert found is None, found
