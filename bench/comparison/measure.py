"""Runs a scenario.

A machine's speed drifts, so servers take turns within each case, and each round starts with a
different one. Only figures from the same comparison can be set against each other.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from .deployments import Deployment, Starter
from .generator import Figures
from .options import Options
from .scenarios import Case, Scenario
from .site import Site


@dataclass(frozen=True)
class Results:
    labels: dict[str, str]
    """The name and version of each server."""
    rates: dict[Case, dict[str, list[float]]]
    """For each case and server, every round's operations per CPU-second."""


@dataclass(frozen=True)
class Contestant:
    """A running deployment, which remembers the workloads whose keys it holds."""

    name: str
    site: Site
    deployment: Deployment
    loaded: set[str] = field(default_factory=set)

    def run(self, case: Case, options: Options, *flags: str) -> Figures:
        load = [*(case.load or [case.workload]), f"--pipeline={case.pipeline}", *flags]
        if case.connections:
            load.append(f"--connections={case.connections}")
        if case.workload in self.loaded:
            load.append("--no-preload")
        self.loaded.add(case.workload)
        what = f"{self.name:<9} {case.title:<12} pipeline {case.pipeline:<3}"
        return options.generator.run(what, self.site, self.deployment, load)


@contextmanager
def started(
    servers: Mapping[str, Starter], options: Options, core: int | None
) -> Iterator[list[Contestant]]:
    with ExitStack() as sites:
        contestants = []
        for index, (name, start) in enumerate(servers.items()):
            port = options.port + index * Site.PORTS
            site = sites.enter_context(Site(options.programs, port, core))
            contestants.append(Contestant(name, site, start(site)))
        yield contestants


def rounds(
    what: str, contestants: Sequence[Contestant], options: Options
) -> Iterator[list[Contestant]]:
    """The order of the turns in each round."""
    for number in range(options.rounds):
        print(f"{what}: round {number + 1} of {options.rounds}", file=sys.stderr)
        first = number % len(contestants)
        yield [*contestants[first:], *contestants[:first]]


def measure(scenario: Scenario, options: Options) -> Results:
    with started(options.among(scenario.servers), options, options.server_core) as contestants:
        results = Results(
            labels={each.name: each.deployment.label for each in contestants},
            rates={case: defaultdict(list) for case in options.among_cases(scenario.cases)},
        )
        for turns in rounds(scenario.name, contestants, options):
            for case, rates in results.rates.items():
                for contestant in turns:
                    rates[contestant.name].append(contestant.run(case, options).per_cpu_second)
        return results
