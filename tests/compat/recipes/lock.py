"""A lock that lapses if its owner dies, and that only its owner can release or extend."""

import secrets
from dataclasses import dataclass, field

from redis import Redis

RELEASE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
EXTEND = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


@dataclass(frozen=True)
class Lock:
    """One contender for the lock at `key`."""

    client: Redis
    key: str
    token: str = field(default_factory=secrets.token_hex)

    def acquire(self, lease_ms: int) -> bool:
        return bool(self.client.set(self.key, self.token, nx=True, px=lease_ms))

    def extend(self, lease_ms: int) -> bool:
        return bool(self.client.eval(EXTEND, 1, self.key, self.token, lease_ms))

    def release(self) -> bool:
        """Returns False if the lease had run out."""
        return bool(self.client.eval(RELEASE, 1, self.key, self.token))
