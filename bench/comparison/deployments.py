"""How each server is started. Settings stay at their defaults, apart from persistence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import Failure
from .site import HOST, Site, output_of, version_of

SHARDS = 3
NO_PERSISTENCE = ("--save", "", "--appendonly", "no")
LOG_ONLY = ("--appendonly", "yes")


@dataclass(frozen=True)
class Deployment:
    label: str
    port: int
    pids: Sequence[int] = ()
    """The processes whose CPU time counts. Without any, the server's `INFO` is asked."""


Starter = Callable[[Site], Deployment]


class Absent(Failure):
    """An optional peer is not installed."""


@dataclass(frozen=True)
class Peer:
    """Redis or Valkey."""

    name: str
    release: str

    def node(self, site: Site) -> Deployment:
        self.serve(site, site.port)
        return Deployment(self.label(site), site.port)

    def cluster(self, site: Site, files: Sequence[str] = LOG_ONLY) -> Deployment:
        ports = range(site.port, site.port + 2 * SHARDS)
        # The delay only puts off the first sync, which is over before anything is measured.
        settings = ("--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0", *files)
        pids = [self.serve(site, port, *settings) for port in ports]
        cli = self.program(site, "cli")
        nodes = [f"{HOST}:{port}" for port in ports]
        output_of([cli, "--cluster", "create", *nodes, "--cluster-replicas", 1, "--cluster-yes"])

        def ready(port: int) -> bool:
            ask = (cli, "-h", HOST, "-p", port)
            replication = output_of([*ask, "INFO", "replication"])
            linked = "state=online" in replication or "master_link_status:up" in replication
            return linked and "cluster_state:ok" in output_of([*ask, "CLUSTER", "INFO"])

        for port in ports:
            site.wait_until(f"{self.name} on port {port} is in its cluster", partial(ready, port))
        return Deployment(self.label(site), site.port, pids)

    def serve(self, site: Site, port: int, *settings: str) -> int:
        command = (self.program(site, "server"), "--bind", HOST, "--port", port)
        return site.serve(port, [*command, *NO_PERSISTENCE, *settings]).popen.pid

    def label(self, site: Site) -> str:
        return f"{self.name.title()} {version_of(self.program(site, 'server'))}"

    def program(self, site: Site, kind: str) -> Path:
        name = self.name
        if found := site.programs.find(name, f"{name}-{kind}"):
            return found
        prefix = f"~/peers/{name}"
        raise Failure(
            f"cannot find {name}-{kind}. Name its folder with --{name}-bin, or install it:\n"
            f"  micromamba create -y -p {prefix} -c conda-forge {name}-server={self.release}\n"
            f"  export {name.upper()}_BIN={prefix}/bin"
        )


REDIS = Peer("redis", "8.8")
VALKEY = Peer("valkey", "9.1")


def twemproxy(site: Site) -> Deployment:
    program = site.programs.find("twemproxy", "nutcracker")
    if not program:
        raise Absent("twemproxy is not installed (the program and Debian's package: nutcracker)")
    *backends, stats_port = range(site.port + 1, site.port + SHARDS + 2)
    for port in backends:
        REDIS.serve(site, port)
    servers = "".join(f"    - {HOST}:{port}:1\n" for port in backends)
    config = site.folder / "nutcracker.yml"
    config.write_text(f"pool:\n  listen: {HOST}:{site.port}\n  redis: true\n  servers:\n{servers}")
    proxy = site.serve(site.port, [program, "-c", config, "-a", HOST, "-s", stats_port])
    return Deployment(f"twemproxy {version_of(program)}", site.port, [proxy.popen.pid])


def skerry_node(site: Site) -> Deployment:
    command = (site.programs.skerry, "node", "--port", site.port, "--dir", site.folder / "data")
    site.serve(site.port, [*command, *NO_PERSISTENCE, *site.programs.node_args])
    return Deployment("Skerry", site.port)


def skerry_cluster(site: Site) -> Deployment:
    # The sentinels count, since the peers' nodes pay for their own failure detection.
    folder = skerry_up(site, replicas=1)
    return Deployment("Skerry", site.port + 1, pids(folder, "node-*") + pids(folder, "sentinel-*"))


def skerry_proxy(site: Site) -> Deployment:
    # Like those behind twemproxy, its masters keep no files.
    folder = skerry_up(site, replicas=0, files=NO_PERSISTENCE)
    return Deployment("Skerry", site.port, pids(folder, "proxy"))


def skerry_whole(site: Site) -> Deployment:
    """A cluster at its defaults, through its proxy, and counting all its processes."""
    folder = skerry_up(site, replicas=1)
    members = [pid for kind in ("proxy", "node-*", "sentinel-*") for pid in pids(folder, kind)]
    return Deployment("Skerry", site.port, members)


def skerry_up(site: Site, replicas: int, files: Sequence[str] = ()) -> Path:
    """Starts a cluster, with its proxy on the site's first port, and returns its folder."""
    folder = site.folder / "data"
    command = (site.programs.skerry, "up", "--dir", folder, "--port", site.port)
    shape = ("--shards", SHARDS, "--replicas", replicas)
    up = site.serve(site.port, [*command, *shape, *files, *site.programs.node_args])
    site.wait_until("`skerry up` is ready", lambda: "\nready" in "\n" + up.output())
    return folder


def pids(folder: Path, members: str) -> list[int]:
    found = [int(file.read_text()) for file in folder.glob(f"{members}.pid")]
    if not found:
        raise Failure(f"`skerry up` wrote no {members}.pid in {folder}")
    return found
