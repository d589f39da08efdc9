"""Measures Skerry at a usual size and at ten times it.

In bench/, run `python3 -m comparison.scale`.
"""

FACTOR = 10


def both(usual: int) -> tuple[int, int]:
    return usual, usual * FACTOR
