"""Gives each test a cluster of its own."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Cluster, running_cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skerry", type=Path, required=True, help="the binary under test")


@pytest.fixture
def cluster(pytestconfig: pytest.Config, tmp_path: Path) -> Iterator[Cluster]:
    with running_cluster(pytestconfig.getoption("skerry"), tmp_path) as cluster:
        yield cluster
    # pytest shows this only for a test that failed.
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name} ---\n{log.read_text()}")
