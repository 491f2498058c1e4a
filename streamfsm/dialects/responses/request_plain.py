"""A quicker way through the four items that make up nearly all of a long history.

Each struct matches only an item with nothing to note, and gives what the general reader would.
"""

from typing import Any, Literal

from msgspec import Struct, ValidationError, convert

from streamfsm.core.context import ToolRef
from streamfsm.request.content import replayed_thought
from streamfsm.request.model import Entry, Message, Part, PastCall, Result, Role, Text, Thought

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}


class _Part(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["input_text", "output_text", "summary_text"]
    text: str
    annotations: Any = None
    logprobs: Any = None


class _Item(Struct, forbid_unknown_fields=True, gc=False, kw_only=True):
    type: str
    id: str | None = None
    status: Any = None
    phase: Any = None
    internal_chat_message_metadata_passthrough: Any = None

    def read(self, path: str) -> Entry:
        raise NotImplementedError


class _Message(_Item):
    role: Literal["user", "assistant", "system", "developer"]
    content: list[_Part]

    def read(self, path: str) -> Entry:
        parts: list[Part] = []
        for part in self.content:  # a comprehension costs a call
            parts.append(Text(part.text))
        if self.role == "assistant" and (thought := replayed_thought(parts, path)):
            return thought
        return Message(ROLES[self.role], parts, path)


class _Reasoning(_Item):
    summary: list[_Part]
    content: None = None
    encrypted_content: None = None

    def read(self, path: str) -> Entry:
        summary = self.summary
        text = summary[0].text if len(summary) == 1 else "\n\n".join(part.text for part in summary)
        return Thought(text, [], path)


class _Call(_Item):
    call_id: str
    name: str
    arguments: str
    namespace: str | None = None

    def read(self, path: str) -> Entry:
        return PastCall(self.call_id, ToolRef(self.name, self.namespace), self.arguments, path)


class _Output(_Item):
    call_id: str
    output: str

    def read(self, path: str) -> Entry:
        return Result(self.call_id, [Text(self.output)], path)


_SHAPES: dict[str, type[_Item]] = {
    "message": _Message,
    "reasoning": _Reasoning,
    "function_call": _Call,
    "function_call_output": _Output,
    "custom_tool_call_output": _Output,
}


def read_plain(item: Any, path: str) -> Entry | None:
    """None for any item that needs the general reader."""
    try:
        return convert(item, _SHAPES[item["type"]]).read(path)
    except (ValidationError, KeyError, TypeError):
        return None
