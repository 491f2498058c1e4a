"""The other three upstreams' rules: the shapes from their SDKs' types, the rules of order written out."""

import json
import re

from anthropic.types.message_create_params import MessageCreateParamsBase
from google.genai import types
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from tests.request.strict_chat import check_chat_request

ANTHROPIC = TypeAdapter(MessageCreateParamsBase)
RESPONSES = TypeAdapter(ResponseCreateParamsBase)


def drain(value):
    """Pydantic checks an `Iterable` field only as it is read."""
    if isinstance(value, dict):
        value = value.values()
    if not isinstance(value, str) and hasattr(value, "__iter__"):
        for inner in value:
            drain(inner)


def check_anthropic(body):
    assert body.keys() <= {*MessageCreateParamsBase.__annotations__, "stream"}
    drain(ANTHROPIC.validate_python(body))
    messages, waiting, seen = body["messages"], [], []
    for index, message in enumerate(messages):
        blocks = message["content"]
        assert blocks and message["role"] == ("user", "assistant")[index % 2]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert sum(block["type"] == "tool_result" for block in blocks) == len(waiting)
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert all(block["signature"] for block in blocks if block["type"] == "thinking")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += waiting
    assert not waiting and len(seen) == len(set(seen))
    assert all(re.fullmatch(r"[\w-]+", call_id, re.ASCII) for call_id in seen)
    assert body.get("tools") or "tool_choice" not in body


def check_responses(body):
    assert body.keys() <= {*ResponseCreateParamsBase.__annotations__, "stream"}
    drain(RESPONSES.validate_python(body))
    calls = [item["call_id"] for item in body["input"] if item["type"] == "function_call"]
    assert calls == [item["call_id"] for item in body["input"] if item["type"] == "function_call_output"]
    assert len(calls) == len(set(calls)) and all(0 < len(call_id) <= 64 for call_id in calls)
    assert body.get("tools") or "tool_choice" not in body


def check_gemini(body):
    models = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for key, value in body.items():
        TypeAdapter(models[key]).validate_json(json.dumps(value))
    waiting = []
    for index, content in enumerate(body["contents"]):
        parts = content["parts"]
        assert parts and content["role"] == ("user", "model")[index % 2]
        assert [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] == waiting
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or calls[0]["thoughtSignature"]
        waiting = [part["functionCall"]["name"] for part in calls]
    assert not waiting and (body.get("tools") or "toolConfig" not in body)


CHECKS = {
    "chat": check_chat_request,
    "responses": check_responses,
    "anthropic": check_anthropic,
    "gemini": check_gemini,
}
