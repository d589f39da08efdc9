"""A queue that serves the lowest priority number first, and equal ones in order of arrival."""

from dataclasses import dataclass

from redis import Redis


@dataclass(frozen=True)
class PriorityQueue:
    client: Redis
    key: str

    def put(self, job: str, priority: int) -> None:
        # Members with equal scores sort by their bytes. The ticket also keeps equal jobs apart.
        ticket = self.client.incr(f"{self.key}:tickets")
        self.client.zadd(self.key, {f"{ticket:019}:{job}": priority})

    def take(self, timeout_seconds: int) -> str | None:
        popped = self.client.bzpopmin(self.key, timeout_seconds)
        return None if popped is None else str(popped[1]).partition(":")[2]
