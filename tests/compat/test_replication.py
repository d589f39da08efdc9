"""Skerry and Redis follow each other."""

import pytest
from redis import Redis

from harness import HOST, wait_until


def contents(server: Redis) -> dict[bytes, object]:
    return {key: (server.get(key), server.pexpiretime(key)) for key in server.scan_iter()}


@pytest.mark.parametrize("roles", [("node", "real_redis"), ("real_redis", "node")])
def test_a_replica_syncs_follows_and_resumes(
    roles: tuple[str, str], request: pytest.FixtureRequest
) -> None:
    ports = [request.getfixturevalue(role) for role in roles]
    master, replica = (Redis(HOST, port, db=3) for port in ports)
    master.mset({f"key:{n}": "compressible " * n for n in range(200)} | {"number": "12345"})
    master.expire("number", 1000)

    replica.replicaof(HOST, ports[0])
    wait_until("the link is up", lambda: replica.info()["master_link_status"] == "up")
    master.incrbyfloat("number", 0.1)
    master.set("brief", "v", px=1)
    wait_until("a key expires", lambda: not master.exists("brief"))
    assert master.wait(1, 0) == 1

    assert master.client_kill_filter(_type="replica") == 1
    master.set("later", "v", ex=1000)
    assert master.wait(1, 0) == 1
    assert contents(replica) == contents(master)
    assert (master.info()["sync_full"], master.info()["sync_partial_ok"]) == (1, 1)
