"""Jobs that wait in a sorted set, scored by when they are due, and then join a FIFO queue."""

import secrets
from dataclasses import dataclass

from .clock import NOW
from .fifo_queue import FifoQueue

SCHEDULE = f"""{NOW}
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
"""
PROMOTE = f"""{NOW}
local due = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1])
for _, entry in ipairs(due) do
  redis.call('ZREM', KEYS[1], entry)
  redis.call('RPUSH', KEYS[2], string.match(entry, ':(.*)'))
end
return #due
"""


@dataclass(frozen=True)
class DelayedQueue:
    ready: FifoQueue

    @property
    def key(self) -> str:
        return f"{self.ready.name}:delayed"

    def put(self, job: str, delay_ms: int) -> None:
        # The prefix keeps equal jobs apart.
        self.ready.client.eval(SCHEDULE, 1, self.key, f"{secrets.token_hex(16)}:{job}", delay_ms)

    def promote(self, limit: int = 100) -> int:
        """Moves up to `limit` due jobs to the FIFO queue, and counts them. Anyone may poll this."""
        return int(self.ready.client.eval(PROMOTE, 2, self.key, self.ready.key, limit))
