"""The course of a comparison, and its exit status."""

import os
import subprocess
import sys
from statistics import geometric_mean

from . import Failure, across, matrix, threads
from .arguments import REPOSITORY
from .deployments import NODES, SKERRY, Absent
from .exits import exit_status
from .measure import measure
from .options import Options, parse
from .scenarios import ACROSS, MATRIX, SCENARIOS, THREADS
from .site import allow_most_files
from .table import Table

# Each with the servers of which it needs at least one.
REPORTS = {
    ACROSS: (across.report, [SKERRY]),
    THREADS: (threads.report, list(NODES)),
    MATRIX: (matrix.report, list(NODES)),
}


def main() -> int:
    options = parse()
    return exit_status(lambda: judge(options))


def judge(options: Options) -> int:
    prepare(options)
    missed = compare(options)
    return 1 if missed and options.check else 0


def prepare(options: Options) -> None:
    if sys.platform != "linux":
        raise Failure("pinning processes to cores needs Linux")
    allowed = os.sched_getaffinity(0)
    for core in (options.server_core, options.load_core):
        if core not in allowed:
            raise Failure(f"core {core} is not one of the cores available here: {sorted(allowed)}")
    allow_most_files()
    if options.build and subprocess.call(["cargo", "build", "--release"], cwd=REPOSITORY) != 0:
        raise Failure("the build failed")
    if not options.generator.program.is_file():
        raise Failure(f"{options.generator.program} does not exist: pass --build, or --skerry FILE")


def compare(options: Options) -> bool:
    """Prints a table for each scenario, and says whether any target was missed."""
    chosen = [each for each in SCENARIOS if each.name in options.scenarios]
    scenarios = [each for each in chosen if options.among(each.servers)]
    reports = [
        report
        for name, (report, servers) in REPORTS.items()
        if name in options.scenarios and options.among(dict.fromkeys(servers))
    ]
    if not scenarios and not reports:
        raise Failure("none of these servers takes part in these scenarios")

    missed = False
    for scenario in scenarios:
        try:
            table = Table(measure(scenario, options))
        except Absent as reason:
            print(f"### {scenario.title}\n\nSkipped: {reason}.\n", flush=True)
            continue
        caption = f"Operations per server CPU-second, {options.method}."
        print(f"### {scenario.title}\n\n{caption}\n\n{table}\n", flush=True)
        missed |= any(row.missed for row in table.rows)
        ratios = [row.ratio for row in table.rows if row.ratio]
        if scenario.mean_target and ratios:
            mean, target = geometric_mean(ratios), scenario.mean_target
            verdict = "met" if mean >= target else "**missed**"
            print(f"The geometric mean is {mean:.2f}x. Its target of {target:g}x is {verdict}.\n")
            missed |= mean < target
    for report in reports:
        print(report(options), flush=True)
    return missed
