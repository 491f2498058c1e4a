"""The validator that other tests lean on must be able to say no."""

import pytest

from tests.request.strict_chat import Rejected, check_chat_request
from tests.request.support import minimal, say

USER = say("user", "hi")
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


def calling(name="f", arguments="{}"):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_a_whole_tool_turn_passes():
    check_chat_request(minimal("chat", ["f"], messages=[say("system", "s"), USER, calling(), RESULT]))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"store": False}, "unknown field"),
        ({"tool_choice": "auto"}, "only allowed with tools"),
        ({"tools": []}, "must not be empty"),
        ({"stream_options": {"include_usage": True}}, "only allowed when streaming"),
        ({"messages": [say("developer", "s")]}, "not allowed here"),
        ({"messages": [USER, say("system", "s")]}, "not allowed here"),
        ({"messages": [say("user", [{"type": "text", "text": "a", "cache_control": {}}])]}, "unknown field"),
        ({"messages": [USER, say("assistant", "")]}, "empty turn"),
        ({"messages": [USER, calling()]}, "no results"),
        ({"messages": [USER, RESULT]}, "answers no call"),
        ({"messages": [USER, calling(), USER, RESULT]}, "before the results"),
        ({"messages": [USER, calling(), RESULT, calling(), RESULT]}, "repeated call id"),
        ({"messages": [USER, calling(name="a.b"), RESULT]}, "bad type or name"),
        ({"messages": [USER, calling(arguments='{"a'), RESULT]}, "JSON object"),
    ],
)
def test_each_fault_is_rejected(fields, complaint):
    with pytest.raises(Rejected, match=complaint):
        check_chat_request(minimal("chat") | fields)
