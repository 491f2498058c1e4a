"""Small request bodies, and the captured ones."""

import json

import pytest

from tests.support.streams import CORPUS

DIALECTS = ("chat", "responses", "anthropic", "gemini")
PNG = "iVBORw0KGgo+/w=="
PNG_URL = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"x": {"type": "string"}}}
CLIENTS = {"codex": "responses", "claude": "anthropic", "gemini": "gemini"}

needs_corpus = pytest.mark.corpus


def captured(name):
    """A captured body and its dialect."""
    client = next(dialect for prefix, dialect in CLIENTS.items() if name.startswith(prefix))
    return json.loads((CORPUS / "requests" / f"{name}.json").read_bytes()), client


def captured_names():
    return sorted(path.stem for path in CORPUS.glob("requests/*.json"))


def say(role, text):
    return {"role": role, "content": text}


def call(call_id, name="f", arguments="{}", **more):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments, **more}


def output(call_id, result="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": result}


def function(name, **more):
    return {"type": "function", "name": name, "parameters": SCHEMA, "strict": False, **more}


def responses(*items, **fields):
    return {"model": "m", "input": list(items) or [say("user", "hi")], **fields}


def minimal(dialect, tools=(), **fields):
    """The least body of a dialect, or of "legacy" Chat, with the named tools."""
    said = {"model": "m", "messages": [say("user", "hi")]}
    functions = [{"name": name, "parameters": SCHEMA} for name in tools]
    body, key, declared = {
        "chat": (said, "tools", [{"type": "function", "function": f} for f in functions]),
        "legacy": (said, "functions", functions),
        "responses": (responses(), "tools", [function(name) for name in tools]),
        "anthropic": (
            said | {"max_tokens": 4096},
            "tools",
            [{"name": n, "input_schema": SCHEMA} for n in tools],
        ),
        "gemini": (
            {"model": "m", "contents": [{"role": "user", "parts": [{"text": "hi"}]}]},
            "tools",
            [{"functionDeclarations": functions}],
        ),
    }[dialect]
    return body | ({key: declared} if tools else {}) | fields


def codes(result):
    return [note.code for note in result.notes]


def noted(result):
    return [(note.path, note.code) for note in result.notes]


def nodes(value, path=""):
    """Every value in a body, with its path as notes spell it."""
    yield path, value
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from nodes(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from nodes(inner, f"{path}[{index}]")


def strings(value):
    return "\n".join(node for _, node in nodes(value) if isinstance(node, str))
