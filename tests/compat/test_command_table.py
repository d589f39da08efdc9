"""`COMMAND` describes each command as Redis does, since clients route by what it says."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from harness import HOST, redis_tool
from raw import RawClient, Reply, items, text

Facts = dict[str, object]

# Redis has the first only with a module, and the second is Valkey's.
ABSENT_FROM_REDIS = (b"bf.", b"script|show", b"skerry.")
# It is about a way of loading that Skerry does not have.
FOREIGN_FLAGS = (b"no_async_loading",)


def words(reply: Reply) -> list[bytes]:
    return sorted(map(text, items(reply)))


def fields(reply: Reply) -> dict[bytes, Reply]:
    return dict(zip(map(text, items(reply)[::2]), items(reply)[1::2], strict=True))


def key_spec(reply: Reply) -> object:
    spec = fields(reply)
    return words(spec[b"flags"]), spec[b"begin_search"], spec[b"find_keys"]


def described(commands: Reply) -> Iterator[tuple[bytes, Facts]]:
    for command in items(commands):
        name, arity, flags, first, last, step, categories, _, specs, subcommands = items(command)
        facts: Facts = {
            "arity": text(arity),
            "flags": [flag for flag in words(flags) if flag not in FOREIGN_FLAGS],
            "positions": [text(first), text(last), text(step)],
            "categories": words(categories),
            "key specs": [key_spec(spec) for spec in items(specs)],
        }
        yield text(name), facts
        yield from described(subcommands)


def table(port: int) -> dict[bytes, Facts]:
    with closing(RawClient(port)) as client:
        return dict(described(client.ask("COMMAND")))


def test_every_row_agrees_with_redis(node: int, real_redis: int) -> None:
    ours, theirs = table(node), table(real_redis)
    differences = {
        name: {fact for fact in facts if facts[fact] != theirs.get(name, {}).get(fact)}
        for name, facts in ours.items()
        if not name.startswith(ABSENT_FROM_REDIS)
    }
    # It waits for the sentinels, so it has no place in a transaction or a script.
    expected = {b"cluster|failover": {"flags"}}
    assert {name: facts for name, facts in differences.items() if facts} == expected


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("mset ", "key value [key value ...]"),
        ("expire k 10 ", "[NX|XX|GT|LT]"),
        ("scan 0 COUNT 5 ", "[MATCH pattern] [TYPE type]"),
        ("memory usage ", "key [SAMPLES count]"),
    ],
)
def test_redis_cli_hints_at_what_is_left_to_type(node: int, typed: str, hint: str) -> None:
    assert redis_tool("redis-cli", "-h", HOST, "-p", node, "--test_hint", typed).strip() == hint
