"""The parts of a Responses event that are read."""

from typing import Any

import msgspec
from msgspec import Raw, Struct


class OutputPart(Struct):
    """A part of a message's content, or of a reasoning summary."""

    text: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    logprobs: Any = None


class OutputItem(Struct):
    """An output item of any type."""

    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[OutputPart] | None = None
    summary: list[OutputPart] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    execution: str | None = None


class ResponseBody(Struct):
    """A response object, whole or inside an event."""

    model: str | None = None
    status: str | None = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None
    output: list[dict[str, Any]] | None = None
    usage: dict[str, Any] | None = None
    tools: Raw = Raw(b"null")


class ResponsesEvent(Struct):
    """A stream event of any type."""

    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    call_id: str | None = None
    summary_index: int = 0
    delta: Any = None
    arguments: Any = None
    input: Any = None
    logprobs: Any = None
    annotation: Any = None
    item: dict[str, Any] | None = None
    response: ResponseBody | None = None
    error: Any = None


decode_event = msgspec.json.Decoder(ResponsesEvent).decode
decode_response = msgspec.json.Decoder(ResponseBody).decode

_READ_TYPES = ("message", "reasoning", "function_call", "custom_tool_call", "tool_search_call")


def in_container(fields: dict[str, Any]) -> bool:
    """Whether a tool, or a call to one, runs on the provider's side."""
    place = fields.get("environment")
    return isinstance(place, dict) and str(place.get("type")).startswith("container")


def read_item(fields: dict[str, Any]) -> OutputItem:
    """Items of other types may use these fields' names for other things."""
    if fields.get("type") not in _READ_TYPES:
        fields = {key: fields[key] for key in ("type", "id", "status", "call_id") if key in fields}
    return msgspec.convert(fields, OutputItem)
