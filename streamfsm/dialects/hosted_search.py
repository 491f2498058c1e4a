"""Who runs a client's search tool: the provider, the gateway, or nobody."""

from typing import NamedTuple

from msgspec.structs import replace

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json
from streamfsm.dialects import find_dialect
from streamfsm.dialects.dialect import RequestWriter
from streamfsm.request.fields import ReadContext
from streamfsm.request.model import AUTO, OwnSearch, Request, WebTool
from streamfsm.request.notes import Notes
from streamfsm.request.search import side_query

_NO_SEARCH = "This model's provider has no search tool. No search was made."


class FittedSearch(NamedTuple):
    """What a search tool has become."""

    fields: Json | None = None  # Those that make the upstream search.
    unmet: WebTool | None = None  # The tool, if the upstream cannot run it.
    answer: Json | None = None  # The client's, if no model is to be asked.


def fit_search(request: Request, writer: RequestWriter, reading: ReadContext) -> FittedSearch:
    """The provider's own search is preferred. Across dialects, it can serve only a lone question."""
    if reading.own_search:
        from streamfsm.request.own_search import restore_searches  # Only a search pays for it.

        item_types = find_dialect(reading.dialect).search_forms().item_types
        restore_searches(request, reading.own_search, reading, item_types)
    if reading.search:
        request.search = reading.search
        request.hosted_tools = len(reading.lost_tools) + sum(tool.hosted for tool in request.tools)
    tool, own, profile, notes = request.search, reading.own_search, reading.profile, reading.notes
    if tool is None:
        return FittedSearch()
    if tool.fetches or request.continues_state:
        own = None
    said = side_query(request)
    if not (own and (own.said or own.answer)) and (request.same_dialect or said is not None):
        if request.same_dialect and _keeps_tool(tool, writer, reading, has_choice=own is not None):
            return FittedSearch()
        can_write = profile.web_search is not False and not request.same_dialect
        if can_write and writer.write_search and (fields := writer.write_search(tool, profile, notes)):
            _take_tool(request, tool, notes)
            if tool.allowed_domains or tool.blocked_domains:  # A writer takes those that it can say.
                notes.add(tool.path, "dropped", "The upstream's search can't be held to these domains.")
            return FittedSearch(fields)
    tool.is_needed = request.choice.mode != "none" and all(other.hosted for other in request.tools)
    if said is None and own is None:
        return FittedSearch(unmet=tool)
    return _without_provider(request, tool, said, writer, reading, own)


def _keeps_tool(tool: WebTool, writer: RequestWriter, reading: ReadContext, has_choice: bool) -> bool:
    """Within one dialect. If it is unknown whether the upstream can search, the gateway's search is surer."""
    profile = reading.profile
    if profile.web_search is False or not has_choice:
        return profile.web_search is not False
    return bool(writer.write_search and writer.write_search(replace(tool), profile, Notes()))


def _without_provider(
    request: Request,
    tool: WebTool,
    said: str | None,
    writer: RequestWriter,
    reading: ReadContext,
    own: OwnSearch | None,
) -> FittedSearch:
    from streamfsm.request.own_search import Found, offer_function  # Only a search pays for these.

    forms, notes = find_dialect(reading.dialect).search_forms(), reading.notes
    query = None if said is None else forms.side_query(said, own.user_agent if own else "")
    if own and query is not None:
        _take_tool(request, tool, notes)
        tool.query = None if own.answer else query
        return FittedSearch(None, tool, own.answer)
    if own and (writer.rewrites_tools or not request.same_dialect):
        offer_function(request, tool, own, notes)
        return FittedSearch(unmet=tool)
    if said is None or forms.answer is None:
        return FittedSearch(unmet=tool)
    if tool.fetches:  # On an error, Gemini CLI fetches the page itself.
        raise ApiError(tool.path, "The upstream has no tool that fetches web pages.")
    _take_tool(request, tool, notes)
    notes.add(tool.path, "search_unavailable", "The upstream has no search tool; the client is told so.")
    return FittedSearch(None, tool, forms.answer(Found(query or said, error=_NO_SEARCH)))


def _take_tool(request: Request, tool: WebTool, notes: Notes) -> None:
    """The reader has taken the tool for lost, and a choice may force it."""
    request.choice = AUTO
    notes.items[:] = [note for note in notes.items if note.path != tool.path]
