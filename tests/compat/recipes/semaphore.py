"""A counting semaphore: a sorted set of holders, scored by when their leases end."""

import secrets
from dataclasses import dataclass, field

from redis import Redis

from .clock import NOW

ACQUIRE = f"""{NOW}
local holders, token, limit, lease = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
redis.call('ZREMRANGEBYSCORE', holders, '-inf', now)
if not redis.call('ZSCORE', holders, token) and redis.call('ZCARD', holders) >= limit then
  return 0
end
redis.call('ZADD', holders, now + lease, token)
return 1
"""


@dataclass(frozen=True)
class Semaphore:
    """One contender for the `limit` permits at `key`."""

    client: Redis
    key: str
    limit: int
    token: str = field(default_factory=secrets.token_hex)

    def acquire(self, lease_ms: int) -> bool:
        """Takes a permit if one is free, or renews the one that it holds."""
        return bool(self.client.eval(ACQUIRE, 1, self.key, self.token, self.limit, lease_ms))

    def release(self) -> None:
        self.client.zrem(self.key, self.token)
