"""Anthropic's built-in tools that the client runs. Claude knows their schemas, and other models are told."""

from msgspec.json import decode, encode

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import Json
from streamfsm.request.model import Tool


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_BASH = {
    "command": _text("The command to run."),
    "restart": {"type": "boolean", "description": "Restart the shell, in place of a command."},
}
_EDITS = ["view", "create", "str_replace", "insert"]
_FILES = {
    "path": _text("The file or directory."),
    "view_range": {
        "type": "array",
        "items": {"type": "integer"},
        "description": "For view: the first and the last line, counted from 1.",
    },
    "file_text": _text("For create: the whole content."),
    "old_str": _text("For str_replace: the exact text to replace, which must occur once."),
    "new_str": _text("For str_replace: what takes its place."),
    "insert_line": {"type": "integer", "description": "For insert: the line to insert after, or 0."},
    "insert_text": _text("For insert: the text."),
}
_RENAMING = {
    "old_path": _text("For rename: the present path."),
    "new_path": _text("For rename: the new path."),
}

# By type, less its date: the description, the properties, and those that are required.
_TOOLS: dict[str, tuple[str, Json, list[str]]] = {
    "bash": ("Run a command in a bash shell that keeps its state between calls.", _BASH, []),
    "text_editor": (
        "View, create and edit text files.",
        {"command": {"type": "string", "enum": _EDITS}, **_FILES},
        ["command", "path"],
    ),
    "memory": (
        "Keep notes across conversations, as files under /memories. View that directory before a task.",
        {"command": {"type": "string", "enum": [*_EDITS, "delete", "rename"]}, **_FILES, **_RENAMING},
        ["command"],
    ),
}


def as_function(kind: str, name: str, path: str) -> Tool | None:
    known = _TOOLS.get(kind.rpartition("_")[0])
    if known is None:
        return None
    description, properties, required = known
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(ToolRef(name), description, decode(encode(schema)), path)  # The caller may change its copy.
