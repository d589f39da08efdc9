"""A counting semaphore that grants its permits in the order in which they were first asked for."""

import secrets
from dataclasses import dataclass, field

from redis import Redis

from .clock import NOW

# Holders and waiters stand in one line, scored by ticket. The first `limit` of them hold permits.
ACQUIRE = f"""{NOW}
local line, leases, token, limit, lease = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), ARGV[3]
for _, lapsed in ipairs(redis.call('ZRANGE', leases, '-inf', now, 'BYSCORE')) do
  redis.call('ZREM', line, lapsed)
  redis.call('ZREM', leases, lapsed)
end
local last_ticket = redis.call('ZRANGE', line, -1, -1, 'WITHSCORES')[2] or 0
redis.call('ZADD', line, 'NX', last_ticket + 1, token)
redis.call('ZADD', leases, now + lease, token)
return redis.call('ZRANK', line, token) < limit and 1 or 0
"""


@dataclass(frozen=True)
class FairSemaphore:
    """One contender for the `limit` permits called `name`."""

    client: Redis
    name: str
    limit: int
    token: str = field(default_factory=secrets.token_hex)

    def acquire(self, lease_ms: int) -> bool:
        """Joins the line or keeps its place there, and returns whether its turn has come."""
        return bool(self.client.eval(ACQUIRE, 2, *self._keys(), self.token, self.limit, lease_ms))

    def release(self) -> None:
        """Gives up a permit, or a place in the line."""
        transaction = self.client.pipeline()
        for key in self._keys():
            transaction.zrem(key, self.token)
        transaction.execute()

    def _keys(self) -> tuple[str, str]:
        return f"{self.name}:line", f"{self.name}:leases"
