"""redis-py works unchanged as a cluster client."""

import pytest
from redis.cluster import LoadBalancingStrategy, RedisCluster

from harness import HOST, Cluster

pytestmark = pytest.mark.parametrize("protocol", [2, 3])

DATA = {f"key:{number}": b"\x00\r\n" + bytes([number]) for number in range(100)}


def test_a_cluster_client_reaches_every_shard(cluster: Cluster, protocol: int) -> None:
    with RedisCluster(HOST, cluster.masters[0], protocol=protocol) as client:
        assert sorted(node.port for node in client.get_primaries()) == list(cluster.masters)
        assert len(client.get_replicas()) == 3

        pipeline = client.pipeline()
        for key, value in DATA.items():
            pipeline.set(key, value, ex=1000)
        assert pipeline.execute() == [True] * len(DATA)

        assert client.mget_nonatomic(list(DATA)) == list(DATA.values())
        assert {key.decode() for key in client.scan_iter(count=10)} == set(DATA)
        assert client.ttl("key:0") in range(900, 1001)
        assert client.get("absent") is None
        assert client.delete(*DATA) == len(DATA)


def test_a_cluster_client_reads_from_replicas(cluster: Cluster, protocol: int) -> None:
    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    with RedisCluster(
        HOST, cluster.masters[0], protocol=protocol, load_balancing_strategy=strategy
    ) as client:
        for key, value in DATA.items():
            client.set(key, value)
        assert {key: client.get(key) for key in DATA} == DATA
