"""A leaderboard: a sorted set of players, scored by their points."""

from dataclasses import dataclass
from typing import cast

from redis import Redis


@dataclass(frozen=True)
class Standing:
    place: int
    player: str
    points: int


@dataclass(frozen=True)
class Leaderboard:
    client: Redis
    key: str

    def award(self, player: str, points: int) -> None:
        self.client.zincrby(self.key, points, player)

    def top(self, count: int) -> list[Standing]:
        return self._page(0, count)

    def around(self, player: str, reach: int) -> list[Standing]:
        """The player, and up to `reach` others on each side."""
        rank = self.client.zrevrank(self.key, player)
        if not isinstance(rank, int):
            return []
        return self._page(max(rank - reach, 0), rank + reach + 1)

    def _page(self, start: int, stop: int) -> list[Standing]:
        if stop <= start:
            return []
        rows = self.client.zrange(self.key, start, stop - 1, desc=True, withscores=True)
        return [
            Standing(place, player, int(points))
            for place, (player, points) in enumerate(cast(list[tuple[str, float]], rows), start + 1)
        ]
