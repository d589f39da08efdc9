"""What is compared, and the ratio that Skerry has to reach in each case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from . import deployments, sizes
from .deployments import CLUSTERS, NODES, SKERRY, Starter

# The scenarios whose tables have other shapes, and so have modules of their own.
ACROSS, THREADS, MATRIX = "across", "threads", "matrix"


@dataclass(frozen=True)
class Case:
    """One row of a table."""

    workload: str
    """A preset of `skerry bench`, or else a name for `load`."""
    pipeline: int
    target: float | None = None
    """The least ratio of Skerry to the better peer."""
    connections: int | None = None
    """How many the load has, if not the generator's usual number."""
    load: tuple[str, ...] = ()
    """The arguments of `skerry bench`, if they are more than a preset."""

    @property
    def title(self) -> str:
        crowd = f", {self.connections:,} connections" if self.connections else ""
        return self.workload + crowd


@dataclass(frozen=True)
class Scenario:
    """One table: a way to deploy each server, and the loads to put on them."""

    name: str
    title: str
    servers: Mapping[str, Starter]
    cases: Sequence[Case]
    mean_target: float | None = None
    """The least geometric mean of the ratios."""


TYPES = ("hash", "list", "set", "zset", "stream", "bitmap", "hll", "geo")
TYPE_WORKLOADS = (
    "mixed",
    "string-large",
    *(f"{name}-{size}" for name in TYPES for size in ("small", "large")),
    "script",
)

SCENARIOS = (
    Scenario(
        name="node",
        title="One node, no persistence",
        servers=NODES,
        cases=(
            Case("get", 1, target=1.1),
            Case("set", 1, target=1.1),
            Case("get", 16, target=1.7),
            Case("set", 16, target=1.7),
            Case("get", 64, target=2.5),
            Case("set", 64, target=2.5),
        ),
    ),
    Scenario(
        name="types",
        title="Each data type on one node, no persistence",
        servers=NODES,
        # The peers have Bloom filters only as a module.
        cases=[Case(workload, 32, target=1.2) for workload in TYPE_WORKLOADS],
        mean_target=2,
    ),
    Scenario(
        name="sizes",
        title="Other sizes and commands on one node, no persistence",
        servers=NODES,
        cases=[Case(name, 8, load=load) for name, load in sizes.LOADS.items()],
    ),
    Scenario(
        name="cluster",
        title="Three masters and three replicas, with append-only files",
        servers=CLUSTERS,
        cases=(
            Case("set", 1, target=1),
            Case("set", 16, target=2.5),
            Case("set", 64, target=3),
            Case("mixed", 16, target=2),
        ),
    ),
    Scenario(
        name="proxy",
        title="A proxy before three masters, counting the proxy alone",
        servers={"twemproxy": deployments.twemproxy, SKERRY: deployments.skerry_proxy},
        cases=(
            Case("get", 1, target=1),
            Case("set", 1, target=1),
            Case("get", 16, target=2),
            Case("set", 16, target=2),
            Case("get", 64, target=2),
            Case("set", 64, target=2),
            Case("get", 1, target=1, connections=10_000),
        ),
    ),
)
