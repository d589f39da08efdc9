"""Keeps entries that were cached together from expiring together."""

import random
from collections.abc import Mapping

from redis import Redis


def fill(client: Redis, entries: Mapping[str, str], ttl_ms: int, spread: float = 0.25) -> None:
    """Each entry lives for at most `ttl_ms`, and for up to the share `spread` less."""
    batch = client.pipeline(transaction=False)
    for key, value in entries.items():
        batch.set(key, value, px=ttl_ms - random.randint(0, int(ttl_ms * spread)))
    batch.execute()
