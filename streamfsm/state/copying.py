"""Copying large JSON text without holding the GIL, so that a thread which does it holds up no event loop."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Raw
from msgspec.json import encode

Piece = bytes | memoryview | Raw

GAP = Raw(b"\0")  # which JSON text holds nowhere else

_STEP = 1 << 20


def concatenate(pieces: Sequence[Piece]) -> bytes:
    """`bytes.join` lets go of the GIL for a large result, but only if every piece is `bytes`."""
    return b"".join(_as_bytes(pieces) if sum(map(len, pieces)) > _STEP else pieces)


def around(value: Any, text: Piece) -> list[Piece]:
    """The JSON of `value`, with `text` in place of its one `GAP`. msgspec would hold the GIL to copy it."""
    before, after = encode(value).split(bytes(GAP))
    return [before, text, after]


def _as_bytes(pieces: Sequence[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            view = memoryview(piece)
            yield from (bytes(view[start : start + _STEP]) for start in range(0, len(view), _STEP))
