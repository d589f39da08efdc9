"""Sets the results of a scenario side by side, in Markdown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from .deployments import SKERRY
from .measure import Results
from .scenarios import Case


@dataclass(frozen=True)
class Row:
    case: Case
    medians: Mapping[str, float]

    @property
    def ratio(self) -> float | None:
        """Skerry against the better peer, if both ran."""
        peers = [rate for name, rate in self.medians.items() if name != SKERRY]
        return self.medians[SKERRY] / max(peers) if peers and SKERRY in self.medians else None

    @property
    def missed(self) -> bool:
        return self.ratio is not None and self.ratio < (self.case.target or 0)

    def cells(self) -> list[str]:
        cells = [self.case.title, str(self.case.pipeline)]
        cells += map(millions, self.medians.values())
        if self.ratio is not None:
            verdict = "**missed**" if self.missed else "met"
            cells.append(times(self.ratio))
            cells.append(f"{self.case.target:g}x, {verdict}" if self.case.target else "")
        return cells


class Table:
    def __init__(self, results: Results) -> None:
        self.labels = results.labels
        self.rows = [
            Row(case, {name: median(rates[name]) for name in results.labels})
            for case, rates in results.rates.items()
        ]

    def __str__(self) -> str:
        header = ["Workload", "Pipeline", *self.labels.values()]
        if self.rows[0].ratio is not None:
            header += ["Ratio", "Target"] if any(it.case.target for it in self.rows) else ["Ratio"]
        return markdown(header, [row.cells()[: len(header)] for row in self.rows])


def millions(rate: float) -> str:
    return f"{rate / 1e6:.{4 if rate < 1e4 else 3 if rate < 1e6 else 2}f} M"


def times(ratio: float) -> str:
    # Rounded down, so that a near miss does not print as the target itself.
    return f"{math.floor(ratio * 100) / 100:.2f}x"


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        rest = map(str.rjust, cells[1:], widths[1:])
        return f"| {' | '.join([cells[0].ljust(widths[0]), *rest])} |"

    return "\n".join(map(line, [header, rule, *rows]))
