"""The course of a comparison, and its exit status."""

import os
import resource
import subprocess
import sys
from statistics import geometric_mean

from . import Failure, across
from .deployments import Absent
from .exits import exit_status
from .measure import measure
from .options import REPOSITORY, Options, parse
from .scenarios import ACROSS, SCENARIOS, SKERRY
from .table import Table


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
    # twemproxy takes only as many clients as the limit that it inherits allows.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if options.build and subprocess.call(["cargo", "build", "--release"], cwd=REPOSITORY) != 0:
        raise Failure("the build failed")
    if not options.generator.is_file():
        raise Failure(f"{options.generator} does not exist: pass --build, or --skerry FILE")


def compare(options: Options) -> bool:
    """Prints a table for each scenario, and says whether any target was missed."""
    chosen = [each for each in SCENARIOS if each.name in options.scenarios]
    scenarios = [each for each in chosen if options.servers_of(each)]
    is_across = ACROSS in options.scenarios and SKERRY in (options.servers or [SKERRY])
    if not scenarios and not is_across:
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
    if is_across:
        print(across.report(options), flush=True)
    return missed
