"""Skerry's commands, on a cluster that is formed by hand so that `init` is among them."""

from collections.abc import Callable
from functools import partial

from .. import Failure
from ..deployments import REDIS, SHARDS, Deployment
from ..site import HOST, Site, output_of
from .steps import MOVED_SLOTS, SPARE_OFFSET, Step, Steps, expect_keys, fill, source

SENTINELS = 3
SENTINEL_OFFSET = 100


def steps(site: Site, keys: int) -> Steps:
    skerry, secret_file = site.programs.skerry, site.folder / "cluster-secret"
    output_of([skerry, "secret", secret_file])
    secret = f"--cluster-secret-file={secret_file}"
    first = site.port + SENTINEL_OFFSET
    *sentinels, newcomer = range(first, first + SENTINELS + 1)

    def start(role: str, port: int, group: list[int], *settings: str) -> str:
        addresses = ",".join(f"{HOST}:{it}" for it in group)
        flags = (f"--port={port}", "--dir=.", f"--sentinels={addresses}", secret)
        site.serve(port, [skerry, role, *flags, *settings])
        return f"{HOST}:{port}"

    def start_node(port: int) -> str:
        address = start("node", port, sentinels, "--cluster-enabled=yes")
        site.wait_until(f"{address} has registered", partial(has_registered, address))
        return address

    def has_registered(address: str) -> bool:
        try:
            return address in command("status", "--json")()
        except Failure as refusal:
            # It also fails while there are no shards.
            return address in str(refusal).partition("failed:")[2]

    def command(*words: str) -> Callable[[], str]:
        return partial(
            output_of, [skerry, *words, f"--cluster={HOST}:{first}", secret, "--yes"], None
        )

    for port in sentinels:
        start("sentinel", port, sentinels)
    for port in range(site.port, site.port + 2 * SHARDS):
        start_node(port)
    yield Step.INIT, command("init", f"--shards={SHARDS}")

    cluster = Deployment("Skerry", site.port, masters=SHARDS)
    fill(site, cluster, keys)
    yield Step.STATUS, command("status")
    yield Step.CHECK, command("check")
    yield Step.CHECK_DATA, command("check", "--data")
    yield Step.HOTTEST, command("hotkeys", "--only=hottest", "--duration=1s")
    yield Step.LARGEST, command("hotkeys", "--only=largest")

    backup = str(site.folder / "backup")
    yield Step.BACKUP, command("backup", backup)
    origin = f"redis://{HOST}:{source(site, REDIS, keys)}"
    for step, load in (
        (Step.RESTORE, command("restore", backup)),
        (Step.IMPORT, command("import", origin, "--exit-when-synced")),
    ):
        cluster.flush()
        yield step, load
        expect_keys(cluster, keys, step)

    spare = start_node(site.port + SPARE_OFFSET)
    yield Step.ADD_NODE, command("add-node", spare, "--replica-of=shard-1")
    yield Step.REMOVE_NODE, command("remove-node", spare)
    sentinel = start("sentinel", newcomer, [*sentinels, newcomer])
    yield Step.ADD_SENTINEL, command("add-sentinel", sentinel)
    yield Step.REMOVE_SENTINEL, command("remove-sentinel", sentinel)

    yield Step.MIGRATE, command("migrate", f"--slots=0-{MOVED_SLOTS - 1}", "--to=shard-2")
    yield Step.REBALANCE, command("rebalance")
    expect_keys(cluster, keys, Step.REBALANCE)
    yield Step.FAILOVER, command("failover", "shard-1")
