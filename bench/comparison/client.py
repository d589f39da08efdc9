"""A RESP2 client, for what `skerry bench` cannot do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import Failure
from .certificates import Certificates
from .site import HOST, connect

Request = Sequence[bytes | str | int]


@dataclass(frozen=True)
class Error:
    """An error reply."""

    text: str


class Client:
    def __init__(
        self, port: int, timeout: float | None = None, tls: Certificates | None = None
    ) -> None:
        self.port = port
        self.socket = connect(port, timeout)
        if tls:
            self.socket = tls.context.wrap_socket(self.socket, server_hostname=HOST)
        self.replies = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def ask(self, *request: bytes | str | int) -> Any:
        return self.run([request])[0]

    def run(self, requests: Sequence[Request]) -> list[Any]:
        """Sends a pipeline, in which an error is a failure."""
        return self.feed(b"".join(map(encode, requests)), len(requests))

    def feed(self, encoded: bytes, count: int) -> list[Any]:
        """As `run`, for `count` requests that were encoded beforehand."""
        self.socket.sendall(encoded)
        replies = [self.receive() for _ in range(count)]
        for reply in replies:
            if isinstance(reply, Error):
                raise Failure(f"port {self.port} answered {reply.text!r}")
        return replies

    def attempt(self, requests: Sequence[Request]) -> list[Any]:
        """Sends a pipeline, in which an error is a reply like any other."""
        self.socket.sendall(b"".join(map(encode, requests)))
        return [self.receive() for _ in requests]

    def info(self, section: str) -> dict[str, str]:
        lines = self.ask("INFO", section).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def receive(self) -> Any:
        line = self.replies.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError(f"port {self.port} closed the connection")
        kind, rest = line[:1], line[1:-2]
        if kind == b"+":
            return rest
        if kind == b"-":
            return Error(rest.decode(errors="replace"))
        number = int(rest)
        if kind == b":":
            return number
        if number < 0:
            return None
        if kind == b"*":
            return [self.receive() for _ in range(number)]
        bulk = self.replies.read(number + 2)
        if len(bulk) < number + 2:
            raise ConnectionError(f"port {self.port} closed the connection within a reply")
        return bulk[:-2]


def encode(request: Request) -> bytes:
    words = [it if isinstance(it, bytes) else str(it).encode() for it in request]
    return b"*%d\r\n%b" % (len(words), b"".join([b"$%d\r\n%b\r\n" % (len(it), it) for it in words]))


def port_of(address: str) -> int:
    return int(address.rsplit(":", 1)[1])
