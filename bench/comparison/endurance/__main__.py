"""The course of the soak, and its report."""

import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from .. import Failure
from ..arguments import parser_for, programs_of
from ..client import port_of
from ..exits import exit_status
from ..site import HOST, Site, output_of
from ..table import markdown
from ..up import Up
from . import __doc__ as description
from .disturbances import Disturbances
from .growth import Growth
from .ledger import ONE_SLOT_KINDS, TRANSFERS, Auditor, Ledger
from .routes import Direct, Route
from .traffic import Subscriber, Traffic, Visitor
from .worker import Worker

SECOND_PROXY_OFFSET = 100
"""The last port before those of the sentinels."""
# Gives snapshots and migrations something to carry, and fills the replication backlogs early.
BALLAST = ("set", "--keys=30000", "--value-size=256", "--pipeline=16", "--duration=1")


class Soak:
    def __init__(self, site: Site, seed: int) -> None:
        self.site = site
        self.up = Up(site)
        status = self.up.operate("status")
        sentinels = ",".join(sentinel["address"] for sentinel in status["sentinels"])
        nodes = [port_of(it["address"]) for shard in status["shards"] for it in shard["nodes"]]
        skerry, second = site.programs.skerry, site.port + SECOND_PROXY_OFFSET
        flags = (f"--port={second}", f"--cluster={sentinels}", self.up.secret)
        proxy = site.serve(second, [skerry, "proxy", *flags])
        output_of([skerry, "bench", *BALLAST, f"--cluster={HOST}:{nodes[0]}"])

        self.workers = workers_for({"proxy": site.port, "second proxy": second}, nodes, seed)
        self.disturbances = Disturbances(self.up, seed)
        others = {"second proxy": proxy.popen.pid, "up": self.up.process.popen.pid}
        self.growth = Growth(self.up, others, self.disturbances.spared)
        self.done: Counter[str] = Counter()
        self.jobs: list[Future[None]] = []

    def run(self, seconds: float, pause: float) -> None:
        over, start = Event(), time.monotonic()
        with ThreadPoolExecutor(len(self.workers) + 1) as pool:
            try:
                self.jobs = [pool.submit(it.run, over) for it in self.workers]
                self.jobs.append(pool.submit(self.growth.run, over))
                for name, disturb in self.disturbances:
                    time.sleep(pause)
                    self.check()
                    if (elapsed := time.monotonic() - start) > seconds:
                        break
                    target = "failed"
                    try:
                        target = disturb()
                    finally:
                        print(f"{elapsed:5.0f} s  {name}: {target}", file=sys.stderr)
                    self.done[name] += 1
                    self.recover()
            finally:
                over.set()
        self.check()

    def check(self) -> None:
        for job in self.jobs:
            if job.done():
                job.result()
        self.site.check_alive()
        self.disturbances.check_no_crash()

    def recover(self) -> None:
        self.site.wait_until("`skerry check` passes", self.up.is_healthy)
        for worker, before in [(worker, worker.served) for worker in self.workers]:

            def is_served(worker: Worker = worker, before: int = before) -> bool:
                self.check()
                return worker.served > before

            self.site.wait_until(f"the {worker.name} is served again", is_served)

    def conclude(self) -> None:
        # Before the ledgers delete their keys.
        compared = self.up.operate("check", "--data")["replicas_compared"]
        for worker in self.workers:
            worker.finish()
        work = sum((worker.done for worker in self.workers), Counter[str]())
        for title, counts in (("Disturbance", self.done), ("Load", work)):
            rows = [[what, f"{count:,}"] for what, count in sorted(counts.items())]
            print(markdown([title, "Count"], rows), end="\n\n")
        print(f"No acknowledged write was lost, and {compared} replicas match their masters.\n")
        table, faults = self.growth.report()
        print(table)
        for worker in self.workers:
            surprises = worker.route.surprises.items()
            faults += [f"the {worker.name} got {it!r} {times} times" for it, times in surprises]
        if faults:
            raise Failure("\n".join(faults))


def workers_for(proxies: dict[str, int], nodes: list[int], seed: int) -> list[Worker]:
    def route(name: str) -> Route:
        return Route(proxies[name]) if name in proxies else Direct(nodes)

    workers: list[Worker] = []
    for name in (*proxies, "direct"):
        workers += [
            Ledger(f"{name} ledger", route(name), seed, ONE_SLOT_KINDS),
            Traffic(f"{name} traffic", route(name), seed),
            Visitor(f"{name} visitor", route(name), seed),
            Subscriber(f"{name} subscriber", route(name), seed),
        ]
    # Only a proxy takes a request whose keys are on several shards.
    for name in proxies:
        auditor = Auditor(f"{name} auditor", route(name), seed)
        auditor.open_accounts()
        workers += [auditor, Ledger(f"{name} teller", route(name), seed, TRANSFERS)]
    return workers


def main() -> None:
    parser = parser_for("python3 -m comparison.endurance", description, peers=())
    add = parser.add_argument
    add("--seconds", type=float, default=1800, help="how long (default: 1800)")
    add("--pause", type=float, default=4, help="calm seconds between disturbances (default: 4)")
    add("--seed", type=int, default=0, help="decides the order of the disturbances")
    args = parser.parse_args()
    with Site(programs_of(args), args.port, core=None, keeps_evidence=True) as site:
        print(f"seed {args.seed}, in {site.folder}", file=sys.stderr)
        soak = Soak(site, args.seed)
        soak.run(args.seconds, args.pause)
        soak.conclude()


if __name__ == "__main__":
    sys.exit(exit_status(main))
