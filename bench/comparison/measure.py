"""Runs a scenario.

A machine's speed drifts, so servers take turns within each case, and each round starts with a
different one. Only figures from the same comparison can be set against each other.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from . import Failure
from .deployments import Deployment
from .options import Options
from .scenarios import Case, Scenario
from .site import HOST, Site, output_of


@dataclass(frozen=True)
class Results:
    labels: dict[str, str]
    """The name and version of each server."""
    rates: dict[Case, dict[str, list[float]]]
    """For each case and server, every round's operations per CPU-second."""


@dataclass(frozen=True)
class Figures:
    """What one run has measured."""

    per_second: float
    per_cpu_second: float
    median_latency_us: float


class Contestant:
    """A running deployment, which remembers the workloads whose keys it holds."""

    def __init__(self, name: str, site: Site, deployment: Deployment) -> None:
        self.name = name
        self.site = site
        self.deployment = deployment
        self.loaded: set[str] = set()

    def run(self, case: Case, options: Options) -> float:
        load = [case.workload, f"--pipeline={case.pipeline}"]
        if case.connections:
            load.append(f"--connections={case.connections}")
        if case.workload in self.loaded:
            load.append("--no-preload")
        self.loaded.add(case.workload)
        what = f"{self.name:<9} {case.title:<6} pipeline {case.pipeline:<3}"
        return self.endure(what, load, options).per_cpu_second

    def endure(self, what: str, load: Sequence[str], options: Options) -> Figures:
        """Runs `skerry bench` with the arguments `load`."""
        report = json.loads(self.bench(load, options))
        # A miss is cheaper than a hit, so a server that lost keys would look faster.
        if report["misses"]:
            raise Failure(f"{what.strip()}: {report['misses']} requests found no key")
        if not (cpu := report["server_cpu"]):
            raise Failure(f"{what.strip()}: no CPU time was reported")
        rate = float(cpu["operations_per_second"])
        print(
            f"{what} {rate / 1e6:6.3f} M/CPU-s {report['operations_per_second'] / 1e6:6.3f} M/s"
            f"  p99 {report['latency_us']['p99']:6.0f} µs"
            f"  busy: server {cpu['seconds'] / report['seconds']:4.0%},"
            f" load {report['generator_cpu_seconds'] / report['seconds']:4.0%}",
            file=sys.stderr,
        )
        return Figures(report["operations_per_second"], rate, report["latency_us"]["p50"])

    def bench(self, load: Sequence[str], options: Options) -> str:
        command = [str(options.generator), "bench", *load, "--json", "--spin"]
        command += [f"--cluster={HOST}:{self.deployment.port}"]
        command += [f"--duration={options.duration}", *options.bench_args]
        command += [f"--pid={pid}" for pid in self.deployment.pids]
        try:
            return output_of(command, timeout=None, core=options.load_core)
        except Failure:
            # If the server has died, its last words explain more than the generator's.
            self.site.check_alive()
            raise


def measure(scenario: Scenario, options: Options) -> Results:
    with ExitStack() as sites:
        contestants = []
        for index, name in enumerate(options.servers_of(scenario)):
            port = options.port + index * Site.PORTS
            site = sites.enter_context(Site(options.programs, port, options.server_core))
            contestants.append(Contestant(name, site, scenario.servers[name](site)))

        results = Results(
            labels={each.name: each.deployment.label for each in contestants},
            rates={case: defaultdict(list) for case in options.cases_of(scenario)},
        )
        for number in range(1, options.rounds + 1):
            print(f"{scenario.name}: round {number} of {options.rounds}", file=sys.stderr)
            for case, rates in results.rates.items():
                for contestant in contestants:
                    rates[contestant.name].append(contestant.run(case, options))
            contestants.append(contestants.pop(0))
        return results
