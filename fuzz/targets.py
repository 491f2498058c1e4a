"""What must hold for any input. A target takes bytes and raises if it does not.

An input is OPTION_BYTES that choose the settings, and then the stream or the request.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from random import Random

import streamfsm.translator
from streamfsm import Limits, RequestError, Translator, convert_request, convert_tool_choice, fastpath
from streamfsm.check import check_stream
from streamfsm.core.context import Context, ToolRef
from streamfsm.dialects import DIALECTS
from streamfsm.fastpath import _pure, fold
from streamfsm.framing.sse import Framer, NotAFrame, parse_frame
from streamfsm.request.profile import built_in
from streamfsm.testing.recordings import RecordingError, read_recording

OPTION_BYTES = 4
KEEPALIVE = b"\x01"  # in a stream, stands for a call of keepalive()
FIXED = {"clock": lambda: 1_700_000_000, "new_id": lambda: "fuzz"}

_SPLICERS = (None, _pure.Splicer, fastpath.Splicer)
_TOOLS = {
    "patch": ToolRef("patch", None, "custom"),
    "find": ToolRef("find", None, "search"),
    "fs__read": ToolRef("read", "fs"),
}
# Without one of these no answer has finished. An escape could spell any of them.
_MAY_FINISH = re.compile(rb"finish_?reason|\[DONE\]|stop_reason|message_stop|response\.completed|\\u00", re.I)


class Options:
    """Choices drawn from an input's first bytes. All zeros give the first of each."""

    def __init__(self, data: bytes) -> None:
        self.seed = self._left = int.from_bytes(data[:OPTION_BYTES], "little")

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
    """Frame by frame, as most servers send, or in pieces of random size."""
    if seed % 3 == 0:
        yield from re.split(rb"(?<=\n\n)", data)
        return
    random, at = Random(seed), 0
    while at < len(data):
        size = random.choice((0, 1, 1, 2, 7, 60, 400))
        yield data[at : at + size]
        at += size


def framing(data: bytes) -> None:
    """The frames are those that a plain reading gives, however the bytes are cut."""
    seed, body = Options(data).seed, data[OPTION_BYTES:]
    *expected, rest = re.sub(rb"\r\n?", b"\n", body).split(b"\n\n")
    for pieces in ([body], split(body, seed), (body[at : at + 1] for at in range(min(len(body), 200)))):
        framer, pieces = Framer(), list(pieces)
        pieces.append(body[sum(map(len, pieces)) :])
        frames = [frame for piece in pieces for frame in framer.feed(piece)]
        assert frames == [frame + b"\n\n" for frame in expected], "the frames depend on the cuts"
        last = framer.close()
        assert rest.startswith(last)
    for frame in [*frames, last + b"\n\n"]:
        with suppress(NotAFrame):
            parse_frame(frame)
    assert _recording([body]) == _recording(split(body, seed)), "the recording depends on the cuts"


def _recording(pieces):
    try:
        *head, body = read_recording(pieces)
    except RecordingError as error:
        return str(error)
    return head, b"".join(body)


def stream(upstream: str, data: bytes) -> None:
    """Any bytes give one legal client stream: the same with each splicer or none, and whole or split."""
    options, body = Options(data), data[OPTION_BYTES:]
    client = options.pick("responses", "chat", "anthropic", "gemini")
    echo = options.pick({}, {"include_usage": True, "include_thoughts": False}, {"legacy_functions": True})
    settings = FIXED | {
        "limits": options.limits(),
        "context": options.pick(
            Context(),
            Context(tools=_TOOLS, used_call_ids={"call_1"}, echo={} if client == "responses" else echo),
        ),
        "truncation": options.pick("incomplete", "failed"),
        "starts_in_think": options.pick(False, False, False, True),
    }
    breaks = options.pick(False, False, False, True)

    def translate(splicer, cut):
        translator = _translator(splicer, upstream, client, settings)
        between = [b"".join(map(translator.feed, cut(part))) + translator.keepalive() for part in parts[:-1]]
        last = b"".join(map(translator.feed, cut(parts[-1])))
        return _result(translator, b"".join(between) + last + (translator.fail("reset") if breaks else b""))

    if body.startswith((b"{", b"[")):
        translator = Translator(upstream, client, **settings)
        frames = translator.feed_response(body, options.pick(200, 200, 200, 200, 400, 429, 503))
        _judge(client, *_result(translator, frames))

    parts = body.split(KEEPALIVE)
    expected = translate(None, lambda part: [part])
    _judge(client, *expected)
    assert expected[1].status != "completed" or _MAY_FINISH.search(b"".join(parts)), (
        "a cut passed as finished"
    )
    cuts = (lambda part: [part], lambda part: split(part, options.seed))
    for splicer, cut in list(product(_SPLICERS, cuts))[1:]:
        assert translate(splicer, cut) == expected, f"the result differs with {splicer}"

    if options.pick(False, False, False, True):
        translator = Translator(upstream, client, **settings)
        _judge(client, *_result(translator, b"".join(map(translator.feed_chunk, _parsed(body)))))


def _translator(splicer, upstream, client, settings) -> Translator:
    streamfsm.translator.Splicer = splicer or fastpath.Splicer
    try:
        return Translator(upstream, client, fast_path=splicer is not None, **settings)
    finally:
        streamfsm.translator.Splicer = fastpath.Splicer


def _parsed(body: bytes) -> Iterator[object]:
    for payload in re.findall(rb"^data:(.*)", body, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            yield json.loads(payload)


def _result(translator: Translator, frames: bytes):
    frames += translator.close()
    late = translator.feed(b"data: [DONE]\n\n") + translator.keepalive() + translator.fail("late")
    assert not late + translator.close(), "output after the terminal event"
    return frames, translator.outcome, translator.notes, translator.response()


def _judge(client: str, frames: bytes, outcome, notes, response) -> None:
    """The checker demands one terminal event, and no released call unless that event is a success."""
    faults = check_stream(frames, client)
    if outcome.status == "completed":  # what a model finished writing passes on, whether JSON or not
        faults = [fault for fault in faults if fault.rule != "half-call"]
    assert not faults, f"{faults[0].rule}: {faults[0].message}"
    if outcome.status != "completed":
        assert check_stream(frames, client, source=b"") == [], "an unfinished answer reads as a success"
    json.dumps(response, allow_nan=False, ensure_ascii=False).encode()


def request(client: str, data: bytes) -> None:
    """Any bytes give a RequestError, or a body of JSON whose answer can be translated."""
    options, body = Options(data), data[OPTION_BYTES:]
    settings = {
        "profile": options.pick(*built_in()),
        "strict": options.pick(*[False] * 7, True),
        "reset_tool_choice": options.flag(),
        "limits": options.limits(),
    }
    extra = {"model": options.pick("m", None), "cache_prompt": options.flag()}
    for upstream in DIALECTS:
        try:
            exchange = convert_request(body, client, upstream, **settings, **extra)
            json.dumps([exchange.body, exchange.path], allow_nan=False, ensure_ascii=False).encode()
            assert not re.search(r"[\x00-\x20#]|/\.\./", exchange.path), "the model escaped from the path"
            translator = exchange.translator(**FIXED)
            _judge(client, *_result(translator, b""))
        except RequestError as error:
            json.dumps(error.body(client), ensure_ascii=False).encode()
    with suppress(RequestError):
        json.dumps(convert_tool_choice(body, client, options.pick(*DIALECTS), **settings).fields)


def splicers(data: bytes) -> None:
    """Both splicers take the same frames, and what they take is valid JSON that folds into one frame."""
    options = Options(data)
    first, *frames = re.split(rb"(?<=\n\n)", data[OPTION_BYTES:])
    upstream = options.pick(*DIALECTS)
    arming = (options.pick(-1, 0, 9, 99_999), options.pick(8192, 8192, 0, 12), options.flag())
    longest = options.pick(1 << 24, len(first))
    for shape, quoted in product(
        [DIALECTS[upstream].streams().shape], dict.fromkeys(re.findall(rb': ?("(?:[^"\\]|\\.)+")', first))
    ):
        if envelope := shape.envelope(first, quoted):
            runs = []
            for kind in _SPLICERS[1:]:
                splicer = kind(longest)
                splicer.arm(envelope, (b"%d", b'%b"', b'"'), *arming)
                cut_short = [frame[: options.seed % (len(frame) + 1)] for frame in frames]
                spliced = [splicer.splice(frame) for frame in [first, *frames, *cut_short]]
                runs.append((spliced, splicer.hits, splicer.disarm(), splicer.splice(first)))
            assert runs[0] == runs[1], "the splicers differ"
            spliced, hits, (last, deltas), _ = runs[0]
            texts = [json.loads(out.partition(b"%b")[2].decode()) for out in spliced if out]
            assert len(texts) == hits and "".join(texts) == json.loads(b'"%b"' % deltas)
            assert not hits or b'"%b"' % deltas in fold(envelope, last, deltas)
    stream(upstream, data)


TARGETS: dict[str, Callable[[bytes], None]] = {
    "framing": framing,
    "fast-path": splicers,
    **{f"{dialect}-stream": partial(stream, dialect) for dialect in DIALECTS},
    **{f"{dialect}-request": partial(request, dialect) for dialect in DIALECTS},
}
