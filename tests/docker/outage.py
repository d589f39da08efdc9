"""Measures for how long a client of the proxy cannot write when its master is lost.

python3 tests/docker/outage.py target/release/skerry partition
"""

import argparse
import statistics
from itertools import pairwise
from pathlib import Path

from stack import Stack, running_stack
from writer import writing


def measure(stack: Stack, fault: str) -> float:
    """The longest wait between two acknowledged writes, in milliseconds."""
    stack.wait_until_healthy()
    master, replica = stack.first_shard()
    lose = stack.partition if fault == "partition" else stack.killed
    with writing(stack.client("proxy")) as writer, lose(master):
        writer.wait_for_progress()
        writer.stop.set()
        assert stack.first_shard()[0] == replica
    writer.assert_nothing_lost(stack.client(replica))
    return 1000 * max(later - earlier for earlier, later in pairwise(writer.times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skerry", type=Path, help="a release build")
    parser.add_argument("fault", choices=["partition", "kill"])
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    with running_stack(args.skerry) as stack:
        outages = [measure(stack, args.fault) for _ in range(args.rounds)]
    print(f"median {statistics.median(outages):.0f} ms, worst {max(outages):.0f} ms")


if __name__ == "__main__":
    main()
