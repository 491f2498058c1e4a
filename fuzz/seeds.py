"""Starting inputs: small streams and requests that between them use most of each dialect."""

import json
from contextlib import suppress
from pathlib import Path

from fuzz.targets import FIXED
from streamfsm import RequestError, Translator, convert_request
from streamfsm.core.opaque import Opaque, encode_blob
from streamfsm.dialects import DIALECTS
from streamfsm.testing.recordings import RecordingError, read_recording

_SAMPLES = Path(__file__).with_name("samples")
_LONGEST = 4000
_BLOB = encode_blob(
    [
        Opaque("chat", {"reasoning_details": [{"type": "reasoning.text", "text": "hm"}]}, "hm"),
        Opaque("chat", {"extra_content": {"google": {"thought_signature": "c2ln"}}, "call": 0}),
        Opaque("responses", {"id": "rs_1", "encrypted_content": "e"}),
        Opaque("anthropic", {"signature": "s"}, "hm"),
        Opaque("gemini", {"signature": "c2ln", "call": 0}),
    ]
)


def streams(dialect: str) -> list[bytes]:
    """The dialect's samples, and every dialect's translated into it, both streamed and whole."""
    seeds = _streams(dialect)
    for upstream in DIALECTS:
        for sample in _streams(upstream):
            translator = Translator(upstream, dialect, **FIXED)
            seeds += translator.feed(sample) + translator.close(), _compact(translator.response())
    return [seed for seed in seeds if len(seed) < _LONGEST]


def requests(dialect: str) -> list[bytes]:
    """The dialect's samples, and every other's converted into it."""
    seeds = _requests(dialect)
    for client in DIALECTS:
        for sample in _requests(client) if client != dialect else ():
            with suppress(RequestError):
                seeds.append(_compact(convert_request(sample, client, dialect, model="m").body))
    return seeds


def recorded(folder: Path, dialect: str, *, streamed: bool) -> list[bytes]:
    """A folder's streams in this dialect, or its requests, with the middle of long streams left out."""
    seeds = []
    for path in sorted(folder.rglob("*.sse" if streamed else "*.json")):
        with suppress(RecordingError, ValueError):
            if not streamed:
                convert_request(body := _compact(json.loads(path.read_bytes())), dialect, model="m")
                seeds.append(body)
            elif (recording := read_recording([path.read_bytes()])).dialect == dialect:
                frames = b"".join(recording.body).split(b"\n\n")
                seeds.append(b"\n\n".join(frames[:5] + frames[5:][-5:]))
    return [seed for seed in seeds if len(seed) < _LONGEST]


def _streams(dialect: str) -> list[bytes]:
    """A samples file has one event a line, and a blank line between streams."""
    return [
        b"".join(b"data: %b\n\n" % line for line in sample.splitlines())
        for sample in (_SAMPLES / f"{dialect}-streams.txt").read_bytes().split(b"\n\n")
    ]


def _requests(dialect: str) -> list[bytes]:
    samples = (_SAMPLES / f"{dialect}-requests.txt").read_text(encoding="utf-8").replace("BLOB", _BLOB)
    return [_compact(json.loads(sample)) for sample in samples.split("\n\n")]


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
