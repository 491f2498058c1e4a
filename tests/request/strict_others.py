"""The other three upstreams' rules: the shapes from their SDKs' types, the order from the test kit."""

import json

from anthropic.types.message_create_params import MessageCreateParamsBase
from google.genai import types
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from streamfsm.testing import check_request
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
    check_request(body, "anthropic")


def check_responses(body):
    assert body.keys() <= {*ResponseCreateParamsBase.__annotations__, "stream"}
    drain(RESPONSES.validate_python(body))
    check_request(body, "responses")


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
    check_request(body, "gemini")


CHECKS = {
    "chat": check_chat_request,
    "responses": check_responses,
    "anthropic": check_anthropic,
    "gemini": check_gemini,
}
