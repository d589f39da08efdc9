"""What processes and folders use, as Linux reports it."""

import os
import subprocess
from pathlib import Path

MIB = 1 << 20


def resident(pid: int) -> int:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def descriptors(pid: int) -> int:
    return sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())


def parent(pid: int) -> int | None:
    """None if the process is gone."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    except OSError:
        return None


def disk(folder: Path) -> int:
    # It complains of files that vanish under it, and counts the rest.
    return int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0]) << 10


def share(pid: int) -> int:
    """Its resident bytes, with each page divided among the processes that have it."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) << 10


def cpu_seconds(pid: int) -> float:
    """Of its living threads. The ticks in `stat` are too coarse for a process at rest."""
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9
