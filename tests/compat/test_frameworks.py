"""Job queues and caches that were written for Redis do their work with no hash tags.

Each runs on a node, and through the proxy of three shards.
"""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import bullmq
import pytest
import rq
from celery import Celery, chain, chord
from celery.contrib.testing.worker import start_worker
from django.core.cache.backends.redis import RedisCache
from redis import Redis
from rq.job import JobStatus
from rq.scheduler import RQScheduler

from harness import HOST, PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.scattered


def url(port: int, db: int = 0) -> str:
    return f"redis://{HOST}:{port}/{db}"


def divide(dividend: int, divisor: int) -> int:
    return dividend // divisor


def total(numbers: list[int]) -> int:
    return sum(numbers)


@pytest.fixture
def spare_db(request: pytest.FixtureRequest) -> int:
    """A sharded cluster has only one database."""
    return 1 if request.node.callspec.params["server"] == "node" else 0


@pytest.fixture
def queue(server: int) -> Iterator[rq.Queue]:
    with Redis(HOST, server) as connection:
        yield rq.Queue(connection=connection)


class BriefWorker(rq.SimpleWorker):
    def subscribe(self) -> None:
        """Stopped this soon after it starts, RQ's control thread can hold on for a minute."""


def drain(queue: rq.Queue) -> None:
    BriefWorker([queue], connection=queue.connection).work(burst=True)


def test_rq_runs_jobs_and_then_those_that_depend_on_them(queue: rq.Queue) -> None:
    jobs = [queue.enqueue(divide, number, 2) for number in range(10)]
    last = queue.enqueue(total, [1, 2, 3], depends_on=jobs)
    assert last.get_status() == JobStatus.DEFERRED
    drain(queue)
    assert [job.return_value() for job in jobs] == [number // 2 for number in range(10)]
    assert last.return_value() == 6
    assert (queue.count, queue.finished_job_registry.count) == (0, 11)


def test_rq_retries_a_job_and_records_its_failure(queue: rq.Queue) -> None:
    job = queue.enqueue(divide, 1, 0, retry=rq.Retry(max=2))
    drain(queue)
    job.refresh()
    assert (job.get_status(), job.retries_left) == (JobStatus.FAILED, 0)
    assert queue.failed_job_registry.get_job_ids() == [job.id]
    assert "ZeroDivisionError" in str(job.results()[0].exc_string)


def test_rq_schedules_only_the_jobs_that_are_due(queue: rq.Queue) -> None:
    due = queue.enqueue_at(datetime(2000, 1, 1, tzinfo=UTC), divide, 6, 3)
    later = queue.enqueue_at(datetime(2200, 1, 1, tzinfo=UTC), divide, 6, 2)
    scheduler = RQScheduler([queue], connection=queue.connection)
    assert scheduler.acquire_locks() == {queue.name}
    scheduler.enqueue_scheduled_jobs()
    drain(queue)
    assert (due.return_value(), later.get_status()) == (2, JobStatus.SCHEDULED)


def test_celery_runs_chains_and_chords_and_reports_failures(server: int, spare_db: int) -> None:
    with Celery(broker=url(server), backend=url(server, db=spare_db)) as app:
        quotient, sum_of = app.task(divide), app.task(total)
        with start_worker(app, perform_ping_check=False, shutdown_timeout=PATIENCE_SECONDS):
            halved_twice = chain(quotient.s(100, 2), quotient.s(2)).delay()
            summed = chord([quotient.s(number, 2) for number in range(10)], sum_of.s()).delay()
            failed = quotient.delay(1, 0)

            assert halved_twice.get(timeout=PATIENCE_SECONDS) == 25
            assert summed.get(timeout=PATIENCE_SECONDS) == 20
            with pytest.raises(ZeroDivisionError):
                failed.get(timeout=PATIENCE_SECONDS)
            # Remote control goes by publish and subscribe.
            answers = app.control.ping(timeout=PATIENCE_SECONDS, limit=1)
            assert [list(answer.values()) for answer in answers or []] == [[{"ok": "pong"}]]
        # A result unsubscribes as it is freed, which takes a server.
        del halved_twice, summed, failed


def test_django_caches_counts_and_expires(server: int, spare_db: int) -> None:
    cache = RedisCache(url(server, db=spare_db), {})
    page = {"title": "Skerry", "body": b"\x00\xff" * 5000}
    assert cache.get_or_set("page", page) == page
    assert not cache.add("page", "another")
    assert cache.get("page") == page

    cache.set_many({"hits": 1, "misses": 10})
    assert (cache.incr("hits", 5), cache.decr("misses")) == (6, 9)
    assert cache.get_many(["hits", "misses", "absent"]) == {"hits": 6, "misses": 9}
    cache.delete_many(["hits", "misses"])
    assert not cache.has_key("hits")

    cache.set("brief", 1, timeout=1)
    assert cache.touch("page", timeout=None)
    wait_until("the entry expires", lambda: cache.get("brief") is None)
    assert cache.get("page") == page


def test_django_handles_many_keys_at_once(server: int) -> None:
    cache = RedisCache(url(server), {})
    rows = {f"row:{number}": [number] for number in range(60)}
    names = list(rows)
    cache.set_many(rows, timeout=600)
    assert cache.get_many([*names, "absent"]) == rows
    with Redis(HOST, server) as client:
        assert all(0 < client.ttl(cache.make_key(name)) <= 600 for name in names)
        cache.delete_many(names[:40])
        assert cache.get_many(names) == {name: rows[name] for name in names[40:]}
        assert client.dbsize() == 20
        cache.clear()
        assert (cache.get_many(names), client.dbsize()) == ({}, 0)


def test_bullmq_runs_jobs_by_priority_with_delays_retries_and_children(server: int) -> None:
    asyncio.run(asyncio.wait_for(run_bullmq({"connection": url(server)}), PATIENCE_SECONDS))


async def run_bullmq(options: dict[str, Any]) -> None:
    queue, flows = bullmq.Queue("work", options), bullmq.FlowProducer(options)
    started: list[str] = []

    async def process(job: Any, _token: str) -> int:
        started.append(job.name)
        if job.name == "parent":
            return total(list((await job.getChildrenValues()).values()))
        return divide(*job.data)

    await queue.add("low", [8, 2], {"priority": 9})
    await queue.add("high", [8, 4], {"priority": 1})
    await queue.add("doomed", [1, 0], {"attempts": 3})
    children = [{"name": "child", "queueName": "work", "data": [n, 2]} for n in (10, 20)]
    await flows.add({"name": "parent", "queueName": "work", "data": {}, "children": children})

    worker = bullmq.Worker("work", process, options)
    await queue.add("delayed", [9, 3], {"delay": 100})
    while await queue.getJobCountByTypes("completed", "failed") < 7:
        await asyncio.sleep(0.02)

    results = {(job.name, job.returnvalue) for job in await queue.getCompleted()}
    assert results == {
        *[("low", 4), ("high", 2), ("delayed", 3)],
        *[("child", 5), ("child", 10), ("parent", 15)],
    }
    assert started.index("high") < started.index("low")
    assert started.count("doomed") == 3
    assert [job.name for job in await queue.getFailed()] == ["doomed"]
    assert await queue.get_workers_count() >= 1

    await worker.close()
    await queue.obliterate()
    assert await queue.getCompletedCount() == 0
    await flows.close()
    await queue.close()
