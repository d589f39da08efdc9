"""Random commands, mostly sensible and sometimes not.

In templates.txt, `[...]` is optional, `(...)` is repeated, `<...>` is a plain group, and `|`
separates alternatives within any of them. A word in lower case is drawn from its pool.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

FAR = 4_000_000_000

KEYS = ["string", "bits", "hll", "list", "hash", "set", "zset", "lex", "geo", "stream"]

# Each pool is its usual values, and then its edge values.
POOLS: dict[str, tuple[str, str]] = {
    "int": ("0 1 2 3 5 -1 -2 -7 10 100", "9223372036854775807 -9223372036854775808 x 1.5 01 +1"),
    "index": ("0 1 2 3 -1 -2 -4 7 -9", "9223372036854775807 -9223372036854775808 2147483648 x"),
    "count": ("1 2 3 5 20", "0 -1 -3 x"),
    "bit": ("0 1", "2 -1 x"),
    "offset": ("0 1 7 8 13 64 100 1000 2500", "-1 x 4294967296"),
    "float": ("0 1 1.5 -2.25 0.1 3e2 10 -7", "inf -inf nan 1e400 1e-5 x -0 1e17 1e300 .5 5."),
    "score": ("0 1 2 3 1.5 -1 0.1 100", "inf -inf +inf nan x -0 1e100 1e-9 4611686018427387905"),
    "bound": ("-inf +inf 0 1 (1 2 (3 1.5 100 (0 -1", "x (x nan (inf (-inf [1"),
    "lexbound": ("- + [a (a [c (c [m1 (m3 [z [", "a +a -a"),
    "value": ("a b c 1 2 10 -5 3.5 hello", "007 9223372036854775807 -9223372036854775808 1e3"),
    "member": ("a b c d m1 m2 m3 m4 1 2 3 -4", "007 9223372036854775807 70000 -0"),
    "number": ("1 2 3 4 5 6 70 800 -9", "9223372036854775807 -9223372036854775808"),
    "pattern": ("* a* ? m[1-3] *1 [^a]*", "[ \\ [a- **?"),
    "seconds": ("100000 200000", "0 -1 x 9223372036854775807"),
    "millis": ("100000000 200000000", "0 -1 x 9223372036854775807"),
    "at": (f"{FAR} {FAR + 7} {FAR + 900}", "1 0 -1 x 9223372036854775807"),
    "atmillis": (f"{FAR}000 {FAR}499 {FAR + 7}500", "1 0 -1 x"),
    "db": ("0 1", "16 -1 x"),
    "width": ("u1 u4 i5 u8 i8 i16 u31 i64 u63", "u64 i65 i0 x"),
    "place": ("0 3 #0 #1 #7 100", "-1 #x"),
    "lon": ("13.361389 15.087269 12.758489 17.24151 -73.9 179.9", "181 -180 x"),
    "lat": ("38.115556 37.502669 38.788135 40.7 -33.8 85", "86 -85.05112878 x"),
    "radius": ("50 200 500 20000", "0 -1 x"),
    "unit": ("km km mi m ft", "KM yards"),
    "id": ("1-1 2-0 3-5 5 7-1 9-9 12-0 20 30-1 40-2", "0-0 x 1-x 18446744073709551615 0-1"),
    "idbound": ("- + 0 2 (2-0 5-1 (9 12 35", "(- (+ x (18446744073709551615-18446744073709551615"),
    "group": ("g1 g2", "g3"),
    "consumer": ("c1 c2", "c3"),
    "timeout": ("0 1 0.5", "-1 x 1e30"),
}
# Too long to be packed, or to lie inside a record.
LONG = [b"", b"\x00\xff\r\n", b"x" * 70, b"y" * 300]

SECTIONS = Path(__file__).with_name("templates.txt").read_text().split("\n\n")
FAMILIES = {title[2:]: lines for title, *lines in map(str.splitlines, SECTIONS)}

SCRIPTS = [
    "return {KEYS[1], ARGV[1], 1.9, true, false, 'x', {ok='fine'}}",
    "return redis.call('type', KEYS[1])",
    "return redis.pcall('incrby', KEYS[1], ARGV[1])",
    "redis.pcall('rpush', KEYS[1], ARGV[1], 7) return redis.pcall('lrange', KEYS[1], 0, -1)",
    "redis.setresp(3) return redis.pcall('zscore', KEYS[1], ARGV[1])",
    "return cjson.encode({cjson.decode('[1,2.5,null,{\"a\":true}]'), ARGV[1]})",
    "return cmsgpack.pack({1, -200, 2.5, ARGV[1], {a = 1}})",
    "return {struct.unpack('>I2s', struct.pack('>I2s', 513, 'ab'))}",
    "return {bit.tohex(bit.bxor(#ARGV, 255)), redis.sha1hex(ARGV[1]), tostring(0.1 + 0.5)}",
    "return redis.error_reply('MINE ' .. #ARGV)",
]

Pattern = list["str | tuple[str, list[Pattern]]"]
CLOSERS = {"[": "]", "(": ")", "<": ">"}


def parse(tokens: Iterator[str], closer: str = "") -> list[Pattern]:
    """The alternatives up to `closer`."""
    alternatives: list[Pattern] = [[]]
    for token in tokens:
        if token == closer:
            break
        if token == "|":
            alternatives.append([])
        else:
            group = token in CLOSERS
            alternatives[-1].append((token, parse(tokens, CLOSERS[token])) if group else token)
    return alternatives


def is_key(word: bytes) -> bool:
    return re.search(rf"({'|'.join(KEYS)}):\d$".encode(), word) is not None


def template(line: str) -> Pattern:
    return parse(iter(re.findall(r"(?:->|[^][()<>| ])+|\S", line)))[0]


class Commands:
    """An endless, seeded supply of commands.

    With `prefixes`, each key starts with one of them, most often that of the key before.
    """

    def __init__(self, seed: int, families: list[str], prefixes: Sequence[str] = ()) -> None:
        self.random = Random(seed)
        self.prefixes = prefixes
        self.prefix = prefixes[0] if prefixes else ""
        lines = [line for name in families for line in FAMILIES[name]]
        self.templates = [template(line) for line in lines]
        self.serial = 40

    def next(self) -> list[bytes]:
        words = list(self.expand(self.random.choice(self.templates)))
        damage = self.random.random()
        if damage < 0.02 and len(words) > 1:
            words.pop()
        elif damage < 0.03:
            words.append(b"extra")
        elif damage < 0.1:
            words[0] = words[0].lower()
        return words

    def expand(self, pattern: Pattern) -> Iterator[bytes]:
        for part in pattern:
            if isinstance(part, str):
                yield self.word(part)
                continue
            least, most = {"[": (0, 1), "(": (1, 3), "<": (1, 1)}[part[0]]
            for _ in range(self.random.randint(least, most)):
                yield from self.expand(self.random.choice(part[1]))

    def word(self, name: str) -> bytes:
        random = self.random
        is_edge = random.random() < 0.06
        if name in KEYS or name == "any":
            # Ranges by name and by place mean something only in keys made for them.
            strays = name == "any" or (is_edge and name not in ("lex", "geo"))
            family = random.choice(KEYS[:-3] + KEYS[-1:]) if strays else name
            return self.prefixed(f"{family}:{random.randint(1, 3)}")
        if name.partition(":")[0] in KEYS:
            return self.prefixed(name)
        if name in ("value", "member") and random.random() < 0.02:
            return random.choice(LONG)
        if name in POOLS:
            return random.choice(POOLS[name][is_edge].split()).encode()
        self.serial += name in ("unique", "rising")
        special = {
            "unique": f"u{self.serial}",
            "rising": f"{self.serial}-{random.choice('1*')}",
            "recent": f"{max(1, self.serial - random.randint(0, 12))}-1",
            "fresh": ">",
            "script": random.choice(SCRIPTS),
        }
        return special.get(name, name).encode()

    def prefixed(self, key: str) -> bytes:
        if self.prefixes and self.random.random() < 0.25:
            self.prefix = self.random.choice(self.prefixes)
        return (self.prefix + key).encode()
