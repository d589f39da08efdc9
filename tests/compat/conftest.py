"""Gives each test servers of its own."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from redis import Redis

from harness import HOST, PATIENCE_SECONDS, Cluster, redis_program, running_cluster, running_server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skerry", type=Path, required=True, help="the binary under test")


@pytest.fixture
def cluster(pytestconfig: pytest.Config, tmp_path: Path) -> Iterator[Cluster]:
    with running_cluster(pytestconfig.getoption("skerry"), tmp_path) as cluster:
        yield cluster
    # pytest shows this only for a test that failed.
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name} ---\n{log.read_text()}")


@pytest.fixture
def node(pytestconfig: pytest.Config, tmp_path: Path) -> Iterator[int]:
    """The port of a standalone Skerry node."""
    with running_server([str(pytestconfig.getoption("skerry")), "node"], tmp_path / "node") as port:
        yield port


@pytest.fixture(scope="module")
def shared(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    """One cluster for all the tests of a module."""
    folder = tmp_path_factory.mktemp("cluster")
    with running_cluster(pytestconfig.getoption("skerry"), folder) as cluster:
        yield cluster


@pytest.fixture(params=["node", "proxy"])
def server(request: pytest.FixtureRequest) -> Iterator[int]:
    """The port of an empty standalone node, or of the proxy before three empty shards.

    A test that is marked `scattered` fails unless it has written to several of those.
    """
    if request.param == "node":
        yield request.getfixturevalue("node")
        return
    cluster: Cluster = request.getfixturevalue("shared")
    with Redis(HOST, cluster.proxy) as client:
        client.flushall()
    with ExitStack() as stack:
        masters = [stack.enter_context(Redis(HOST, port)) for port in cluster.masters]
        # Events, since many a test ends with its keys gone.
        listeners = [stack.enter_context(master.pubsub()) for master in masters]
        for master, listener in zip(masters, listeners, strict=True):
            master.config_set("notify-keyspace-events", "En")
            listener.subscribe("__keyevent@0__:new")
            assert listener.get_message(timeout=PATIENCE_SECONDS)
        yield cluster.proxy
        if request.node.get_closest_marker("scattered"):
            for listener in listeners:
                listener.ping()
            heard = [listener.get_message(timeout=PATIENCE_SECONDS) for listener in listeners]
            assert sum(it is not None and it["type"] == "message" for it in heard) > 1


@pytest.fixture
def real_redis(tmp_path: Path) -> Iterator[int]:
    """The port of a Redis server."""
    command = [redis_program("redis-server"), "--repl-diskless-sync-delay", "0"]
    with running_server(command, tmp_path / "redis") as port:
        yield port
