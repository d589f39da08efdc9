"""The ways in which an application puts commands together: pipelines, transactions and scripts."""

from dataclasses import dataclass
from functools import partial
from hashlib import sha1
from random import Random

from differential import Played, Turn, is_repeatable, name_of, run_alone, run_together
from grammar import Commands, is_key
from raw import Command, RawClient, Reply, items

# Its arguments are a protocol, and for each command `call` or `pcall`, its length and its words.
LIBRARY = b"""#!lua name=turns
redis.register_function('play', function(_, args)
  redis.setresp(tonumber(args[1]))
  local replies, at = {}, 2
  while args[at] do
    local last = at + 1 + args[at + 1]
    replies[#replies + 1] = redis[args[at]](unpack(args, at + 2, last)) or false
    at = last + 1
  end
  return replies
end)"""


def variously(commands: Commands) -> Turn:
    """The servers must have `LIBRARY`, and the commands must not block for long."""
    random = commands.random

    def some(least: int, most: int) -> list[list[bytes]]:
        return list(filter(fits, (commands.next() for _ in range(random.randint(least, most)))))

    match random.choice(["alone", "alone", "pipeline", "multi", "multi", "watch", "lua", "lua"]):
        case "alone":
            return partial(run_alone, group=[commands.next()])
        case "pipeline":
            return partial(run_pipelined, group=some(2, 8))
        case "multi":
            return partial(run_together, group=some(2, 12))
        case "watch":
            # Redis tells no watcher of a string that a failed BITFIELD has created or lengthened.
            named = [it for it in some(0, 2) if b"FAIL" not in it], some(0, 4)
            keys = [word for it in some(1, 2) for word in it if is_key(word)]
            return partial(run_watching, keys=keys, between=named[0], group=named[1])
        case _:
            around = (some(0, 3), some(0, 3)) if random.random() < 0.3 else None
            return partial(Script.of(some(1, 5), random).run, around=around)


def fits(command: Command) -> bool:
    """Whether it can be one of several."""
    name = name_of(command)
    # Redis refuses it and Skerry does not, so it would end only one of two scripts.
    is_open_count = name == "BITCOUNT" and len(command) == 3
    # A sharded cluster refuses these in a transaction.
    changes_library = name == "FUNCTION" and command[1:2] != [b"LIST"]
    # The proxy runs these before or after the rest of a transaction.
    return is_repeatable(command) and not (is_open_count or changes_library or name == "SCRIPT")


def run_pipelined(server: RawClient, group: list[list[bytes]]) -> Played:
    server.send(*group)
    return [(command, server.receive()) for command in group]


def run_watching(
    server: RawClient, keys: list[bytes], between: list[list[bytes]], group: list[list[bytes]]
) -> Played:
    return run_pipelined(server, [[b"WATCH", *keys], *between]) + run_together(server, group)


@dataclass(frozen=True)
class Script:
    """Runs some commands, and returns all their replies."""

    group: list[list[bytes]]
    setup: list[list[bytes]]
    call: list[bytes]

    @staticmethod
    def of(group: list[list[bytes]], random: Random) -> "Script":
        form = random.choice(["EVAL", "EVAL", "EVALSHA", "FCALL", "FCALL", "EVAL_RO"])
        share_declared = random.choice([1, 1, 0.5, 0])
        named = [word for command in group for word in command if is_key(word)]
        keys = [key for key in dict.fromkeys(named) if random.random() < share_declared]
        # A script that declares only keys of one hash tag promises to keep to their slot.
        keys += [b"untagged"] * any(key.startswith(b"{") for key in keys)
        # Lua does not keep the order of a map, and these have several levels.
        has_maps = any(name_of(it) in ("XINFO", "XREAD", "XREADGROUP") for it in group)
        protocol = 2 if has_maps else random.choice([2, 2, 3])
        calls = [(random.choice(["call", "pcall", "pcall"]), command) for command in group]
        args: list[bytes] = []

        if form == "FCALL":
            for how, command in calls:
                args += [how.encode(), b"%d" % len(command), *command]
            head = [b"FCALL", b"play", b"%d" % len(keys)]
            return Script(group, [], [*head, *keys, b"%d" % protocol, *args])

        def passed(word: bytes) -> str:
            if word in keys:
                return f"KEYS[{keys.index(word) + 1}]"
            args.append(word)
            return f"ARGV[{len(args)}]"

        # Spelt out, since the proxy tells from a script's text whether it keeps to its keys.
        def spelt(how: str, command: Command) -> str:
            words = ", ".join([f"'{command[0].decode()}'", *map(passed, command[1:])])
            # In RESP3 a null is nil, which would end the table.
            return f"redis.{how}({words}) or false"

        body = f"redis.setresp({protocol}) return {{{', '.join(spelt(*it) for it in calls)}}}"
        rest = [b"%d" % len(keys), *keys, *args]
        text = (random.choice(["", "", "#!lua\n"]) + body).encode()
        if form == "EVALSHA":
            digest = sha1(text).hexdigest().encode()
            return Script(group, [[b"SCRIPT", b"LOAD", text]], [b"EVALSHA", digest, *rest])
        return Script(group, [], [form.encode(), text, *rest])

    def run(
        self, server: RawClient, around: tuple[list[list[bytes]], list[list[bytes]]] | None
    ) -> Played:
        """With `around`, it is in a transaction, between those commands."""
        played = run_pipelined(server, self.setup)
        if around:
            played += run_together(server, [*around[0], self.call, *around[1]])
        else:
            played += run_alone(server, [self.call])
        return [part for command, reply in played for part in self.unpacked(command, reply)]

    def unpacked(self, command: Command, reply: Reply) -> Played:
        """Each command's reply has to be levelled in its own way."""
        if command is not self.call or reply[0] != "*":
            return [(command, reply)]
        return [
            (command, (":", b"%d" % len(items(reply)))),
            *zip(self.group, items(reply), strict=False),
        ]
