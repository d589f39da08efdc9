"""Runs programs, and waits on conditions."""

import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

PATIENCE_SECONDS = 120

T = TypeVar("T")


class CommandError(Exception):
    """A program has failed."""


def run(*command: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """The standard output of a program that must succeed."""
    result = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    if result.returncode != 0:
        raise CommandError(f"{' '.join(map(str, command))}:\n{result.stdout}{result.stderr}")
    return result.stdout


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    """Repeats an attempt until it gives something true. A failed program counts as "not yet"."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        failure = None
        try:
            if value := attempt():
                return value
        except CommandError as error:
            failure = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting until {what}") from failure
        time.sleep(0.05)
