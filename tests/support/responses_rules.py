"""What Responses events must hold: the openai SDK's types, and what Open Responses asks beyond them."""

import json

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(ResponseStreamEvent)

# The SDK lets these be absent. Here each must be present, and the first group not null.
_SET = {
    **dict.fromkeys(["status", "truncation", "service_tier"], str),
    **dict.fromkeys(["temperature", "top_p", "presence_penalty", "frequency_penalty"], int | float),
    **dict.fromkeys(["created_at", "top_logprobs"], int),
    **dict.fromkeys(["store", "background"], bool),
    "text": dict,
}
_NULLABLE = {
    **dict.fromkeys(["previous_response_id", "instructions", "safety_identifier", "prompt_cache_key"], str),
    **dict.fromkeys(["completed_at", "max_output_tokens", "max_tool_calls"], int),
    **dict.fromkeys(["error", "incomplete_details", "reasoning", "usage", "metadata"], dict),
}
_KEYS_BY_TYPE = {
    "function_call": {"id", "status"},
    "function": {"description", "parameters", "strict"},
}


def check_event(event):
    if "response" in event:
        check_response(event["response"])
        event = event | {"response": _with_listed_codes(event["response"])}
    if "item" in event:
        _check_keys(event["item"])
    assert _EVENT.validate_json(json.dumps(event), strict=True).type == event["type"]


def check_response(response):
    for field, kind in _SET.items():
        assert isinstance(response[field], kind), field
    for field, kind in _NULLABLE.items():
        assert isinstance(response[field], kind | None), field
    assert "format" in response["text"]
    if reasoning := response["reasoning"]:
        assert reasoning["effort"] in (None, "none", "low", "medium", "high", "xhigh")
        assert reasoning["summary"] in (None, "auto", "concise", "detailed")
    for entry in response["output"] + response["tools"]:
        _check_keys(entry)
    Response.model_validate_json(json.dumps(_with_listed_codes(response)), strict=True)


def _check_keys(entry):
    assert _KEYS_BY_TYPE.get(entry["type"], set()) <= set(entry), entry


def _with_listed_codes(response):
    """The SDK lists a few values for these two, and the API sends others."""
    for field, key, listed in (
        ("error", "code", "server_error"),
        ("incomplete_details", "reason", "content_filter"),
    ):
        if response[field]:
            assert isinstance(response[field][key], str), field
            response = response | {field: response[field] | {key: listed}}
    return response
