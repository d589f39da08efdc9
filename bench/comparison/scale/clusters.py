"""Many shards, and what a cluster costs while nobody uses it."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .. import usage
from ..deployments import CLUSTERS, Deployment, through_proxy
from ..generator import Generator
from ..site import Site
from ..table import markdown, millions
from ..up import Up

SETTLING_SECONDS = 2
DRILL_ROUNDS = 3
LOAD = ("mixed", "--keys=200000", "--pipeline=16")
IDLE_HEADER = ["Processes", "Idle, % of a core", "Resident MiB", "MiB, shared pages once"]

SHARDS_CAPTION = f"""\
`skerry up` with one replica in each shard and every core in use, counting all its members. The load
is `{" ".join(LOAD)}` through the proxy, and the outage is the median of {DRILL_ROUNDS} kills."""
IDLE_CAPTION = """\
Empty clusters of three masters and three replicas, all measured over the same seconds.
Skerry's sentinels and proxy count too."""


def shards_table(new_site: Callable[[], Site], counts: tuple[int, int], seconds: float) -> str:
    rows = []
    for count in counts:
        with new_site() as site:
            start = time.perf_counter()
            up = Up(site, "--shards", count)
            ready, whole = time.perf_counter() - start, through_proxy(up)
            [idle] = at_rest([whole], seconds)
            load = Generator(site.programs.skerry, seconds).run(
                f"{count} shards", site, whole, LOAD
            )
            outage = up.operate("drill", "--rounds", DRILL_ROUNDS, "--pause=0")["median"][
                "outage_ms"
            ]
        rows.append(
            [str(count), f"{ready:.2f}", *idle, millions(load.per_cpu_second), f"{outage:.0f}"]
        )
    return markdown(["Shards", "Ready, s", *IDLE_HEADER, "A CPU-second", "Outage, ms"], rows)


def idle_table(new_site: Callable[[int], Site], seconds: float) -> str:
    with ExitStack() as sites:
        clusters = [
            start(sites.enter_context(new_site(index)))
            for index, start in enumerate(CLUSTERS.values())
        ]
        cells = at_rest([it.proxy or it for it in clusters], seconds)
    rows = [[it.label, *row] for it, row in zip(clusters, cells, strict=True)]
    return markdown(["Cluster", *IDLE_HEADER], rows)


def at_rest(deployments: Sequence[Deployment], seconds: float) -> list[list[str]]:
    """The cells under `IDLE_HEADER` for each."""

    def cpu() -> list[float]:
        return [sum(map(usage.cpu_seconds, it.pids)) for it in deployments]

    time.sleep(SETTLING_SECONDS)
    start, before = time.perf_counter(), cpu()
    time.sleep(seconds)
    elapsed, after = time.perf_counter() - start, cpu()
    return [
        [
            str(len(it.pids)),
            f"{(now - then) / elapsed * 100:.2f}",
            *(
                f"{sum(map(size, it.pids)) / usage.MIB:,.0f}"
                for size in (usage.resident, usage.share)
            ),
        ]
        for it, now, then in zip(deployments, after, before, strict=True)
    ]
