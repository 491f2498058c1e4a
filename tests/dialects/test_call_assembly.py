"""Calls whose pieces come in unusual ways."""

import pytest

from streamfsm import check_stream
from streamfsm.machine.unwrapping import Unwrapper
from tests.support.wire import arguments, completed, gemini, item, sse, translate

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


def test_a_gemini_path_may_mix_its_kinds_of_key():
    piece = {"jsonPath": "$.b[0]['c']", "numberValue": 1}
    translator, _ = translate("gemini", sse(gemini("STOP", name="sh", partialArgs=[piece])))
    assert translator.response()["output"][0]["arguments"] == '{"b":[{"c":1}]}'


def test_a_custom_call_counts_among_a_chat_clients_indexes():
    stream = sse(item("done", type="custom_tool_call", input="a"), item("done", 1), completed())
    assert check_stream(translate("responses", stream, "chat")[1], "chat") == []


def test_half_a_pair_waits_in_a_custom_tools_input():
    """Before 3.11.5, `re` loses its place after a lookahead in a possessive repeat."""
    fragments = ['{"input":"a\\ud83d', "\\ud", 'e00"}']
    assert list(map(Unwrapper().feed, fragments)) == ["a", "", "😀"]


def test_a_call_that_was_to_continue_is_a_cut_whatever_the_finish():
    translator, _ = translate("gemini", sse(gemini("STOP", name="sh", args={"a": 1}, willContinue=True)))
    assert (translator.outcome.status, translator.outcome.reason) == ("incomplete", "stream_truncated")
