"""redis-py's cluster client sees no error while a cluster grows and shrinks."""

import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, takewhile
from pathlib import Path
from threading import Event

import pytest
from redis import Redis
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.retry import Retry

from harness import ENV, HOST, PATIENCE_SECONDS, Cluster, running_server, wait_until

COUNTERS = 64


class Counters:
    """Each has one writer, so that every reply has just one right value."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.acknowledged = [0] * COUNTERS
        self.stopping = Event()

    def connect(self) -> RedisCluster:
        # Redirections are followed, and no failure is hidden by a second try.
        return RedisCluster(HOST, self.port, retry=Retry(NoBackoff(), 0))

    def indexes(self) -> Iterator[int]:
        return takewhile(lambda _: not self.stopping.is_set(), cycle(range(COUNTERS)))

    def count(self) -> None:
        with self.connect() as client:
            for index in self.indexes():
                assert client.incr(f"counter:{index}") == self.acknowledged[index] + 1
                self.acknowledged[index] += 1

    def read(self) -> None:
        with self.connect() as client:
            for index in self.indexes():
                least = self.acknowledged[index]
                value = client.get(f"counter:{index}") or b"0"
                assert isinstance(value, bytes)
                assert int(value) >= least

    def wait_for_a_round(self) -> None:
        before = max(self.acknowledged)
        wait_until("every counter has risen", lambda: min(self.acknowledged) > before)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(self.count), pool.submit(self.read)]
            try:
                yield
            finally:
                self.stopping.set()
                for job in jobs:
                    job.result()


def test_three_shards_become_four_and_three_again(
    pytestconfig: pytest.Config, cluster: Cluster, tmp_path: Path
) -> None:
    skerry = str(pytestconfig.getoption("skerry"))

    def operate(*args: str) -> None:
        command = [skerry, *args, "--yes", f"--cluster={HOST}:{cluster.proxy}"]
        subprocess.run(command, check=True, env=ENV, timeout=PATIENCE_SECONDS)

    node = [skerry, "node", "--cluster-enabled=yes", "--down-after-milliseconds=10000"]
    node.append(f"--sentinels={HOST}:{cluster.sentinels[0]}")
    counters = Counters(cluster.masters[0])
    with ExitStack() as stack:
        ports = [stack.enter_context(running_server(node, tmp_path / name)) for name in "ab"]
        stack.enter_context(counters.running())
        counters.wait_for_a_round()

        operate("add-node", *(f"{HOST}:{port}" for port in ports))
        # Whoever connects now must cope with a shard that has no slots.
        with counters.connect() as newcomer:
            assert len(newcomer.get_primaries()) == 3
        operate("rebalance")
        counters.wait_for_a_round()
        with Redis(HOST, ports[0]) as master:
            assert master.dbsize() != 0

        operate("remove-node", "--shard=shard-4")
        counters.wait_for_a_round()
        operate("check", "--data")
