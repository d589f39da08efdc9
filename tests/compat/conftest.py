"""Gives each test servers of its own."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Cluster, redis_program, running_cluster, running_server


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


@pytest.fixture
def real_redis(tmp_path: Path) -> Iterator[int]:
    """The port of a Redis server."""
    command = [redis_program("redis-server"), "--repl-diskless-sync-delay", "0"]
    with running_server(command, tmp_path / "redis") as port:
        yield port
