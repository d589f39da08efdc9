"""What is done to the cluster. Some members are never killed, so that a leak has time to show."""

import os
import signal
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from .. import Failure, usage
from ..client import Client, Error, port_of
from ..up import Up
from .routes import REPLY_SECONDS

MOST_SLOTS = 2000


class Disturbances:
    def __init__(self, up: Up, seed: int) -> None:
        self.up = up
        self.random = Random(seed)
        self.pids = up.pids()
        *self.mortal_sentinels, sentinel = up.pids("sentinel-*")
        self.spared = [*map(up.name_of, self.shards()[-1]["nodes"]), sentinel]

    def __iter__(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Shuffles them all again and again, so that every stretch of the run is alike."""
        deck: list[tuple[str, Callable[[], str]]] = [
            ("kill -9 of a master", lambda: self.kill_node("master")),
            ("kill -9 of a replica", lambda: self.kill_node("replica")),
            ("kill -9 of a sentinel", lambda: self.kill(self.random.choice(self.mortal_sentinels))),
            ("kill -9 of the proxy", lambda: self.kill("proxy")),
            ("`skerry failover`", self.fail_over),
            ("`skerry migrate`, there and back", self.migrate),
            ("`BGREWRITEAOF`", lambda: self.write_files("BGREWRITEAOF", "aof_last_bgrewrite")),
            ("`BGSAVE`", lambda: self.write_files("BGSAVE", "rdb_last_bgsave")),
        ]
        while True:
            yield from self.random.sample(deck, len(deck))

    def check_no_crash(self) -> None:
        """`up` restarts whatever dies, which would hide a crash."""
        up = self.up.process.popen.pid
        if crashed := [name for name, pid in self.pids.items() if usage.parent(pid) != up]:
            raise Failure(f"{', '.join(crashed)} ended without being killed")

    def shards(self) -> Any:
        return self.up.operate("status", timeout=REPLY_SECONDS)["shards"]

    def kill_node(self, role: str) -> str:
        nodes = [node for shard in self.shards() for node in shard["nodes"]]
        names = [self.up.name_of(node) for node in nodes if node["role"] == role]
        return self.kill(self.random.choice([it for it in names if it not in self.spared]))

    def kill(self, name: str) -> str:
        # It also shows that the pid is still that of a child of `up`.
        self.check_no_crash()
        old = self.pids[name]
        os.kill(old, signal.SIGKILL)

        def is_restarted() -> bool:
            self.pids[name] = self.up.pids().get(name, old)
            return self.pids[name] != old

        self.up.site.wait_until(f"{name} is restarted", is_restarted)
        return name

    def fail_over(self) -> str:
        name: str = self.random.choice(self.shards())["name"]
        self.up.operate("failover", name, timeout=REPLY_SECONDS)
        return name

    def migrate(self) -> str:
        home, away = self.random.sample(self.shards(), 2)
        ends = [int(slot) for slot in home["slots"][0].split("-")]
        first = self.random.randint(ends[0], ends[-1])
        slots = f"{first}-{min(first + self.random.randrange(MOST_SLOTS), ends[-1])}"
        for shard in (away, home):
            self.up.operate(
                "migrate", "--slots", slots, "--to", shard["name"], timeout=REPLY_SECONDS
            )
        return f"{slots} of {home['name']} to {away['name']}"

    def write_files(self, command: str, field: str) -> str:
        for node in (node for shard in self.shards() for node in shard["nodes"]):
            with Client(port_of(node["address"]), REPLY_SECONDS) as client:
                self.write_file(client, command, field)
        return "every node"

    def write_file(self, client: Client, command: str, field: str) -> None:
        def is_accepted() -> bool:
            # A node refuses while it is saving by its own rules.
            return not isinstance(client.attempt([(command,)])[0], Error)

        def is_over() -> bool:
            info = client.info("persistence")
            busy = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")
            return all(info[it] == "0" for it in busy)

        self.up.site.wait_until(f"port {client.port} accepts {command}", is_accepted)
        self.up.site.wait_until(f"{command} is over on port {client.port}", is_over)
        if client.info("persistence")[f"{field}_status"] != "ok":
            raise Failure(f"{command} failed on port {client.port}")
