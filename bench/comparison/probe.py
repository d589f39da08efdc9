"""A client that shows how long others have to wait, while a server does something large."""

import time
from collections.abc import Callable
from threading import Event, Thread

from . import Failure


class Probe(Thread):
    """Makes one request again and again, and notes the slowest."""

    def __init__(self, request: Callable[[], object], pause: float) -> None:
        super().__init__(daemon=True)
        self.request, self.pause = request, pause
        self.slowest, self.stopping = 0.0, Event()
        # The first may have to find its server.
        request()
        self.start()

    def run(self) -> None:
        while not self.stopping.wait(self.pause):
            self.slowest = max(self.slowest, seconds_for(self.request))

    def finish(self) -> float:
        if not self.is_alive():
            raise Failure("a probe failed")
        self.stopping.set()
        self.join()
        return self.slowest


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
