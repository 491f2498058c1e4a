"""An input is OPTION_BYTES that choose the settings, and then what is to be read."""

import re
from collections.abc import Iterator
from random import Random

from streamfsm import Limits

OPTION_BYTES = 6
KEEPALIVE = b"\x01"  # in a stream, stands for a call of keepalive()
NEXT_ANSWER = b"\x02"  # in a series, stands between two attempts
FIXED = {"clock": lambda: 1_700_000_000, "new_id": lambda: "fuzz"}


class Options:
    """Choices drawn from an input's first bytes. All zeros give the first of each."""

    def __init__(self, data: bytes) -> None:
        self.seed = self._left = int.from_bytes(data[:OPTION_BYTES], "little")
        self.body = data[OPTION_BYTES:]

    def pick(self, *choices):
        self._left, place = divmod(self._left, len(choices))
        return choices[place]

    def flag(self) -> bool:
        return self.pick(False, True)

    def limits(self) -> Limits:
        size = self.pick(*range(1, 2048, 31))
        tight = (
            {"max_output_bytes": size},
            {"max_output_bytes": 256 + size // 31},
            {"max_event_bytes": size, "max_request_bytes": size},
            {"max_calls": 1 + size % 2},
            {"max_depth": 1 + size % 9},
        )
        return Limits(**self.pick(*[{}] * 7, *tight))


def split(data: bytes, seed: int) -> Iterator[bytes]:
    """Frame by frame, as most servers send, line by line, or in pieces of random size."""
    if seed % 3 == 0 or seed % 7 == 0:
        yield from re.split(rb"(?<=\n)" if seed % 3 else rb"(?<=\n\n)", data)
        return
    random, at = Random(seed), 0
    while at < len(data):
        size = random.choice((0, 1, 1, 2, 7, 60, 400))
        yield data[at : at + size]
        at += size
