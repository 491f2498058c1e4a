"""Bodies and events against the openai SDK's types, and the Open Responses schema where it is at hand."""

import json
from typing import get_args

import jsonschema
from openai.types.responses import CompactedResponse, Response, ResponsesServerEvent

from streamfsm import check, parse_events
from tests.support.streams import CORPUS, frame

_SPEC = next(CORPUS.glob("spec/openresponses-*.openapi.json"), None)
_SCHEMAS = json.loads(_SPEC.read_text())["components"]["schemas"] if _SPEC else {}
_EVENTS = {
    schema["properties"]["type"]["enum"][0]: name
    for name, schema in _SCHEMAS.items()
    if name.endswith("StreamingEvent")
} | {"error": "WebSocketErrorEvent"}


_SDK_EVENTS = {
    get_args(model.model_fields["type"].annotation)[0]: model
    for model in get_args(get_args(ResponsesServerEvent)[0])
}


def _in_openai_s_words(response):
    """The SDK's types list only OpenAI's own codes and reasons. It accepts any, and so does the schema."""
    return response | {
        "error": response["error"] and response["error"] | {"code": "server_error"},
        "incomplete_details": response["incomplete_details"] and {"reason": "max_output_tokens"},
    }


def _check_schema(value, name):
    if _SCHEMAS:
        schema = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": _SCHEMAS}}
        jsonschema.Draft202012Validator(schema).validate(value)


def check_response(body):
    Response.model_validate(body)
    _check_schema(body, "ResponseResource")
    return body


def check_compacted(body):
    # The SDK types `output` as a model's, which leaves out the user's messages that it documents there.
    CompactedResponse.model_validate(body | {"output": body["output"][-1:]})
    _check_schema(body, "CompactResource")
    return body


def check_event(event):
    response = {"response": _in_openai_s_words(event["response"])} if "response" in event else {}
    _SDK_EVENTS[event["type"]].model_validate(event | response)
    if not event["type"].startswith("response.steer."):  # newer than the schema
        _check_schema(event, _EVENTS.get(event["type"]))
    return event


def check_stream(data):
    """The last response of a legal stream, given as SSE or as events."""
    if isinstance(data, list):
        data = b"".join(frame(event, event["type"]) for event in data)
    assert check.check_stream(data) == []
    return [check_event(event.data) for event in parse_events(data)][-1]["response"]
