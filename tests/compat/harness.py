"""Starts clusters and servers, and runs Redis's command-line tools against them."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60
GRPC_PORT_OFFSET = 10_000
# The same blocks, claimed in the same way, as in the end-to-end tests, so both can run at once.
BLOCK = 128
BLOCKS = range(10_000, 19_984, BLOCK)
# All that a process is given, so that no setting of the developer's reaches it.
ENV = {"SKERRY_CLUSTER_SECRET": "the-secret-of-the-tests"}


@dataclass(frozen=True)
class Cluster:
    """The ports of three masters with one replica each, behind a proxy."""

    proxy: int

    @property
    def masters(self) -> range:
        return range(self.proxy + 1, self.proxy + 4)

    @property
    def nodes(self) -> range:
        return range(self.proxy + 1, self.proxy + 7)

    @property
    def sentinels(self) -> range:
        return range(self.proxy + 101, self.proxy + 104)


def shard_of(key: bytes) -> int:
    """Its index among the masters of a new cluster."""
    return key_slot(key) * 3 // REDIS_CLUSTER_HASH_SLOTS


@contextmanager
def running_cluster(skerry: Path, folder: Path, *flags: str) -> Iterator[Cluster]:
    output = folder / "up.log"
    with claimed_ports() as port, output.open("w") as log:
        command = [str(skerry), "up", "--lifeline", f"--dir={folder}", f"--port={port}"]
        # A node that is starved by the load generator must not be taken for dead.
        command += ["--down-after-milliseconds=10000", *flags]
        # Leaving this block closes its input, which stops it.
        with subprocess.Popen(
            command, env=ENV, stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as up:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while "\nready" not in output.read_text():
                if up.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the cluster did not start:\n{output.read_text()}")
                time.sleep(0.02)
            yield Cluster(port)


@contextmanager
def claimed_ports() -> Iterator[int]:
    """Yields the first port of a free block, and listens on the last to keep others out."""
    for first in BLOCKS:
        ports = range(first, first + BLOCK - 1)
        with socket.socket() as claim:
            if listens(claim, ports.stop) and all(map(is_free, ports)):
                yield first
                return
    raise RuntimeError("no block of ports is free")


def is_free(port: int) -> bool:
    with socket.socket() as client, socket.socket() as grpc:
        return listens(client, port) and listens(grpc, port + GRPC_PORT_OFFSET)


def listens(sock: socket.socket, port: int) -> bool:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with suppress(OSError):
        sock.bind((HOST, port))
        sock.listen()
        return True
    return False


def redis_program(name: str) -> str:
    """One of Redis's programs or of Valkey's."""
    folder = f"{name.split('-')[0].upper()}_BIN"
    program = shutil.which(name, path=os.environ.get(folder))
    if program is None:
        raise RuntimeError(f"{name} is missing: put it on the PATH, or set {folder} to its folder")
    return program


@contextmanager
def running_server(command: list[str], folder: Path) -> Iterator[int]:
    """Yields the port of a standalone server: Redis's, or `skerry node`."""
    folder.mkdir(exist_ok=True)
    with claimed_ports() as port:
        flags = ["--bind", HOST, "--port", str(port), "--dir", str(folder), "--save", ""]
        with subprocess.Popen([*command, *flags], env=ENV) as server:
            try:
                wait_until("the server listens", lambda: accepts(port))
                yield port
            finally:
                server.kill()


@contextmanager
def running_proxy(skerry: Path, cluster: Cluster, *flags: str) -> Iterator[int]:
    """Yields the port of a second proxy, with settings of its own."""
    port = cluster.proxy + 90
    command = [str(skerry), "proxy", "--lifeline", f"--port={port}"]
    command += [f"--cluster={HOST}:{cluster.sentinels[0]}", *flags]
    with subprocess.Popen(command, env=ENV, stdin=subprocess.PIPE):
        wait_until("the proxy listens", lambda: accepts(port))
        yield port


def accepts(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting until {what}")
        time.sleep(0.02)


def redis_tool(name: str, *args: str | int, stdin: str = "") -> str:
    """Runs a tool that must exist and succeed, and returns all that it printed."""
    result = subprocess.run(
        [redis_program(name), *map(str, args)],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{name} exited with {result.returncode}:\n{result.stdout}")
    return result.stdout
