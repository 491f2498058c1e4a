"""Fitting a tool choice to the tools that are left and to the forms that the upstream has."""

from collections.abc import Set

from msgspec.structs import replace

from streamfsm.core.failure import ApiError
from streamfsm.core.text import quoted
from streamfsm.profiles import Form
from streamfsm.request.fields import Fields
from streamfsm.request.model import (
    CachedTurns,
    Entry,
    HistoryCall,
    Message,
    NeedsWholeHistory,
    Result,
    Text,
    Tool,
    ToolChoice,
)
from streamfsm.request.notes import Notes

ALL_FORMS: frozenset[Form] = frozenset(("none", "required", "named", "subset", "serial"))


def hosted_choice(body: Fields, key: str, kind: str) -> ToolChoice:
    """A force of a tool that the provider runs, which only the same dialect can honour."""
    if not body.context.same_dialect:
        raise ApiError(key, f"The upstream has no {quoted(kind)} tool to force.")
    return ToolChoice("required", path=key, passthrough={key: body.data.pop(key)})


def resolve(choice: ToolChoice, tools: list[Tool], notes: Notes) -> ToolChoice:
    """The choice with the upstream's tool names in place of the client's."""
    if choice.names is None or choice.mode == "none":
        return replace(choice, names=None)
    # A choice has no field for a namespace, so a bare name reaches into one, after the top level.
    known = {tool.ref.name: tool.name for tool in reversed(tools)}
    known |= {f"{tool.ref.namespace}.{tool.ref.name}": tool.name for tool in tools if tool.ref.namespace}
    known |= {tool.ref.name: tool.name for tool in tools if not tool.ref.namespace}
    names = tuple(dict.fromkeys(known[name] for name in choice.names if name in known))
    missing = [name for name in choice.names if name not in known]
    if not names and choice.mode == "required":
        which = (
            f"The forced tool {quoted(missing[0])} is" if missing else "A call is required, but its tool is"
        )
        raise ApiError(choice.path, f"{which} not among the tools that the upstream can be given.")
    for name in missing:
        notes.add(choice.path, "dropped", f"The allowed tool {quoted(name)} is not among the tools.")
    return replace(choice, names=names) if names else replace(choice, mode="none", names=None)


def guard_loop(choice: ToolChoice, history: list[Entry], reset: bool, notes: Notes) -> ToolChoice:
    """A loop that reuses its body forces the same call after every result, and so never ends."""
    answered = {call.name for call in _just_answered(history)} if choice.mode == "required" else set()
    if not answered or (choice.names is not None and answered.isdisjoint(choice.names)):
        return choice
    outcome = "the choice was reset to auto" if reset else "the model can only call again"
    notes.add(choice.path, "repeated_force", f"The last turn already answered this force; {outcome}.")
    if not reset:
        return choice
    is_subset = choice.names is not None and len(choice.names) > 1  # which still limits what may be called
    return replace(choice, mode="auto", names=choice.names if is_subset else None, passthrough=None)


def _just_answered(history: list[Entry]) -> list[HistoryCall]:
    """The last turn's calls, if results follow them and the user has said nothing since."""
    calls: list[HistoryCall] = []
    answered = False
    for item in reversed(history):
        if isinstance(item, Result):
            if calls:
                break
            answered = True
        elif isinstance(item, HistoryCall):
            calls.append(item)
        elif isinstance(item, CachedTurns):
            if calls:  # Each of their calls has a result after it, which ends this turn.
                break
            raise NeedsWholeHistory
        elif isinstance(item, Message) and item.role != "system":
            speaks = any(isinstance(part, Text) for part in item.parts)
            if (speaks and not answered) or (calls and item.role == "user"):
                break
    return calls if answered else []


def ruled_out(choice: ToolChoice, tools: list[Tool]) -> frozenset[str]:
    """The declared tools that a resolved choice does not allow."""
    if choice.passthrough or (choice.names is None and choice.mode != "none"):
        return frozenset()
    return frozenset(tool.name for tool in tools if not tool.hosted).difference(choice.names or ())


def call_request(tools: list[Tool]) -> str:
    """The words that stand in for a force that the upstream cannot be given."""
    which = f"the tool {quoted(tools[0].name)}" if len(tools) == 1 else "one of your tools"
    return f"Answer this turn by calling {which}, and not with text alone."


def fit(
    choice: ToolChoice, tools: list[Tool], forms: Set[Form], notes: Notes
) -> tuple[ToolChoice, list[Tool]]:
    """The nearest choice that the upstream can be told, and the tools to send with it."""
    if choice.passthrough:
        return choice, tools
    if not tools:
        if choice.mode == "required":
            notes.add(choice.path, "force_relaxed", "A call is required, but no tool is left to call.")
        return ToolChoice(), tools
    if choice.mode == "none":
        if "none" in forms:
            return ToolChoice("none"), tools
        notes.add(choice.path, "narrowed_tools", "The upstream has no 'none', so it is sent no tools.")
        return ToolChoice(), []
    if not choice.allow_parallel and "serial" not in forms:
        notes.add(choice.parallel_path, "dropped", "The upstream can't be told to make one call at a time.")
        choice = replace(choice, allow_parallel=True)

    forced = choice.mode == "required"
    if choice.names is not None:
        if "subset" in forms or (forced and len(choice.names) == 1 and "named" in forms):
            return choice, tools
        allowed = set(choice.names)
        narrowed = [tool for tool in tools if tool.name in allowed]
        if len(narrowed) < len(tools):
            notes.add(
                choice.path, "narrowed_tools", "The upstream is sent only the tools that may be called."
            )
        choice, tools = replace(choice, names=None), narrowed
    if forced and "required" not in forms:
        if len(tools) == 1 and "named" in forms:
            return replace(choice, names=(tools[0].name,)), tools
        notes.add(
            choice.path,
            "force_relaxed",
            "The upstream can't be made to call a tool, so it can only be asked.",
        )
        choice = replace(choice, mode="auto")
    return choice, tools
