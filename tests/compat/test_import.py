"""Imports from live Redis and Valkey, restores their files, and gives them a backup's."""

import json
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import redis

from differential import value
from harness import ENV, HOST, PATIENCE_SECONDS, Cluster, redis_tool, running_cluster, wait_until
from moving import LIBRARY, PEERS, Server, Starter, levelled
from raw import RawClient, items, text

# Commands whose keys are in different slots, or whose effects depend on other keys.
ACROSS_SLOTS = """
    MSET a 1 b 2 c 3; DEL a key:1; RENAME b renamed; COPY c copied; SADD one x y; SADD two y z
    SUNIONSTORE union one two; SMOVE one two x; RPUSH from 3 1 2; LMOVE from to LEFT RIGHT
    SORT from STORE sorted; MULTI; INCR counted; SET d 4 EX 100000; LPOP long; EXEC
"""


@dataclass(frozen=True)
class Tool:
    skerry: Path
    cluster: Cluster
    folder: Path

    def command(self, *words: str) -> list[str]:
        return [str(self.skerry), *words, f"--cluster={HOST}:{self.cluster.proxy}"]

    def run(self, *words: str, status: int = 0) -> str:
        done = subprocess.run(
            self.command(*words), env=ENV, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    @contextmanager
    def following(self, source: Server, status: int = 0) -> Iterator[subprocess.Popen[bytes]]:
        """Imports until the block ends, and then cuts over, unless it is to fail by itself."""
        command = self.command("import", f"redis://{HOST}:{source.port}")
        with (
            (self.folder / "import.log").open("w") as log,
            subprocess.Popen(
                command, env=ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            ) as process,
        ):
            try:
                wait_until("it catches up", lambda: "Caught up" in self.log() or process.poll())
                yield process
                if status == 0:
                    process.send_signal(signal.SIGINT)
                assert process.wait(PATIENCE_SECONDS) == status, self.log()
            finally:
                process.kill()

    def log(self) -> str:
        return (self.folder / "import.log").read_text()

    def data(self) -> dict[bytes, object]:
        return data(*self.cluster.masters)

    def ask(self, words: str) -> object:
        with closing(RawClient(self.cluster.proxy)) as client:
            return client.ask(words)[1]


@pytest.fixture
def tool(pytestconfig: pytest.Config, cluster: Cluster, tmp_path: Path) -> Tool:
    return Tool(pytestconfig.getoption("skerry"), cluster, tmp_path)


@pytest.fixture
def start(pytestconfig: pytest.Config, tmp_path: Path) -> Starter:
    return Starter(pytestconfig.getoption("skerry"), tmp_path)


def data(*ports: int) -> dict[bytes, object]:
    found: dict[bytes, object] = {}
    for port in ports:
        with closing(RawClient(port)) as client:
            for key in map(text, items(client.ask("KEYS *"))):
                assert key not in found
                found[key] = client.ask("PEXPIRETIME", key), levelled(value(client, key))
    return found


def run(server: Server, script: str) -> None:
    for words in script.strip().replace("\n", ";").split(";"):
        server.ok(words)


def seed(server: Server) -> None:
    with redis.Redis(HOST, server.port) as client:
        client.mset({f"key:{number}": number for number in range(300)})
        client.rpush("long", *range(5000))
    run(server, "HSET hash a 1 b 2; HEXPIRE hash 100000 FIELDS 1 a; XADD stream * f v")
    server.ok("FUNCTION LOAD", LIBRARY)


@pytest.mark.parametrize("make", PEERS)
def test_a_standalone_source_goes_into_shards(make: str, tool: Tool, start: Starter) -> None:
    with start(make) as source:
        seed(source)
        with tool.following(source):
            run(source, "SET flushed 1; FLUSHALL; FUNCTION FLUSH")
            seed(source)
            run(source, ACROSS_SLOTS)
            wait_until("the changes arrive", lambda: tool.ask("GET d") == b"4")
            source.ok("CLIENT KILL TYPE replica")
            for number in range(200):
                run(source, f"RPUSH long {number}; LPOP long; INCR counted")
        assert tool.data() == data(source.port)
        with closing(RawClient(tool.cluster.masters[0])) as client:
            assert client.ask("FCALL count 1 {b}fresh") == (":", b"1")
        assert (source.info()["sync_full"], source.info()["sync_partial_ok"]) == ("1", "1")


@pytest.mark.parametrize("make", PEERS)
def test_every_command_and_database_goes_into_an_unsharded_group(make: str, start: Starter) -> None:
    with running_cluster(start.skerry, start.folder, "--unsharded") as group, start(make) as source:
        source.fill(1, count=500)
        with Tool(start.skerry, group, start.folder).following(source):
            source.fill(2, count=500)
            source.fill(3, count=500)
        with closing(RawClient(group.masters[0])) as client:
            assert Server(group.masters[0], client).data() == source.data()


def test_the_lag_neither_loses_keys_nor_brings_them_back(tool: Tool, start: Starter) -> None:
    with start("redis") as source:
        seed(source)
        with tool.following(source) as process:
            run(source, "SET kept 1 PX 3000; SET brief 1 PX 3000; PEXPIRE long 3000")
            reads = [f"PEXPIRETIME {key}" for key in ("kept", "brief", "long")]
            deadlines = [source.ok(read)[1] for read in reads]
            wait_until("the deadlines arrive", lambda: list(map(tool.ask, reads)) == deadlines)
            process.send_signal(signal.SIGSTOP)
            run(source, "PERSIST kept; APPEND brief 2; RPUSH long last; PERSIST long")
            wait_until("the copies expire", lambda: set(map(tool.ask, reads)) == {b"-2"})
            process.send_signal(signal.SIGCONT)
        assert list(map(tool.ask, reads)) == [b"-1", b"-2", b"-1"]
        assert tool.data() == data(source.port)


def test_a_large_key_is_edited_and_not_copied_again(tool: Tool, start: Starter) -> None:
    with start("redis") as source:
        seed(source)
        with tool.following(source):
            run(source, "RPUSH long a; LPOP long 3; LSET long 7 b")
        assert tool.data() == data(source.port)
        assert "cmdstat_dump" not in source.info()


def test_edits_are_made_once_while_the_cluster_changes(tool: Tool, start: Starter) -> None:
    with start("redis") as source:
        seed(source)
        with tool.following(source):
            for words in ("failover shard-1", "migrate --slots 0-16383 --to shard-2"):
                with subprocess.Popen(tool.command(*words.split(), "--yes"), env=ENV) as change:
                    while change.poll() is None:
                        run(source, "RPUSH long x; LPOP long; RPUSH long y; INCR key:7")
                assert change.returncode == 0
        assert data(tool.cluster.masters[1]) == data(source.port)


def test_a_redis_cluster_is_imported(tool: Tool, start: Starter) -> None:
    with ExitStack() as stack:
        nodes = [stack.enter_context(start("redis", "--cluster-enabled yes", it)) for it in "abc"]
        addresses = [f"{HOST}:{node.port}" for node in nodes]
        redis_tool("redis-cli", "--cluster", "create", *addresses, "--cluster-yes")
        wait_until(
            "it serves", lambda: all(b"state:ok" in text(it.ok("CLUSTER INFO")) for it in nodes)
        )
        cluster = stack.enter_context(redis.RedisCluster(HOST, nodes[0].port))
        for number in range(300):
            cluster.set(f"key:{number}", number)
        with tool.following(nodes[0]):
            nodes[1].ok("FLUSHALL")
            for number in range(250, 400):
                cluster.incr(f"key:{number}")
        assert 200 < len(tool.data()) < 400
        assert tool.data() == data(*(node.port for node in nodes))


def test_what_cannot_be_copied_stops_the_import(tool: Tool, start: Starter) -> None:
    with start("redis") as source:
        with tool.following(source, status=1):
            run(source, "SELECT 2; SET elsewhere 1")
        assert 'database 2 has keys, such as "elsewhere"' in tool.log()
        refusal = tool.run("import", f"redis://{HOST}:{source.port}", status=1)
        assert "nothing was imported: database 2 has keys" in refusal


def test_a_password_is_used_and_never_shown(tool: Tool, start: Starter) -> None:
    with start("valkey", "--repl-diskless-sync no") as source:
        seed(source)
        run(source, "ACL SETUSER mover on >s3cr@t ~* +@all; CONFIG SET requirepass other")
        refusal = tool.run("import", f"redis://mover:s3cret@{HOST}:{source.port}", status=1)
        assert "refused the password" in refusal
        url = f"redis://mover:s3cr%40t@{HOST}:{source.port}"
        output = tool.run("import", url, "--exit-when-synced")
        assert "Imported 303 keys" in output
        assert "s3cr" not in output + refusal
        assert "already holds 303 keys" in tool.run("import", url, status=1)


@pytest.mark.parametrize("make", PEERS)
def test_files_are_restored_and_redis_loads_a_backup(make: str, tool: Tool, start: Starter) -> None:
    with start(make) as source:
        seed(source)
        source.ok("SAVE")
        expected = data(source.port)
    tool.run("restore", str(start.folder / "data/dump.rdb"))
    assert tool.data() == expected

    tool.run("backup", str(start.folder / "backup"))
    manifest = json.loads((start.folder / "backup/manifest.json").read_text())
    with ExitStack() as stack:
        flags = [f"--dbfilename {file['name']}" for file in manifest["backup"]["files"]]
        servers = [stack.enter_context(start("redis", it, "backup")) for it in flags]
        assert data(*(server.port for server in servers)) == expected
