"""When a hot entry expires, lets one client load it again while the others wait."""

import time
from collections.abc import Callable

from redis import Redis

from .lock import Lock

POLL_SECONDS = 0.01


def get(client: Redis, key: str, load: Callable[[], str], ttl_ms: int, lease_ms: int) -> str:
    """`lease_ms` should be longer than `load` ever takes."""
    lock = Lock(client, f"{key}:loading")
    while (cached := client.get(key)) is None:
        if not lock.acquire(lease_ms):
            time.sleep(POLL_SECONDS)
            continue
        try:
            # Another client may have loaded it between this one's miss and its lock.
            if (cached := client.get(key)) is not None:
                break
            value = load()
            client.set(key, value, px=ttl_ms)
            return value
        finally:
            lock.release()
    return str(cached)
