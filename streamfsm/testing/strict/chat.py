"""What a strict Chat Completions endpoint accepts."""

import json
import re
from typing import Any

from streamfsm.testing.strict.shapes import Json, has_keys, objects, require, text

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SETTINGS: dict[str, type | tuple[type, ...]] = {
    "stream": bool,
    "stream_options": dict,
    "parallel_tool_calls": bool,
    "max_tokens": int,
    "temperature": (int, float),
    "top_p": (int, float),
    "presence_penalty": (int, float),
    "frequency_penalty": (int, float),
    "seed": int,
    "stop": (str, list),
    "logprobs": bool,
    "top_logprobs": int,
    "reasoning_effort": str,
    "response_format": dict,
}


def check(body: Json) -> None:
    has_keys(body, "body", ("model", "messages"), (*SETTINGS, "tools", "tool_choice"))
    require(isinstance(body["model"], str) and body["model"], "model", "expected a name")
    check_settings(body)
    check_tools(body)
    check_messages(body["messages"])


def check_settings(body: Json) -> None:
    for key, kind in SETTINGS.items():
        require(key not in body or isinstance(body[key], kind), key, "wrong type")
    require(body.get("reasoning_effort", "low") in ("low", "medium", "high"), "reasoning_effort", "unknown")
    if "stream_options" in body:
        require(body.get("stream"), "stream_options", "only allowed when streaming")
        has_keys(body["stream_options"], "stream_options", ("include_usage",))
    form = body.get("response_format", {"type": "text"})
    if form.get("type") == "json_schema":
        has_keys(form, "response_format", ("type", "json_schema"))
        has_keys(
            form["json_schema"], "response_format.json_schema", ("name", "schema"), ("strict", "description")
        )
    else:
        require(form in ({"type": "text"}, {"type": "json_object"}), "response_format", "unknown")


def check_tools(body: Json) -> None:
    if "tools" not in body:
        for key in ("tool_choice", "parallel_tool_calls"):
            require(key not in body, key, "only allowed with tools")
        return
    names: list[str] = []
    for where, tool in objects(body["tools"], "tools"):
        has_keys(tool, where, ("type", "function"))
        require(tool["type"] == "function", where, "unknown type")
        function = tool["function"]
        has_keys(function, where, ("name", "parameters"), ("description", "strict"))
        require(NAME.fullmatch(text(function, "name", where)), where, "bad name")
        require(function["name"] not in names, where, "name used twice")
        schema = function["parameters"]
        is_object = isinstance(schema, dict) and schema.get("type") == "object"
        require(is_object, where, "the schema's root must be an object")
        names.append(function["name"])
    allowed = [
        "auto",
        "none",
        "required",
        *({"type": "function", "function": {"name": name}} for name in names),
    ]
    require(body.get("tool_choice", "auto") in allowed, "tool_choice", "unknown form or tool")


def check_messages(messages: Any) -> None:
    waiting: list[str] = []
    seen: set[str] = set()
    for index, (where, message) in enumerate(objects(messages, "messages")):
        role = message.get("role")
        if role == "tool":
            has_keys(message, where, ("role", "tool_call_id", "content"))
            require(message["tool_call_id"] in waiting, where, "answers no call of the message before")
            require(isinstance(message["content"], str), where, "a result must be a string")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, where, f"comes before the results of {waiting}")
        if role == "assistant":
            waiting = check_assistant(message, where, seen)
            continue
        require(
            role == "user" or (role == "system" and index == 0), where, f"role {role!r} is not allowed here"
        )
        has_keys(message, where, ("role", "content"))
        require(message["content"], where, "empty content")
        if not isinstance(message["content"], str):
            require(role == "user" and isinstance(message["content"], list), where, "expected a string")
            for at, part in objects(message["content"], f"{where}.content"):
                check_part(part, at)
    require(not waiting, "messages", f"no results for {waiting}")


def check_assistant(message: Json, where: str, seen: set[str]) -> list[str]:
    has_keys(message, where, ("role",), ("content", "tool_calls"))
    require(isinstance(message.get("content"), str | None), where, "content must be a string or null")
    require(message.get("content") or message.get("tool_calls"), where, "empty turn")
    calls = objects(message["tool_calls"], f"{where}.tool_calls") if "tool_calls" in message else []
    for _, call in calls:
        has_keys(call, where, ("id", "type", "function"))
        has_keys(call["function"], where, ("name", "arguments"))
        require(
            call["type"] == "function" and NAME.fullmatch(text(call["function"], "name", where)),
            where,
            "bad type or name",
        )
        require(
            len(text(call, "id", where)) <= 40 and call["id"] not in seen, where, "bad or repeated call id"
        )
        seen.add(call["id"])
        try:
            arguments = json.loads(call["function"]["arguments"])
        except (TypeError, ValueError, RecursionError):
            arguments = None
        require(isinstance(arguments, dict), where, "arguments must be the text of a JSON object")
    return [call["id"] for _, call in calls]


def check_part(part: Json, where: str) -> None:
    kind = str(part.get("type"))
    require(kind in ("text", "image_url", "file", "input_audio"), where, f"unknown part {kind!r}")
    has_keys(part, where, ("type", kind))
    if kind == "text":
        require(isinstance(part["text"], str) and part["text"], where, "empty text")
    elif kind == "image_url":
        has_keys(part[kind], where, ("url",), ("detail",))
        require(part[kind].get("detail", "auto") in ("auto", "low", "high"), where, "unknown detail")
    else:
        has_keys(part[kind], where, ("filename", "file_data") if kind == "file" else ("data", "format"))
