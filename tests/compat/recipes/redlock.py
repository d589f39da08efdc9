"""Redlock: one lock, held on a majority of independent servers."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from redis import Redis, RedisError

from .lock import Lock

# The share of a lease that is given up, in case a server's clock runs fast.
DRIFT = 0.01


class Redlock:
    """One contender. Give the clients short timeouts, so a dead server does not use up a lease."""

    def __init__(self, servers: Sequence[Redis], key: str) -> None:
        token = secrets.token_hex()
        self._locks = [Lock(server, key, token) for server in servers]

    def acquire(self, lease_ms: int) -> float | None:
        """Returns when, by `time.monotonic`, the lock can no longer be relied on."""
        deadline = time.monotonic() + lease_ms * (1 - DRIFT) / 1000
        granted = self._count(lambda lock: lock.acquire(lease_ms))
        if granted > len(self._locks) // 2 and time.monotonic() < deadline:
            return deadline
        self.release()
        return None

    def release(self) -> None:
        # Even a server that did not answer may have granted the lock.
        self._count(Lock.release)

    def _count(self, request: Callable[[Lock], bool]) -> int:
        agreed = 0
        for lock in self._locks:
            with suppress(RedisError):
                agreed += request(lock)
        return agreed
