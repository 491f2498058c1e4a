"""Every tool choice in every spelling, written out from the APIs' references and not from the converter."""

import json

from streamfsm import convert_tool_choice
from tests.request.support import minimal

SPELLINGS = ("chat", "legacy", "responses", "anthropic", "gemini")
TOOLS = ("a", "b", "c")


def nested(name):
    return {"type": "function", "function": {"name": name}}


def flat(name):
    return {"type": "function", "name": name}


def gemini(mode, *names):
    config = {"mode": mode} | ({"allowedFunctionNames": list(names)} if names else {})
    return {"toolConfig": {"functionCallingConfig": config}}


def subset(mode, gemini_mode):
    allowed = {"mode": mode, "tools": [nested("a"), nested("b")]}
    return {
        "chat": {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}},
        "responses": {
            "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": [flat("a"), flat("b")]}
        },
        "gemini": gemini(gemini_mode, "a", "b"),
    }


def serial(forms):
    off = {"parallel_tool_calls": False}
    inside = forms["anthropic"].get("tool_choice", {"type": "auto"}) | {"disable_parallel_tool_use": True}
    return {
        "chat": forms["chat"] | off,
        "responses": forms["responses"] | off,
        "anthropic": {"tool_choice": inside},
    }


# A spelling that is missing from a mode has no form for it.
MODES = {
    "auto": {spelling: {} for spelling in SPELLINGS},
    "none": {
        "chat": {"tool_choice": "none"},
        "legacy": {"function_call": "none"},
        "responses": {"tool_choice": "none"},
        "anthropic": {"tool_choice": {"type": "none"}},
        "gemini": gemini("NONE"),
    },
    "required": {
        "chat": {"tool_choice": "required"},
        "responses": {"tool_choice": "required"},
        "anthropic": {"tool_choice": {"type": "any"}},
        "gemini": gemini("ANY"),
    },
    "one tool": {
        "chat": {"tool_choice": nested("a")},
        "legacy": {"function_call": {"name": "a"}},
        "responses": {"tool_choice": flat("a")},
        "anthropic": {"tool_choice": {"type": "tool", "name": "a"}},
        "gemini": gemini("ANY", "a"),
    },
    "auto, subset": subset("auto", "VALIDATED"),
    "required, subset": subset("required", "ANY"),
}
MODES |= {f"{mode}, serial": serial(MODES[mode]) for mode in ("auto", "required", "one tool")}


def dialect(spelling):
    return "chat" if spelling == "legacy" else spelling


def profile(spelling):
    return {"legacy": "legacy-functions", "chat": "openai"}.get(spelling, "default")


def convert(fields, source, target):
    return convert_tool_choice(
        minimal(source, TOOLS, **fields), dialect(source), dialect(target), profile(target)
    )


def markdown():
    """Every form of tool choice, from what the converter does. `python -m tests.request.choice_table`"""
    rows = [["Choice", "Chat", "Legacy", "Responses", "Anthropic", "Gemini"], ["---"] * 6]
    for mode, forms in MODES.items():
        rows.append([mode])
        for target in SPELLINGS:
            choice = convert(forms["responses"], "responses", target)
            fields = choice.fields.get("toolConfig", {}).get("functionCallingConfig", choice.fields)
            cell = [f"`{key}: {json.dumps(value)}`".replace('"', "") for key, value in fields.items()]
            rows[-1].append("<br>".join(cell + [f"*{note.code}*" for note in choice.notes]) or "nothing")
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    print(markdown(), end="")
