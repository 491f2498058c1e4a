"""What a strict Chat Completions endpoint accepts. It shares no code with the converter."""

import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SETTINGS = {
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


class Rejected(AssertionError):
    """The endpoint's HTTP 400."""


def require(condition, where, complaint):
    if not condition:
        raise Rejected(f"{where}: {complaint}")


def has_keys(value, where, required, optional=()):
    require(isinstance(value, dict), where, "expected an object")
    require(not (missing := set(required) - set(value)), where, f"missing {sorted(missing)}")
    require(not (unknown := set(value) - {*required, *optional}), where, f"unknown field {sorted(unknown)}")


def check_chat_request(body):
    """Raise `Rejected`, an AssertionError that names the field, unless a strict endpoint takes `body`."""
    has_keys(body, "body", ("model", "messages"), (*SETTINGS, "tools", "tool_choice"))
    require(isinstance(body["model"], str) and body["model"], "model", "expected a name")
    check_settings(body)
    check_tools(body)
    check_messages(body["messages"])


def check_settings(body):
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


def check_tools(body):
    if "tools" not in body:
        for key in ("tool_choice", "parallel_tool_calls"):
            require(key not in body, key, "only allowed with tools")
        return
    require(isinstance(body["tools"], list) and body["tools"], "tools", "must not be empty")
    names = []
    for index, tool in enumerate(body["tools"]):
        where = f"tools[{index}]"
        has_keys(tool, where, ("type", "function"))
        require(tool["type"] == "function", where, "unknown type")
        function = tool["function"]
        has_keys(function, where, ("name", "parameters"), ("description", "strict"))
        require(NAME.fullmatch(function["name"]), where, "bad name")
        require(function["name"] not in names, where, "name used twice")
        require(function["parameters"].get("type") == "object", where, "the schema's root must be an object")
        names.append(function["name"])
    allowed = [
        "auto",
        "none",
        "required",
        *({"type": "function", "function": {"name": name}} for name in names),
    ]
    require(body.get("tool_choice", "auto") in allowed, "tool_choice", "unknown form or tool")


def check_messages(messages):
    require(isinstance(messages, list) and messages, "messages", "must not be empty")
    waiting, seen = [], set()
    for index, message in enumerate(messages):
        where, role = f"messages[{index}]", message.get("role")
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
            for part in message["content"]:
                check_part(part, where)
    require(not waiting, "messages", f"no results for {waiting}")


def check_assistant(message, where, seen):
    has_keys(message, where, ("role",), ("content", "tool_calls"))
    require(isinstance(message.get("content"), str | None), where, "content must be a string or null")
    require(message.get("content") or message.get("tool_calls"), where, "empty turn")
    require(message.get("tool_calls") != [], where, "empty tool_calls")
    for call in message.get("tool_calls", ()):
        has_keys(call, where, ("id", "type", "function"))
        has_keys(call["function"], where, ("name", "arguments"))
        require(
            call["type"] == "function" and NAME.fullmatch(call["function"]["name"]), where, "bad type or name"
        )
        require(0 < len(call["id"]) <= 40 and call["id"] not in seen, where, "bad or repeated call id")
        seen.add(call["id"])
        try:
            arguments = json.loads(call["function"]["arguments"])
        except (TypeError, ValueError):
            arguments = None
        require(isinstance(arguments, dict), where, "arguments must be the text of a JSON object")
    return [call["id"] for call in message.get("tool_calls", ())]


def check_part(part, where):
    kind = part.get("type")
    require(kind in ("text", "image_url", "file", "input_audio"), where, f"unknown part {kind!r}")
    has_keys(part, where, ("type", kind))
    if kind == "text":
        require(isinstance(part["text"], str) and part["text"], where, "empty text")
    elif kind == "image_url":
        has_keys(part[kind], where, ("url",), ("detail",))
        require(part[kind].get("detail", "auto") in ("auto", "low", "high"), where, "unknown detail")
    else:
        has_keys(part[kind], where, ("filename", "file_data") if kind == "file" else ("data", "format"))
