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
