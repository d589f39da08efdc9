"""Every workload, through every interface, in every protocol, as ratios to the better peer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from . import Failure
from .certificates import Certificates
from .deployments import CLUSTERS, NODES, SKERRY
from .measure import Contestant, rounds, started
from .options import Options
from .scenarios import TYPE_WORKLOADS, TYPES, Case
from .table import markdown, times

TITLE = "Each workload, interface and protocol"
PIPELINE = 32
KEYS, FEW_KEYS = 100_000, 10_000
"""Fewer than the presets have, since every run renders its requests anew."""


def case_of(workload: str) -> Case:
    kind, _, size = workload.partition("-")
    keys = [f"--keys={FEW_KEYS if size in ('small', 'large') else KEYS}"]
    # Large collections are few already.
    flags = [] if size == "large" and kind in TYPES else keys
    return Case(workload, PIPELINE, load=(workload, *flags, "--warmup=0.1"))


CASES = [case_of(it) for it in (*TYPE_WORKLOADS, "mget", "mset", "incr", "set-ex")]

NODE, CLUSTER, PROXY = "Node", "Cluster", "Proxy"
# The flags of `skerry bench` for each protocol.
CLEAR: Mapping[str, Sequence[str]] = {"RESP2": (), "RESP3": ("--resp3",)}
ENCRYPTED: Mapping[str, Sequence[str]] = {"TLS": ()}

CAPTION = f"""\
Skerry's operations per server CPU-second, as a ratio to those of the better of {{peers}}:
{{method}}, at pipeline {{pipelines}}. There are {KEYS:,} small strings, {FEW_KEYS:,} large
strings or small collections, and as many large collections as the presets have.

- **{NODE}** is one node with no persistence.
- **{CLUSTER}** is three masters and three replicas with append-only files, reached directly.
- **{PROXY}** is Skerry's proxy before that cluster, counting all of Skerry's processes, against the
  peers' clusters reached directly. There alone, the keys of an `mget` or `mset` are on any shards.
- **TLS** is RESP2, with every link between the servers encrypted too."""


def report(options: Options) -> str:
    cases = options.among_cases(CASES)
    ratios: dict[tuple[Case, str, str], float] = {}
    with TemporaryDirectory() as folder:
        for interface, servers in ((NODE, NODES), (CLUSTER, CLUSTERS)):
            for tls, protocols in ((None, CLEAR), (Certificates(Path(folder)), ENCRYPTED)):
                chosen = {name: partial(it, tls=tls) for name, it in options.among(servers).items()}
                if SKERRY not in chosen or len(chosen) < 2:
                    raise Failure("the matrix needs Skerry and a peer")
                with started(chosen, options, options.server_core) as contestants:
                    peers = [it.deployment.label for it in contestants if it.name != SKERRY]
                    for case in cases:
                        ratios.update(measure(case, interface, contestants, protocols, options))

    columns = [(way, it) for way in (NODE, CLUSTER, PROXY) for it in (*CLEAR, *ENCRYPTED)]
    pipelines = dict.fromkeys(str(case.pipeline) for case in cases)
    rows = [
        [case.title + f", pipeline {case.pipeline}" * (len(pipelines) > 1)]
        + [times(ratios[case, *column]) for column in columns]
        for case in cases
    ]
    means = (geometric_mean(ratios[case, *column] for case in cases) for column in columns)
    rows.append(["**Geometric mean**", *map(times, means)])
    table = markdown(["Workload", *map(" ".join, columns)], rows)
    caption = CAPTION.format(
        peers=" and ".join(peers), method=options.method, pipelines=" and ".join(pipelines)
    )
    return f"### {TITLE}\n\n{caption}\n\n{table}\n"


def measure(
    case: Case,
    interface: str,
    contestants: Sequence[Contestant],
    protocols: Mapping[str, Sequence[str]],
    options: Options,
) -> Iterator[tuple[tuple[Case, str, str], float]]:
    proxies = [
        replace(it, name=PROXY, deployment=it.deployment.proxy)
        for it in contestants
        if it.deployment.proxy
    ]
    for protocol, flags in protocols.items():
        rates = defaultdict(list)
        for turns in rounds(f"{interface} {protocol}", [*contestants, *proxies], options):
            for each in turns:
                rates[each.name].append(each.run(case, options, *flags).per_cpu_second)
        own = {interface: rates.pop(SKERRY)} | {it.name: rates.pop(it.name) for it in proxies}
        best = max(map(median, rates.values()))
        for way, rate in own.items():
            yield (case, way, protocol), median(rate) / best
    # Otherwise a run would pay for rewriting the keys of all the workloads before it.
    for each in contestants:
        each.deployment.flush()
        each.loaded.clear()
