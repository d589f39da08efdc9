"""The compose cluster, as its manual describes it."""

import json
from urllib.request import ProxyHandler, build_opener

import pytest
from redis import RedisCluster

from shell import CommandError, run, wait_for
from stack import HOST, MEMBERS, NODES, SENTINELS, Stack
from writer import writing

KEYS = [f"key:{number}" for number in range(100)]


def test_up_forms_three_shards_with_a_replica_each(stack: Stack) -> None:
    status = stack.operate("status")
    states = [[node["state"] for node in shard["nodes"]] for shard in status["shards"]]
    assert states == [["serving", "in-sync"]] * 3
    assert [stack.service_at(it) for it in status["sentinels"]] == SENTINELS


def test_the_host_reaches_the_dashboard(stack: Stack) -> None:
    url = f"http://{HOST}:{stack.port('sentinel-1') + 10_000}/overview.json"

    def masters() -> list[int | None]:
        with build_opener(ProxyHandler({})).open(url) as response:
            return [shard["nodes"][0]["memory"] for shard in json.load(response)["shards"]]

    wait_for("it has every master's figures", lambda: [*map(bool, masters())] == [True] * 3)


def test_containers_share_one_image_are_not_root_and_publish_only_on_loopback(stack: Stack) -> None:
    containers = stack.inspect()
    assert len({it["Image"] for it in containers.values()}) == 1
    for name in MEMBERS:
        assert containers[name]["Config"]["User"] == "10001:10001"
        bindings = containers[name]["HostConfig"]["PortBindings"].values()
        assert {it["HostIp"] for binding in bindings for it in binding} == {HOST}


def test_the_secret_is_private_and_docker_does_not_know_it(stack: Stack) -> None:
    assert stack.secret.stat().st_mode & 0o777 == 0o600
    secret = stack.secret.read_text().strip()
    assert len(secret) == 64
    assert secret not in json.dumps(stack.inspect()) + stack.compose("logs", "--no-color")


@pytest.mark.parametrize("role", ["node", "sentinel", "proxy"])
@pytest.mark.parametrize(("password", "answer"), [("", "DENIED"), ("open-sesame", "NOAUTH")])
def test_another_machine_needs_a_password(
    stack: Stack, role: str, password: str, answer: str
) -> None:
    options = [f"--network={stack.network}", f"--network-alias=lone-{role}"]
    options.append(f"--env=SKERRY_CLUSTER_SECRET={'not the same ' * 2}")
    command = [role, "--bind=*", "--port=6379", f"--requirepass={password}"]
    if role == "proxy":
        # It learns its users from a cluster, so it runs beside a sentinel.
        script = 'skerry sentinel --requirepass="$0" & exec skerry "$@" --cluster=127.0.0.1:26379'
        options.append("--entrypoint=sh")
        command = ["-c", script, password, *command]
    container = run("docker", "run", "--detach", *options, stack.images["IMAGE"], *command).strip()
    try:
        wait_for(answer, lambda: answer in stack.redis_cli_inside("-h", f"lone-{role}", "ROLE"))
    finally:
        run("docker", "rm", "--force", container)


def test_a_cluster_client_on_the_host_follows_moved(stack: Stack) -> None:
    with RedisCluster(HOST, stack.port("node-1"), decode_responses=True) as client:
        assert {node.port for node in client.get_nodes()} == set(map(stack.port, NODES))
        for key in KEYS:
            client.set(key, "outside")
        # This outdates the client's map, so that it is redirected.
        successor = stack.first_shard()[1]
        assert stack.operate("failover", "shard-1", f"--to={HOST}:{stack.port(successor)}")
        assert [client.get(key) for key in KEYS] == ["outside"] * len(KEYS)


def test_a_cluster_client_inside_the_network_follows_moved(stack: Stack) -> None:
    commands = "".join(f"SET {key} inside\n" for key in KEYS)
    output = stack.redis_cli_inside("-c", "-h", "node-1", stdin=commands)
    assert output.count("OK") == len(KEYS)
    assert "located at node-" in output
    assert [stack.client("proxy").get(key) for key in KEYS] == ["inside"] * len(KEYS)


def test_a_sentinel_names_the_master_by_an_address_on_the_clients_side(stack: Stack) -> None:
    master = stack.first_shard()[0]
    question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "shard-1"]
    assert (
        stack.redis_cli_inside("-h", "sentinel-1", "-p", "26379", *question) == f"{master}\n6379\n"
    )
    outside = stack.client("sentinel-1").sentinel_master("shard-1")
    assert isinstance(outside, dict)
    assert (outside["ip"], outside["port"]) == (HOST, stack.port(master))


def test_the_operator_is_shown_the_addresses_of_its_own_side(stack: Stack) -> None:
    for service in ("proxy", "node-1", "sentinel-1"):
        nodes = stack.operate("status", through=service)["shards"][0]["nodes"]
        assert set(map(stack.service_at, nodes)) == {"node-1", "node-4"}
    assert "node-1" not in json.dumps(stack.operate("status"))
    inside = run("docker", "exec", stack.container("proxy"), "skerry", "status", "--json")
    nodes = json.loads(inside)["shards"][0]["nodes"]
    assert {node["address"] for node in nodes} == {"node-1:6379", "node-4:6379"}


def test_a_killed_master_loses_nothing(stack: Stack) -> None:
    master, replica = stack.first_shard()
    with writing(stack.client("proxy")) as writer, stack.killed(master):
        stack.wait_until_promoted(replica)
        writer.wait_for_progress()
    writer.assert_nothing_lost(stack.client(replica))


@pytest.mark.parametrize("fault", ["kill", "freeze", "partition"])
def test_a_drill_from_the_host_loses_nothing(stack: Stack, fault: str) -> None:
    replica = stack.first_shard()[1]
    report = stack.operate("drill", f"--fault={fault}", "--yes")
    assert report["acknowledged_writes"] > 0
    assert (report["lost_writes"], report["stale_reads"]) == (0, 0)
    assert report["rounds"][0]["new_master"] == f"{HOST}:{stack.port(replica)}"


def test_a_health_check_fails_only_for_the_member_that_is_unwell(stack: Stack) -> None:
    def all_are_healthy() -> bool:
        containers = stack.inspect()
        return all(containers[it]["State"]["Health"]["Status"] == "healthy" for it in MEMBERS)

    def check(service: str) -> None:
        container = stack.inspect()[service]
        _, script = container["Config"]["Healthcheck"]["Test"]
        run("docker", "exec", container["Id"], "sh", "-c", script)

    wait_for("Docker finds every member healthy", all_are_healthy)
    master, replica = stack.first_shard()
    with stack.partition(replica, [master]), writing(stack.client(master)):
        check(master)
        with pytest.raises(CommandError, match="is not in sync"):
            check(replica)


def test_data_outlives_down_and_up_at_new_addresses(stack: Stack) -> None:
    for key in KEYS:
        stack.client("proxy").set(key, "kept")
    cluster, before = stack.operate("status")["cluster"], stack.addresses()
    template = "--format={{(index .IPAM.Config 0).Subnet}}"
    subnet = run("docker", "network", "inspect", template, stack.network).strip()

    stack.compose("down")
    # With the old subnet taken, Docker must choose another.
    squatter = run(
        "docker", "network", "create", "--subnet", subnet, f"{stack.project}_old"
    ).strip()
    try:
        stack.up()
    finally:
        run("docker", "network", "rm", squatter)

    assert set(before.values()).isdisjoint(stack.addresses().values())
    assert stack.operate("status")["cluster"] == cluster
    assert [stack.client("proxy").get(key) for key in KEYS] == ["kept"] * len(KEYS)
