"""Keeps look-ups of rows that do not exist away from the database."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from redis import Redis


@dataclass(frozen=True)
class GuardedCache:
    client: Redis
    name: str
    load: Callable[[str], str | None]
    ttl_ms: int = 600_000
    absence_ttl_ms: int = 30_000

    def reserve(self, capacity: int, error_rate: float) -> None:
        self.client.bf().reserve(self._filter_key(), error_rate, capacity)

    def admit(self, *ids: str) -> None:
        """To be called for every row, before it is written to the database."""
        self.client.bf().insert(self._filter_key(), list(ids), noCreate=True)

    def get(self, row_id: str) -> str | None:
        key = f"{self.name}:row:{row_id}"
        if (cached := self.client.get(key)) is not None:
            row: str | None = json.loads(cached)
            return row
        if self._is_ruled_out(row_id):
            return None
        # An absence is cached too, briefly, for the ids that the filter lets through by mistake.
        row = self.load(row_id)
        self.client.set(
            key, json.dumps(row), px=self.absence_ttl_ms if row is None else self.ttl_ms
        )
        return row

    def _is_ruled_out(self, row_id: str) -> bool:
        # A filter that has been lost would deny every row.
        key = self._filter_key()
        return not self.client.bf().exists(key, row_id) and bool(self.client.exists(key))

    def _filter_key(self) -> str:
        return f"{self.name}:ids"
