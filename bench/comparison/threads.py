"""What a second I/O thread gives each server, and what it costs."""

from collections import defaultdict
from functools import partial
from statistics import median

from .deployments import NODES
from .measure import rounds, started
from .options import Options
from .scenarios import THREADS, Case
from .table import markdown, millions

TITLE = "I/O threads on one node, no persistence"
COUNTS = (1, 2)
CASES = [Case(workload, pipeline) for pipeline in (1, 16) for workload in ("get", "set")]


def report(options: Options) -> str:
    servers, cases = options.among(NODES), options.among_cases(CASES)
    starters = {
        f"{name} {count}": partial(start, settings=("--io-threads", str(count)))
        for name, start in servers.items()
        for count in COUNTS
    }
    runs = defaultdict(list)
    with started(starters, options, core=None) as contestants:
        labels = dict.fromkeys(each.deployment.label for each in contestants)
        for turns in rounds(THREADS, contestants, options):
            for case in cases:
                for each in turns:
                    runs[case, each.name].append(each.run(case, options))

    rows = []
    for case in cases:
        for count in COUNTS:
            cells = [runs[case, f"{name} {count}"] for name in servers]
            rates = [median(run.per_second for run in cell) for cell in cells]
            rates += [median(run.per_cpu_second for run in cell) for cell in cells]
            rows.append([case.title, str(case.pipeline), str(count), *map(millions, rates)])
    columns = [f"{label}, {unit}" for unit in ("a second", "a CPU-second") for label in labels]
    table = markdown(["Workload", "Pipeline", "`io-threads`", *columns], rows)
    caption = (
        f"Operations, {options.method}. The server is free to use every core, so the generator\n"
        "shares its core with the server, and sleeps when it has nothing to do."
    )
    return f"### {TITLE}\n\n{caption}\n\n{table}\n"
