"""The order that Responses, Anthropic and Gemini demand of a history. Their other fields are not checked."""

import re

from streamfsm.testing.strict.shapes import Json, objects, require, text

_ANTHROPIC_ID = re.compile(r"[\w-]+", re.ASCII)
_LONGEST_RESPONSES_ID = 64
_RESPONSES_CALLS = ("function_call", "custom_tool_call")


def _choice_needs_tools(body: Json, key: str) -> None:
    require(body.get("tools") or key not in body, key, "only allowed with tools")


def check_anthropic(body: Json) -> None:
    text(body, "model", "body")
    require(type(body.get("max_tokens")) is int and body["max_tokens"] > 0, "max_tokens", "expected a count")
    _choice_needs_tools(body, "tool_choice")
    waiting: list[str] = []
    seen: set[str] = set()
    for index, (where, message) in enumerate(objects(body.get("messages"), "messages")):
        role, content = ("user", "assistant")[index % 2], message.get("content")
        require(message.get("role") == role, where, f"roles must alternate, so this must be {role!r}")
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        blocks = objects(content, f"{where}.content")
        results = [
            text(block, "tool_use_id", at) for at, block in blocks if block.get("type") == "tool_result"
        ]
        require(sorted(results) == sorted(waiting), where, f"has results for {results}, not for {waiting}")
        leading = [block.get("type") for _, block in blocks[: len(results)]]
        require(leading == ["tool_result"] * len(results), where, "results must come first")
        waiting = []
        for at, block in blocks:
            if block.get("type") == "text":
                text(block, "text", at)
            elif block.get("type") == "thinking":
                text(block, "signature", at)
            elif block.get("type") == "tool_use":
                call_id = text(block, "id", at)
                require(
                    _ANTHROPIC_ID.fullmatch(call_id) and call_id not in seen, at, "bad or repeated call id"
                )
                require(isinstance(block.get("input"), dict), at, "input must be an object")
                seen.add(call_id)
                waiting.append(call_id)
    require(not waiting, "messages", f"no results for {waiting}")


def check_responses(body: Json) -> None:
    text(body, "model", "body")
    _choice_needs_tools(body, "tool_choice")
    if isinstance(body.get("input"), str):
        return
    continues = body.get("previous_response_id") or body.get("conversation")  # its calls are not in sight
    waiting: list[str] = []
    seen: set[str] = set()
    for where, item in objects(body.get("input"), "input"):
        kind = str(item.get("type"))
        if kind in _RESPONSES_CALLS:
            call_id = text(item, "call_id", where)
            is_new = len(call_id) <= _LONGEST_RESPONSES_ID and call_id not in seen
            require(is_new, where, "bad or repeated call id")
            seen.add(call_id)
            waiting.append(call_id)
        elif kind.removesuffix("_output") in _RESPONSES_CALLS:
            call_id = text(item, "call_id", where)
            require(call_id in waiting or continues, where, "answers no call before it")
            waiting = [each for each in waiting if each != call_id]
    require(not waiting, "input", f"no results for {waiting}")


def check_gemini(body: Json) -> None:
    _choice_needs_tools(body, "toolConfig")
    waiting: list[str] = []
    roles: tuple[str, ...] = ("user",)
    for where, content in objects(body.get("contents"), "contents"):
        role = content.get("role", "user")
        require(role in roles, where, f"roles must alternate, so this must be {roles[0]!r}")
        parts = objects(content.get("parts"), f"{where}.parts")
        results = [text(part[key], "name", at) for at, part in parts if (key := "functionResponse") in part]
        require(results == waiting, where, f"has results for {results}, not for {waiting}")
        ends_well = not results or "functionResponse" in parts[-1][1]
        require(ends_well, where, "what follows a function's response must be a turn of its own")
        roles = ("user",) if role == "model" else ("model", "user") if results else ("model",)
        calls = [(at, part) for at, part in parts if "functionCall" in part]
        for at, part in calls[:1]:
            text(part, "thoughtSignature", at)
        waiting = [text(part["functionCall"], "name", at) for at, part in calls]
    require(not waiting, "contents", f"no results for {waiting}")
