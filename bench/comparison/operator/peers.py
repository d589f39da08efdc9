"""The peers' counterparts, each until it has had the effect that Skerry's command waits for."""

import time
from collections.abc import Callable
from functools import partial

from .. import Failure
from ..client import Client
from ..deployments import Peer
from ..site import HOST, Site, output_of
from .steps import MOVED_SLOTS, SPARE_OFFSET, Step, Steps, expect_keys, fill, source


def steps(peer: Peer, limit: float, site: Site, keys: int) -> Steps:
    """A call raises `Slow` after `limit` seconds."""
    cli, entry = peer.program(site, "cli"), f"{HOST}:{site.port}"

    def command(*words: str | int) -> Callable[[], str]:
        return partial(output_of, [cli, "--cluster", *words, "--cluster-yes"], limit)

    def ask(port: int, *request: str) -> str:
        with Client(port) as client:
            return str(client.ask(*request).decode())

    def scan(flag: str) -> None:
        deadline = time.monotonic() + limit
        for port in cluster.master_ports:
            output_of([cli, "-h", HOST, "-p", port, flag], deadline - time.monotonic())

    cluster = peer.members(site)
    yield Step.INIT, partial(peer.form, site)

    for port in cluster.master_ports:
        # Without it there are no counts for `--hotkeys` to read.
        ask(port, "CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    fill(site, cluster, keys)
    yield Step.STATUS, command("info", entry)
    yield Step.CHECK, command("check", entry)
    yield Step.HOTTEST, partial(scan, "--hotkeys")
    yield Step.LARGEST, partial(scan, "--memkeys")
    backup = site.folder / "backup"
    backup.mkdir()
    yield Step.BACKUP, command("backup", entry, str(backup))

    first, second, *_ = (ask(port, "CLUSTER", "MYID") for port in cluster.master_ports)
    spare = site.port + SPARE_OFFSET
    peer.member(site, spare)

    def add_node() -> None:
        role = ("--cluster-slave", "--cluster-master-id", first)
        command("add-node", f"{HOST}:{spare}", entry, *role)()
        peer.wait_for_member(site, spare)

    yield Step.ADD_NODE, add_node
    spare_id = ask(spare, "CLUSTER", "MYID")
    for port in peer.ports(site):
        # A node that has yet to hear of it would refuse to forget it.
        site.wait_until(
            f"port {port} knows the new node",
            partial(lambda at: spare_id in ask(at, "CLUSTER", "NODES"), port),
        )
    yield Step.REMOVE_NODE, command("del-node", entry, spare_id)

    def fail_over(port: int) -> None:
        ask(port, "CLUSTER", "FAILOVER")
        site.wait_until(
            f"port {port} is a master", lambda: "role:master" in ask(port, "INFO", "replication")
        )

    def agree() -> bool:
        try:
            return bool(command("check", entry)())
        except Failure:
            return False

    def settle() -> None:
        site.wait_until("the nodes agree on the slots", agree)

    with Client(site.port) as client:
        _, _, [(_, replica, _)] = client.ask("ROLE")
    yield Step.FAILOVER, partial(fail_over, int(replica))
    # The steps that follow expect the first ports to be those of the masters.
    site.wait_until(
        "the old master follows", lambda: "link_status:up" in ask(site.port, "INFO", "replication")
    )
    fail_over(site.port)
    settle()

    # These come last, since one that is cut short leaves the cluster unfit for more.
    ends = ("--cluster-from", first, "--cluster-to", second)
    yield Step.MIGRATE, command("reshard", entry, *ends, "--cluster-slots", MOVED_SLOTS)
    settle()
    yield Step.REBALANCE, command("rebalance", entry)
    settle()
    origin = f"{HOST}:{source(site, peer, keys)}"
    cluster.flush()
    yield Step.IMPORT, command("import", entry, "--cluster-from", origin, "--cluster-copy")
    expect_keys(cluster, keys, Step.IMPORT)
