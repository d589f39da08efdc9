"""A cluster to look at, what can be done to it, and a browser to look with."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from harness import ENV, GRPC_PORT_OFFSET, HOST, PATIENCE_SECONDS, Cluster, running_cluster


@dataclass(frozen=True)
class Stage:
    skerry: Path
    folder: Path
    ports: Cluster

    @property
    def dashboard(self) -> str:
        """As `skerry up` has printed it."""
        printed = (self.folder / "up.log").read_text()
        return printed.split("the dashboard is at ")[1].split()[0]

    def operate(self, *args: str) -> None:
        command = [str(self.skerry), *args, f"--cluster={HOST}:{self.ports.proxy}"]
        subprocess.run(command, env=ENV, check=True, timeout=PATIENCE_SECONDS)

    def signal(self, name: str, number: signal.Signals) -> None:
        os.kill(int((self.folder / f"{name}.pid").read_text()), number)

    @contextmanager
    def frozen(self, *names: str) -> Iterator[None]:
        for name in names:
            self.signal(name, signal.SIGSTOP)
        try:
            yield
        finally:
            for name in names:
                self.signal(name, signal.SIGCONT)

    def running(self, *args: str) -> AbstractContextManager[object]:
        """Another `skerry` process, which stops when its input is closed at the end."""
        command = [str(self.skerry), *args, "--lifeline"]
        return subprocess.Popen(command, env=ENV, stdin=subprocess.PIPE)

    def spare_node(self, port: int) -> AbstractContextManager[object]:
        flags = [f"--port={port}", f"--dir={self.folder / str(port)}", "--cluster-enabled=yes"]
        return self.running("node", *flags, f"--sentinels={HOST}:{self.ports.sentinels[0]}")


def web(port: int) -> str:
    """Where the member with this client port serves HTTP."""
    return f"http://{HOST}:{port + GRPC_PORT_OFFSET}"


@contextmanager
def staged(skerry: Path, folder: Path, *flags: str) -> Iterator[Stage]:
    with running_cluster(skerry, folder, *flags) as ports:
        yield Stage(skerry, folder, ports)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if program is None:
        raise RuntimeError("chromium is missing: put it on the PATH, or set CHROMIUM")
    # One name leads to this machine, as a rebinding site's would, and no other leads anywhere.
    names = f"--host-resolver-rules=MAP rebound.example {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[names])
