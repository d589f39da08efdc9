"""Random commands make Skerry push the same messages, events and invalidations as Redis."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from random import Random

import pytest

from differential import BLOCKING, name_of, run_alone, run_together, show
from grammar import FAMILIES, Commands, template
from raw import Command, RawClient, Reply, items, text

LISTENING = """\
<SUBSCRIBE|SSUBSCRIBE|UNSUBSCRIBE|SUNSUBSCRIBE> (c1|c2|d1)
<PSUBSCRIBE|PUNSUBSCRIBE> (c*|?1)
<UNSUBSCRIBE|PUNSUBSCRIBE|SUNSUBSCRIBE|RESET>
<PUBLISH|SPUBLISH> <c1|c2|d1> <hello|world>
PUBSUB <CHANNELS|SHARDCHANNELS|NUMSUB|SHARDNUMSUB|NUMPAT> [c1|c*] [d1]
CLIENT TRACKING <ON|ON|ON|OFF> [BCAST [PREFIX <k1|k2|k>]|OPTIN|OPTOUT] [NOLOOP|OPTIN|PREFIX j]
CLIENT <CACHING YES|CACHING NO|GETREDIR|TRACKINGINFO>
<GET|GET|INCR|DEL> <k1|k2|j>
<MGET k1 j|MSET k1 1 k2 2|FLUSHALL|PING [hi]>"""


def until_now(client: RawClient, command: Command = ()) -> list[Reply]:
    """All that a client receives up to the end of a command, whose replies may be many."""
    if command:
        client.send(command)
    client.send([b"PING", b"now"])
    received: list[Reply] = []
    while b"now" not in map(text, [reply := client.receive(), *items(reply)]):
        received.append(reply)
    return received


def levelled(command: Command, received: list[Reply]) -> object:
    """Channels and patterns come in no particular order, which also decides the counts."""
    if len(command) == 1 and name_of(command).endswith("UNSUBSCRIBE"):
        return sorted(repr((it[0], part)) for it in received for part in items(it))
    if name_of(command) == "PUBSUB" and command[-1] != b"d1":
        return [(it[0], text(it), sorted(items(it))) for it in received]
    return sorted(map(repr, received))


@pytest.mark.parametrize("seed", range(4))
def test_subscribers_and_caches_hear_the_same(seed: int, node: int, real_redis: int) -> None:
    commands, random = Commands(seed, []), Random(seed)
    commands.templates = [template(line) for line in LISTENING.splitlines()]
    with ExitStack() as stack:
        servers = [
            [stack.enter_context(closing(RawClient(port))) for _ in range(3)]
            for port in (node, real_redis)
        ]
        for step in range(3000):
            sender = random.randrange(3)
            command = commands.next() if random.random() < 0.9 else [b"HELLO", b"3"]
            heard = []
            for clients in servers:
                own = until_now(clients[sender], command)
                everyone = [until_now(client) for client in clients]
                everyone[sender] += [it for it in own if name_of(command) != "HELLO"]
                heard.append([levelled(command, received) for received in everyone])
            assert heard[0] == heard[1], f"step {step}: {show(command)}"


def differing_events(ports: list[int], commands: Commands, count: int) -> Iterator[str]:
    """Skerry may invalidate more than Redis, which costs a cache nothing but a read."""
    with ExitStack() as stack:
        pairs = [[stack.enter_context(closing(RawClient(p, 3))) for _ in range(2)] for p in ports]
        for writer, listener in pairs:
            writer.ask("FLUSHALL"), writer.ask("CONFIG SET notify-keyspace-events EAn")
            writer.ask("CLIENT TRACKING ON REDIRECT", text(listener.ask("CLIENT ID")))
            listener.ask("PSUBSCRIBE *")
        for _ in range(count):
            command = commands.next()
            if name_of(command) == "SPOP":
                continue
            events, invalid = [], []
            for writer, listener in pairs:
                (run_together if name_of(command) in BLOCKING else run_alone)(writer, [command])
                pushes = [items(push) for push in until_now(listener)]
                events.append([(text(it[2]), text(it[3])) for it in pushes if len(it) == 4])
                invalid.append({text(k) for it in pushes if len(it) == 2 for k in items(it[1])})
            if events[0] != events[1] or not invalid[0] >= invalid[1]:
                yield f"{show(command)}\n  Skerry: {events[0]} {invalid[0]}\n" + (
                    f"  Redis:  {events[1]} {invalid[1]}"
                )
            if events[0] != events[1] or invalid[0] != invalid[1]:
                for writer, listener in pairs:
                    writer.ask("FLUSHALL"), until_now(listener)


@pytest.mark.parametrize("family", FAMILIES)
def test_writes_cause_the_same_events(family: str, node: int, real_redis: int) -> None:
    # Commands on keys of any type make no keys of their own.
    commands = Commands(0, ["string", "key"] if family == "key" else [family])
    found = next(differing_events([node, real_redis], commands, 2000), None)
    assert found is None, found
