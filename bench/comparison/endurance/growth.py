"""Samples what the cluster uses, and sets a late window of the run against an early one."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from threading import Event

from .. import Failure, usage
from ..table import markdown
from ..up import Up

SAMPLE_SECONDS = 0.5
# As shares of the run. Before the early one, the keys and buffers are still filling.
EARLY, LATE = (0.2, 0.4), (0.8, 1.0)
FOLDER = "data folder"


@dataclass(frozen=True)
class Gauge:
    title: str
    summary: Callable[[Sequence[float]], float]
    share: float
    slack: float
    """It may grow by `share` of its early figure, and by this much more."""

    def __str__(self) -> str:
        return f"{self.title} by {self.share:.0%} and {self.slack:g} more"


MEMORY = Gauge("median resident MiB", median, share=0.1, slack=4)
# A master has a few more than a replica, and the roles change.
DESCRIPTORS = Gauge("median descriptors", median, share=0.1, slack=8)
# Logs grow until they are rewritten, so only the peaks can be compared.
DISK = Gauge("most MiB on disk", max, share=0.5, slack=8)


class Growth:
    def __init__(self, up: Up, others: Mapping[str, int], spared: Collection[str]) -> None:
        self.up = up
        self.others = others
        self.judged = {*spared, *others, FOLDER}
        self.samples: dict[tuple[str, Gauge], list[tuple[float, float]]] = defaultdict(list)

    def run(self, over: Event) -> None:
        self.start = time.monotonic()
        while not over.wait(SAMPLE_SECONDS):
            for name, pid in {**self.up.pids(), **self.others}.items():
                # It may just have been killed.
                with suppress(OSError):
                    self.note(name, MEMORY, usage.resident(pid) / usage.MIB)
                    self.note(name, DESCRIPTORS, usage.descriptors(pid))
            self.note(FOLDER, DISK, usage.disk(self.up.folder) / usage.MIB)
        self.seconds = time.monotonic() - self.start

    def note(self, name: str, gauge: Gauge, figure: float) -> None:
        self.samples[name, gauge].append((time.monotonic() - self.start, figure))

    def within(self, name: str, gauge: Gauge, window: tuple[float, float]) -> float | None:
        first, last = (self.seconds * share for share in window)
        figures = [figure for at, figure in self.samples[name, gauge] if first <= at <= last]
        if not figures and name in self.judged:
            raise Failure("the run was too short to judge growth")
        return gauge.summary(figures) if figures else None

    def report(self) -> tuple[str, list[str]]:
        """A table, and whatever has grown beyond its allowance."""
        rows: dict[str, list[str]] = defaultdict(list)
        faults = []
        for name, gauge in list(self.samples):
            early, late = (self.within(name, gauge, window) for window in (EARLY, LATE))
            rows[name] += ["" if it is None else f"{round(it, 1):g}" for it in (early, late)]
            if name not in self.judged or early is None or late is None:
                continue
            if late > early * (1 + gauge.share) + gauge.slack:
                faults.append(f"{name}: {gauge.title} grew from {early:.1f} to {late:.1f}")
        disk = rows.pop(FOLDER)
        header = ["Process", "Killed", "MiB, early", "Late", "Descriptors, early", "Late"]
        cells = [[it, "never" if it in self.judged else "at times", *rows[it]] for it in rows]
        early_span, late_span = (
            f"{first * self.seconds:.0f} to {last * self.seconds:.0f} s"
            for first, last in (EARLY, LATE)
        )
        text = (
            f"Early is {early_span}, and late is {late_span}.\n\n{markdown(header, cells)}\n\n"
            f"The {FOLDER} held at most {disk[0]} MiB early, and {disk[1]} MiB late.\n"
            f"A process that is never killed may grow in {MEMORY},\n"
            f"and in {DESCRIPTORS}. The folder may grow in {DISK}."
        )
        return text, faults
