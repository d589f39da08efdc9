"""Times slot migration beside Redis. In bench/, run `python3 -m comparison.migration`."""

import argparse
import sys
import time
from collections.abc import Callable
from statistics import median

from . import Failure
from .arguments import parser_for, programs_of
from .client import Client, Error, port_of
from .deployments import NO_PERSISTENCE, REDIS, skerry_cluster
from .exits import exit_status
from .probe import Probe
from .site import HOST, Site, output_of
from .table import markdown

FIRST, LAST = 1, 5460
"""All of the first shard's slots but one, without which Redis would make it a replica."""
MOVING_TAG = "{b}"
STAYING_TAG = "{c}"
"""Its slot belongs to the second shard."""
PROBE_PAUSE_SECONDS = 0.0005
SETTLING_SECONDS = 0.5
FIELDS_AT_A_TIME = 1000


class Follower:
    """Increments one key, wherever that has moved to."""

    def __init__(self, port: int, tag: str) -> None:
        self.client, self.key = Client(port), f"{tag}probe"

    def write(self) -> None:
        while isinstance(reply := self.client.attempt([("INCR", self.key)])[0], Error):
            if not reply.text.startswith("MOVED"):
                raise Failure(f"port {self.client.port} answered {reply.text!r}")
            self.client = Client(port_of(reply.text))


def timed(site: Site, start: Callable[[], object], source: int, target: int) -> tuple[float, float]:
    """Seconds until the target serves the moving slots, and the slowest request around that."""
    moving, staying = Follower(source, MOVING_TAG), Follower(source, STAYING_TAG)
    probes = [Probe(it.write, PROBE_PAUSE_SECONDS) for it in (moving, staying)]
    left = Client(source)
    before, begun = left.ask("DBSIZE"), time.perf_counter()
    start()
    while moving.client.port != target:
        if not probes[0].is_alive() or time.perf_counter() > begun + 120:
            raise Failure("the slots did not move")
        time.sleep(0.001)
    seconds = time.perf_counter() - begun
    site.wait_until("the source has dropped the keys", lambda: left.ask("DBSIZE") < before)
    # Freeing them is part of the cost.
    time.sleep(SETTLING_SECONDS)
    return seconds, max(probe.finish() for probe in probes)


def fill_hash(client: Client, fields: int) -> None:
    for first in range(0, fields, FIELDS_AT_A_TIME):
        numbers = range(first, min(first + FIELDS_AT_A_TIME, fields))
        pairs = (word for n in numbers for word in (f"field:{n}", str(n)))
        client.ask("HSET", f"{MOVING_TAG}hash", *pairs)


def measure(site: Site, make: str, args: argparse.Namespace) -> list[str]:
    deployment = REDIS.cluster(site, NO_PERSISTENCE) if make == "redis" else skerry_cluster(site)
    skerry, entry = site.programs.skerry, f"--cluster={HOST}:{deployment.port}"
    secret = f"--cluster-secret-file={site.folder}/data/cluster-secret"
    if args.hash:
        fill_hash(Client(deployment.port), args.hash)
    else:
        load = ("--command=SET {key} {value}", "--preload=SET {key} {value}", "--value-size=100")
        size = (f"--keys={3 * args.keys}", "--duration=0.01", "--pipeline=64")
        output_of([skerry, "bench", entry, *load, *size], timeout=None)

    time.sleep(SETTLING_SECONDS)
    ports, rates, slowest = [deployment.port, deployment.port + 1], [], []
    for index in range(args.rounds):
        source, target = ports[index % 2], ports[1 - index % 2]

        def start(target: int = target, shard: int = 2 - index % 2) -> object:
            if make == "redis":
                return Client(target).ask("CLUSTER", "MIGRATION", "IMPORT", FIRST, LAST)
            where = (f"--slots={FIRST}-{LAST}", f"--to=shard-{shard}")
            return output_of([skerry, "migrate", entry, secret, *where, "--no-wait"])

        moving = args.hash or args.keys
        seconds, worst = timed(site, start, source, target)
        print(f"{make}: {seconds:.3f} s, slowest request {worst * 1000:.1f} ms", file=sys.stderr)
        rates.append(moving / seconds)
        slowest.append(worst * 1000)
    figures = (f"{median(rates) / 1e6:.2f} M", f"{median(slowest):.1f}", f"{max(slowest):.1f}")
    return [deployment.label, *figures]


def main() -> None:
    parser = parser_for("python3 -m comparison.migration", __doc__, ["redis"])
    add = parser.add_argument
    add("--servers", nargs="+", choices=["redis", "skerry"], default=["redis", "skerry"])
    add("--keys", type=int, default=667_000, help="about how many strings move")
    add("--hash", type=int, metavar="FIELDS", help="move one hash instead")
    add("--rounds", type=int, default=5)
    args = parser.parse_args()
    programs = programs_of(args, NO_PERSISTENCE)
    rows = []
    for make in args.servers:
        with Site(programs, args.port, core=None) as site:
            rows.append(measure(site, make, args))
    unit = "Fields" if args.hash else "Keys"
    print(markdown(["Server", f"{unit} a second", "Slowest request, ms", "Worst round"], rows))


if __name__ == "__main__":
    sys.exit(exit_status(main))
