"""What a translator keeps is counted, and it copies or repeats nothing large."""

import tracemalloc

import pytest

from streamfsm import Limits, Translator
from tests.support.wire import arguments, chat, gemini, item, sse, tool_use, translate

LARGE = "x" * 100_000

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
