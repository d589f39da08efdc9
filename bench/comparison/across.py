"""What it costs, through the proxy, for the keys of a request to be on different shards.

Each workload runs with the keys of each request under one hash tag, and with keys that are drawn
independently. Either way, the requests are spread over all the shards.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .deployments import skerry_whole
from .generator import Figures
from .options import Options
from .scenarios import ACROSS
from .site import Site
from .sizes import custom
from .table import markdown

TITLE = "Across shards: the proxy before three masters and three replicas"
CONNECTIONS = 48
# What `@` stands for in a template.
PLACEMENTS = {"one tag": "{tag}", "anywhere": "{key}"}


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    commands: Sequence[str]
    preload: Sequence[str]
    flags: Sequence[str]

    def load(self, placement: str) -> list[str]:
        """The arguments of `skerry bench`."""
        templates = custom(self.commands, self.preload)
        placed = [it.replace("@", PLACEMENTS[placement]) for it in templates]
        return [*placed, f"--prefix={self.name}:", *self.flags]


TEN = [f"@:{number}" for number in range(10)]
STRINGS = [f"SET {key} {{value}}" for key in TEN]
COUNTERS = ["SET @:a {number}", "SET @:b {number}"]
TRANSFER = "redis.call('decrby', KEYS[1], 5) return redis.call('incrby', KEYS[2], 5)"

WORKLOADS = (
    Workload("mget", "`MGET` of 10 keys", [f"MGET {' '.join(TEN)}"], STRINGS, ["--keys=10000"]),
    Workload(
        "mset",
        "`MSET` of 10 keys",
        ["MSET " + " ".join(f"{key} {{value}}" for key in TEN)],
        STRINGS,
        ["--keys=10000"],
    ),
    Workload(
        "multi",
        "`MULTI` on two counters",
        ["DECRBY @:a 5", "INCRBY @:b 5"],
        COUNTERS,
        ["--keys=50000", "--multi"],
    ),
    Workload(
        "lmove",
        "`LMOVE`",
        ["LMOVE @:a @:b LEFT RIGHT", "LMOVE @:b @:a LEFT RIGHT"],
        # Each round adds enough that no list runs dry within a million moves.
        [f"RPUSH {key}" + " {number}" * 24 for key in ("@:a", "@:b")],
        ["--keys=50000"],
    ),
    Workload(
        "sinter",
        "`SINTER` of two sets of 100",
        ["SINTER @:a @:b"],
        ["SADD @:a {member}", "SADD @:b {member}"],
        ["--keys=500", "--members=100"],
    ),
    Workload(
        "script",
        "A script on two counters",
        [f'EVAL "{TRANSFER}" 2 @:a @:b'],
        COUNTERS,
        ["--keys=50000"],
    ),
)

# For each workload's title and placement, every round's run with a crowd and with one connection.
Runs = dict[tuple[str, str], list[tuple[Figures, Figures]]]


def report(options: Options) -> str:
    header = ["Workload", "Keys", "A second", "A CPU-second", "Latency, µs"]
    rows = [
        [
            *case,
            f"{median(crowd.per_second for crowd, _ in rounds):,.0f}",
            f"{median(crowd.per_cpu_second for crowd, _ in rounds):,.0f}",
            f"{median(alone.median_latency_us for _, alone in rounds):,.0f}",
        ]
        for case, rounds in measure(options).items()
    ]
    caption = (
        f"Operations at {CONNECTIONS} connections, counting the CPU time of every server process,\n"
        f"and the median latency of one connection: {options.method}."
    )
    return f"### {TITLE}\n\n{caption}\n\n{markdown(header, rows)}\n"


def measure(options: Options) -> Runs:
    chosen = [it for it in WORKLOADS if not options.workloads or it.name in options.workloads]
    runs: Runs = defaultdict(list)
    with Site(options.programs, options.port, options.server_core) as site:
        cluster = skerry_whole(site)

        def run(workload: Workload, placement: str, connections: int, *flags: str) -> Figures:
            load = [*workload.load(placement), f"--connections={connections}", *flags]
            what = f"{workload.name:<6} {placement:<8} connections {connections:<2}"
            return options.generator.run(what, site, cluster, load)

        for number in range(1, options.rounds + 1):
            print(f"{ACROSS}: round {number} of {options.rounds}", file=sys.stderr)
            for workload in chosen:
                for placement in PLACEMENTS:
                    crowd = run(workload, placement, CONNECTIONS)
                    alone = run(workload, placement, 1, "--no-preload")
                    runs[workload.title, placement].append((crowd, alone))
    return runs
