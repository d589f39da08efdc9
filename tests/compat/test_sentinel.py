"""redis-py follows failovers through the sentinels, whose replies are shaped as Redis's are."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pytest
import redis
from redis.sentinel import Sentinel

from harness import (
    HOST,
    PATIENCE_SECONDS,
    Cluster,
    accepts,
    claimed_ports,
    redis_program,
    running_cluster,
    running_server,
    wait_until,
)
from raw import RawClient, Reply, items, text

pytestmark = pytest.mark.parametrize("protocol", [2, 3])


@pytest.fixture
def group(pytestconfig: pytest.Config, tmp_path: Path) -> Iterator[Cluster]:
    with running_cluster(pytestconfig.getoption("skerry"), tmp_path, "--unsharded") as cluster:
        yield cluster


@pytest.fixture
def real_sentinel(real_redis: int, tmp_path: Path) -> Iterator[int]:
    """The port of one of two Redis Sentinels, which watch a master with a replica."""
    server = redis_program("redis-server")
    with ExitStack() as stack:
        follower = [server, "--replicaof", HOST, str(real_redis)]
        stack.enter_context(running_server(follower, tmp_path / "replica"))
        master = stack.enter_context(closing(RawClient(real_redis)))
        wait_until("the replica connects", lambda: b"slave0:" in text(master.ask("INFO")))
        first = stack.enter_context(claimed_ports())
        for port in first, first + 1:
            file = tmp_path / f"{port}.conf"
            monitor = f"sentinel monitor mymaster {HOST} {real_redis} 2"
            file.write_text(f"bind {HOST}\nport {port}\n{monitor}\n")
            sentinel = stack.enter_context(subprocess.Popen([server, file, "--sentinel"]))
            stack.callback(sentinel.kill)
        wait_until("the sentinel listens", lambda: accepts(first))
        client = stack.enter_context(closing(RawClient(first)))
        wait_until("they meet", lambda: items(client.ask("SENTINEL SENTINELS mymaster")))
        yield first


def test_redis_py_follows_a_planned_failover_and_a_kill(
    group: Cluster, tmp_path: Path, protocol: int
) -> None:
    first, second = group.nodes[:2]
    options: dict[str, Any] = {"protocol": protocol, "socket_timeout": PATIENCE_SECONDS}
    addresses = [(HOST, port) for port in group.sentinels]
    sentinel = Sentinel(addresses, 2, options, **options)
    master = sentinel.master_for("mymaster")
    events = sentinel.sentinels[-1].pubsub()
    events.subscribe("+switch-master")
    assert events.get_message(timeout=PATIENCE_SECONDS)["type"] == "subscribe"

    def writes(member: str) -> bool:
        with suppress(redis.ConnectionError, redis.ReadOnlyError):
            master.sadd("members", member)
            return True
        return False

    def expect_replica(port: int) -> None:
        discover = sentinel.discover_slaves
        wait_until("the replica is offered", lambda: discover("mymaster") == [(HOST, port)])

    def expect_switch(old: int, new: int) -> None:
        message = events.get_message(timeout=PATIENCE_SECONDS)
        assert message["data"] == f"mymaster {HOST} {old} {HOST} {new}".encode()

    assert writes("before")
    expect_replica(second)
    assert sentinel.sentinels[0].sentinel_failover("mymaster")
    expect_switch(first, second)
    wait_until("the new master takes a write", lambda: writes("between"))
    expect_replica(first)

    os.kill(int((tmp_path / "node-2.pid").read_text()), signal.SIGKILL)
    expect_switch(second, first)
    wait_until("the first master takes a write", lambda: writes("after"))
    assert set(master.smembers("members")) == {b"before", b"between", b"after"}
    assert master.info("server")["tcp_port"] == first


def shape(reply: Reply) -> object:
    """A reply's types, with the names in its entries, and only the first of a list of entries."""
    kind, parts = reply[0], items(reply)
    if parts and text(parts[0]) in (b"name", b"server"):
        return kind, [
            (text(name), value[0]) for name, value in zip(parts[::2], parts[1::2], strict=True)
        ]
    if parts and items(parts[0]):
        return kind, shape(parts[0])
    return (kind, [shape(part) for part in parts]) if kind != "-" else reply


def test_replies_have_the_shapes_of_redis_sentinel(
    group: Cluster, real_sentinel: int, protocol: int
) -> None:
    about_one = ["MASTER", "REPLICAS", "SLAVES", "SENTINELS", "CKQUORUM", "GET-MASTER-ADDR-BY-NAME"]
    requests = [
        *(f"SENTINEL {word} {name}" for word in about_one for name in ("mymaster", "other", "")),
        *(f"SENTINEL {word}" for word in ("MASTERS", "MYID", "PENDING-SCRIPTS", "WHAT", "")),
        *("SENTINEL FAILOVER other", "HELLO", "ROLE", "PING", "PING a", "INFO", "GET key"),
        *("CLIENT ID", "CLIENT GETNAME", "CLIENT SETINFO LIB-NAME a", "CLIENT INFO"),
        *("UNSUBSCRIBE", "SUBSCRIBE +sdown", "PSUBSCRIBE -*", "PING", "ROLE", "PUNSUBSCRIBE"),
    ]
    with (
        closing(RawClient(group.sentinels[0], protocol)) as ours,
        closing(RawClient(real_sentinel, protocol)) as theirs,
    ):
        wait_until("it has a quorum", lambda: ours.ask("SENTINEL CKQUORUM mymaster")[0] == "+")
        for request in requests:
            assert shape(ours.ask(request)) == shape(theirs.ask(request)), request
