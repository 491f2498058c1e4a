"""The steps from a request that has been read to the upstream's body, the same for every pair of dialects."""

from collections.abc import Iterable, Set

from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.dialects.dialect import RequestSide
from streamfsm.request.choice import fit, guard_loop, resolve
from streamfsm.request.content import merge
from streamfsm.request.continuing import Continuation, continue_from
from streamfsm.request.model import AUTO, Json, Request
from streamfsm.request.names import ToolNames
from streamfsm.request.profile import Profile
from streamfsm.request.repair import drop_stale_thinking, end_with_the_user, repair
from streamfsm.request.report import Refusal, Report
from streamfsm.request.schemas import adapt_schemas
from streamfsm.request.search import side_query
from streamfsm.request.settings import EFFORT, clamp, fit_to_model, note_unwritten
from streamfsm.request.size import estimate_prompt, room_to_answer


class Outbound(Struct):
    """The upstream's request, and what the translation of its answer must know."""

    refs: dict[str, ToolRef]
    used_call_ids: Set[str] = frozenset()
    body: Json = {}
    path: str = ""
    schemas: dict[str, Json] = {}
    prompt_tokens: int = 0  # estimated only where something uses it
    cap: int | None = None
    continuation: Continuation = ""
    answer: Json | None = None  # in the client's dialect, if the upstream is not to be asked


def convert(
    request: Request,
    reader: RequestSide,
    writer: RequestSide,
    profile: Profile,
    report: Report,
    reset_choice: bool,
    continuing: str,
) -> Outbound:
    spelling = writer.spelling(profile)
    names = ToolNames(None if request.native and spelling.keeps_own_tools else spelling.tool_name, report)
    written = Outbound(names.refs)
    search = _settle_search(request, reader, writer, profile, report, written) if request.search else None
    if profile.binds_thinking and not request.native:
        drop_stale_thinking(request, report)
    if request.tools:
        request.tools = names.declare(request.tools)
    written.used_call_ids = repair(request, names, spelling.call_id, report)
    if not request.turns:
        raise Refusal(reader.history, "The request has no message that says anything.")
    if not (request.native or reader.prefills):
        end_with_the_user(request.turns, report)
    choice = None if request.choice is AUTO else settle_choice(request, writer, profile, reset_choice, report)
    if continuing:
        prefills = writer.continues is not None and writer.continues(profile)
        written.continuation = continue_from(continuing, request, profile, prefills, report)
    if writer.schemas and (request.tools or request.output):
        adapt_schemas(request, writer.schemas, profile, report)
    for tool in request.tools if request.choice.mode != "none" else ():
        if not tool.hosted:
            written.schemas[tool.name] = tool.parameters or {}
    has_cap = "max_tokens" in request.settings
    if has_cap or reader.counts_prompt or profile.context_window:
        written.prompt_tokens = estimate_prompt(request, continuing)
    if has_cap or profile.max_output_tokens or profile.context_window:
        written.cap = _settle_cap(request, written.prompt_tokens, profile, report)

    body = written.body = _write(request, writer, profile, report)
    written.cap = written.cap or body.get("max_tokens")  # a writer may have had to add one
    for fields in (choice, search, profile.body):
        if fields:
            merge(body, fields)
    for key in profile.omit:
        if body.pop(key, None) is not None:
            report.note(key, "dropped", f"The profile {profile.name!r} omits this field.")
    written.path = writer.path(request)
    return written


def settle_choice(
    request: Request, writer: RequestSide, profile: Profile, reset: bool, report: Report
) -> Json:
    choice = guard_loop(resolve(request.choice, request.tools, report), request.history, reset, report)
    request.choice, request.tools = fit(choice, request.tools, writer.choice_forms(profile), report)
    return request.choice.native or writer.write_choice(request.choice, request.tools, profile)


def _settle_search(
    request: Request,
    reader: RequestSide,
    writer: RequestSide,
    profile: Profile,
    report: Report,
    written: Outbound,
) -> Json | None:
    """For a side request, the fields that make the upstream search; failing that, the client's answer."""
    search, query = request.search, side_query(request)
    if search is None or query is None or (request.native and profile.web_search is not False):
        return None
    request.choice = AUTO
    report.notes[:] = [note for note in report.notes if note.path != search.path]
    can_write = profile.web_search is not False and not request.native
    if can_write and writer.write_search and (fields := writer.write_search(search, profile, report)):
        if search.allowed_domains or search.blocked_domains:  # a writer takes those that it can say
            report.note(search.path, "dropped", "The upstream's search can't be held to these domains.")
        return fields
    if search.fetches or reader.no_search is None:  # on an error, Gemini CLI fetches the page itself
        raise Refusal(search.path, "The upstream has no tool that fetches web pages.")
    report.note(search.path, "hosted_tool", "The upstream has no search tool; the client is told so.")
    written.answer = reader.no_search(query)
    return None


def _settle_cap(request: Request, prompt_tokens: int, profile: Profile, report: Report) -> int | None:
    most = profile.max_output_tokens
    if window := profile.context_window:
        room = room_to_answer(window, prompt_tokens)
        most = min(most or room, room)
    if most:
        request.most_tokens = most
        clamp(request, "max_tokens", 0, most, report)
    cap = request.settings.get("max_tokens")
    return cap.value if cap else None


def _write(request: Request, writer: RequestSide, profile: Profile, report: Report) -> Json:
    stale = fit_to_model(request, profile, report) if request.settings else []
    body = writer.write_conversation(request, profile, report)
    if request.native:
        body = _with_own_options(request, body, stale, writer, profile, report)
    else:
        if "effort" in request.settings and writer.write_effort:
            body |= writer.write_effort(request, body, profile, report)
        if options := writer.write_options(request, body, profile, report):
            merge(body, options)
        if request.settings:
            note_unwritten(request, report)
    writer.finish(request, body, profile, report)
    return body


def _with_own_options(
    request: Request, body: Json, stale: list[str], writer: RequestSide, profile: Profile, report: Report
) -> Json:
    """The client's options are already in the upstream's words, and only what had to change is written."""
    body = request.extra | body
    if cap := request.settings.get("max_tokens"):
        *outer, key = cap.path.split(".")
        merge(body, {outer[0]: {key: cap.value}} if outer else {key: cap.value})
    effort = request.settings.get("effort")
    if effort and EFFORT not in stale and writer.refuses_effort and writer.refuses_effort(body, profile):
        report.note(effort.path, "changed", "Thinking is asked for in the form that this model knows.")
        stale.append(EFFORT)
    _remove(body, stale)
    if request.prefill:
        _remove(body, writer.format_paths)
    if EFFORT in stale:
        _remove(body, writer.effort_paths)
        if effort and writer.write_effort:
            merge(body, writer.write_effort(request, body, profile, report))
    return body


def _remove(body: Json, paths: Iterable[str]) -> None:
    for path in paths:
        outer, _, key = path.rpartition(".")
        holder = body.get(outer) if outer else body
        if isinstance(holder, dict) and holder.pop(key, None) is not None and outer and not holder:
            del body[outer]
