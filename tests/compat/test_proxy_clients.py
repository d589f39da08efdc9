"""Plain clients work unchanged through the proxy, and cluster clients start from it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from redis import Redis, ResponseError, WatchError
from redis.backoff import NoBackoff
from redis.cache import CacheConfig
from redis.client import Pipeline
from redis.cluster import RedisCluster
from redis.retry import Retry

from harness import (
    HOST,
    PATIENCE_SECONDS,
    Cluster,
    redis_tool,
    running_proxy,
    wait_until,
)

DATA = {f"key:{number}": b"\x00\r\n" + bytes([number]) for number in range(100)}
WORKERS = 6


@pytest.fixture(params=[2, 3])
def client(request: pytest.FixtureRequest, shared: Cluster) -> Iterator[Redis]:
    # Retries would hide a dropped connection.
    with Redis(
        HOST,
        shared.proxy,
        protocol=request.param,
        retry=Retry(NoBackoff(), 0),
        socket_timeout=PATIENCE_SECONDS,
    ) as client:
        assert client.flushall()
        yield client


def test_pipelines_and_commands_for_many_keys(client: Redis) -> None:
    pipeline = client.pipeline(transaction=False)
    for key, value in DATA.items():
        pipeline.set(key, value)
        pipeline.get(key)
    assert pipeline.execute()[1::2] == list(DATA.values())

    with pytest.raises(ResponseError, match="not an integer"):
        client.incr("key:0")
    assert client.mget([*DATA, "absent"]) == [*DATA.values(), None]
    assert sorted(client.scan_iter(count=7)) == sorted(key.encode() for key in DATA)
    assert client.info("keyspace")["db0"]["keys"] == len(DATA)
    assert client.client_id() in [int(each["id"]) for each in client.client_list()]
    assert client.client_info()["lib-name"] == "redis-py"
    assert client.delete(*DATA) == len(DATA)


def test_transactions(client: Redis) -> None:
    with client.pipeline() as pipeline:
        pipeline.set("{a}1", 1)
        pipeline.incr("{a}1")
        pipeline.get("{a}2")
        assert pipeline.execute() == [True, 2, None]

        pipeline.watch("count")  # type: ignore[no-untyped-call]
        client.set("count", 0)
        pipeline.multi()
        pipeline.set("count", -1)
        with pytest.raises(WatchError):
            pipeline.execute()

    def increment(pipeline: Pipeline) -> None:
        count = int(pipeline.get("count") or 0)
        pipeline.multi()
        pipeline.set("count", count + 1)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(lambda _: client.transaction(increment, "count"), range(60)))
    assert client.get("count") == b"60"


def test_locks_and_registered_scripts(client: Redis) -> None:
    def increment(_: int) -> None:
        with client.lock("lock", timeout=PATIENCE_SECONDS, sleep=0.001) as lock:
            client.set("count", int(client.get("count") or 0) + 1)
            assert lock.extend(1)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(increment, range(60)))
    assert client.get("count") == b"60"

    script = client.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
    assert client.script_flush()
    pipeline = client.pipeline(transaction=False)
    for key in "abc":
        script([key], [7], client=pipeline)
    assert pipeline.execute() == [7, 7, 7]


def test_subscribers_and_blocked_workers(client: Redis) -> None:
    with client.pubsub() as listener:

        def heard() -> tuple[object, ...]:
            message = listener.get_message(timeout=PATIENCE_SECONDS)
            assert message
            return message["type"], message["channel"], message["data"]

        listener.subscribe("news")
        listener.psubscribe("log:*")
        assert [heard(), heard()] == [("subscribe", b"news", 1), ("psubscribe", b"log:*", 2)]
        assert client.publish("news", "first") == 1
        assert heard() == ("message", b"news", b"first")
        assert client.publish("log:1", "second") == 1
        assert heard() == ("pmessage", b"log:1", b"second")

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(client.blpop, ["jobs"], PATIENCE_SECONDS)
        wait_until("the worker waits", lambda: client.info("clients")["blocked_clients"] == 1)
        client.rpush("jobs", "job")
        assert list(job.result() or ()) == [b"jobs", b"job"]


def test_client_side_caching(shared: Cluster) -> None:
    with (
        Redis(HOST, shared.proxy, protocol=3, cache_config=CacheConfig()) as cached,
        RedisCluster(HOST, shared.masters[0]) as direct,
    ):

        def reads() -> int:
            masters = direct.get_primaries()
            return sum(direct.info("stats", target_nodes=it)["keyspace_hits"] for it in masters)

        def has_only(value: bytes) -> bool:
            return [cached.get(key) for key in "abc"] == [value] * 3

        direct.mset_nonatomic(dict.fromkeys("abc", "old"))
        assert has_only(b"old")
        before = reads()
        assert has_only(b"old")
        assert reads() == before
        direct.mset_nonatomic(dict.fromkeys("abc", "new"))
        wait_until("the cache is refreshed", lambda: has_only(b"new"))


def test_redis_cli_scans_and_loads_through_the_proxy(shared: Cluster) -> None:
    cli = ("redis-cli", "-h", HOST, "-p", str(shared.proxy))
    load = "FLUSHALL\r\n" + "".join(f"SET {key} 1\r\n" for key in DATA)
    assert "errors: 0, replies: 101" in redis_tool(*cli, "--pipe", stdin=load)
    assert sorted(redis_tool(*cli, "--scan").split()) == sorted(DATA)
    assert "100 strings with 100 bytes" in redis_tool(*cli, "--bigkeys")


def test_cluster_clients_start_from_a_proxy_that_redirects(
    shared: Cluster, pytestconfig: pytest.Config
) -> None:
    skerry: Path = pytestconfig.getoption("skerry")
    with running_proxy(skerry, shared, "--mode=redirect") as port:
        cli = ("redis-cli", "-h", HOST, "-p", str(port))
        assert redis_tool(*cli, "FLUSHALL") == "OK\n"
        for key in "abc":
            assert redis_tool(*cli, "INCR", key).startswith("MOVED ")
            assert redis_tool(*cli, "-c", "INCR", key) == "1\n"

        for protocol in (2, 3):
            with RedisCluster(HOST, port, protocol=protocol) as client:
                assert sorted(node.port for node in client.get_primaries()) == list(shared.masters)
                client.mset_nonatomic(DATA)
                assert client.mget_nonatomic(list(DATA)) == list(DATA.values())
                assert client.delete(*DATA) == len(DATA)
