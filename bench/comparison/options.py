"""The command line."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .arguments import PEERS, count, counts, parser_for, programs_of, refuse_unknown, words
from .generator import Generator
from .scenarios import ACROSS, MATRIX, SCENARIOS, THREADS, Case
from .site import Programs

T = TypeVar("T")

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
    check: bool
    build: bool
    port: int
    server_core: int
    load_core: int
    programs: Programs
    generator: Generator

    def among(self, servers: Mapping[str, T]) -> dict[str, T]:
        return {name: it for name, it in servers.items() if name in (self.servers or servers)}

    @property
    def method(self) -> str:
        runs = f"median of {self.rounds} runs" if self.rounds > 1 else "one run"
        return f"{runs} of {self.generator.duration:g} s"

    def among_cases(self, cases: Sequence[Case]) -> list[Case]:
        """These cases, or the chosen workloads and pipelines, listed among them or not."""
        if not self.workloads and not self.pipelines:
            return list(cases)
        loads = {case.workload: case.load for case in cases}
        chosen = []
        for pipeline in self.pipelines or dict.fromkeys(case.pipeline for case in cases):
            for workload in self.workloads or loads:
                listed = [it for it in cases if (it.workload, it.pipeline) == (workload, pipeline)]
                chosen += listed or [Case(workload, pipeline, load=loads.get(workload, ()))]
        return chosen


def parse() -> Options:
    usual = [*(scenario.name for scenario in SCENARIOS), ACROSS, THREADS]
    # The matrix has hundreds of cases, which take over an hour at the default length.
    scenarios = [*usual, MATRIX]
    servers = sorted({name for scenario in SCENARIOS for name in scenario.servers})
    parser = parser_for("bench/compare", DESCRIPTION, (*PEERS, "twemproxy"))

    add = parser.add_argument_group("what to run").add_argument
    add(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help=f"{', '.join(scenarios)} (default: all but {MATRIX})",
    )
    add("-s", "--servers", type=words, metavar="A,B", help=f"only some of {', '.join(servers)}")
    add("-w", "--workloads", type=words, metavar="A,B", help="rows, or presets of `skerry bench`")
    add("-P", "--pipelines", type=counts, metavar="N,M", help="pipeline depths")
    add("-r", "--rounds", type=count, default=3, metavar="N", help="runs of a case (default: 3)")
    add("-d", "--duration", type=float, default=3, metavar="S", help="seconds a run (default: 3)")
    add("--check", action="store_true", help="exit with status 1 if a target is missed")

    add = parser.add_argument_group("how to run them").add_argument
    add("--build", action="store_true", help="run `cargo build --release` first")
    add("--generator", type=Path, metavar="FILE", help="another skerry binary, to make the load")
    for flag, receiver in (("--node-args", "Skerry's nodes"), ("--bench-args", "`skerry bench`")):
        add(flag, type=shlex.split, default=[], metavar="'ARGS'", help=f"passed to {receiver}")

    add = parser.add_argument_group("machine").add_argument
    add("--server-core", type=int, default=0, metavar="N", help="(default: 0)")
    add("--load-core", type=int, default=1, metavar="N", help="(default: 1)")

    args = parser.parse_args()
    refuse_unknown(parser, args.scenarios, scenarios)
    refuse_unknown(parser, args.servers or [], servers)
    generator = (args.generator or args.skerry).resolve()
    return Options(
        scenarios=args.scenarios or usual,
        servers=args.servers,
        workloads=args.workloads,
        pipelines=args.pipelines,
        rounds=args.rounds,
        check=args.check,
        build=args.build,
        port=args.port,
        server_core=args.server_core,
        load_core=args.load_core,
        programs=programs_of(args, args.node_args),
        generator=Generator(generator, args.duration, args.load_core, args.bench_args),
    )
