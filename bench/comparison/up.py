"""A cluster that `skerry up` runs, as its operator sees it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import Failure
from .client import port_of
from .site import HOST, Command, Site, output_of


class Up:
    """Its proxy has the site's first port, and its nodes those that follow."""

    def __init__(self, site: Site, *settings: str | int | Path) -> None:
        self.site = site
        self.folder = site.folder / "data"
        self.secret = f"--cluster-secret-file={self.folder / 'cluster-secret'}"
        command = (site.programs.skerry, "up", "--dir", self.folder, "--port", site.port)
        self.process = site.serve(site.port, [*command, *settings, *site.programs.node_args])
        site.wait_until("`skerry up` is ready", lambda: "\nready" in "\n" + self.process.output())

    def command(self, *words: str | int | Path) -> Command:
        """The command line of an operator's command."""
        entry = f"--cluster={HOST}:{self.site.port}"
        return [self.site.programs.skerry, *words, entry, self.secret, "--yes"]

    def operate(self, *words: str | int | Path, timeout: float | None = None) -> Any:
        """Runs an operator's command, and returns its report."""
        return json.loads(output_of([*self.command(*words), "--json"], timeout))

    def is_healthy(self) -> bool:
        try:
            return not self.operate("check")["warnings"]
        except Failure:
            return False

    def pids(self, members: str = "*") -> dict[str, int]:
        """The process of each member whose name matches the pattern."""
        files = sorted(self.folder.glob(f"{members}.pid"))
        if not files:
            raise Failure(f"`skerry up` wrote no {members}.pid in {self.folder}")
        found = {}
        for file in files:
            # The file of a member that has died is removed, and then written anew.
            with suppress(FileNotFoundError, ValueError):
                found[file.stem] = int(file.read_text())
        return found

    def name_of(self, node: Any) -> str:
        """The name of a node that `skerry status` has listed."""
        return f"node-{port_of(node['address']) - self.site.port}"
