"""Reading Responses tools: functions, namespaces, custom tools and the client's tool search."""

from itertools import chain
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert

from streamfsm.core.context import ToolRef
from streamfsm.core.failure import ApiError
from streamfsm.dialects.responses.events import in_container
from streamfsm.dialects.responses.names import ACTIONS
from streamfsm.request.fields import Fields
from streamfsm.request.model import Request, Tool, WebTool
from streamfsm.request.openai_common import custom_tool
from streamfsm.request.updates import add_tools, offer

SEARCH_TOOL = ToolRef("tool_search", kind="search")
_LONGEST_NAMESPACE = 1024  # it is repeated for each of its tools
_BOOKKEEPING = ("defer_loading", "execution")  # a deferred tool is simply offered from the start


class _SentFunction(Struct, forbid_unknown_fields=True, gc=False):
    """A plain function tool, as a client declares it."""

    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict | None = None  # type: ignore[type-arg]
    strict: bool | None = None
    defer_loading: Any = None


def read_tools(holder: Fields, namespace: str | None = None) -> list[Tool]:
    """The depth of `tools` must have been checked."""
    tools: list[Tool] = []
    context, where = holder.context, holder.at("tools")
    declared = holder.get("tools", list) or ()
    for index, value in enumerate(declared):
        path = f"{where}[{index}]"
        if not context.same_dialect and (tool := _plain_function(value, namespace, path)) is not None:
            tools.append(tool)
        else:
            tools += read_tool(
                Fields(dict(value) if type(value) is dict else value, path, context), namespace
            )
    if "tool_search" in context.lost_tools and namespace is None:
        # OpenAI calls a function that its own search has loaded in a namespace of the function's name.
        deferred = {str(value.get("name")) for value in declared if value.get("defer_loading")}
        for tool in tools:
            if tool.ref == ToolRef(tool.ref.name) and tool.ref.name in deferred:
                tool.ref = ToolRef(tool.ref.name, tool.ref.name)
    return tools


def read_tool_changes(changes: Fields, request: Request) -> None:
    """The `tools` of a `configuration_update`."""
    if not changes.data:
        return
    named: dict[tuple[str | None, str | None], list[ToolRef]] = {}  # By namespace and name, or namespace.
    for ref in (tool.ref for tool in request.tools):
        for key in ((ref.namespace, ref.name), (ref.namespace, None), (None, ref.name))[
            : 3 if ref.namespace == ref.name else 2
        ]:
            named.setdefault(key, []).append(ref)

    def referred(reference: Fields) -> list[ToolRef]:
        kind, name = reference.need("type", str), reference.get("name", str)
        if kind == "namespace":
            return named.get((name or "", None), [])
        return named.get((reference.get("namespace", str), name or kind), [])

    if changes.holds("replace", list):
        offer([tool.ref for tool in request.tools], False, request)
    for reference in changes.each("remove"):
        offer(referred(reference), False, request)
    for entry in chain(changes.each("replace"), changes.each("add")):
        if "reference" in entry.data:
            offer(referred(entry.child("reference")), True, request)
        else:
            add_tools(read_tool(entry.child("definition") if "definition" in entry.data else entry), request)
    changes.rest()


def kind_of(tool: Any) -> str:
    """A tool's type. A shell that runs in the provider's container is not the one that a client runs."""
    if not isinstance(tool, dict):
        return ""
    return "container" if in_container(tool) else str(tool.get("type"))


def _plain_function(value: Any, namespace: str | None, path: str) -> Tool | None:
    """Agents send dozens of these with every request."""
    try:
        sent = convert(value, _SentFunction)
    except ValidationError:
        return None
    return Tool(ToolRef(sent.name, namespace), sent.description or "", sent.parameters, path, sent.strict)


def read_tool(fields: Fields, namespace: str | None = None) -> list[Tool]:
    sent = fields.snapshot()
    kind, keeps_forms = fields.need("type", str), fields.context.keeps_forms
    if kind == "namespace" and namespace is None:
        return _read_namespace(fields)
    if kind.startswith("web_search"):
        filters = fields.child("filters")
        domains = filters.strings("allowed_domains"), filters.strings("blocked_domains")
        fields.context.search = WebTool(fields.path, False, *domains)
    if kind == "function":
        tool = _read_function(ToolRef(fields.need("name", str), namespace), fields)
    elif kind == "custom":
        ref = ToolRef(fields.need("name", str), namespace, "custom")
        tool = custom_tool(ref, fields, fields.child("format"), keeps_forms)
    elif kind == "tool_search" and fields.data.get("execution") == "client":
        tool = _read_function(SEARCH_TOOL, fields)
    elif kind in ACTIONS and not (keeps_forms or in_container(fields.data)):
        from streamfsm.dialects.responses.client_tools import action_tool

        tool = action_tool(kind, fields.path)
        fields.data.pop("environment", None)
    elif sent is not None:
        tool = Tool(ToolRef(kind), "", None, fields.path, hosted=True)
    else:
        fields.lose_tool(kind)
        return []
    tool.cache = fields.cache_mark()
    fields.rest(_BOOKKEEPING)
    if keeps_forms or tool.hosted:
        tool.extra = sent
    elif sent and kind == "function":
        tool.extra = {key: value for key, value in sent.items() if key not in (*_BOOKKEEPING, "description")}
    return [tool]


def _read_function(ref: ToolRef, fields: Fields) -> Tool:
    description = fields.get("description", str) or ""
    return Tool(ref, description, fields.get("parameters", dict), fields.path, fields.get("strict", bool))


def _read_namespace(group: Fields) -> list[Tool]:
    description = group.get("description", str)
    name = group.need("name", str)
    if len(name) > _LONGEST_NAMESPACE:
        raise ApiError(group.at("name"), f"A namespace's name is at most {_LONGEST_NAMESPACE} characters.")
    tools = read_tools(group, name)
    if tools and description:  # said once, on the first tool, since it can be long
        tools[0].description = f"{tools[0].description}\n\nAbout the {name} tools: {description}".lstrip()
    group.rest(_BOOKKEEPING)
    return tools
