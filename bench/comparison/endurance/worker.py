"""What all the soak's clients have in common."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from random import Random
from threading import Event
from typing import Any

from .. import Failure
from ..client import Request
from .routes import REPLY_SECONDS, Outcome, Route

RETRY_SECONDS = 0.02


class Worker(ABC):
    PAUSE_SECONDS = 0.02
    """Between steps. It keeps the whole load well under one core."""

    def __init__(self, name: str, route: Route, seed: int) -> None:
        self.name = name
        self.route = route
        self.random = Random(f"{seed} {name}")
        self.done: Counter[str] = Counter()
        self.served = 0
        """How many steps have succeeded."""

    @abstractmethod
    def step(self) -> bool:
        """Says whether the cluster served it."""

    def run(self, over: Event) -> None:
        while not over.wait(self.PAUSE_SECONDS):
            self.served += self.step()

    def finish(self) -> None:  # noqa: B027
        """Makes any last check, once the cluster is calm."""

    def insist(self, key: str, request: Request) -> Any:
        """Repeats a request that is safe to repeat, until it is answered."""
        deadline = time.monotonic() + REPLY_SECONDS
        while time.monotonic() < deadline:
            outcome, reply = self.route.send(key, [request])
            if outcome is Outcome.ACKNOWLEDGED:
                return reply
            time.sleep(RETRY_SECONDS)
        raise Failure(f"{self.name}: {request[0]!r} of {key} failed for {REPLY_SECONDS} s")
