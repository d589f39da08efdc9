"""A client that keeps writing to the first shard, and remembers what was acknowledged."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis, RedisError

from shell import wait_for
from stack import FIRST_SHARD


class Writer:
    def __init__(self, client: Redis) -> None:
        self.client = client
        self.prefix = f"{FIRST_SHARD}:{secrets.token_hex(4)}"
        # Each key is its own value.
        self.acknowledged: list[str] = []
        self.times: list[float] = []
        self.stop = threading.Event()

    def write(self) -> None:
        number = 0
        while not self.stop.wait(0.002):
            number += 1
            key = f"{self.prefix}:{number}"
            try:
                self.client.set(key, key)
            except RedisError:
                continue
            self.times.append(time.monotonic())
            self.acknowledged.append(key)

    def wait_for_progress(self) -> None:
        goal = len(self.acknowledged) + 20
        wait_for("writes are acknowledged", lambda: len(self.acknowledged) >= goal)

    def assert_nothing_lost(self, reader: Redis) -> None:
        assert reader.mget(self.acknowledged) == self.acknowledged


@contextmanager
def writing(client: Redis) -> Iterator[Writer]:
    writer = Writer(client)
    thread = threading.Thread(target=writer.write)
    thread.start()
    try:
        writer.wait_for_progress()
        yield writer
    finally:
        writer.stop.set()
        thread.join()
