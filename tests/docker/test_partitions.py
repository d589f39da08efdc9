"""Partitions between containers. After each, the fixture checks that the cluster heals."""

import pytest
import redis

from shell import wait_for
from stack import FIRST_SHARD, Stack
from writer import writing

# How long a client gives a node that must not answer it.
SILENCE_SECONDS = 1


def test_a_master_that_is_cut_off_acknowledges_nothing_that_is_lost(stack: Stack) -> None:
    master, replica = stack.first_shard()
    with writing(stack.client(master, SILENCE_SECONDS)) as writer, stack.partition(master):
        stack.wait_until_promoted(replica)
        assert stack.client(master).ping()
        with pytest.raises(redis.TimeoutError):
            stack.client(master, SILENCE_SECONDS).set(f"{FIRST_SHARD}:doomed", 1)
    stack.wait_until_healthy()

    writer.assert_nothing_lost(stack.client(replica))
    rejoined = stack.client(master)
    rejoined.readonly()
    assert rejoined.get(f"{FIRST_SHARD}:doomed") is None


def test_a_master_that_is_cut_off_serves_no_stale_read(stack: Stack) -> None:
    master, replica = stack.first_shard()
    key = f"{FIRST_SHARD}:read"
    stack.client(master).set(key, "old")
    assert stack.client(master).get(key) == "old"
    with stack.partition(master):
        stack.wait_until_promoted(replica)
        stack.client(replica).set(key, "new")
        assert stack.client(master).ping()
        with pytest.raises(redis.TimeoutError):
            stack.client(master, SILENCE_SECONDS).get(key)


def test_a_master_goes_on_without_a_replica_that_only_it_has_lost(stack: Stack) -> None:
    master, replica = stack.first_shard()
    with writing(stack.client(master)) as writer, stack.partition(master, [replica]):
        writer.wait_for_progress()
        states = [node["state"] for node in stack.operate("status")["shards"][0]["nodes"]]
        assert (stack.first_shard(), states) == ([master, replica], ["serving", "catching-up"])
    stack.wait_until_healthy()

    stack.operate("failover", "shard-1")
    writer.assert_nothing_lost(stack.client(replica))


def test_a_sentinel_that_is_cut_off_deposes_nobody_and_stops_no_failover(stack: Stack) -> None:
    (master, replica), leader = stack.first_shard(), stack.leader()
    with writing(stack.client("proxy")) as writer, stack.partition(leader):
        wait_for("the others elect a leader", lambda: stack.leader() != leader)
        writer.wait_for_progress()
        assert stack.first_shard() == [master, replica]
        with stack.killed(master):
            stack.wait_until_promoted(replica)
            writer.wait_for_progress()
    writer.assert_nothing_lost(stack.client(replica))
