"""The recipes of docs/recipes.md keep their promises, with many clients and no hash tags."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import pytest
from redis import Redis
from redis.backoff import NoBackoff
from redis.commands.bf.info import BFInfo
from redis.retry import Retry

from harness import HOST, PATIENCE_SECONDS, running_server, wait_until
from recipes import cache_avalanche, cache_breakdown, marketplace
from recipes.cache_penetration import GuardedCache
from recipes.delayed_queue import DelayedQueue
from recipes.fair_semaphore import FairSemaphore
from recipes.fifo_queue import FifoQueue
from recipes.leaderboard import Leaderboard, Standing
from recipes.lock import Lock
from recipes.marketplace import Listing, funds_key, inventory_key
from recipes.priority_queue import PriorityQueue
from recipes.redlock import Redlock
from recipes.search import Index
from recipes.semaphore import Semaphore

T = TypeVar("T")

CLIENTS = 6
# Longer than any test takes.
LONG_MS = 600_000


def connect(port: int, protocol: int = 3) -> Redis:
    return Redis(
        HOST,
        port,
        protocol=protocol,
        decode_responses=True,
        socket_timeout=PATIENCE_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def client(server: int, request: pytest.FixtureRequest) -> Iterator[Redis]:
    """Threads that use it at the same time each get a connection of their own."""
    with connect(server, request.param) as client:
        yield client


def together(work: Callable[[int], T], count: int = CLIENTS) -> list[T]:
    """Runs `work(0)`, `work(1)` and so on, on threads that start at the same moment."""
    start = threading.Barrier(count)

    def run(index: int) -> T:
        start.wait()
        return work(index)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


class Room:
    """Counts the most threads that have been inside at once."""

    def __init__(self) -> None:
        self.peak = 0
        self._inside = 0
        self._mutex = threading.Lock()

    @contextmanager
    def visit(self) -> Iterator[None]:
        with self._mutex:
            self._inside += 1
            self.peak = max(self.peak, self._inside)
        yield
        with self._mutex:
            self._inside -= 1


def contend(
    client: Redis, contender: Callable[[], Lock | Redlock | Semaphore | FairSemaphore]
) -> int:
    """Has every client enter a guarded section often. Returns the most that were in it at once."""
    room = Room()

    def work(_: int) -> None:
        guard = contender()
        for _ in range(10):
            wait_until("its turn comes", lambda: guard.acquire(LONG_MS))
            with room.visit():
                # A round trip gives the others time to get in too, if they can.
                client.ping()
            guard.release()

    together(work)
    return room.peak


@pytest.mark.scattered
def test_trading_conserves_money_and_items(client: Redis) -> None:
    users = [f"user{index}" for index in range(CLIENTS)]
    for user in users:
        client.set(funds_key(user), 100)
        client.sadd(inventory_key(user), f"{user}-hat", f"{user}-cup")

    def trade(index: int) -> list[tuple[str, Listing]]:
        user, rng, purchases = users[index], random.Random(index), []
        for _ in range(25):
            for item in client.smembers(inventory_key(user)):
                assert marketplace.offer(client, Listing(user, str(item), rng.randint(1, 90)))
            others = [it for it in marketplace.listings(client) if it.seller != user]
            if others and marketplace.buy(client, user, others[0]):
                purchases.append((user, others[0]))
        return purchases

    sales = [sale for purchases in together(trade) for sale in purchases]
    expected = dict.fromkeys(users, 100)
    for buyer, listing in sales:
        expected[buyer] -= listing.price
        expected[listing.seller] += listing.price
    assert sales
    assert {user: int(client.get(funds_key(user)) or 0) for user in users} == expected
    assert min(expected.values()) >= 0
    owned = [str(item) for user in users for item in client.smembers(inventory_key(user))]
    items = owned + [listing.item for listing in marketplace.listings(client)]
    assert len(items) == len(set(items)) == 2 * CLIENTS


@pytest.mark.scattered
def test_an_item_is_sold_once_and_money_is_spent_once(client: Redis) -> None:
    offers = [Listing("seller", f"item{index}", 10) for index in range(CLIENTS + 1)]
    client.sadd(inventory_key("seller"), *(listing.item for listing in offers))
    assert all(marketplace.offer(client, listing) for listing in offers)
    assert not marketplace.offer(client, offers[0])
    client.mset({funds_key(f"buyer{index}"): 10 for index in range(CLIENTS + 1)})

    assert sum(together(lambda at: marketplace.buy(client, f"buyer{at + 1}", offers[0]))) == 1
    assert sum(together(lambda at: marketplace.buy(client, "buyer0", offers[at + 1]))) == 1
    assert client.get(funds_key("seller")) == "20"


def test_a_lock_admits_one_at_a_time(client: Redis) -> None:
    assert contend(client, lambda: Lock(client, "lock")) == 1


def test_an_owner_whose_lease_ran_out_cannot_disturb_the_next(client: Redis) -> None:
    first, second = Lock(client, "lock"), Lock(client, "lock")
    assert first.acquire(20)
    wait_until("the lease runs out", lambda: second.acquire(LONG_MS))
    assert not first.release()
    assert not first.extend(1)
    assert second.extend(2 * LONG_MS)
    assert client.pttl("lock") > LONG_MS
    assert second.release()


def test_redlock_works_while_a_majority_lives(pytestconfig: pytest.Config, tmp_path: Path) -> None:
    command = [str(pytestconfig.getoption("skerry")), "node"]
    with ExitStack() as everything:
        processes = [everything.enter_context(ExitStack()) for _ in range(5)]
        servers = [
            connect(process.enter_context(running_server(command, tmp_path / str(index))))
            for index, process in enumerate(processes)
        ]
        assert contend(servers[-1], lambda: Redlock(servers, "lock")) == 1

        holder = Redlock(servers, "lock")
        assert holder.acquire(LONG_MS)
        processes[0].close()
        processes[1].close()
        assert not Redlock(servers, "lock").acquire(LONG_MS)
        holder.release()
        assert contend(servers[-1], lambda: Redlock(servers, "lock")) == 1

        processes[2].close()
        assert not holder.acquire(LONG_MS)
        assert not any(server.exists("lock") for server in servers[3:])


@pytest.mark.parametrize("kind", [Semaphore, FairSemaphore])
def test_a_semaphore_keeps_to_its_limit_and_outlives_a_holder(
    client: Redis, kind: type[Semaphore | FairSemaphore]
) -> None:
    assert contend(client, lambda: kind(client, "busy", 2)) <= 2
    assert sum(together(lambda _: kind(client, "race", 2).acquire(LONG_MS))) == 2

    dead, successor = kind(client, "single", 1), kind(client, "single", 1)
    assert dead.acquire(20)
    wait_until("the dead holder's lease runs out", lambda: successor.acquire(LONG_MS))
    assert not dead.acquire(LONG_MS)


@pytest.mark.scattered
def test_a_fair_semaphore_serves_in_order_of_arrival(client: Redis) -> None:
    line = [FairSemaphore(client, "permits", 1) for _ in range(CLIENTS)]
    assert [contender.acquire(LONG_MS) for contender in line] == [True] + [False] * (CLIENTS - 1)
    served = []

    def wait_for_turn(index: int) -> None:
        wait_until("its turn comes", lambda: line[index].acquire(LONG_MS))
        served.append(index)
        line[index].release()

    together(wait_for_turn)
    assert served == list(range(CLIENTS))


@pytest.mark.scattered
def test_a_fifo_queue_hands_out_each_job_once_and_in_order(client: Redis) -> None:
    queue = FifoQueue(client, "jobs")

    def work(index: int) -> list[int]:
        if index == 0:
            for item in [*map(str, range(200)), *["stop"] * (CLIENTS - 1)]:
                queue.put(item)
            return []
        done = []
        while (job := queue.take(f"worker{index}", PATIENCE_SECONDS)) != "stop":
            assert job is not None
            done.append(int(job))
            queue.finish(f"worker{index}", job)
        return done

    shares = together(work)
    assert all(share == sorted(share) for share in shares)
    assert sorted(job for share in shares for job in share) == list(range(200))


@pytest.mark.scattered
def test_a_dead_workers_unfinished_jobs_come_first(client: Redis) -> None:
    queue = FifoQueue(client, "jobs")
    for job in "abcd":
        queue.put(job)
    assert [queue.take("dead", 1) for _ in range(3)] == ["a", "b", "c"]
    queue.finish("dead", "b")
    queue.recover("dead")
    assert [queue.take("heir", 1) for _ in range(3)] == ["a", "c", "d"]


def test_a_priority_queue_serves_by_priority_and_then_by_arrival(client: Redis) -> None:
    queue = PriorityQueue(client, "jobs")
    for job, priority in [("z", 2), ("y", 1), ("a", 2), ("y", 1)]:
        queue.put(job, priority)
    assert [queue.take(1) for _ in range(4)] == ["y", "y", "z", "a"]

    def work(index: int) -> list[str | None]:
        if index % 2 == 0:
            return [queue.take(PATIENCE_SECONDS) for _ in range(30)]
        for number in range(30):
            queue.put(str(number), number % 3)
        return []

    taken = Counter(job for share in together(work) for job in share)
    assert taken == {str(number): CLIENTS // 2 for number in range(30)}


@pytest.mark.scattered
def test_delayed_jobs_arrive_once_and_never_early(client: Redis) -> None:
    queue = DelayedQueue(FifoQueue(client, "jobs"))
    queue.put("distant", LONG_MS)
    for number in range(40):
        # Each job is the earliest time at which it may be seen, less what the clock rounds off.
        queue.put(str(time.time() + (5 * number - 1) / 1000), 5 * number)
    seen: list[str] = []

    def poll() -> bool:
        for _ in range(queue.promote(limit=3)):
            job = queue.ready.take("worker", PATIENCE_SECONDS)
            assert job is not None
            assert time.time() >= float(job)
            seen.append(job)
        return len(seen) >= 40

    together(lambda _: wait_until("every job is due", poll))
    assert len(seen) == len(set(seen)) == 40
    assert client.zcard(queue.key) == 1


def test_a_leaderboard_counts_every_point(client: Redis) -> None:
    board = Leaderboard(client, "board")

    def play(_: int) -> None:
        for number in range(1, 151):
            board.award(f"player{number}", number)

    together(play)
    standings = [Standing(151 - n, f"player{n}", CLIENTS * n) for n in range(150, 0, -1)]
    assert board.top(10) == standings[:10]
    assert board.around("player100", 2) == standings[48:53]
    assert board.around("player150", 2) == standings[:3]
    assert board.around("nobody", 2) == board.top(0) == []


@pytest.mark.scattered
def test_search_combines_words(client: Redis) -> None:
    index = Index(client, "menu")
    for document, text in {"1": "Green tea", "2": "Black tea, iced", "3": "Iced coffee"}.items():
        index.put(document, text)
    assert index.with_all("TEA iced") == {"2"}
    assert index.with_all("tea", without="black") == {"1"}
    assert index.with_any("green coffee") == {"1", "3"}
    index.put("2", "")
    assert index.with_any("black iced") == {"3"}


@pytest.mark.scattered
def test_search_never_sees_half_of_an_update(client: Redis) -> None:
    index, versions = Index(client, "notes"), ["note red apple", "note green pear"]
    index.put("1", versions[0])

    def work(number: int) -> None:
        for turn in range(30):
            index.put("1", versions[(number + turn) % 2])
            assert index.with_any("red pear") == {"1"}
            assert index.with_all("red pear") == index.with_all("red", without="apple") == set()

    together(work)


@pytest.mark.scattered
def test_entries_cached_together_expire_apart(client: Redis) -> None:
    keys = [f"page:{number}" for number in range(500)]
    cache_avalanche.fill(client, dict.fromkeys(keys, "html"), LONG_MS)
    deadlines = [client.pexpiretime(key) for key in keys]
    # They are spread over 150 seconds, so about three fall in each.
    assert max(Counter(deadline // 1000 for deadline in deadlines).values()) < 25
    assert max(deadlines) <= time.time() * 1000 + LONG_MS


def test_a_hot_entry_is_loaded_once_for_all_who_miss_it(client: Redis) -> None:
    loads = []

    def misses() -> int:
        return int(client.info("stats")["keyspace_misses"])

    def load() -> str:
        loads.append(misses())
        wait_until("the others miss too", lambda: misses() >= loads[-1] + 3 * CLIENTS)
        return f"version {len(loads)}"

    def read(_: int) -> str:
        return cache_breakdown.get(client, "hot", load, LONG_MS, LONG_MS)

    assert set(together(read)) == {"version 1"}
    client.pexpire("hot", 1)
    wait_until("the entry expires", lambda: not client.exists("hot"))
    assert set(together(read)) == {"version 2"}


def test_a_failed_load_lets_the_next_client_try(client: Redis) -> None:
    def fail() -> str:
        raise ConnectionError

    with pytest.raises(ConnectionError):
        cache_breakdown.get(client, "hot", fail, LONG_MS, LONG_MS)
    assert cache_breakdown.get(client, "hot", lambda: "value", LONG_MS, LONG_MS) == "value"


@pytest.mark.scattered
def test_few_missing_rows_reach_the_database_and_none_twice(client: Redis) -> None:
    database = {f"row{number}": f"value{number}" for number in range(300)}
    queries = []

    def load(row_id: str) -> str | None:
        queries.append(row_id)
        return database.get(row_id)

    cache = GuardedCache(client, "rows", load, absence_ttl_ms=LONG_MS)
    # Too small on purpose: the filter has to grow.
    cache.reserve(capacity=50, error_rate=0.05)
    cache.admit(*database)

    def look_up(index: int) -> None:
        for number in [*range(index, 300, CLIENTS)] * 2:
            assert cache.get(f"row{number}") == f"value{number}"
            assert cache.get(f"ghost{number}") is None

    together(look_up)
    assert len(queries) == len(set(queries))
    assert 0 < len(queries) - len(database) <= 300 * 0.05

    info = client.bf().info("rows:ids")
    # In RESP3, redis-py leaves the reply as a dict.
    assert (info.capacity if isinstance(info, BFInfo) else info["Capacity"]) == 50 + 100 + 200
    client.delete("rows:ids", "rows:row:row1")
    assert cache.get("row1") == "value1"
