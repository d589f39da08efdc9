"""Chooses the parts and their sizes, and prints a table for each."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from ..arguments import count, parser_for, programs_of, refuse_unknown
from ..exits import exit_status
from ..site import Site
from ..table import markdown
from . import __doc__ as description
from . import both, clusters, connections, data
from .feed import BATCH

DATA: dict[str, Callable[[Site, int], data.Rows]] = {
    "strings": data.strings,
    "expiry": data.expiry,
    "tag": data.one_tag,
    **{kind.replace(" ", "-"): partial(data.collection, kind) for kind in data.COLLECTIONS},
}
PARTS = [*DATA, "connections", "shards", "idle"]


def batches(text: str) -> int:
    if count(text) % BATCH:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of {BATCH}")
    return int(text)


def main() -> None:
    parser = parser_for("python3 -m comparison.scale", description)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)"
    )
    parser.add_argument(
        "--seconds", type=float, default=5, help="of each load or rest (default: 5)"
    )
    add = partial(parser.add_argument_group("usual sizes").add_argument, metavar="N")
    add("--strings", type=batches, default=3_000_000, help="(default: %(default)s)")
    add("--items", type=batches, default=1_000_000, help="in the other data (default: %(default)s)")
    add("--connections", type=count, default=1000, help="(default: %(default)s)")
    add("--shards", type=count, default=3, help="(default: %(default)s)")
    args = parser.parse_args()
    refuse_unknown(parser, args.parts, PARTS)
    parts = args.parts or PARTS

    def new_site(core: int | None = None, index: int = 0) -> Site:
        return Site(programs_of(args), args.port + index * Site.PORTS, core)

    def show(title: str, caption: str, table: str) -> None:
        print(f"### {title}\n\n{caption}\n\n{table}\n", flush=True)

    rows: list[data.Row] = []
    for name in filter(DATA.__contains__, parts):
        sizes = []
        for items in both(args.strings if name == "strings" else args.items):
            with new_site() as site:
                sizes.append(list(DATA[name](site, items)))
        rows += [row for pair in zip(*sizes, strict=True) for row in pair]
    if rows:
        show("Keys and collections", data.CAPTION, markdown(data.HEADER, rows))
    if "shards" in parts:
        table = clusters.shards_table(new_site, both(args.shards), args.seconds)
        show("Shards", clusters.SHARDS_CAPTION, table)
    if "idle" in parts:
        table = clusters.idle_table(partial(new_site, None), args.seconds)
        show("At rest", clusters.IDLE_CAPTION, table)
    # Last, since its closed connections hold on to thousands of ports for a minute.
    if "connections" in parts:
        table = connections.table(new_site, both(args.connections), args.seconds)
        show("Connections", connections.CAPTION, table)


if __name__ == "__main__":
    sys.exit(exit_status(main))
