"""What a history changes as it goes: the tools, the settings, and how much of itself is sent."""

from collections.abc import Iterable

from streamfsm.core.context import ToolRef
from streamfsm.request.fields import Fields
from streamfsm.request.model import Entry, HistoryCall, Message, Request, Result, Setting, Thought, Tool
from streamfsm.request.notes import Notes
from streamfsm.request.settings import read_settings
from streamfsm.request.size import estimate_entry, estimate_prompt


def update_setting(request: Request, name: str, setting: Setting) -> None:
    request.updates = (request.updates or {}) | {name: setting}


def read_update(request: Request, fields: Fields, name: str) -> None:
    """Take a setting that beats the request's own, which clients leave alone for the cache's sake."""
    later = Request(same_dialect=request.same_dialect)
    read_settings(later, fields, {name: name})
    if name in later.settings:
        update_setting(request, name, later.settings[name])


def apply_updates(request: Request) -> None:
    for name, setting in (request.updates or {}).items():
        if name == "output":
            request.output = setting.value
        else:
            request.settings[name] = setting
        if name == "effort":
            request.settings.pop("budget", None)


def add_tools(tools: list[Tool], request: Request) -> None:
    """Tools that the history declares at the place that has been read."""
    request.tools_at += [len(request.history)] * len(tools)
    request.tools += tools
    offer((tool.ref for tool in tools), True, request)


def offer(tools: Iterable[ToolRef], is_offered: bool, request: Request) -> None:
    """Withdraw tools that have been declared, or give them back."""
    request.need_whole_history()
    if not isinstance(request.withdrawn, set):
        request.withdrawn = set()
    if is_offered:
        request.withdrawn.difference_update(tools)
    else:
        request.withdrawn.update(tools)


def truncate(request: Request, window: int, notes: Notes) -> None:
    """Leave out the oldest turns, but no system message and not the user's last words."""
    request.need_whole_history()
    size, history = estimate_prompt(request), request.history
    if size <= window:
        return
    excess = size - window * 3 // 4  # The rest is for the answer, and for the error of the estimate.
    by_user = [at for at, item in enumerate(history) if type(item) is Message and item.role == "user"]
    cut = left_out = 0
    for at, item in enumerate(history):
        if at and _begins_a_turn(history[at - 1], item):
            cut = at
            if left_out >= excess:
                break
        if not (_is_system(item) or at in by_user[-1:]):
            left_out += estimate_entry(item)
    kept = [item for at, item in enumerate(history) if at >= cut or at in by_user[-1:] or _is_system(item)]
    if len(kept) < len(history):
        request.history = kept
        message = f"The oldest {len(history) - len(kept)} items were left out, since the history is too long."
        notes.add("truncation", "truncated", message)


def _is_system(item: Entry) -> bool:
    return type(item) is Message and item.role == "system"


def _begins_a_turn(before: Entry, item: Entry) -> bool:
    """A cut here parts no call from its result."""
    if type(item) is Message and item.role == "user":
        return type(before) is not HistoryCall
    return type(before) is Result and type(item) in (Message, Thought, HistoryCall)
