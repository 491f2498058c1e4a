"""Starting inputs: small streams and requests that between them use most of each dialect."""

import json
import os
from contextlib import suppress
from pathlib import Path

from fuzz.options import FIXED, NEXT_ANSWER
from streamfsm import RequestError, Translator, convert_request
from streamfsm.core.provider_state import ProviderState, encode_blob
from streamfsm.dialects import DIALECTS
from streamfsm.testing.recordings import RecordingError, read_recording
from tests.filters.samples import SAMPLES

_SAMPLES = Path(__file__).with_name("samples")
_LONGEST = 4000
_BLOB = encode_blob(
    [
        ProviderState("chat", {"reasoning_details": [{"type": "reasoning.text", "text": "hm"}]}, "hm"),
        ProviderState("chat", {"extra_content": {"google": {"thought_signature": "c2ln"}}, "call": 0}),
        ProviderState("responses", {"id": "rs_1", "encrypted_content": "e"}),
        ProviderState("anthropic", {"signature": "s"}, "hm"),
        ProviderState("gemini", {"signature": "c2ln", "call": 0}),
    ]
)


def streams(dialect: str) -> list[bytes]:
    """The dialect's samples, and every dialect's translated into it, both streamed and whole."""
    seeds = samples(f"{dialect}-streams") + _recorded(dialect, streamed=True)
    for upstream in DIALECTS:
        for sample in samples(f"{upstream}-streams") + (_text_calls() if upstream == "chat" else []):
            translator = Translator(upstream, dialect, **FIXED)
            seeds += translator.feed(sample) + translator.close(), _compact(translator.response())
    return [seed for seed in seeds if len(seed) < _LONGEST]


def requests(dialect: str) -> list[bytes]:
    """The dialect's samples, and every other's converted into it."""
    seeds = _requests(dialect) + _recorded(dialect, streamed=False)
    for client in DIALECTS:
        for sample in _requests(client) if client != dialect else ():
            with suppress(RequestError):
                seeds.append(_compact(convert_request(sample, client, dialect, model="m").body))
    return seeds


def framings() -> list[bytes]:
    seeds = [seed[:400] for dialect in DIALECTS for seed in streams(dialect)]
    head = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nServer: a\r\n\r\n"
    return [*seeds, head + seeds[0], seeds[0].replace(b"data: ", b"")]


def runs(dialect: str) -> list[bytes]:
    """The fast path learns from the first frame, so each frame takes a turn there."""
    frames = dict.fromkeys(frame for seed in streams(dialect) for frame in seed.split(b"\n\n"))
    return [(frame + b"\n\n") * 3 for frame in frames if 0 < len(frame) < 400][:60]


def series(dialect: str) -> list[bytes]:
    """Each sample cut in half, and then whole."""
    return [seed[: len(seed) // 2] + NEXT_ANSWER + seed for seed in samples(f"{dialect}-streams")]


def markup() -> list[bytes]:
    texts = [text for text, _ in SAMPLES.values()]
    return [text.encode() for text in [*texts, f"Like `so`:\n```\n{texts[0]}\n```\n> Now.\n\n{texts[1]}"]]


def arguments() -> list[bytes]:
    plain = '{"pattern":"a","limit":"3"}'
    return [text.encode() for text in (plain, json.dumps(plain), plain * 2, "{}" + plain, '{"pattern":7}')]


def samples(name: str) -> list[bytes]:
    """A samples file has one event a line, and a blank line between streams."""
    return [
        b"".join(b"data: %b\n\n" % line for line in sample.splitlines())
        for sample in (_SAMPLES / f"{name}.txt").read_bytes().split(b"\n\n")
    ]


def configurations() -> list[bytes]:
    """As JSON, which the mutator understands, and one as the TOML that a user writes."""
    tables = [
        _compact(json.loads(text)) for text in (_SAMPLES / "configurations.txt").read_text().split("\n\n")
    ]
    return [*tables, b'attempts = 2\n[providers.ollama]\n\n[models."a.b"]\nuse = ["ollama/m"]\n']


def _text_calls() -> list[bytes]:
    seeds = []
    for text, _ in list(SAMPLES.values())[::6]:
        deltas = [{"delta": {"content": piece}} for piece in ("So", " now:\n", text[:5], text[5:])]
        choices = [*deltas, {"finish_reason": "stop"}]
        seeds.append(b"".join(b"data: %b\n\n" % _compact({"choices": [choice]}) for choice in choices))
    return seeds


def _recorded(dialect: str, *, streamed: bool) -> list[bytes]:
    """This dialect's streams or requests in FUZZ_SEEDS, with the middle of long streams left out."""
    seeds, folder = [], os.environ.get("FUZZ_SEEDS")
    for path in sorted(Path(folder).rglob("*.sse" if streamed else "*.json")) if folder else ():
        with suppress(RecordingError, ValueError):
            if not streamed:
                convert_request(body := _compact(json.loads(path.read_bytes())), dialect, model="m")
                seeds.append(body)
            elif (recording := read_recording([path.read_bytes()])).dialect == dialect:
                frames = b"".join(recording.body).split(b"\n\n")
                seeds.append(b"\n\n".join(frames[:5] + frames[5:][-5:]))
    return [seed for seed in seeds if len(seed) < _LONGEST]


def _requests(dialect: str) -> list[bytes]:
    text = (_SAMPLES / f"{dialect}-requests.txt").read_text(encoding="utf-8").replace("BLOB", _BLOB)
    return [_compact(json.loads(sample)) for sample in text.split("\n\n")]


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
