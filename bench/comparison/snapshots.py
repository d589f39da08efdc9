"""Times snapshots beside Redis and Valkey. In bench/, run `python3 -m comparison.snapshots`."""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

from . import Failure, usage
from .arguments import parser_for, programs_of
from .client import Client, Error
from .deployments import NO_PERSISTENCE, REDIS, VALKEY
from .exits import exit_status
from .probe import seconds_for
from .site import HOST, Site, output_of
from .table import markdown

PEERS = {"redis": REDIS, "valkey": VALKEY}
PEER_SETTINGS = ("--rdbcompression", "no", "--repl-diskless-sync-delay", "0")
# Their quickest way to sync. It holds both sets of data at once, as Skerry does.
PEER_SETTINGS_TO_SYNC = ("--repl-diskless-load", "swapdb")
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.005
MEMBERS = 10_000_000

# The command that fills each kind of key, and how many members it has.
SHAPES = {
    "strings": ("SET {key} {value}", 1),
    "hashes": ("HSET {key} {member} {value}", 10),
    "sets": ("SADD {key} {member}", 100_000),
    "sorted-sets": ("ZADD {key} {number} {member}", 1000),
}
COLLECTIONS = {
    "hash": "HSET {key} {member} {number}",
    "set": "SADD {key} {member}",
    "sorted set": "ZADD {key} {number} {member}",
    "list": "RPUSH {key} {member}",
    "stream": "XADD {key} * f {member}",
}

Figures = Iterator[tuple[str, float]]


class Server:
    """It may use every core, unlike those of the other comparisons."""

    def __init__(self, site: Site, make: str, folder: Path) -> None:
        self.site, self.make, self.folder = site, make, folder
        self.port = site.port + len(site.processes)
        command: list[str | int | Path] = [site.programs.skerry, "node"]
        if peer := PEERS.get(make):
            command = [peer.program(site, "server"), *PEER_SETTINGS, *PEER_SETTINGS_TO_SYNC]
        folder.mkdir(exist_ok=True)
        command += ["--bind", HOST, "--port", self.port, "--dir", folder, *NO_PERSISTENCE]
        self.process = site.serve(self.port, command).popen
        self.client = Client(self.port)

    def ask(self, command: str) -> str:
        """Its reply must not be an array."""
        [reply] = self.client.attempt([command.split()])
        if isinstance(reply, Error) and not reply.text.startswith("LOADING"):
            raise Failure(f"{self.make} answered {command} with {reply.text!r}")
        return reply.decode() if isinstance(reply, bytes) else str(reply)

    def wait_for(
        self, command: str, reply: str, meanwhile: Callable[[], None] | None = None
    ) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while reply not in self.ask(command).splitlines():
            if time.monotonic() > deadline:
                raise Failure(f"{self.make} never answered {command} with {reply}")
            if meanwhile:
                meanwhile()
            time.sleep(POLL_SECONDS)

    def load(self, template: str, keys: int, members: int, *flags: str) -> list[str]:
        """The command line of a load."""
        command = [str(self.site.programs.skerry), "bench", f"--cluster={HOST}:{self.port}"]
        command += [f"--command={template}", f"--keys={keys}", f"--members={members}"]
        return [*command, "--value-size=100", "--json", "--warmup=0", "--timeout=60", *flags]

    def fill(self, template: str, keys: int, members: int) -> None:
        flags = (f"--preload={template}", "--duration=0.01", "--pipeline=64")
        output_of(self.load(template, keys, members, *flags), timeout=None)

    def memory(self) -> int:
        """Its resident bytes, and those that a child of it no longer shares."""
        pid = self.process.pid
        total = usage.resident(pid)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                lines = Path(f"/proc/{child}/smaps_rollup").read_text().splitlines()
                total += sum(int(it.split()[1]) << 10 for it in lines if "Private_Dirty" in it)
        return total

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()
        self.site.processes = [it for it in self.site.processes if it.popen is not self.process]


def save_load_and_sync(server: Server, foreign: Path | None) -> Figures:
    site, count = server.site, server.ask("DBSIZE")
    yield "`SAVE`, seconds", seconds_for(lambda: server.ask("SAVE"))
    for whose, folder in (("its own", server.folder), ("Redis's", foreign)):
        if folder:
            copy = site.folder / f"{server.make}-copy"
            copy.mkdir(exist_ok=True)
            (copy / "dump.rdb").unlink(missing_ok=True)
            (copy / "dump.rdb").hardlink_to(folder / "dump.rdb")
            start = time.perf_counter()
            with Server(site, server.make, copy) as restarted:
                restarted.wait_for("DBSIZE", count)
                yield f"Start on {whose} file, seconds", time.perf_counter() - start
    with Server(site, server.make, site.folder / f"{server.make}-replica") as replica:
        start = time.perf_counter()
        replica.ask(f"REPLICAOF {HOST} {server.port}")
        replica.wait_for("INFO replication", "master_link_status:up")
        yield "Full sync, seconds", time.perf_counter() - start
        if replica.ask("DBSIZE") != count:
            raise Failure(f"the replica of {server.make} lacks keys")


def under_writes(server: Server, load: list[str]) -> tuple[float, float]:
    """Saves in the background. Returns the most extra MB, and the slowest batch in ms."""

    def operations() -> int:
        return int(server.ask("INFO stats").split("total_commands_processed:")[1].split()[0])

    samples, idle = [server.memory()], operations()
    with subprocess.Popen(load, stdout=subprocess.PIPE) as writer:
        server.site.wait_until("the load runs", lambda: operations() > idle + 10_000)
        server.ask("BGSAVE")
        done = ("INFO persistence", "rdb_bgsave_in_progress:0")

        def sample() -> None:
            samples.append(server.memory())
            time.sleep(0.05)

        server.wait_for(*done, meanwhile=sample)
        if writer.poll() is not None:
            raise Failure(f"the load ended before the snapshot of {server.make}: raise --duration")
        report = json.loads(writer.communicate()[0])
    if "rdb_last_bgsave_status:ok" not in server.ask("INFO persistence"):
        raise Failure(f"{server.make} failed to save")
    return (max(samples) - samples[0]) / 1e6, report["latency_us"]["max"] / 1000


def compare(site: Site, args: argparse.Namespace) -> str:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    writing = ("--no-preload", f"--duration={args.duration}", "--pipeline=16")

    def note(make: str, figures: Figures) -> None:
        for name, figure in figures:
            print(f"{make}: {name}: {figure:.2f}", file=sys.stderr)
            results[name][make].append(figure)

    def with_keys(server: Server, template: str, keys: int, members: int) -> Figures:
        if args.part == "files":
            # Valkey refuses the files of Redis 8.
            foreign, is_read = site.folder / "redis", server.make != "valkey"
            is_read &= "redis" in args.servers
            yield from save_load_and_sync(server, foreign if is_read else None)
            return
        memory, slowest = under_writes(server, server.load(template, keys, members, *writing))
        yield "`BGSAVE` under writes: extra MB", memory
        yield "`BGSAVE` under writes: slowest batch, ms", slowest

    if args.part == "collections":
        for kind in args.kinds or COLLECTIONS:
            for make in args.servers:
                with Server(site, make, site.folder / make) as server:
                    server.fill(COLLECTIONS[kind], 1, MEMBERS)
                    load = server.load(COLLECTIONS[kind], 1, MEMBERS, *writing, "--connections=1")
                    slowest = (under_writes(server, load)[1] for _ in range(args.rounds))
                    note(make, ((f"Slowest batch on a {kind}, ms", it) for it in slowest))
                (site.folder / make / "dump.rdb").unlink()
    else:
        template, members = SHAPES[args.shape]
        shape = (template, args.elements // members, members)
        with ExitStack() as stack:
            servers = [
                stack.enter_context(Server(site, it, site.folder / it)) for it in args.servers
            ]
            for server in servers:
                server.fill(*shape)
            for _ in range(args.rounds):
                for server in servers:
                    note(server.make, with_keys(server, *shape))

    labels = [PEERS[it].label(site) if it in PEERS else "Skerry" for it in args.servers]
    rows = [row(name, figures, args.servers) for name, figures in results.items()]
    return markdown(["Work", *labels, "Ratio"], rows)


def row(name: str, figures: dict[str, list[float]], makes: list[str]) -> list[str]:
    medians = {make: median(each) for make, each in figures.items()}
    best = min((figure for make, figure in medians.items() if make in PEERS), default=None)
    ratio = f"{best / medians['skerry']:.1f}x" if best and medians.get("skerry") else ""
    cells = {make: f"{it:.{2 if it < 10 else 0}f}" for make, it in medians.items()}
    return [name, *(cells.get(make, "") for make in makes), ratio]


def main() -> None:
    parser = parser_for("python3 -m comparison.snapshots", __doc__)
    add, makes = parser.add_argument, [*PEERS, "skerry"]
    add("part", choices=["files", "writes", "collections"])
    add("--servers", nargs="+", choices=makes, default=makes)
    add("--shape", choices=SHAPES, default="strings", help="the keys for `files` and `writes`")
    add("--elements", type=int, default=4_000_000, help="strings or members in all")
    add("--kinds", nargs="+", choices=COLLECTIONS, help="only these of `collections`")
    add("--rounds", type=int, default=3)
    add("--duration", type=float, default=10, help="seconds of writes, which must outlast a save")
    args = parser.parse_args()
    # Redis goes first, since the others start on its file.
    args.servers = [make for make in makes if make in args.servers]
    with Site(programs_of(args), args.port, core=None) as site:
        print(compare(site, args))


if __name__ == "__main__":
    sys.exit(exit_status(main))
