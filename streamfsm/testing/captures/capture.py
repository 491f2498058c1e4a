"""One HTTP exchange, as some tool saved it."""

import zlib
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from msgspec import Struct

from streamfsm.core.limits import MIB
from streamfsm.testing.recordings import GZIP, RecordingError

# This holds for a file, for what is packed in it, and for all that is taken from it.
LARGEST_CAPTURE = 256 * MIB
TOO_LARGE = f"it holds more than {LARGEST_CAPTURE // MIB} MiB"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

Headers = list[tuple[str, str]]  # Names are in lower case, and may repeat.


class Capture(Struct):
    """A response, with what was kept of its request. Its bodies may still be compressed."""

    body: bytes | None  # None if the tool did not keep it.
    status: int = 200
    headers: Headers = []
    method: str = "POST"
    url: str = ""
    request: bytes | None = None
    request_headers: Headers = []


def needed(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise RecordingError(f"it needs {module}. In a clone: pip install '.[captures]'") from None


def header_list(pairs: Iterable[tuple[Any, Any]]) -> Headers:
    """From names and values that may be bytes, and values that may be lists."""
    return [
        (text_of(name).lower(), text_of(value))
        for name, values in pairs
        for value in (values if isinstance(values, list) else [values])
    ]


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def decompressed(body: bytes, headers: Iterable[tuple[str, str]] = ()) -> bytes:
    """As much as there is of a cut body. Many tools decompress a body and yet keep its header."""
    encoding = dict(headers).get("content-encoding", "").lower()
    if body.startswith(GZIP) or (encoding == "deflate" and body.startswith(b"x")):
        return _inflated(body)
    if encoding not in ("br", "zstd") or body.lstrip().startswith((b"{", b"[", b"data:", b"event:", b":")):
        return body
    if encoding == "zstd":
        raise RecordingError("it holds a body in zstd; capture it again with Accept-Encoding: gzip")
    brotli = needed("brotli")
    try:
        plain: bytes = brotli.Decompressor().process(body, output_buffer_limit=LARGEST_CAPTURE + 1)
    except brotli.error as error:
        raise RecordingError(f"its brotli data is damaged: {error}") from None
    if len(plain) > LARGEST_CAPTURE:
        raise RecordingError(TOO_LARGE)
    return plain


def _inflated(data: bytes) -> bytes:
    """A gzip file may have many members, as a log has that was appended to."""
    plain, stream = bytearray(), zlib.decompressobj(_GZIP_OR_ZLIB)
    for start in range(0, len(data), 4096):
        piece = data[start : start + 4096]
        while piece:
            if stream.eof:
                if not GZIP.startswith(piece[:2]):
                    return bytes(plain)
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                plain += stream.decompress(piece)
            except zlib.error as error:
                raise RecordingError(f"its gzip data is damaged: {error}") from None
            if len(plain) > LARGEST_CAPTURE:
                raise RecordingError(TOO_LARGE)
            piece = stream.unused_data
    return bytes(plain)
