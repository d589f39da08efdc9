"""Throw-away certificates: an authority, and one that every server and client shows."""

import ssl
from pathlib import Path

from .site import HOST, output_of

NEW = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1"


class Certificates:
    def __init__(self, folder: Path) -> None:
        authority, signer = folder / "ca.crt", folder / "ca.key"
        own, key = folder / "own.crt", folder / "own.key"

        def make(name: str, file: Path, its_key: Path, *more: str | Path) -> None:
            output_of(
                [*NEW.split(), "-subj", f"/CN={name}", "-out", file, "-keyout", its_key, *more]
            )

        make("authority", authority, signer, "-addext", "keyUsage=keyCertSign")
        uses = ("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{HOST}")
        make("bench", own, key, "-CA", authority, "-CAkey", signer, *uses)

        self.flags = (
            "--tls-ca-cert-file",
            authority,
            "--tls-cert-file",
            own,
            "--tls-key-file",
            key,
        )
        """For the peers' servers, and for every command of Skerry."""
        self.cli_flags = ("--tls", "--cacert", authority, "--cert", own, "--key", key)
        self.context = ssl.create_default_context(cafile=authority)
        self.context.load_cert_chain(own, key)
