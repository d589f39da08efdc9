"""Many connections to one node, beside the peers."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from .. import usage
from ..client import Client
from ..deployments import NODES
from ..generator import Generator
from ..site import Site, allow_most_files
from ..table import markdown, millions

KEYS = 100_000
SPARE_CLIENTS = 100
CAPTION = f"""\
One run of `get` on {KEYS:,} keys with no pipeline, the server on one core and the load on another.
Memory is what a fresh server gains for each connection that has made one request."""


def table(new_site: Callable[[int], Site], counts: tuple[int, int], seconds: float) -> str:
    allow_most_files()
    server_core, *_, load_core = sorted(os.sched_getaffinity(0))
    rows = []
    for count in counts:
        for start in NODES.values():
            with new_site(server_core) as site:
                # The server may not yet have noticed that the idle connections have closed.
                node = start(site, ("--maxclients", str(2 * count + SPARE_CLIENTS)))
                each = bytes_for_each(node.port, site.processes[0].popen.pid, count)
                load = ("get", f"--keys={KEYS}", f"--connections={count}")
                generator = Generator(site.programs.skerry, seconds, load_core)
                rate = generator.run(node.label, site, node, load).per_cpu_second
            rows.append([node.label, f"{count:,}", millions(rate), f"{each:,.0f}"])
    return markdown(["Server", "Connections", "A CPU-second", "Resident bytes for each"], rows)


def bytes_for_each(port: int, pid: int, count: int) -> float:
    with ExitStack() as clients:

        def connect() -> None:
            clients.enter_context(Client(port)).ask("GET", "key")

        # The first pays for whatever the server sets up lazily.
        connect()
        before = usage.resident(pid)
        for _ in range(count):
            connect()
        return (usage.resident(pid) - before) / count
