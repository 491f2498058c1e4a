"""What must hold for any bytes from an upstream."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import streamfsm.translator.event_decoder
from fuzz.options import FIXED, KEEPALIVE, NEXT_ANSWER, Options, split
from streamfsm import Filter, Recovery, Target, Translator, convert_request
from streamfsm.check import check_stream
from streamfsm.core.context import Context, ToolRef
from streamfsm.dialects import DIALECTS
from streamfsm.dialects.responses.unknown_fields import KNOWN_EVENTS
from streamfsm.testing.recordings import RecordingError, read_recording
from streamfsm.translator.upstream_response import UpstreamResponse
from streamfsm.wire import fastpath
from streamfsm.wire.fastpath import _pure
from streamfsm.wire.fastpath.envelope import PLAIN, SEAMLESS, STAND_IN, UNWRAPPED, fold
from streamfsm.wire.sse import Framer, NotAFrame, parse_frame
from tests.filters.samples import SCHEMAS

_SPLICERS = (None, _pure.Splicer, fastpath.Splicer)
_TOOLS = {
    "patch": ToolRef("patch", None, "custom"),
    "find": ToolRef("find", None, "search"),
    "fs__read": ToolRef("read", "fs"),
}
# Without one of these no answer has finished. An escape could spell any of them.
_MAY_FINISH = re.compile(rb"finish_?reason|\[DONE\]|stop_reason|message_stop|response\.completed|\\u00", re.I)


class _Censor(Filter):
    """Removes every "a", and sends each delta only when the next has come."""

    held = ""

    def rewrite(self, text, kind):
        late, self.held = self.held, text.replace("a", "")
        return late

    def flush(self, kind):
        return self.rewrite("", kind)


class _Veto(Filter):
    def review(self, call):
        return None


class _Raising(Filter):
    def rewrite(self, text, kind):
        if "b" in text:
            raise ValueError(text)
        return text


def framing(data: bytes) -> None:
    """The frames are those that a plain reading gives, however the bytes are cut."""
    options = Options(data)
    seed, body = options.seed, options.body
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
    options = Options(data)
    body = options.body
    client = options.pick("responses", "chat", "anthropic", "gemini")
    echo = options.pick({}, {"include_usage": True, "include_thoughts": False}, {"legacy_functions": True})
    settings = FIXED | {
        "limits": options.limits(),
        "context": options.pick(
            Context(),
            Context(tools=_TOOLS, used_call_ids={"call_1"}, echo={} if client == "responses" else echo),
            Context(schemas=SCHEMAS, text_calls=True),
            Context(schemas=SCHEMAS, cumulative_text=True, issuer="a", wants_reasoning=True),
        ),
        "truncation": options.pick("incomplete", "failed"),
        "starts_in_think": options.pick(False, False, False, True),
        "calls": options.pick("streamed", "held"),
    }
    kinds = options.pick(*[()] * 5, [_Censor], [_Veto], [_Raising], [_Raising, _Censor, _Veto])
    breaks = options.pick(False, False, False, True)

    def start(splicer=fastpath.Splicer):
        return _translator(splicer, upstream, client, settings | {"filters": [kind() for kind in kinds]})

    def translate(splicer, cut):
        translator = start(splicer)
        between = [b"".join(map(translator.feed, cut(part))) + translator.keepalive() for part in parts[:-1]]
        last = b"".join(map(translator.feed, cut(parts[-1])))
        return result(translator, b"".join(between) + last + (translator.fail("reset") if breaks else b""))

    if body.startswith((b"{", b"[")):
        translator = start()
        frames = translator.feed_response(body, options.pick(200, 200, 200, 200, 400, 429, 503))
        judge(upstream, client, *result(translator, frames))
        for pieces in [body], split(body, options.seed):
            response = UpstreamResponse(start, bytes)
            response.begin(200)
            frames = b"".join(map(response.feed, pieces)) + response.close()
            judge(upstream, client, *result(response.translator, frames))

    parts = body.split(KEEPALIVE)
    expected = translate(None, lambda part: [part])
    judge(upstream, client, *expected)
    if _Veto in kinds or (settings["calls"] == "held" and expected[1].status != "completed"):
        assert not _read_back(client, expected[0])[1], "a withheld call was shown"
    if _Censor in kinds:
        assert "a" not in _read_back(client, expected[0])[0], "text got past a filter"
    assert expected[1].status != "completed" or _MAY_FINISH.search(b"".join(parts)), (
        "a cut passed as finished"
    )
    cuts = (lambda part: [part], lambda part: split(part, options.seed))
    for splicer, cut in list(product(_SPLICERS, cuts))[1:]:
        assert translate(splicer, cut) == expected, f"the result differs with {splicer}"

    if options.pick(False, False, False, True):
        translator = start()
        judge(upstream, client, *result(translator, b"".join(map(translator.feed_chunk, _parsed(body)))))


def _translator(splicer, upstream, client, settings) -> Translator:
    streamfsm.translator.event_decoder.Splicer = splicer or fastpath.Splicer
    try:
        return Translator(upstream, client, fast_path=splicer is not None, **settings)
    finally:
        streamfsm.translator.event_decoder.Splicer = fastpath.Splicer


def _read_back(client: str, frames: bytes) -> tuple[str, list[dict]]:
    """The text and the calls, finished or not, that a client's stream shows."""
    reader = Translator(client, "responses", fast_path=False)
    reader.feed(frames)
    reader.close()
    output = reader.response()["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    calls = [item for item in output if item["type"] in ("function_call", "custom_tool_call")]
    return "".join(part.get("text", "") for part in parts), calls


def _parsed(body: bytes) -> Iterator[object]:
    for payload in re.findall(rb"^data:(.*)", body, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            yield json.loads(payload)


def result(translator: Translator, frames: bytes):
    frames += translator.close()
    late = translator.feed(b"data: [DONE]\n\n") + translator.keepalive() + translator.fail("late")
    assert not late + translator.close(), "output after the terminal event"
    return frames, translator.outcome, translator.notes, translator.response()


_KNOWN_EVENTS = {
    "responses": KNOWN_EVENTS,
    "anthropic": {f"content_block_{step}" for step in ("start", "delta", "stop")},
}


def judge(upstream: str, client: str, frames: bytes, outcome, notes, response) -> None:
    """The checker demands one terminal event, and no released call unless that event is a success."""
    is_completed = outcome.status == "completed"
    for fault in check_stream(frames, client, source=None if is_completed else b""):
        # What a model finished writing passes on, whether JSON or not.
        is_rough = is_completed and fault.rule == "half-call"
        # An item that only the upstream's dialect can say passes as it came, whatever its type or fields.
        is_native = upstream == client and (
            fault.rule in ("field", "dialect") or "a block of type" in fault.message
        )
        # So does an event that we do not know, whichever item or block it names.
        if upstream == client and (named := re.match("'(.*)' is for ", fault.message)):
            is_native = named[1] not in _KNOWN_EVENTS.get(client, ())
        assert is_rough or is_native, f"{fault.rule}: {fault.message}"
    json.dumps(response, allow_nan=False, ensure_ascii=False).encode()


def splicers(data: bytes) -> None:
    """Both splicers take the same frames, and what they take is valid JSON that folds into one frame."""
    options = Options(data)
    first, *frames = re.split(rb"(?<=\n\n)", options.body)
    upstream = options.pick(*DIALECTS)
    arming = (options.pick(-1, 0, 9, 99_999), options.pick(8192, 8192, 0, 12), options.pick(b"", b"<{"))
    style = options.pick(PLAIN, PLAIN, SEAMLESS, UNWRAPPED)
    longest, ticks = options.pick(1 << 24, len(first)), options.pick(False, True)
    learned = re.sub(rb'(?<="logprobs":)\{.*\]\}(?=\}\])', STAND_IN, first.replace(STAND_IN, b""))
    for shape, quoted in product(
        [DIALECTS[upstream].streams().shape], dict.fromkeys(re.findall(rb': ?("(?:[^"\\]|\\.)+")', first))
    ):
        if envelope := shape.envelope(learned, quoted, ticks):
            runs = []
            for kind in _SPLICERS[1:]:
                splicer = kind(longest)
                splicer.arm(envelope.literals, envelope.holes, b"%d", b'%b"', b'"', *arming, style)
                cut_short = [frame[: options.seed % (len(frame) + 1)] for frame in frames]
                spliced = [splicer.splice(frame) for frame in [first, *frames, *cut_short]]
                run = splicer.disarm()
                splicer.resume(*arming[:2])
                block, out = options.body[: len(options.body) - options.seed % 3], []
                together = splicer.splice_all(block, 0, out), b"".join(out), splicer.disarm()
                runs.append((spliced, run, (together, splicer.splice(first))))
            assert runs[0] == runs[1], "the splicers differ"
            spliced, (hits, _, last, deltas), _ = runs[0]
            texts = [json.loads(out.partition(b"%b")[2].decode()) for out in spliced if out]
            taken = json.loads(deltas)
            assert len(texts) == hits
            assert "".join(texts) == (json.loads(f'"{taken}"', strict=False) if style == UNWRAPPED else taken)
            assert not hits or deltas in fold(envelope, last, deltas[1:-1])
    stream(upstream, data)


def series(data: bytes) -> None:
    """Any answers, one after another, give one legal client stream with no call from a failed attempt."""
    options = Options(data)
    upstream, client = options.pick(*DIALECTS), options.pick(*DIALECTS)
    answers = options.body.split(NEXT_ANSWER)[:4]
    ask = {"model": "m", "input": "Hi", "text": {"format": {"type": options.pick("text", "json_object")}}}
    body = convert_request(ask, "responses", client).body | {"model": "m", "stream": True}
    profile = options.pick("default", "deepseek", "llama-cpp")
    targets = [
        Target("http://upstream.invalid/v1", "m", dialect=upstream, profile=profile, name=n) for n in "ab"
    ]
    recovery = Recovery(body, targets, client, attempts=len(answers), **FIXED)
    frames = b""
    while request := recovery.next_request():
        json.loads(request.content)
        recovery.begin(options.pick(200, 200, 200, 200, 400, 429, 503), {})
        for piece in split(answers[request.number - 1], options.seed):
            frames += recovery.feed(piece) if recovery.wants_more else b""
        frames += recovery.close(options.pick(None, None, "reset"))
    frames += recovery.finish()
    assert recovery.outcome, "the series has no ending"
    if translator := recovery.translator:
        judge(upstream, client, *result(translator, frames))
        if len(answers) > 1 and recovery.outcome.status != "completed":
            assert not _read_back(client, frames)[1], "a withheld call was shown"
