"""redis-cli and redis-benchmark work against a cluster unchanged."""

import csv

from harness import HOST, Cluster, redis_tool


def cli(port: int, *args: str, stdin: str = "") -> str:
    return redis_tool("redis-cli", "-h", HOST, "-p", port, *args, stdin=stdin)


def test_redis_cli_follows_redirections_from_every_node(cluster: Cluster) -> None:
    # These three keys belong to three different shards.
    for count, port in enumerate(cluster.nodes, start=1):
        for key in "abc":
            assert cli(port, "-c", "INCR", key) == f"{count}\n"
    assert [cli(port, "DBSIZE") for port in cluster.masters] == ["1\n"] * 3


def test_redis_cli_finds_the_cluster_sound(cluster: Cluster) -> None:
    report = redis_tool("redis-cli", "--cluster", "check", f"{HOST}:{cluster.masters[0]}")
    assert "All nodes agree about slots configuration" in report
    assert "All 16384 slots covered" in report
    assert report.count("1 additional replica(s)") == 3
    assert "[WARNING]" not in report
    assert "[ERR]" not in report


def test_redis_benchmark_loads_every_master(cluster: Cluster) -> None:
    requests = 3000
    target = ("-h", HOST, "-p", cluster.masters[0], "--cluster")
    report = redis_tool("redis-benchmark", *target, "-t", "set,get,incr", "-n", requests, "--csv")

    rows = csv.DictReader(line for line in report.splitlines() if line.startswith('"'))
    assert [row["test"] for row in rows if float(row["rps"]) > 0] == ["SET", "GET", "INCR"]
    assert "WARNING" not in report
    counts = [
        sum(int(cli(port, "GET", key)) for key in cli(port, "KEYS", "counter:*").split())
        for port in cluster.masters
    ]
    assert all(counts)
    # Requests still in flight when it has counted enough replies may run too.
    assert sum(counts) >= requests
