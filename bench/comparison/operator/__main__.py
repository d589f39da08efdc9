"""Takes each server through its steps at each size, and prints the table."""

import sys
from collections.abc import Callable, Mapping
from functools import partial

from ..arguments import counts, parser_for, programs_of
from ..deployments import REDIS, SKERRY, VALKEY
from ..exits import exit_status
from ..probe import seconds_for
from ..site import Site, Slow
from ..table import markdown
from . import __doc__ as description
from . import own, peers
from .steps import Step, Steps

CAPTION = """\
Seconds for one run, on three masters and three replicas with append-only files, with every core in
use. Keys have 16 bytes and values 32. A peer's command is ended after {limit:g} s. It is skipped
if its time for fewer keys foretells that, or if one that was ended has left the cluster unfit."""

READ_ONLY = (Step.HOTTEST, Step.LARGEST, Step.BACKUP)
"""The slow steps after which the cluster is sound, even if they are cut short."""
KEY_BY_KEY = (Step.HOTTEST, Step.LARGEST, Step.IMPORT)
"""The steps in which a peer takes a time in proportion to the keys."""

Times = dict[Step, float]
OVER = float("inf")


def measure(name: str, steps: Steps, too_slow: set[Step]) -> Times:
    times = {}
    for step, work in steps:
        try:
            if step not in too_slow:
                times[step] = seconds_for(work)
                print(f"{name}: {step.value[0]}: {times[step]:.3f} s", file=sys.stderr)
        except Slow:
            times[step] = OVER
        if times.get(step, OVER) == OVER and step not in READ_ONLY:
            break
    return times


def cell(times: Mapping[Step, float], step: Step, limit: float) -> str:
    if step not in times:
        return "skipped" if step.value[1] else ""
    return f"over {limit:g}" if times[step] == OVER else f"{times[step]:.2f}"


def main() -> None:
    parser = parser_for("python3 -m comparison.operator", description)
    add, names = parser.add_argument, [REDIS.name, VALKEY.name, SKERRY]
    add("--servers", nargs="+", choices=names, default=names)
    add("--keys", type=counts, default=[100_000, 1_000_000], metavar="N,M", help="the sizes")
    add("--limit", type=float, default=15, help="seconds for a peer's command (default: 15)")
    args = parser.parse_args()
    makes = {it.name: it for it in (REDIS, VALKEY)}

    columns: dict[str, Times] = {}
    foretold: dict[str, Times] = {name: {} for name in args.servers}
    for keys in sorted(args.keys):
        for name in args.servers:
            peer = makes.get(name)
            steps: Callable[[Site, int], Steps] = (
                partial(peers.steps, peer, args.limit) if peer else own.steps
            )
            too_slow = {step for step, each in foretold[name].items() if each * keys > args.limit}
            with Site(programs_of(args), args.port, core=None) as site:
                label = f"{peer.label(site) if peer else 'Skerry'}, {keys:,} keys"
                times = columns[label] = measure(label, steps(site, keys), too_slow)
            if peer:
                foretold[name] |= {it: times[it] / keys for it in KEY_BY_KEY if it in times}

    rows = [
        [*step.value, *(cell(it, step, args.limit) for it in columns.values())] for step in Step
    ]
    table = markdown(["Command", "The peers'", *columns], rows)
    print(f"### Operators' commands\n\n{CAPTION.format(limit=args.limit)}\n\n{table}")


if __name__ == "__main__":
    sys.exit(exit_status(main))
