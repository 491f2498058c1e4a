"""OpenAI's built-in tools that the client runs. Its models know their forms, and other models are told."""

from msgspec.json import decode, encode

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import Json
from streamfsm.request.model import Tool

_DIFF = (
    "For create_file, every line of the new file with a + before it. For update_file, hunks that each begin "
    "with a line @@, and then have lines that begin with a space (context), - (remove) or + (add)."
)
# The description, the properties, and those that are required.
_FORMS: dict[str, tuple[str, Json, list[str]]] = {
    "apply_patch": (
        "Create, update or delete one file.",
        {
            "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
            "path": {"type": "string"},
            "diff": {"type": "string", "description": _DIFF},
        },
        ["type", "path"],
    ),
    "shell": (
        "Run shell commands, one after another.",
        {
            "commands": {"type": "array", "items": {"type": "string"}},
            "timeout_ms": {"type": ["integer", "null"]},
            "max_output_length": {"type": ["integer", "null"]},
        },
        ["commands"],
    ),
}


def action_tool(kind: str, path: str) -> Tool:
    description, properties, required = _FORMS[kind]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(ToolRef(kind, kind="action"), description, decode(encode(schema)), path)  # It is a copy.
