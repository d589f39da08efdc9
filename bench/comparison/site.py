"""Where a deployment runs: its programs, ports, folder and processes.

Every process is started through a `Site`, which stops it again however the comparison ends.
"""

import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import Failure

HOST = "127.0.0.1"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
START_SECONDS = 30
STOP_SECONDS = 10
POLL_SECONDS = 0.02

Command = Sequence[str | int | Path]


class Slow(Failure):
    """A command was ended, because it took too long."""


@dataclass(frozen=True)
class Programs:
    skerry: Path
    node_args: Sequence[str]
    folders: Mapping[str, Path | None]
    """Where each peer's programs are, or None to search the path."""

    def find(self, peer: str, program: str) -> Path | None:
        found = shutil.which(program, path=self.folders[peer])
        return Path(found).absolute() if found else None


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    name: str
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")


class Site:
    PORTS = 150
    """How many ports a site has, from `port` on. `skerry up` spreads over 104."""

    def __init__(
        self, programs: Programs, port: int, core: int | None, keeps_evidence: bool = False
    ) -> None:
        self.keeps_evidence = keeps_evidence
        self.programs = programs
        self.port = port
        self.core = core
        self.folder = Path(tempfile.mkdtemp(prefix="skerry-compare-"))
        self.processes: list[Process] = []

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        with uninterrupted():
            for process in self.processes:
                process.popen.terminate()
            for process in self.processes:
                try:
                    process.popen.wait(STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.popen.kill()
                    process.popen.wait()
            if self.keeps_evidence and isinstance(error, Exception):
                print(f"the logs and data are kept in {self.folder}", file=sys.stderr)
            else:
                shutil.rmtree(self.folder, ignore_errors=True)

    def serve(self, port: int, command: Command) -> Process:
        """Starts a server in a folder of its own, and waits until it listens on `port`."""
        if listens(port):
            raise Failure(f"port {port} is in use: choose other ports with --port")
        folder = self.folder / str(port)
        folder.mkdir(exist_ok=True)
        log = self.folder / f"{port}.log"

        def prepare() -> None:
            if self.core is not None:
                os.sched_setaffinity(0, {self.core})
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

        with log.open("wb") as output, uninterrupted():
            popen = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=prepare,
                start_new_session=True,
            )
            process = Process(popen, f"{Path(str(command[0])).name} on port {port}", log)
            self.processes.append(process)
        self.wait_until(f"{process.name} listens", partial(listens, port))
        return process

    def wait_until(
        self, what: str, condition: Callable[[], bool], seconds: float = START_SECONDS
    ) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            self.check_alive()
            if time.monotonic() > deadline:
                raise Failure(f"waited {seconds:g} s in vain until {what}")
            time.sleep(POLL_SECONDS)

    def check_alive(self) -> None:
        for process in self.processes:
            if (status := process.popen.poll()) is not None:
                last_lines = "\n".join(process.output().splitlines()[-20:])
                raise Failure(f"{process.name} ended with status {status}:\n{last_lines}")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back, where it would leave a process running that nobody knows of."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def allow_most_files() -> None:
    """For thousands of connections. twemproxy takes only as many as the limit that it inherits."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def connect(port: int, timeout: float | None) -> socket.socket:
    connection = socket.socket()
    # Otherwise no server could listen on this end's port, until a minute after it is closed.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(timeout)
    try:
        connection.connect((HOST, port))
    except OSError:
        connection.close()
        raise
    return connection


def listens(port: int) -> bool:
    try:
        connect(port, timeout=1).close()
    except OSError:
        return False
    return True


def output_of(
    command: Command, timeout: float | None = START_SECONDS, core: int | None = None
) -> str:
    """Runs a command to its end, and fails if it does. Progress on standard error is left out."""
    words = [str(word) for word in command]
    pin = None if core is None else partial(os.sched_setaffinity, 0, {core})
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            preexec_fn=pin,
        )
    except subprocess.TimeoutExpired as error:
        raise Slow(f"`{' '.join(words)}` took over {timeout:g} s") from error
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error}") from error
    if done.returncode != 0:
        raise Failure(f"`{' '.join(words)}` failed:\n{(done.stdout + done.stderr).strip()}")
    return done.stdout or done.stderr


def version_of(program: Path) -> str:
    found = re.search(r"\d+\.\d+\.\d+", output_of([program, "--version"]))
    return found.group() if found else ""
