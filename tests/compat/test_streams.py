"""Streams pass between Skerry and Redis, in a snapshot and in the log."""

import pytest

from harness import HOST, wait_until
from raw import RawClient, Reply, items, text

STEPS = [
    "XADD s * a 1",
    "XADD s * a 2",
    "XADD s * b 3 c 4",
    "XADD s * a 5",
    "XADD s MAXLEN ~ 3 LIMIT 10 * a 6",
    "XGROUP CREATE s {group} 0",
    "XREADGROUP GROUP {group} first COUNT 2 STREAMS s >",
    "XREADGROUP GROUP {group} second NOACK COUNT 1 STREAMS s >",
    "XTRIM s MAXLEN 2",
    # Redis does not log a consumer that is made by a claim which finds nothing.
    "XGROUP CREATECONSUMER s {group} third",
    "XAUTOCLAIM s {group} third 0 -",
    "XREADGROUP GROUP {group} first STREAMS s >",
]


def play(master: RawClient, group: str) -> None:
    for step in STEPS:
        assert master.ask(step.format(group=group))[0] != "-", step


def contents(server: RawClient) -> list[Reply]:
    reads = ["XRANGE s - +", "XINFO GROUPS s", "XPENDING s before", "XPENDING s after"]
    return [server.ask(read) for read in reads]


@pytest.mark.parametrize("roles", [("node", "real_redis"), ("real_redis", "node")])
def test_a_replica_has_the_same_entries_and_groups(
    roles: tuple[str, str], request: pytest.FixtureRequest
) -> None:
    ports = [request.getfixturevalue(role) for role in roles]
    master, replica = (RawClient(port) for port in ports)
    master.ask("CONFIG SET stream-node-max-entries 2")
    play(master, "before")

    replica.ask(f"REPLICAOF {HOST} {ports[0]}")
    wait_until("the link is up", lambda: b"link_status:up" in text(replica.ask("INFO")))
    play(master, "after")

    assert text(master.ask("WAIT 1 0")) == b"1"
    assert len(items(replica.ask("XINFO GROUPS s"))) == 2
    assert contents(replica) == contents(master)
    master.close()
    replica.close()
