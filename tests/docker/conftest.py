"""Gives all tests one cluster, which each must leave able to heal."""

import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from shell import run
from stack import Stack, running_stack


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skerry", type=Path, required=True, help="the binary under test")


@pytest.fixture(scope="session")
def shared_stack(pytestconfig: pytest.Config) -> Iterator[Stack]:
    with running_stack(pytestconfig.getoption("skerry")) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack: Stack) -> Iterator[Stack]:
    began = time.time()
    try:
        yield shared_stack
        shared_stack.wait_until_healthy()
    finally:
        # pytest shows this only for a test that failed.
        for service, container in sorted(shared_stack.inspect().items()):
            log = run("sh", "-c", f"docker logs --since {began} {container['Id']} 2>&1")
            print(f"--- {service} ---\n{log}")
