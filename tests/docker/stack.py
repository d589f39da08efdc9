"""The cluster of docker-compose.yml, under a project name and on ports of its own."""

import json
import os
import secrets
import shlex
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

import images
from shell import PATIENCE_SECONDS, CommandError, run, wait_for

HOST = "127.0.0.1"
COMPOSE_FILE = Path(__file__).resolve().parents[2] / "docker-compose.yml"
NODES = [f"node-{number}" for number in range(1, 7)]
SENTINELS = [f"sentinel-{number}" for number in range(1, 4)]
# Each member's published port, less the thousands.
PORTS = {
    "proxy": 100,
    **{name: port for port, name in enumerate(NODES, 101)},
    **{name: port for port, name in enumerate(SENTINELS, 201)},
}
MEMBERS = list(PORTS)
# A hash tag whose slot belongs to the first shard.
FIRST_SHARD = "{b}"


class Stack:
    def __init__(self, skerry: Path, folder: Path) -> None:
        self.skerry = skerry
        self.secret = folder / "cluster-secret"
        self.project = f"skerry-test-{secrets.token_hex(4)}"
        self.network = f"{self.project}_default"
        self.prefix = free_prefix()
        self.images = {
            name: f"{self.project}:{name.lower()}"
            for name in ("IMAGE", "BUILD_IMAGE", "RUNTIME_IMAGE", "TOOLS")
        }
        self.program = compose_program()

    def compose(self, *args: str) -> str:
        env = {**os.environ, **self.images, "PORT_PREFIX": str(self.prefix)}
        return run(*self.program, "-f", COMPOSE_FILE, "-p", self.project, *args, env=env)

    def up(self) -> None:
        self.compose("up", "--detach")
        assert run("docker", "wait", self.container("init")) == "0\n"
        run("docker", "cp", f"{self.container('proxy')}:/secret/cluster-secret", self.secret)
        self.wait_until_healthy()

    def container(self, service: str) -> str:
        labels = {"project": self.project, "service": service}
        filters = [f"--filter=label=com.docker.compose.{k}={v}" for k, v in labels.items()]
        return run("docker", "ps", "--all", "--quiet", *filters).strip()

    def inspect(self) -> dict[str, Any]:
        """What Docker knows of each service's container."""
        label = f"--filter=label=com.docker.compose.project={self.project}"
        containers = run("docker", "ps", "--all", "--quiet", label).split()
        found = json.loads(run("docker", "inspect", *containers))
        return {it["Config"]["Labels"]["com.docker.compose.service"]: it for it in found}

    def addresses(self) -> dict[str, str]:
        found = self.inspect()
        networks = {name: found[name]["NetworkSettings"]["Networks"] for name in MEMBERS}
        return {name: it[self.network]["IPAddress"] for name, it in networks.items()}

    def port(self, service: str) -> int:
        return 1000 * self.prefix + PORTS[service]

    def client(self, service: str, timeout: float = PATIENCE_SECONDS) -> Redis:
        """A client on the host, which neither retries nor follows a redirect."""
        retry, port = Retry(NoBackoff(), 0), self.port(service)
        return Redis(HOST, port, socket_timeout=timeout, retry=retry, decode_responses=True)

    def operate(self, *args: str, through: str = "proxy") -> Any:
        """Runs an operator's command on the host."""
        cluster = f"--cluster={HOST}:{self.port(through)}"
        secret = f"--cluster-secret-file={self.secret}"
        return json.loads(run(self.skerry, *args, "--json", cluster, secret))

    def service_at(self, member: dict[str, Any]) -> str:
        return {f"{HOST}:{self.port(name)}": name for name in MEMBERS}[member["address"]]

    def first_shard(self) -> list[str]:
        """Its master, then its replica."""
        return [self.service_at(node) for node in self.operate("status")["shards"][0]["nodes"]]

    def leader(self) -> str:
        def find() -> str | None:
            sentinels = self.operate("status")["sentinels"]
            return next((self.service_at(it) for it in sentinels if it["leader"]), None)

        return wait_for("a sentinel leads", find)

    def wait_until_healthy(self) -> None:
        wait_for("the cluster is healthy", lambda: not self.operate("check")["warnings"])

    def wait_until_promoted(self, node: str) -> None:
        wait_for(f"{node} is promoted", lambda: self.first_shard()[0] == node)
        wait_for(f"{node} serves", lambda: self.operate("check", "--member", through=node))

    def redis_cli_inside(self, *args: str, stdin: str = "") -> str:
        return self.tool(f"--network={self.network}", command=["redis-cli", *args], stdin=stdin)

    def tool(self, *options: str, command: list[str], stdin: str) -> str:
        image = self.images["TOOLS"]
        return run("docker", "run", "--rm", "-i", *options, image, *command, stdin=stdin)

    @contextmanager
    def killed(self, service: str) -> Iterator[None]:
        container = self.container(service)
        run("docker", "kill", container)
        try:
            yield
        finally:
            run("docker", "start", container)

    @contextmanager
    def partition(self, service: str, others: Iterable[str] = MEMBERS) -> Iterator[None]:
        """Drops every packet between `service` and `others`. The host still reaches them all."""
        addresses = self.addresses()
        peers = [addresses[other] for other in others if other != service]
        rules = [f"-A {way} {peer} -j DROP" for peer in peers for way in ("INPUT -s", "OUTPUT -d")]
        self.filter_packets(service, rules)
        try:
            yield
        finally:
            self.filter_packets(service, [])

    def filter_packets(self, service: str, rules: list[str]) -> None:
        options = [f"--network=container:{self.container(service)}", "--cap-add=NET_ADMIN"]
        table = "\n".join(["*filter", *rules, "COMMIT", ""])
        self.tool(*options, command=["iptables-restore"], stdin=table)


@contextmanager
def running_stack(skerry: Path) -> Iterator[Stack]:
    folder = TemporaryDirectory()
    stack = Stack(skerry, Path(folder.name))
    try:
        images.make_builder(stack.images["BUILD_IMAGE"], skerry)
        images.make_runtime(stack.images["RUNTIME_IMAGE"], skerry)
        images.make_tools(stack.images["TOOLS"])
        try:
            stack.up()
        except Exception:
            print(stack.compose("logs", "--no-color"))
            raise
        yield stack
    finally:
        folder.cleanup()
        stack.compose("down", "--volumes", "--timeout", "0")
        # The first stage of a build has no tag, and is found by what it was built on.
        label = f"--filter=label=skerry-test={stack.images['BUILD_IMAGE']}"
        stages = run("docker", "images", "--quiet", "--filter=dangling=true", label).split()
        for image in [*stages, *stack.images.values()]:
            with suppress(CommandError):
                run("docker", "rmi", image)


def compose_program() -> list[str]:
    if chosen := os.environ.get("COMPOSE"):
        return shlex.split(chosen)
    with suppress(CommandError):
        run("docker", "compose", "version")
        return ["docker", "compose"]
    return ["docker-compose"]


def free_prefix() -> int:
    """Any but the default, where a developer's own cluster may be."""
    for prefix in (9, 8, 5, 4, 3, 2):
        ports = [1000 * prefix + port + grpc for port in PORTS.values() for grpc in (0, 10_000)]
        if all(map(is_free, ports)):
            return prefix
    raise RuntimeError("no PORT_PREFIX has all of its ports free")


def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))
        return True
    return False
