"""The command line."""

import argparse
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from .scenarios import ACROSS, SCENARIOS, Case, Scenario
from .site import Programs

REPOSITORY = Path(__file__).resolve().parents[2]

DESCRIPTION = """\
Starts Skerry and its peers on loopback, with all servers on one core and the load on another.
Runs each case on each server in turn, round after round, and prints the median operations per
server CPU-second as Markdown. Progress goes to standard error. Needs Linux and two cores."""


@dataclass(frozen=True)
class Options:
    scenarios: list[str]
    servers: list[str] | None
    workloads: list[str] | None
    pipelines: list[int] | None
    rounds: int
    duration: float
    check: bool
    build: bool
    port: int
    server_core: int
    load_core: int
    programs: Programs
    generator: Path
    bench_args: list[str]

    def servers_of(self, scenario: Scenario) -> list[str]:
        return [name for name in scenario.servers if not self.servers or name in self.servers]

    @property
    def method(self) -> str:
        runs = f"median of {self.rounds} runs" if self.rounds > 1 else "one run"
        return f"{runs} of {self.duration:g} s"

    def cases_of(self, scenario: Scenario) -> list[Case]:
        """The scenario's cases, or the chosen workloads and pipelines, listed in it or not."""
        listed: dict[tuple[str, int], list[Case]] = {}
        for case in scenario.cases:
            listed.setdefault((case.workload, case.pipeline), []).append(case)
        if not self.workloads and not self.pipelines:
            return list(scenario.cases)
        workloads = self.workloads or dict.fromkeys(workload for workload, _ in listed)
        pipelines = self.pipelines or dict.fromkeys(pipeline for _, pipeline in listed)
        return [
            case
            for pipeline in pipelines
            for workload in workloads
            for case in listed.get((workload, pipeline), [Case(workload, pipeline)])
        ]


def parse() -> Options:
    scenarios = [*(scenario.name for scenario in SCENARIOS), ACROSS]
    servers = sorted({name for scenario in SCENARIOS for name in scenario.servers})
    parser = argparse.ArgumentParser(prog="bench/compare", description=DESCRIPTION)

    add = parser.add_argument_group("what to run").add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(scenarios)} (default: all)")
    add("-s", "--servers", type=words, metavar="A,B", help=f"only some of {', '.join(servers)}")
    add("-w", "--workloads", type=words, metavar="A,B", help="presets of `skerry bench`")
    add("-P", "--pipelines", type=counts, metavar="N,M", help="pipeline depths")
    add("-r", "--rounds", type=count, default=3, metavar="N", help="runs of a case (default: 3)")
    add("-d", "--duration", type=float, default=3, metavar="S", help="seconds a run (default: 3)")
    add("--check", action="store_true", help="exit with status 1 if a target is missed")

    add = parser.add_argument_group("programs").add_argument
    add("--build", action="store_true", help="run `cargo build --release` first")
    add(
        "--skerry",
        type=Path,
        default=REPOSITORY / "target/release/skerry",
        metavar="FILE",
        help="the binary to measure (default: target/release/skerry)",
    )
    add("--generator", type=Path, metavar="FILE", help="another skerry binary, to make the load")
    for peer in ("redis", "valkey", "twemproxy"):
        variable = f"{peer.upper()}_BIN"
        add(
            f"--{peer}-bin",
            type=Path,
            default=os.environ.get(variable),
            metavar="DIR",
            help=f"the folder of its programs (default: ${variable}, or else $PATH)",
        )
    for flag, receiver in (("--node-args", "Skerry's nodes"), ("--bench-args", "`skerry bench`")):
        add(flag, type=shlex.split, default=[], metavar="'ARGS'", help=f"passed to {receiver}")

    add = parser.add_argument_group("machine").add_argument
    add("--port", type=count, default=21000, help="the first of 1000 ports (default: 21000)")
    add("--server-core", type=int, default=0, metavar="N", help="(default: 0)")
    add("--load-core", type=int, default=1, metavar="N", help="(default: 1)")

    args = parser.parse_args()
    for given, known in ((args.scenarios, scenarios), (args.servers or [], servers)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if args.port > 54_000:
        parser.error("--port is at most 54000, since clusters also use the ports 10000 higher")
    folders = {"redis": args.redis_bin, "valkey": args.valkey_bin, "twemproxy": args.twemproxy_bin}
    return Options(
        scenarios=args.scenarios or scenarios,
        servers=args.servers,
        workloads=args.workloads,
        pipelines=args.pipelines,
        rounds=args.rounds,
        duration=args.duration,
        check=args.check,
        build=args.build,
        port=args.port,
        server_core=args.server_core,
        load_core=args.load_core,
        programs=Programs(args.skerry.resolve(), args.node_args, folders),
        generator=(args.generator or args.skerry).resolve(),
        bench_args=args.bench_args,
    )


def words(text: str) -> list[str]:
    return text.split(",")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(word) for word in words(text)]
