"""Data moves from Redis and Valkey to Skerry and back, by files and live."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import HOST, PATIENCE_SECONDS, claimed_ports, wait_until
from moving import PEERS, Server, Starter

each_peer = pytest.mark.parametrize("peer", PEERS)
ALWAYS = "--appendonly yes --appendfsync always"


@pytest.fixture
def start(pytestconfig: pytest.Config, tmp_path: Path) -> Starter:
    return Starter(pytestconfig.getoption("skerry"), tmp_path)


def files(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewrite(server: Server) -> None:
    server.ok("BGREWRITEAOF")
    pending = ("aof_rewrite_in_progress", "aof_rewrite_scheduled")
    wait_until("the rewrite ends", lambda: all(server.info()[name] == "0" for name in pending))


def served_by(start: Starter, peer: str, settings: str) -> dict[object, object]:
    """What the writer itself makes of the folder that it left."""
    shutil.copytree(start.folder / "data", start.folder / "copy")
    with start(peer, settings, "copy") as server:
        return server.data()


def check_moves_in(start: Starter, expected: dict[object, object]) -> None:
    """The first start leaves the other server's files alone, and the second goes by its own."""
    assert len(expected) > 20
    theirs = files(start.folder / "data")
    with start("skerry") as skerry:
        assert skerry.data() == expected
        skerry.ok("SET afterwards v")
        expected = skerry.data()
    assert theirs.items() <= files(start.folder / "data").items()
    with start("skerry") as skerry:
        assert skerry.data() == expected


@each_peer
@pytest.mark.parametrize(
    "settings",
    [
        "",
        "--rdbchecksum no --rdbcompression no --maxmemory-policy allkeys-lfu",
        "--maxmemory-policy allkeys-lru --hash-max-listpack-entries 2",
    ],
    ids=["usual", "unchecked-lfu", "lru"],
)
def test_it_starts_on_a_snapshot(start: Starter, peer: str, settings: str) -> None:
    with start(peer, settings) as server:
        server.fill(seed=1)
        server.ok("SAVE")
        expected = server.data()
    check_moves_in(start, expected)


@each_peer
def test_it_starts_on_the_snapshot_of_a_cluster_node(start: Starter, peer: str) -> None:
    with start(peer, "--cluster-enabled yes") as server:
        server.ok("CLUSTER ADDSLOTSRANGE 0 16383")
        wait_until("it serves", lambda: server.client.ask("GET k")[0] != "-")
        for number in range(100):
            server.ok(f"SET key:{number} {number} EX 100000")
        server.ok("SAVE")
        expected = server.data()
    with start("skerry") as skerry:
        keys = {key: value for key, value in skerry.data().items() if key != "libraries"}
    assert len(keys) == 100
    assert keys.items() <= expected.items()


@each_peer
@pytest.mark.parametrize("preamble", ["yes", "no"], ids=["rdb-base", "text-base"])
@pytest.mark.parametrize("layout", ["folder", "single-file"])
def test_it_starts_on_an_append_only_file(
    start: Starter, peer: str, preamble: str, layout: str
) -> None:
    with start(peer, f"{ALWAYS} --aof-use-rdb-preamble {preamble}") as server:
        server.fill(seed=2)
        # The snapshot is older than the log, and must not be preferred.
        server.ok("SAVE")
        rewrite(server)
        server.fill(seed=3)
    if layout == "single-file":
        # Before version 7, the base and what followed were one file.
        folder = start.folder / "data/appendonlydir"
        parts = [*folder.glob("*.base.*"), *folder.glob("*.incr.*")]
        folder.with_name("appendonly.aof").write_bytes(b"".join(map(Path.read_bytes, parts)))
        shutil.rmtree(folder)
    check_moves_in(start, served_by(start, peer, ALWAYS))


@each_peer
@pytest.mark.parametrize("cut", [3, len("*1\r\n$4\r\nEXEC\r\n")], ids=["command", "transaction"])
def test_a_torn_end_is_left_out_with_its_transaction(start: Starter, peer: str, cut: int) -> None:
    with start(peer, f"{ALWAYS} --aof-timestamp-enabled yes") as server:
        server.fill(seed=4, count=500)
        for command in ("MULTI", "SET torn 1", "SET torn:too 2", "EXEC"):
            server.ok(command)
    [log] = start.folder.glob("data/appendonlydir/*.incr.aof")
    log.write_bytes(log.read_bytes()[:-cut])
    expected = served_by(start, peer, ALWAYS)
    assert (0, b"torn") not in expected
    check_moves_in(start, expected)


EXTRAS = {
    "arrays": ["ARSET extra 0 v"],
    "vector sets": ["VADD extra VALUES 2 1 2 element"],
    "idempotent producers": ["XADD extra IDMP producer message * f v"],
    "released entries": [
        "XADD extra 1-1 f v",
        "XGROUP CREATE extra group 0",
        "XREADGROUP GROUP group consumer STREAMS extra >",
        "XNACK extra group FAIL IDS 1 1-1",
    ],
}


@pytest.mark.parametrize("feature", EXTRAS)
@pytest.mark.parametrize("source", ["snapshot", "log"])
def test_what_only_redis_8_has_stops_the_start(start: Starter, feature: str, source: str) -> None:
    with start("redis", ALWAYS if source == "log" else "") as redis:
        for command in [*EXTRAS[feature], "SAVE"]:
            redis.ok(command)
    theirs = files(start.folder / "data")
    with claimed_ports() as port:
        flags = ["--bind", HOST, "--port", str(port), "--dir", str(start.folder / "data")]
        command_line = start.command("skerry") + flags
        ended = subprocess.run(
            command_line, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    assert ended.returncode != 0
    if source == "snapshot":
        assert feature in ended.stderr
        assert 'key "extra"' in ended.stderr
    else:
        assert "incr.aof" in ended.stderr
        assert EXTRAS[feature][-1].split()[0] in ended.stderr
    assert theirs.items() <= files(start.folder / "data").items()


@each_peer
@pytest.mark.parametrize("has_field_deadlines", [True, False])
def test_they_start_on_its_snapshot(start: Starter, peer: str, has_field_deadlines: bool) -> None:
    # Without such deadlines either flavor suits both.
    flavor = peer if has_field_deadlines else PEERS[PEERS.index(peer) - 1]
    with start("skerry", f"--rdb-flavor {flavor}") as skerry:
        skerry.fill(seed=5)
        if not has_field_deadlines:
            skerry.drop_field_deadlines()
        skerry.ok("SAVE")
        expected = skerry.data()
    with start(peer) as server:
        assert server.data() == expected


@each_peer
@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_live_move_needs_one_snapshot(start: Starter, peer: str, direction: str) -> None:
    makes = [peer, "skerry"] if direction == "in" else ["skerry", peer]
    with start(makes[0], folder="old") as old, start(makes[1], folder="new") as new:
        old.fill(seed=6)
        new.follow(old)
        assert new.data() == old.data()
        for seed in range(7, 10):
            old.fill(seed)
            new.catch_up(old)
            assert new.data() == old.data(), f"seed {seed}"
        assert old.info()["sync_full"] == "1"

        # The old master stays as a way back.
        new.ok("REPLICAOF NO ONE")
        old.follow(new)
        new.fill(seed=10)
        old.catch_up(new)
        assert old.data() == new.data()


@each_peer
def test_a_replica_that_reads_slowly_gets_the_whole_snapshot(start: Starter, peer: str) -> None:
    with start("skerry", folder="old") as old, start(peer, folder="new") as new:
        # More than the sockets and the master's memory hold, so that the rest goes by its disk.
        for number in range(400):
            old.ok(f"SET {number}", b"%05d" % number * 20_000)
        new.ok("CONFIG SET repl-diskless-load swapdb key-load-delay 2000")
        new.follow(old)
        assert new.data() == old.data()
