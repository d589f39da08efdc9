"""The bulk of the load, which is there to wear the servers. Only its errors are checked."""

from ..client import Request
from .routes import Outcome
from .worker import Worker

TAGS = 500
MEMBERS = 20
CHANNEL = "news"
SWAP = "local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old"


class Traffic(Worker):
    """Sends pipelines that use every type. Each keeps to one slot, so any route can carry it."""

    PAUSE_SECONDS = 0.025

    def step(self) -> bool:
        tag = f"{{{self.random.randrange(TAGS)}}}"
        requests = self.requests(tag)
        outcome, _ = self.route.send(tag, requests)
        is_served = outcome is Outcome.ACKNOWLEDGED
        self.done["other requests"] += len(requests) * is_served
        return is_served

    def requests(self, tag: str) -> list[Request]:
        pick = self.random.randrange
        value = b"v" * pick(1, 200)
        return [
            ("SET", f"{tag}string:{pick(MEMBERS)}", value),
            ("GET", f"{tag}string:{pick(MEMBERS)}"),
            ("DEL", f"{tag}string:{pick(MEMBERS)}"),
            ("SET", f"{tag}brief:{pick(MEMBERS)}", value, "PX", pick(1, 5000)),
            ("GET", f"{tag}brief:{pick(MEMBERS)}"),
            ("HSET", f"{tag}hash", pick(MEMBERS), value),
            ("HDEL", f"{tag}hash", pick(MEMBERS)),
            ("HGET", f"{tag}hash", pick(MEMBERS)),
            ("LPUSH", f"{tag}list", value),
            ("LTRIM", f"{tag}list", 0, pick(MEMBERS)),
            ("LINDEX", f"{tag}list", -1),
            ("SADD", f"{tag}set", f"member:{pick(MEMBERS)}"),
            ("SREM", f"{tag}set", f"member:{pick(MEMBERS)}"),
            ("ZADD", f"{tag}zset", pick(1000), pick(MEMBERS)),
            ("ZREM", f"{tag}zset", pick(MEMBERS)),
            ("ZRANGE", f"{tag}zset", 0, 2),
            ("XADD", f"{tag}stream", "MAXLEN", MEMBERS, "*", "field", value),
            ("XREVRANGE", f"{tag}stream", "+", "-", "COUNT", 1),
            ("EVAL", SWAP, 1, f"{tag}script", value),
            ("PUBLISH", CHANNEL, value),
        ]


class Visitor(Traffic):
    """Connects for each pipeline, and leaves state behind for the server to clear away."""

    PAUSE_SECONDS = 0.1

    def step(self) -> bool:
        is_served = super().step()
        self.route.start_over()
        self.done["short-lived connections"] += is_served
        return is_served

    def requests(self, tag: str) -> list[Request]:
        unique = f"{tag}{self.served}"
        farewells: list[Request] = [("WATCH", unique), ("SUBSCRIBE", unique), ("MULTI",)]
        return [*super().requests(tag), self.random.choice(farewells)]


class Subscriber(Worker):
    """Hears what `Traffic` publishes. A failure may drop messages, but they must come again."""

    PAUSE_SECONDS = 0.1

    def step(self) -> bool:
        if not self.route.clients:
            outcome, _ = self.route.send(CHANNEL, [("SUBSCRIBE", CHANNEL)])
            if outcome is not Outcome.ACKNOWLEDGED:
                self.route.start_over()
            return False
        # It is the last to be opened: an earlier one has only asked for the slots.
        *_, client = self.route.clients.values()
        heard = 0
        try:
            # Its reply marks the end of the messages so far, so no read waits for a publisher.
            [reply] = client.attempt([("PING",)])
            while isinstance(reply, list) and reply[0] == b"message":
                heard += 1
                reply = client.receive()
        except OSError:
            self.route.start_over()
            return False
        self.done["messages heard"] += heard
        return heard > 0
