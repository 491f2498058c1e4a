"""Mutations of events and of JSON values. Changing bytes alone rarely gets past the JSON parser."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

from fuzz.options import KEEPALIVE, NEXT_ANSWER, OPTION_BYTES

_TEXTS = [
    *(
        "",
        " ",
        "a",
        "b",
        "ab",
        "\n",
        '"',
        "\\",
        "é",
        "😀",
        "\ud83d",
        "\ude00",
        "\x00",
        "\x7f",
        "\u2028",
        "%d",
    ),
    *(
        "<",
        "<think>",
        "</think>",
        "</thi",
        "nk>",
        "{",
        "}",
        "{}",
        '{"a":',
        "1}",
        '{"input":"',
        '"}',
        "\\ud83d",
    ),
    *("patch", "find", "fs__read", "call_1", "call_fuzz_1", "$.a", "$.a[0].b", "#/$defs/a", "x" * 300),
    *("data:image/png;base64,AAAA", "data:,", "https://example.com/a.pdf", "c2ZzbTE6W3t9XQ==", "../a b"),
]
_SCALARS = [None, True, False, 0, 1, 2, -1, 0.5, 429, 1 << 53, 1 << 70, 1e308, 1e-9, float("-inf")]
_LINES = [b"data: [DONE]", b": note", b"event: error", b"event: ping", b"data:", b"error: x", b"id: 1", b"\r"]
_BYTES = [
    b"\r",
    b"\r\n",
    b"\n",
    b"\n\n",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\xed\xa0\x80",
    b"\xf4\x90",
    b"\\/",
    KEEPALIVE,
    NEXT_ANSWER,
]
_DOCUMENT = re.compile(rb"(?:^|(?<=data: ))[{\[].*")


def vocabulary(sources: Iterable[Path]) -> list[str]:
    """The keys and values that this code looks for: its short strings, and its fields in both cases."""
    words = set()
    for source in sources:
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Constant) and re.fullmatch(r"[\w.$/-]{1,45}", str(node.value), re.ASCII):
                words.add(str(node.value))
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                words |= {node.target.id, re.sub(r"_(.)", lambda m: m[1].upper(), node.target.id)}
    return sorted(words)


def _places(holder) -> Iterator[tuple]:
    """Every (container, key) below `holder`."""
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


class Mutator:
    def __init__(self, seeds: list[bytes], words: list[str]) -> None:
        self._words = words
        self._random = Random()
        self._frames = [frame for seed in seeds for frame in seed.split(b"\n\n") if 0 < len(frame) < 2000]
        # Values that the seeds hold, by key; and the keys that stand beside each key.
        self._values: dict[str, dict[str, None]] = {}
        self._siblings: dict[str, dict[str, None]] = {}
        for document in (match[0] for seed in seeds for match in _DOCUMENT.finditer(seed)):
            for holder, key in _places(_load(document)):
                if isinstance(key, str) and len(text := json.dumps(holder[key])) < 600:
                    self._values.setdefault(key, {})[text] = None
                    self._siblings.setdefault(key, {}).update(dict.fromkeys(holder))

    def __call__(self, data: bytes, max_size: int, seed: int) -> bytes:
        random = self._random
        random.seed(seed)
        options, body = data[:OPTION_BYTES].ljust(OPTION_BYTES, b"\0"), data[OPTION_BYTES:]
        if random.random() < 0.3:
            options = random.randbytes(OPTION_BYTES)
        frames = body.split(b"\n\n")
        at = random.randrange(len(frames) - (len(frames) > 1))
        change = random.choice(
            [self._json] * 6 + [self._bytes] + [self._run, self._reorder] * 2 * (len(frames) > 1)
        )
        frames[at : at + 1] = change(frames[at], frames)
        if random.random() < 0.02:
            frames[at:] = [part[: random.randint(0, len(part))] for part in frames[at : at + 1]]
        return (options + b"\n\n".join(frames))[:max_size]

    def _bytes(self, frame: bytes, _: list[bytes]) -> list[bytes]:
        random = self._random
        at = random.choice((0, len(frame), random.randint(0, len(frame)), random.randint(0, len(frame))))
        borrowed = random.choice(self._frames)[random.randrange(40) :][: random.randrange(40)]
        word = random.choice(self._words).encode()
        new = random.choice(
            (b"", random.randbytes(random.randint(1, 4)), random.choice(_BYTES + _LINES), word, borrowed)
        )
        return [frame[:at] + new + frame[at + random.choice((0, 0, 1, random.randrange(30))) :]]

    def _reorder(self, frame: bytes, frames: list[bytes]) -> list[bytes]:
        other = self._random.choice(self._random.choice((frames, self._frames, self._frames, _LINES)))
        return self._random.choice(([], [other], [other, frame], [frame, other], [KEEPALIVE + frame]))

    def _run(self, frame: bytes, _: list[bytes]) -> list[bytes]:
        """Repeat a frame with one string changed, and often its numbers too, as the fast path expects."""
        random = self._random
        old = random.choice(re.findall(rb': ?("(?:[^"\\]|\\.)*")', frame)[-3:] or [b'""'])
        run = [frame]
        for _ in range(random.randint(2, 4)):
            repeat = frame.replace(old, self._dump(random.choice(_TEXTS[:20])))
            if random.random() < 0.4:
                repeat = re.sub(rb"(?<=:)[1-9]\d*", lambda _: b"%d" % random.randrange(30), repeat)
            run += self._bytes(repeat, run) if random.random() < 0.1 else [repeat]
        return run

    def _json(self, frame: bytes, frames: list[bytes]) -> list[bytes]:
        random = self._random
        match = _DOCUMENT.search(frame)
        if not match or not (root := _load(match[0])):
            return self._bytes(frame, frames)
        holder, key = random.choice(list(_places(root)))
        old, roll = holder[key], random.random()
        if roll < 0.15 and holder is not root:
            del holder[key]
        elif roll < 0.5 and isinstance(holder, dict):
            key = random.choice(random.choice((self._words, list(self._siblings.get(key, self._words)))))
            holder[key] = self._value(key)
        elif roll < 0.5:
            holder.insert(random.randint(0, len(holder)), random.choice((old, self._value(key))))
        elif roll < 0.55:
            holder[key] = random.choice(([old], {random.choice(self._words): old}))
        elif roll < 0.7 and isinstance(old, str):
            holder[key] = random.choice(random.choice((_TEXTS, self._words)))
        else:
            holder[key] = self._value(key)
        return [frame[: match.start()] + self._dump(root[0]) + frame[match.end() :]]

    def _value(self, key):
        random = self._random
        roll = random.random()
        if roll < 0.6 and self._values:
            known = self._values.get(key) or random.choice(list(self._values.values()))
            return json.loads(random.choice(list(known)))
        if roll < 0.7:
            key = random.choice(self._words)
            inner = self._value(key)  # once: two values a level could grow without end
            return random.choice(([], {}, [inner], {key: inner}))
        return random.choice(random.choice((_TEXTS, _SCALARS, self._words)))

    def _dump(self, value) -> bytes:
        separators = (",", ":") if self._random.random() < 0.9 else None
        text = json.dumps(value, separators=separators, ensure_ascii=self._random.random() < 0.1)
        return text.encode(errors="backslashreplace")


def _load(document: bytes) -> list:
    """The value in a list, so that it has a place like any other; an empty list if it is not JSON."""
    try:
        return [json.loads(document)]
    except (ValueError, RecursionError):
        return []
