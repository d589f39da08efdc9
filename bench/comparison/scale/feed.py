"""Writes millions of items, with no work for each in Python.

`skerry bench --preload` renders every request first, which would count towards the time.
"""

from collections.abc import Callable

from .. import Failure
from ..client import Client, Request, encode

BATCH = 1000
STAMP = "@@@@@@@"
"""Stands for the number of the batch."""
END = b"+PONG\r\n"

Item = Callable[[str], Request]
"""The request that adds the item with these ten digits."""


def feed(client: Client, item: Item, count: int) -> None:
    requests = [item(f"{STAMP}{number:03}") for number in range(BATCH)]
    template = b"".join(map(encode, [*requests, ("PING",)]))
    batches, answered, replies = count // BATCH, 0, b""
    for sent in range(1, batches + 1):
        client.socket.sendall(template.replace(STAMP.encode(), b"%0*d" % (len(STAMP), sent)))
        # One batch stays ahead, so that the server never waits.
        while answered < (sent if sent == batches else sent - 1):
            chunk = client.replies.read1()
            replies += chunk
            if not chunk or replies.startswith(b"-") or b"\n-" in replies:
                raise Failure(f"port {client.port} refused a write: {replies[-200:]!r}")
            answered += replies.count(END)
            replies = replies.rpartition(END)[2]
