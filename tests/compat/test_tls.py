"""Real clients and servers speak TLS with Skerry, with client certificates and without."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import (
    ENV,
    HOST,
    PATIENCE_SECONDS,
    Cluster,
    accepts,
    claimed_ports,
    redis_program,
    redis_tool,
    running_cluster,
    running_server,
    wait_until,
)

PASSWORD = "open-sesame"
KEYS = [f"key:{number}" for number in range(50)]


@dataclass(frozen=True)
class Files:
    authority: str
    certificate: str
    key: str

    def settings(self) -> list[str]:
        """The flags of a server, whether it is Redis or Skerry."""
        files = {"ca-cert": self.authority, "cert": self.certificate, "key": self.key}
        tls = [word for name, file in files.items() for word in (f"--tls-{name}-file", file)]
        return [*tls, "--requirepass", PASSWORD]

    def options(self, shows_certificate: bool = True) -> dict[str, Any]:
        """Those of redis-py."""
        own = {"ssl_certfile": self.certificate, "ssl_keyfile": self.key}
        tls = {"ssl": True, "ssl_ca_certs": self.authority, **(own if shows_certificate else {})}
        return {**tls, "password": PASSWORD, "decode_responses": True}


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> Files:
    """Made as docs/security.md makes them."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    for rest in (
        "-subj /CN=authority -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign",
        "-subj /CN=skerry -keyout skerry.key -out skerry.crt -CA ca.crt -CAkey ca.key"
        f" -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST}",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=folder, check=True, capture_output=True)
    return Files(*(str(folder / name) for name in ("ca.crt", "skerry.crt", "skerry.key")))


@pytest.mark.parametrize("certificates", ["yes", "optional", "no"])
def test_every_kind_of_client_is_served(
    pytestconfig: pytest.Config, tmp_path: Path, files: Files, certificates: str
) -> None:
    flags = [*files.settings(), f"--tls-auth-clients={certificates}"]
    options = files.options(shows_certificate=certificates == "yes")
    with running_cluster(pytestconfig.getoption("skerry"), tmp_path, *flags) as cluster:
        with redis.RedisCluster(HOST, cluster.masters[0], **options) as client:
            assert all(client.set(key, key) for key in KEYS)
        with redis.Redis(HOST, cluster.proxy, **options) as proxy:
            assert proxy.mget(KEYS) == KEYS
        with redis.Redis(HOST, cluster.sentinels[0], **options) as sentinel:
            master = sentinel.sentinel_master("shard-1")
            assert isinstance(master, dict)
        with redis.Redis(master["ip"], master["port"], **options) as node:
            assert node.ping()

        tls = ["--tls", "--cacert", files.authority, "--no-auth-warning", "-a", PASSWORD]
        own = ["--cert", files.certificate, "--key", files.key]
        reads = "".join(f"GET {key}\n" for key in KEYS)
        output = redis_tool("redis-cli", *tls, *own, "-c", "-p", cluster.masters[0], stdin=reads)
        assert "Redirected" in output
        assert [line for line in output.splitlines() if line.startswith("key:")] == KEYS

        if certificates == "yes":
            for port in (cluster.proxy, cluster.masters[0], cluster.sentinels[0]):
                anonymous = files.options(shows_certificate=False)
                with pytest.raises(redis.ConnectionError):
                    redis.Redis(HOST, port, retry=Retry(NoBackoff(), 0), **anonymous).ping()


@pytest.mark.parametrize(("leader", "version"), [("redis", "TLSv1.2"), ("skerry", "TLSv1.3")])
def test_redis_and_skerry_follow_each_other(
    pytestconfig: pytest.Config, tmp_path: Path, files: Files, leader: str, version: str
) -> None:
    theirs = [redis_program("redis-server"), "--repl-diskless-sync-delay", "0"]
    ours = [str(pytestconfig.getoption("skerry")), "node"]
    lead, follow = (theirs, ours) if leader == "redis" else (ours, theirs)
    with claimed_ports() as tls_port:
        lead += [*files.settings(), "--tls-port", str(tls_port), "--tls-protocols", version]
        follow += [*files.settings(), "--tls-replication", "yes", "--masterauth", PASSWORD]
        follow += ["--replicaof", HOST, str(tls_port)]
        with running_server(lead, tmp_path / "master"):
            wait_until("it listens for TLS", lambda: accepts(tls_port))
            master = redis.Redis(HOST, tls_port, **files.options())
            master.set("before", "x" * 1_000_000)
            with running_server(follow, tmp_path / "replica") as port:
                replica = redis.Redis(HOST, port, password=PASSWORD)
                wait_until("the link is up", lambda: replica.info()["master_link_status"] == "up")
                master.set("after", 1)
                wait_until("both have arrived", lambda: replica.exists("before", "after") == 2)


def test_a_redis_is_imported_by_tls(
    pytestconfig: pytest.Config, tmp_path: Path, files: Files, cluster: Cluster
) -> None:
    with claimed_ports() as port:
        source = [redis_program("redis-server"), *files.settings(), "--tls-port", str(port)]
        with running_server([*source, "--repl-diskless-sync-delay", "0"], tmp_path / "source"):
            wait_until("it listens for TLS", lambda: accepts(port))
            redis.Redis(HOST, port, **files.options()).mset({key: key for key in KEYS})
            command = [pytestconfig.getoption("skerry"), "import", f"rediss://{HOST}:{port}"]
            command += [f"--cluster={HOST}:{cluster.proxy}", "--exit-when-synced"]
            command += [f"--source-ca-cert-file={files.authority}", f"--password={PASSWORD}"]
            command += [f"--source-cert-file={files.certificate}", f"--source-key-file={files.key}"]
            subprocess.run(command, env=ENV, check=True, timeout=PATIENCE_SECONDS)
    assert redis.Redis(HOST, cluster.proxy, decode_responses=True).mget(KEYS) == KEYS
