"""A client that keeps each reply's RESP type, which ordinary clients throw away."""

import socket
from collections.abc import Sequence

from harness import HOST, PATIENCE_SECONDS

Reply = tuple[str, "bytes | list[Reply] | None"]
Command = Sequence[bytes]


class RawClient:
    def __init__(self, port: int, protocol: int = 2) -> None:
        self.socket = socket.create_connection((HOST, port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.ask(f"HELLO {protocol}")

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def ask(self, words: str, *more: bytes) -> Reply:
        return self.call([*words.encode().split(), *more])

    def call(self, command: Command) -> Reply:
        self.send(command)
        return self.receive()

    def send(self, *commands: Command) -> None:
        self.socket.sendall(b"".join(map(encoded, commands)))

    def receive(self) -> Reply:
        line = self.input.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        kind, text = chr(line[0]), line[1:-2]
        if kind in "$*" and text == b"-1":
            return kind, None
        if kind in "$=":
            return kind, self.input.read(int(text) + 2)[:-2]
        if kind in "*~>%":
            return kind, [self.receive() for _ in range(int(text) * (2 if kind == "%" else 1))]
        return kind, text


def encoded(command: Command) -> bytes:
    bulks = b"".join(b"$%d\r\n%b\r\n" % (len(arg), arg) for arg in command)
    return b"*%d\r\n%b" % (len(command), bulks)


def items(reply: Reply) -> list[Reply]:
    return reply[1] if isinstance(reply[1], list) else []


def text(reply: Reply) -> bytes:
    return reply[1] if isinstance(reply[1], bytes) else b""
