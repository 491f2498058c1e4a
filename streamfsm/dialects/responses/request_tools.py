"""Reading Responses tools: functions, namespaces, custom tools and the client's tool search."""

from collections.abc import Iterator

from streamfsm.core.context import ToolRef
from streamfsm.request.fields import Fields
from streamfsm.request.forms import custom_tool
from streamfsm.request.model import Tool
from streamfsm.request.report import Refusal, quoted

SEARCH_TOOL = ToolRef("tool_search", kind="search")
_LONGEST_NAMESPACE = 1024  # it is repeated for each of its tools
_BOOKKEEPING = ("defer_loading", "execution")  # a deferred tool is simply offered from the start


def read_tools(holder: Fields, namespace: str | None = None) -> Iterator[Tool]:
    for fields in holder.each("tools"):
        sent = fields.snapshot()
        kind = fields.need("type", str)
        if kind == "namespace" and namespace is None:
            yield from _read_namespace(fields)
            continue
        if kind == "function":
            tool = _read_function(ToolRef(fields.need("name", str), namespace), fields)
        elif kind == "custom":
            tool = custom_tool(
                ToolRef(fields.need("name", str), namespace, "custom"),
                fields,
                fields.child("format"),
                sent is not None,
            )
        elif kind == "tool_search" and fields.data.get("execution") == "client":
            tool = _read_function(SEARCH_TOOL, fields)
        elif sent is not None:
            tool = Tool(ToolRef(kind), "", None, fields.path, hosted=True)
        else:
            fields.lose("hosted_tool", f"The upstream has no {quoted(kind)} tool.")
            continue
        tool.cache = fields.cache_mark()
        fields.rest(_BOOKKEEPING)
        tool.extra = sent
        yield tool


def _read_function(ref: ToolRef, fields: Fields) -> Tool:
    description = fields.get("description", str) or ""
    return Tool(ref, description, fields.schema("parameters"), fields.path, fields.get("strict", bool))


def _read_namespace(group: Fields) -> Iterator[Tool]:
    description = group.get("description", str)
    name = group.need("name", str)
    if len(name) > _LONGEST_NAMESPACE:
        raise Refusal(group.at("name"), f"A namespace's name is at most {_LONGEST_NAMESPACE} characters.")
    for tool in read_tools(group, name):
        if description:  # said once, on the first tool, since it can be long
            tool.description = (
                f"{tool.description}\n\nAbout the {tool.ref.namespace} tools: {description}".lstrip()
            )
            description = None
        yield tool
    group.rest(_BOOKKEEPING)
