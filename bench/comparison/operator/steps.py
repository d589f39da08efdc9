"""The rows of the table, and what both sides need to go through them alike."""

from collections.abc import Callable, Iterator
from enum import Enum

from .. import Failure
from ..client import Client
from ..deployments import Deployment, Peer
from ..generator import Generator
from ..site import Site

MOVED_SLOTS = 250
"""The peers take some milliseconds for each, even if it is empty."""
SPARE_OFFSET, SOURCE_OFFSET = 50, 51
"""The ports, within a site, of the node that is added and of the server that is imported."""


class Step(Enum):
    """Skerry's command, and what a peer does in its place."""

    INIT = "`init`, with no keys yet", "`--cluster create`"
    STATUS = "`status`", "`--cluster info`"
    CHECK = "`check`", "`--cluster check`"
    CHECK_DATA = "`check --data`", ""
    HOTTEST = "`hotkeys --only hottest --duration 1s`", "`--hotkeys` on each master"
    LARGEST = "`hotkeys --only largest`", "`--memkeys` on each master"
    BACKUP = "`backup`", "`--cluster backup`"
    RESTORE = "`restore`", ""
    IMPORT = "`import` of one server", "`--cluster import`"
    ADD_NODE = "`add-node`, until the replica is in sync", "`--cluster add-node`"
    REMOVE_NODE = "`remove-node` of that replica", "`--cluster del-node`"
    ADD_SENTINEL = "`add-sentinel`", ""
    REMOVE_SENTINEL = "`remove-sentinel`", ""
    MIGRATE = f"`migrate` of {MOVED_SLOTS:,} slots", "`--cluster reshard`"
    REBALANCE = "`rebalance` after that", "`--cluster rebalance`"
    FAILOVER = "`failover`", "`CLUSTER FAILOVER`"


Steps = Iterator[tuple[Step, Callable[[], object]]]
"""Only the calls are timed, and not what is done between them."""


def fill(site: Site, deployment: Deployment, keys: int) -> None:
    load = ("get", f"--keys={keys}", "--warmup=0")
    Generator(site.programs.skerry, duration=0.01).output(site, deployment, load)


def source(site: Site, peer: Peer, keys: int) -> int:
    """Starts a server to import from, and returns its port."""
    port = site.port + SOURCE_OFFSET
    peer.serve(site, port, ("--repl-diskless-sync-delay", "0"))
    fill(site, Deployment(peer.name, port), keys)
    return port


def expect_keys(deployment: Deployment, keys: int, after: Step) -> None:
    held = 0
    for port in deployment.master_ports:
        with Client(port) as client:
            held += client.ask("DBSIZE")
    if held != keys:
        raise Failure(f"{deployment.label} holds {held} of {keys} keys after {after.value[0]}")
