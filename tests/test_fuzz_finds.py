"""One test for each kind of fault that fuzzing, or reading the code as a fuzzer would, has found."""

import json
import tracemalloc

import pytest

from fuzz import seeds
from fuzz.targets import FIXED, OPTION_BYTES, TARGETS
from streamfsm import Limits, Translator
from streamfsm.check import check_stream
from streamfsm.dialects import DIALECTS
from streamfsm.machine.custom_input import Unwrapper
from streamfsm.testing.recordings import read_recording

LARGE = "x" * 100_000


def sse(*events):
    texts = (e if isinstance(e, str) else json.dumps(e, separators=(",", ":")) for e in events)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def translate(upstream, stream, client="responses", **options):
    translator = Translator(upstream, client, **FIXED, **options)
    return translator, translator.feed(stream) + translator.close()


def chat(**delta):
    return {"choices": [{"delta": delta}]}


def gemini(finish=None, **call):
    return {"candidates": [{"content": {"parts": [{"functionCall": call}]}, "finishReason": finish}]}


def item(stage, index=0, **fields):
    call = {"type": "function_call", "name": "sh"}
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": call | fields}


def arguments(text):
    return {"type": "response.function_call_arguments.delta", "delta": text}


def completed(*output):
    return {"type": "response.completed", "response": {"output": output}}


def tool_use(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": {"type": "tool_use"} | fields}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_targets_hold_for_their_seeds(dialect):
    for side, inputs in (("stream", seeds.streams(dialect)), ("request", seeds.requests(dialect))):
        for number, seed in enumerate(inputs):
            TARGETS[f"{dialect}-{side}"](number.to_bytes(OPTION_BYTES, "little") + seed)


def test_a_gemini_path_may_mix_its_kinds_of_key():
    piece = {"jsonPath": "$.b[0]['c']", "numberValue": 1}
    translator, _ = translate("gemini", sse(gemini("STOP", name="sh", partialArgs=[piece])))
    assert translator.response()["output"][0]["arguments"] == '{"b":[{"c":1}]}'


def test_sources_that_cannot_be_parsed_cost_only_themselves():
    translator, _ = translate("chat", sse(chat(content="a"), '{"choices":[],"citations":[1e999]}', "[DONE]"))
    assert translator.outcome.status == "completed"
    assert [note.path for note in translator.notes] == ["citations"]


def test_the_checker_counts_a_custom_call_among_the_indexes():
    stream = sse(item("done", type="custom_tool_call", input="a"), item("done", 1), completed())
    assert check_stream(translate("responses", stream, "chat")[1], "chat") == []


def test_half_a_pair_waits_in_a_custom_tools_input():
    """Before 3.11.5, `re` loses its place after a lookahead in a possessive repeat."""
    fragments = ['{"input":"a\\ud83d', "\\ud", 'e00"}']
    assert list(map(Unwrapper().feed, fragments)) == ["a", "", "😀"]


def test_an_empty_read_does_not_split_a_recordings_line_end():
    recording = read_recording([b"HTTP/2 200\r", b"", b"\nServer: a\r\n\r\n"])
    assert recording.headers == {"server": "a"}


LOOKALIKES = {
    "a counter that is part of a float": [
        f'{{"choices":[{{"delta":{{"content":"a"}}}}],"usage":{{"completion_tokens":{n}e308}}}}'
        for n in (1, 1, 9)
    ],
    "a delta that is joined from pieces": [
        chat(content=[{"type": "thinking", "thinking": [["a", "b"]], "summary": text}])
        for text in ("ab", "c", "d")
    ],
    "a copy of the delta in state that is kept": [
        chat(reasoning=text, reasoning_details=[{"type": "reasoning.text", "content": text}])
        for text in "abc"
    ],
}


@pytest.mark.parametrize("events", LOOKALIKES.values(), ids=LOOKALIKES)
def test_the_fast_path_is_not_fooled(events):
    stream = sse(*events, "[DONE]")
    assert translate("chat", stream)[1] == translate("chat", stream, fast_path=False)[1]


HALF = [item("added"), arguments('{"path":"/')]
UNFINISHED_CALLS = {
    "its index is taken by another item": ("responses", [*HALF, item("added", type="message"), completed()]),
    "another item has its place in the output": ("responses", [*HALF, completed({"type": "message"})]),
    "a delta was lost": (
        "responses",
        [*HALF, arguments('"}'), item("done", arguments='{"path":"/tmp/a"}'), completed()],
    ),
    "it has arguments and will continue": (
        "gemini",
        [gemini("STOP", name="sh", args={"path": "/"}, willContinue=True)],
    ),
}


@pytest.mark.parametrize(("upstream", "events"), UNFINISHED_CALLS.values(), ids=UNFINISHED_CALLS)
def test_an_unfinished_call_is_not_released(upstream, events):
    translator, frames = translate(upstream, sse(*events))
    assert translator.outcome.status != "completed"
    assert b"function_call_arguments.done" not in frames


def test_arguments_that_are_only_spelled_differently_at_the_end_are_released():
    events = [item("added"), arguments('{"a": 1}'), item("done", arguments='{"a":1}'), completed()]
    assert translate("responses", sse(*events))[0].outcome.status == "completed"


def test_gemini_arguments_that_continue_are_joined():
    rest = gemini("STOP", partialArgs=[{"jsonPath": "$.b", "boolValue": True}])
    translator, _ = translate("gemini", sse(gemini(name="sh", args={"a": 1}, willContinue=True), rest))
    assert translator.response()["output"][0]["arguments"] == '{"a":1,"b":true}'


HOARDS = {
    "a block's start": ("anthropic", lambda n: [tool_use(n, name="sh", input={"a": LARGE})]),
    "a namespace": ("responses", lambda n: [item("added", n, namespace=LARGE)]),
    "the late id of a nameless call": (
        "chat",
        lambda n: [
            chat(tool_calls=[{"index": n, "function": {"arguments": "a"}}, {"index": n, "id": f"{n}{LARGE}"}])
        ],
    ),
    "the place of half a pair": ("chat", lambda n: [chat() | {f"{n}{LARGE}": "\ud83d"}]),
    "the containers of a long path": (
        "gemini",
        lambda n: [
            gemini(
                name=None if n else "sh",
                willContinue=True,
                partialArgs=[{"jsonPath": f"$.k{n}_{m}" + ".a" * 150, "numberValue": 1} for m in range(5)],
            )
        ],
    ),
}


@pytest.mark.parametrize(("upstream", "events"), HOARDS.values(), ids=HOARDS)
def test_all_that_is_kept_counts_toward_the_output_limit(upstream, events):
    translator = Translator(upstream, limits=Limits(max_output_bytes=500_000))
    tracemalloc.start()
    try:
        for number in range(60):
            translator.feed(sse(*events(number)))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2_000_000


@pytest.mark.parametrize("client", ["chat", "gemini"])
def test_a_long_model_name_is_not_repeated_in_every_frame(client):
    _, frames = translate("chat", sse(chat() | {"model": LARGE}, *[chat(content="a")] * 20), client)
    assert len(frames) < len(LARGE)


COPIERS = {
    "a call that is ended again and again": (
        "responses",
        [item("added"), arguments(LARGE * 10)],
        [item("done", status="incomplete")],
    ),
    "reasoning details that are flushed again and again": (
        "chat",
        [chat(reasoning_details=[{"text": LARGE * 10}]), chat(reasoning="a", tool_calls=[{}])],
        [chat(reasoning_details=[{"text": "a"}], tool_calls=[{}])],
    ),
}


@pytest.mark.parametrize(("upstream", "long_start", "small"), COPIERS.values(), ids=COPIERS)
def test_a_small_event_does_not_copy_all_that_came_before(upstream, long_start, small):
    translator = Translator(upstream, fast_path=False)
    translator.feed(sse(*long_start))
    tracemalloc.start()
    try:
        translator.feed(sse(*small))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert translator.outcome is None
    assert peak < len(LARGE)
