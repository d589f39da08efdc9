"""A first-in, first-out queue that keeps a job until its worker says that it is done."""

from dataclasses import dataclass

from redis import Redis


@dataclass(frozen=True)
class FifoQueue:
    client: Redis
    name: str

    @property
    def key(self) -> str:
        return f"{self.name}:ready"

    def put(self, job: str) -> None:
        self.client.rpush(self.key, job)

    def take(self, worker: str, timeout_seconds: int) -> str | None:
        job = self.client.blmove(self.key, self._taken_by(worker), timeout_seconds, "LEFT", "RIGHT")
        return None if job is None else str(job)

    def finish(self, worker: str, job: str) -> None:
        self.client.lrem(self._taken_by(worker), 1, job)

    def recover(self, worker: str) -> None:
        """Puts a dead worker's unfinished jobs back at the front, in their order."""
        while self.client.lmove(self._taken_by(worker), self.key, "RIGHT", "LEFT") is not None:
            pass

    def _taken_by(self, worker: str) -> str:
        return f"{self.name}:taken:{worker}"
