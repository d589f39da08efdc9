"""The flags that every benchmark has: where its programs are, and which ports it may use."""

import argparse
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from .site import Programs

REPOSITORY = Path(__file__).resolve().parents[2]
PEERS = ("redis", "valkey")
LAST_FIRST_PORT = 54_000


def parser_for(
    program: str, description: str | None, peers: Sequence[str] = PEERS
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    add = parser.add_argument_group("programs and ports").add_argument
    add(
        "--skerry",
        type=Path,
        default=REPOSITORY / "target/release/skerry",
        metavar="FILE",
        help="the binary to measure (default: target/release/skerry)",
    )
    for peer in peers:
        variable = f"{peer.upper()}_BIN"
        add(
            f"--{peer}-bin",
            type=Path,
            default=os.environ.get(variable),
            metavar="DIR",
            help=f"the folder of its programs (default: ${variable}, or else $PATH)",
        )
    add(
        "--port",
        type=first_port,
        default=21000,
        help="the first of 1000 ports (default: 21000). Clusters also listen 10000 higher, "
        "and may fail to start if that is among the system's ephemeral ports",
    )
    return parser


def programs_of(args: argparse.Namespace, node_args: Sequence[str] = ()) -> Programs:
    folders = {
        name.removesuffix("_bin"): folder
        for name, folder in vars(args).items()
        if name.endswith("_bin")
    }
    return Programs(args.skerry.resolve(), node_args, folders)


def refuse_unknown(
    parser: argparse.ArgumentParser, given: Sequence[str], known: Collection[str]
) -> None:
    """In place of `choices`, which refuses an empty list of positional arguments."""
    if unknown := [name for name in given if name not in known]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")


def first_port(text: str) -> int:
    if count(text) > LAST_FIRST_PORT:
        raise argparse.ArgumentTypeError(
            f"at most {LAST_FIRST_PORT}, since clusters also use the ports 10000 higher"
        )
    return int(text)


def words(text: str) -> list[str]:
    return text.split(",")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(word) for word in words(text)]
