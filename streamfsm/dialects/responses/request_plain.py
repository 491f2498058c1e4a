"""A quicker way through the items that make up nearly all of a long history.

A long body is decoded straight into these structs. `read` gives what the general reader would, or None for
an item that needs it. A body with an item or a field that no struct has is decoded as plain JSON.
"""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from types import GenericAlias
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import Json
from streamfsm.request.content import custom_arguments, replayed_thought
from streamfsm.request.decoding import STAND_IN, decode_raw
from streamfsm.request.model import Entry, HistoryCall, Message, Part, Result, Role, Text, Thought

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_SAID = ("input_text", "output_text")
_QUOTE = ord('"')


class _SentPart(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A part of an input item's content."""

    type: Literal["input_text", "output_text", "summary_text", "reasoning_text", "input_image"]
    text: str | None = None
    annotations: Any = None
    logprobs: Any = None
    image_url: Any = None
    detail: Any = None


class SentItem(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False, kw_only=True):
    """An input item of a usual shape, which msgspec decodes and checks in one pass."""

    id: str | None = None
    status: Any = None
    phase: Any = None
    internal_chat_message_metadata_passthrough: Any = None

    def read(self, path: str) -> Entry | None:
        return None


class _SentMessage(SentItem, tag="message"):
    """A `message` item."""

    role: Literal["user", "assistant", "system", "developer"]
    content: list[_SentPart] | str

    def read(self, path: str) -> Entry | None:
        content = self.content
        if isinstance(content, str):
            return _message(self.role, content, path)
        parts: list[Part] = []
        for part in content:
            text = part.text
            if text is None or part.type not in _SAID or part.image_url or part.detail:
                return None
            parts.append(Text(text))
        if parts and text and text[0] == "<":
            return None  # it may be reasoning in tags
        return Message(ROLES[self.role], parts, path)


class _SentReasoning(SentItem, tag="reasoning"):
    """A `reasoning` item."""

    summary: list[_SentPart]
    content: list[_SentPart] | None = None
    encrypted_content: Any = None

    def read(self, path: str) -> Entry | None:
        summary = self.summary
        if self.encrypted_content is not None:
            return None
        if self.content and (text := "".join([part.text or "" for part in self.content])):
            return Thought(text, [], path)
        if len(summary) == 1:
            return Thought(summary[0].text or "", [], path)
        return Thought("\n\n".join([part.text or "" for part in summary]), [], path)


class _SentCall(SentItem, tag="function_call"):
    """A `function_call` item."""

    call_id: str
    name: str
    arguments: str
    namespace: str | None = None

    def read(self, path: str) -> Entry | None:
        return HistoryCall(self.call_id, ToolRef(self.name, self.namespace), self.arguments, path)


class _SentCustomCall(SentItem, tag="custom_tool_call"):
    """A `custom_tool_call` item."""

    call_id: str
    name: str
    input: str
    namespace: str | None = None

    def read(self, path: str) -> Entry | None:
        tool = ToolRef(self.name, self.namespace, "custom")
        return HistoryCall(self.call_id, tool, custom_arguments(self.input), path)


class _SentOutput(SentItem, tag="function_call_output"):
    """A `function_call_output` item."""

    call_id: str
    output: Any
    name: str | None = None
    namespace: Any = None

    def read(self, path: str) -> Entry | None:
        if type(self.output) is not str:
            return None
        return Result(self.call_id, [Text(self.output)], path, None, False, self.name or "")


class _SentCustomOutput(_SentOutput, tag="custom_tool_call_output"):
    """A `custom_tool_call_output` item."""


class _RawOutput(_SentOutput, tag="function_call_output"):
    """A `function_call_output` item whose output stays JSON.

    Results are most of a history, and decoding and encoding them most of the cost of converting it.
    """

    output: Raw

    def read(self, path: str) -> Entry | None:
        if memoryview(self.output)[0] != _QUOTE:
            self.output = decode_raw(self.output)
            return None
        return Result(self.call_id, [], path, None, False, self.name or "", (), None, self.output)


class _RawCustomOutput(_RawOutput, tag="custom_tool_call_output"):
    """A `custom_tool_call_output` item whose output stays JSON."""


def _any_of(keys: str) -> list[tuple[str, Any, None]]:
    return [(key, Any, None) for key in keys.split()]


_SHARED = (_SentMessage, _SentReasoning, _SentCall, _SentCustomCall)
_COMMON = {shape.__struct_config__.tag: shape for shape in (*_SHARED, _SentOutput, _SentCustomOutput)}
# Codex's other items. They are listed only so that one of them does not slow the whole history.
_RARE = {
    "tool_search_call": "call_id execution arguments",
    "tool_search_output": "call_id execution tools",
    "additional_tools": "role tools",
    "agent_message": "author recipient content",
    "web_search_call": "action",
}
_OPTIONS = (
    "model stream instructions tools tool_choice parallel_tool_calls reasoning text store include metadata"
    " user temperature top_p top_logprobs max_output_tokens truncation service_tier stream_options"
    " client_metadata safety_identifier prompt_cache_key prompt_cache_retention previous_response_id"
)


@cache
def _decoder(raw_results: bool) -> Callable[[bytes], Any]:
    outputs = (_RawOutput, _RawCustomOutput) if raw_results else (_SentOutput, _SentCustomOutput)
    rare = [msgspec.defstruct(tag, _any_of(keys), bases=(SentItem,), tag=tag) for tag, keys in _RARE.items()]
    items = GenericAlias(list, reduce(or_, (*_SHARED, *outputs, *rare, Literal[STAND_IN])))
    body = msgspec.defstruct("body", [("input", items), *_any_of(_OPTIONS)], forbid_unknown_fields=True)
    return msgspec.json.Decoder(body).decode


def decode_plain(text: bytes, raw_results: bool) -> Json | None:
    """The body with `SentItem`s in its history, or None if it has to be decoded as plain JSON."""
    try:
        fields = asdict(_decoder(raw_results)(text))
    except msgspec.DecodeError:
        return None
    return {key: value for key, value in fields.items() if value is not None}


def read_plain(item: Any, path: str) -> Entry | None:
    """For an item of plain JSON."""
    try:
        if len(item) == 2 and type(item.get("content")) is str:
            return _message(item["role"], item["content"], path)
        return msgspec.convert(item, _COMMON[item["type"]]).read(path)
    except (msgspec.ValidationError, KeyError, TypeError, AttributeError):
        return None


def _message(role: str, text: str, path: str) -> Entry:
    parts: list[Part] = [Text(text)]
    return (role == "assistant" and replayed_thought(parts, path)) or Message(ROLES[role], parts, path)
