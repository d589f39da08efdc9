"""Runs `skerry bench` against a deployment."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import Failure
from .deployments import Deployment
from .site import HOST, Site, output_of


@dataclass(frozen=True)
class Figures:
    """What one run has measured."""

    per_second: float
    per_cpu_second: float
    median_latency_us: float


@dataclass(frozen=True)
class Generator:
    program: Path
    duration: float
    core: int | None = None
    flags: Sequence[str] = ()

    def run(self, what: str, site: Site, deployment: Deployment, load: Sequence[str]) -> Figures:
        """`load` is the arguments of `skerry bench`, and `what` names the run."""
        report = json.loads(self.output(site, deployment, load))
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

    def output(self, site: Site, deployment: Deployment, load: Sequence[str]) -> str:
        command: list[str | Path] = [self.program, "bench", *load, "--json", *self.flags]
        command += [f"--cluster={HOST}:{deployment.port}", f"--duration={self.duration}"]
        command += [f"--pid={pid}" for pid in deployment.pids]
        command += deployment.tls.flags if deployment.tls else []
        # Spinning would take time from a server that may use the same core.
        command += [] if site.core is None else ["--spin"]
        try:
            return output_of(command, timeout=None, core=self.core)
        except Failure:
            # If the server has died, its last words explain more than the generator's.
            site.check_alive()
            raise
