"""How each server is started. Settings stay at their defaults, apart from persistence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import Failure
from .certificates import Certificates
from .client import Client
from .site import HOST, Command, Site, output_of, version_of
from .up import Up

SKERRY = "skerry"
SHARDS = 3
NO_PERSISTENCE = ("--save", "", "--appendonly", "no")
LOG_ONLY = ("--appendonly", "yes")


@dataclass(frozen=True)
class Deployment:
    label: str
    port: int
    pids: Sequence[int] = ()
    """The processes whose CPU time counts. Without any, the server's `INFO` is asked."""
    tls: Certificates | None = None
    masters: int = 1
    """How many ports, from `port` on, are those of masters at the start."""
    proxy: "Deployment | None" = None
    """The same servers, reached through their proxy and counting it too."""

    @property
    def master_ports(self) -> range:
        return range(self.port, self.port + self.masters)

    def flush(self) -> None:
        for port in self.master_ports:
            with Client(port, tls=self.tls) as client:
                client.ask("FLUSHALL", "SYNC")


Starter = Callable[[Site], Deployment]


def listening(port: int, tls: Certificates | None) -> Command:
    return ("--port", 0, "--tls-port", port, *tls.flags) if tls else ("--port", port)


class Absent(Failure):
    """An optional peer is not installed."""


@dataclass(frozen=True)
class Peer:
    """Redis or Valkey."""

    name: str
    release: str

    def node(
        self, site: Site, settings: Sequence[str] = (), tls: Certificates | None = None
    ) -> Deployment:
        self.serve(site, site.port, settings, tls)
        return Deployment(self.label(site), site.port, tls=tls)

    def cluster(
        self, site: Site, files: Sequence[str] = LOG_ONLY, tls: Certificates | None = None
    ) -> Deployment:
        deployment = self.members(site, files, tls)
        self.form(site, tls)
        return deployment

    def members(
        self, site: Site, files: Sequence[str] = LOG_ONLY, tls: Certificates | None = None
    ) -> Deployment:
        """The nodes of a cluster that has yet to be formed."""
        pids = [self.member(site, port, files, tls) for port in self.ports(site)]
        return Deployment(self.label(site), site.port, pids, tls, SHARDS)

    def member(
        self,
        site: Site,
        port: int,
        files: Sequence[str] = LOG_ONLY,
        tls: Certificates | None = None,
    ) -> int:
        # The delay would only put off each sync.
        settings = ("--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0", *files)
        links = ("--tls-cluster", "yes", "--tls-replication", "yes") if tls else ()
        return self.serve(site, port, (*settings, *links), tls)

    def form(self, site: Site, tls: Certificates | None = None) -> None:
        cli = (self.program(site, "cli"), *(tls.cli_flags if tls else ()))
        nodes = [f"{HOST}:{port}" for port in self.ports(site)]
        output_of([*cli, "--cluster", "create", *nodes, "--cluster-replicas", 1, "--cluster-yes"])
        for port in self.ports(site):
            self.wait_for_member(site, port, tls)

    def wait_for_member(self, site: Site, port: int, tls: Certificates | None = None) -> None:
        def ready() -> bool:
            replication = client.ask("INFO", "replication")
            linked = b"state=online" in replication or b"master_link_status:up" in replication
            return linked and b"cluster_state:ok" in client.ask("CLUSTER", "INFO")

        with Client(port, tls=tls) as client:
            site.wait_until(f"{self.name} on port {port} is in its cluster", ready)

    def ports(self, site: Site) -> range:
        return range(site.port, site.port + 2 * SHARDS)

    def serve(
        self, site: Site, port: int, settings: Sequence[str] = (), tls: Certificates | None = None
    ) -> int:
        command = (self.program(site, "server"), "--bind", HOST, *listening(port, tls))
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


def skerry_node(
    site: Site, settings: Sequence[str] = (), tls: Certificates | None = None
) -> Deployment:
    command = (
        site.programs.skerry,
        "node",
        *listening(site.port, tls),
        "--dir",
        site.folder / "data",
    )
    site.serve(site.port, [*command, *NO_PERSISTENCE, *settings, *site.programs.node_args])
    return Deployment("Skerry", site.port, tls=tls)


def skerry_cluster(site: Site, tls: Certificates | None = None) -> Deployment:
    up = Up(site, "--shards", SHARDS, *(tls.flags if tls else ()))
    # The sentinels count, since the peers' nodes pay for their own failure detection.
    members = [*up.pids("node-*").values(), *up.pids("sentinel-*").values()]
    return Deployment(
        "Skerry", site.port + 1, members, tls, SHARDS, replace(through_proxy(up), tls=tls)
    )


def skerry_proxy(site: Site) -> Deployment:
    # Like those behind twemproxy, its masters keep no files.
    return through_proxy(Up(site, "--shards", SHARDS, "--replicas", 0, *NO_PERSISTENCE), "proxy")


def skerry_whole(site: Site) -> Deployment:
    """A cluster at its defaults, through its proxy, and counting all its processes."""
    return through_proxy(Up(site, "--shards", SHARDS))


def through_proxy(up: Up, counted: str = "*") -> Deployment:
    return Deployment("Skerry", up.site.port, list(up.pids(counted).values()))


Starters = Mapping[str, Callable[..., Deployment]]
NODES: Starters = {"redis": REDIS.node, "valkey": VALKEY.node, SKERRY: skerry_node}
CLUSTERS: Starters = {"redis": REDIS.cluster, "valkey": VALKEY.cluster, SKERRY: skerry_cluster}
