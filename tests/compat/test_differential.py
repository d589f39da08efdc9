"""Random commands get the same replies from Skerry as from Redis, and replicate faithfully."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from differential import SMALL, USUAL, contents, differences
from grammar import FAMILIES, Commands
from harness import HOST, running_server, wait_until
from raw import RawClient, text

COMMANDS_PER_FAMILY = 1500


def has_caught_up(replica: RawClient, master: RawClient) -> bool:
    def offset(server: RawClient) -> list[bytes]:
        lines = text(server.ask("INFO replication")).split()
        return [
            line for line in lines if line.startswith((b"master_repl_offset:", b"master_replid:"))
        ]

    return offset(replica) == offset(master)


@pytest.mark.parametrize("settings", [SMALL, USUAL], ids=["small", "usual"])
@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_and_replicas_agree(
    protocol: int,
    settings: str,
    node: int,
    real_redis: int,
    pytestconfig: pytest.Config,
    tmp_path: Path,
) -> None:
    with ExitStack() as stack:

        def connect(port: int) -> RawClient:
            client = stack.enter_context(closing(RawClient(port, protocol)))
            assert client.ask(f"CONFIG SET {settings}") == ("+", b"OK")
            return client

        def new_node(name: str) -> RawClient:
            command = [str(pytestconfig.getoption("skerry")), "node"]
            return connect(stack.enter_context(running_server(command, tmp_path / name)))

        def follow(replica: RawClient) -> None:
            replica.ask(f"REPLICAOF {HOST} {node}")
            wait_until("the replica catches up", lambda: has_caught_up(replica, skerry))

        skerry, redis = connect(node), connect(real_redis)
        from_log, from_snapshot = new_node("log"), new_node("snapshot")
        follow(from_log)

        # Each family by itself builds larger values, and all together cross more types.
        runs = [[family] for family in FAMILIES] + [list(FAMILIES)] * 3
        for number, families in enumerate(runs):
            seed = 100 * protocol + 50 * (settings == SMALL) + number
            found = next(
                differences(skerry, redis, Commands(seed, families), COMMANDS_PER_FAMILY), None
            )
            assert found is None, f"seed {seed}:\n{found}"
            wait_until("the replica catches up", lambda: has_caught_up(from_log, skerry))
            assert contents(from_log) == contents(skerry), f"seed {seed}"

        expected = contents(skerry)
        assert len(expected) > 10
        assert b"sync_full:1\r\n" in text(skerry.ask("INFO stats"))
        for replica in (from_snapshot, redis):
            follow(replica)
            assert contents(replica) == expected


def test_a_planted_difference_is_found(node: int, real_redis: int) -> None:
    with closing(RawClient(node)) as skerry, closing(RawClient(real_redis)) as redis:
        redis.ask("MSET string:1 planted string:2 planted string:3 planted")
        assert any(differences(skerry, redis, Commands(0, ["string"]), 100))
