"""Makes base images from this machine's own programs, so that no registry is needed."""

import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from shell import run

# Stands in for a build that takes minutes, and checks what the real one needs of its context.
CARGO = """#!/bin/sh
set -e
test -f Cargo.lock -a -f crates/cli/src/main.rs -a -f proto/topology.proto -a ! -e target
mkdir -p target/release
mv /prebuilt/skerry target/release
"""


def make_runtime(tag: str, skerry: Path) -> None:
    make(tag, {"/bin/sh": program("sh")}, libraries_of=[skerry])


def make_builder(tag: str, skerry: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cargo, stripped = Path(folder, "cargo"), Path(folder, "skerry")
        cargo.write_text(CARGO)
        cargo.chmod(0o755)
        run("strip", "-o", stripped, skerry)
        files = {f"/bin/{name}": program(name) for name in ("sh", "mkdir", "mv", "rm")}
        make(tag, {**files, "/bin/cargo": cargo, "/prebuilt/skerry": stripped})


def make_tools(tag: str) -> None:
    """A client for the inside of the network, and the means to cut it."""
    files = {
        "/bin/redis-cli": program("redis-cli", os.environ.get("REDIS_BIN")),
        "/bin/iptables-restore": program("iptables-restore", "/usr/sbin:/sbin"),
    }
    plugin = next(Path("/usr").glob("lib*/**/xtables/libxt_standard.so"))
    make(tag, {**files, str(plugin): plugin, "/run": Path("/run")})


def make(tag: str, files: Mapping[str, Path], libraries_of: Iterable[Path] = ()) -> None:
    """Imports `files`, each under its name in the image, with the libraries that they load."""
    files = dict(files)
    for binary in filter(is_binary, [*files.values(), *libraries_of]):
        for library in map(Path, re.findall(r"(/\S+) \(0x", run("ldd", binary))):
            is_loader = library.name.startswith("ld-")
            files[str(library) if is_loader else f"/usr/lib/{library.name}"] = library
    with tempfile.NamedTemporaryFile() as archive:
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for name, source in files.items():
                tar.add(source, name, recursive=False)
        changes = ["--change=ENV PATH=/usr/local/bin:/bin", f"--change=LABEL skerry-test={tag}"]
        run("docker", "import", *changes, archive.name, tag)


def is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def program(name: str, folders: str | None = None) -> Path:
    found = shutil.which(name, path=folders)
    if found is None:
        raise RuntimeError(f"{name} is missing from {folders or 'the PATH'}")
    return Path(found)
