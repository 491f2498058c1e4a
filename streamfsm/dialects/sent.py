"""What an upstream's body says when it is finally sent, after a profile or an operator has changed it."""

from typing import Any

from streamfsm.core.jsontext import Json
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.request.names import compiled


def token_cap(body: Json, writer: RequestWriter) -> int:
    """The cap on output tokens, or 0 if it has none."""
    for path in writer.cap_paths:
        cap = value_at(body, path) if "." in path else body.get(path)
        if type(cap) is int:
            return max(cap, 0)
    return 0


def has_effects(body: Json, writer: RequestWriter) -> bool:
    """Whether the provider may do more than answer, so that sending the request twice would do it twice."""
    for name in writer.effect_fields:
        if body.get(name):
            return True
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        kind = tool.get("type") if isinstance(tool, dict) else None
        if kind != "function" and not compiled(writer.harmless_tools).fullmatch(writer.tool_kind(tool)):
            return True
    return False


def value_at(body: Json, path: str) -> Any:
    """The value at a path of one or two keys, with a dot between them, or None."""
    outer, _, key = path.rpartition(".")
    holder = body.get(outer) if outer else body
    return holder.get(key) if isinstance(holder, dict) else None
