"""The steps from a request that has been read to the upstream's body, the same for every pair of dialects."""

from collections.abc import Iterable, Mapping, Set

from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json, merged
from streamfsm.core.text import quoted
from streamfsm.dialects.dialect import RequestReader, RequestWriter
from streamfsm.dialects.hosted_search import fit_search
from streamfsm.profiles import Profile
from streamfsm.request.choice import call_request, fit, guard_loop, resolve, ruled_out
from streamfsm.request.content import instruct, merge
from streamfsm.request.continuing import Continuation, continue_from, say_call_was_too_long
from streamfsm.request.decoding import decode_raw
from streamfsm.request.fields import ReadContext
from streamfsm.request.model import AUTO, HistoryCall, Message, Request, Result, Text, ToolChoice, WebTool
from streamfsm.request.names import ToolNames
from streamfsm.request.notes import Notes
from streamfsm.request.repair import drop_stale_thinking, end_with_the_user, repair
from streamfsm.request.schemas import adapt_schemas
from streamfsm.request.settings import EFFORT, clamp, fit_to_model, note_unwritten
from streamfsm.request.size import estimate_prompt, room_to_answer
from streamfsm.request.updates import apply_updates, truncate

_MOST_TOOLS_NAMED = 16
_NO_SCHEMAS: Mapping[str, Json] = {}


class Outbound(Struct):
    """The upstream's request, and what the translation of its answer must know."""

    refs: dict[str, ToolRef]
    used_call_ids: Set[str] = frozenset()
    body: Json = {}
    path: str = ""
    schemas: dict[str, Json] = {}
    prompt_tokens: int = 0  # estimated only where something uses it
    ruled_out: Set[str] = frozenset()
    quoted_calls: Set[tuple[str, bytes]] = frozenset()
    wants_json: bool = False
    strict: Mapping[str, Json] = _NO_SCHEMAS
    stop_sequences: tuple[str, ...] = ()  # All that the client gave.
    continuation: Continuation = ""
    answer: Json | None = None  # in the client's dialect, if the upstream is not to be asked
    search: WebTool | None = None  # The client's search tool, if the upstream cannot run it.


class Retry(Struct, frozen=True):
    """What a further attempt's request must know of the attempts before it."""

    text: str = ""  # to go on from
    spent_tokens: int = 0  # on that text and its reasoning, if the upstream said so
    call_was_too_long: bool = False


def convert(
    request: Request,
    reader: RequestReader,
    writer: RequestWriter,
    reading: ReadContext,
    reset_choice: bool,
    retry: Retry,
) -> Outbound:
    profile, notes, lost_tools = reading.profile, reading.notes, reading.lost_tools
    naming = writer.naming(profile)
    names = ToolNames(None if request.same_dialect and naming.keeps_own_tools else naming.tool_name, notes)
    written = Outbound(names.refs)
    search = None
    if request.search or reading.search or reading.own_search:
        search, written.search, written.answer = fit_search(request, writer, reading)
    if profile.binds_thinking and not request.same_dialect:
        drop_stale_thinking(request, notes)
    if request.tools:
        request.tools = names.declare(request.tools)
    if request.withdrawn:
        written.ruled_out = {tool.name for tool in request.tools if tool.ref in request.withdrawn}
        request.tools = [tool for tool in request.tools if tool.ref not in request.withdrawn]
    if request.updates:
        apply_updates(request)
    if request.may_truncate and profile.context_window:
        truncate(request, profile.context_window, notes)
    written.used_call_ids = repair(request, names, naming.call_id, notes)
    if reading.running:
        written.used_call_ids |= reading.running
    if not (request.turns or request.continues_state):
        raise ApiError(reader.history, "The request has no message that says anything.")
    if not (request.same_dialect or reader.prefills):
        end_with_the_user(request.turns, notes)
    choice = None
    if request.choice is not AUTO:
        wanted = wanted_choice(request, reset_choice, notes)
        written.ruled_out |= ruled_out(wanted, request.tools)
        choice = fit_choice(wanted, request, writer, profile, notes)
        if wanted.mode == "required" != request.choice.mode and request.tools:
            instruct(request, call_request(request.tools))
        lost_tools = [] if wanted.mode == "none" else lost_tools
    if lost_tools and not (request.tools or search):
        instruct(request, _without_tools(lost_tools))
    written.wants_json = request.output is not None
    if retry.text:
        prefills = writer.continues is not None and writer.continues(profile)
        written.continuation = continue_from(
            retry.text, retry.spent_tokens, request, profile, prefills, notes
        )
    if retry.call_was_too_long:
        say_call_was_too_long(request)
    if request.tools or request.output:
        written.strict = _adapt_schemas(request, reader, writer, profile, notes)
    if request.cache_prompt and profile.cache_marks and not (reading.has_marks or writer.places_marks):
        request.cache = {"type": "ephemeral"}
    for tool in request.tools if request.choice.mode != "none" else ():
        if not tool.hosted and tool.name not in written.ruled_out:
            written.schemas[tool.name] = tool.parameters or {}
    if profile.text_calls and written.schemas:
        written.quoted_calls = _quoted_calls(request, written.schemas)
    has_cap = "max_tokens" in request.settings
    may_be_rerouted = reading.issuer and profile.context_window  # Only a provider among others has a name.
    if has_cap or reader.counts_prompt or profile.stated_window or request.may_truncate or may_be_rerouted:
        written.prompt_tokens = estimate_prompt(request, retry.text if request.prefill else "")
    if profile.max_output_tokens or profile.stated_window:
        _fit_cap(request, written.prompt_tokens, profile, notes)
    stop = request.settings.pop("stop", None) if not _takes_stop(request, writer, profile) else None
    if stop is not None:
        notes.add(
            stop.path, "stop_applied", "The upstream takes no stop sequences, so they are applied here."
        )
    if stop := stop or request.settings.get("stop"):
        written.stop_sequences = tuple(filter(None, stop.value))

    body = written.body = _write(request, writer, profile, notes)
    for fields in (reading.passed, choice, search, profile.body):
        if fields:
            merge(body, fields)
    for key in profile.omit:
        if body.pop(key, None) is not None and not (key == writer.stop_path and written.stop_sequences):
            notes.add(key, "dropped", f"The profile {profile.name!r} omits this field.")
    written.path = writer.path(request, profile)
    return written


def wanted_choice(request: Request, reset: bool, notes: Notes) -> ToolChoice:
    """The client's tool choice in the upstream's names, as it stands after the loop guard."""
    return guard_loop(resolve(request.choice, request.tools, notes), request.history, reset, notes)


def fit_choice(
    wanted: ToolChoice, request: Request, writer: RequestWriter, profile: Profile, notes: Notes
) -> Json:
    """Give the request the nearest choice that the upstream has, and return its fields."""
    request.choice, request.tools = fit(wanted, request.tools, writer.choice_forms(profile), notes)
    fields = request.choice.passthrough or writer.write_choice(request.choice, request.tools, profile)
    if wanted.extra and isinstance(fields.get(wanted.path), dict):
        fields[wanted.path] = merged(wanted.extra, fields[wanted.path])
    return fields


def _adapt_schemas(
    request: Request, reader: RequestReader, writer: RequestWriter, profile: Profile, notes: Notes
) -> dict[str, Json]:
    """Fit the schemas to the upstream, and return the strict ones that it will not keep for certain."""
    output, before = request.output, len(notes.items)
    promised = [
        (tool.name, tool.path, dict(tool.parameters))
        for tool in request.tools
        if (tool.strict or tool.ref.kind == "action") and tool.parameters
    ]
    if output and output.schema and (output.strict or reader.output_is_strict):
        promised.append(("", output.path, dict(output.schema)))
    if writer.schemas:
        adapt_schemas(request, writer.schemas, profile, notes)
    if not (promised and profile.enforces_schemas):
        return {name: schema for name, _, schema in promised}
    unkept = {note.path for note in notes.items[before:]} | {
        t.path for t in request.tools if not (t.strict and writer.has_strict_tools)
    }
    if output and (
        request.prefill or not output.enforceable or not (output.strict or writer.output_is_strict)
    ):
        unkept.add(output.path)
    return {name: schema for name, path, schema in promised if path in unkept}


def _without_tools(kinds: list[str]) -> str:
    """A model that is not told of a missing tool invents its results."""
    names = ", ".join(map(quoted, list(dict.fromkeys(kinds))[:_MOST_TOOLS_NAMED]))
    return (
        f"The user meant you to have these tools, but they are not available here: {names}. "
        "Do not make up what they would have found or done. If you need them, say so."
    )


def _takes_stop(request: Request, writer: RequestWriter, profile: Profile) -> bool:
    if not writer.stop_path or writer.stop_path in profile.omit:
        return False
    return request.same_dialect or not writer.lists_settings or "stop" in profile.settings


def marked_up_texts(request: Request) -> list[str]:
    """The tools' results and the user's messages that may hold a call's markup."""
    from streamfsm.filters.markup import may_hold_calls  # Only open models' profiles pay for it.

    texts: list[str] = []
    for entry in request.history:
        if type(entry) is Result and entry.raw is not None:
            texts.append(decode_raw(entry.raw))
        elif type(entry) is Result or (type(entry) is Message and entry.role == "user"):
            texts += [part.text for part in entry.parts if type(part) is Text]
    return [*(request.cached.marked_up if request.cached else ()), *filter(may_hold_calls, texts)]


def _quoted_calls(request: Request, schemas: dict[str, Json]) -> Set[tuple[str, bytes]]:
    """The calls whose markup stands in a tool's result or a user's message, less those already made."""
    if not (texts := marked_up_texts(request)):
        return frozenset()
    from streamfsm.filters.markup import call_key, calls_in

    found = {call for text in texts for call in calls_in(text, schemas)}
    if found:
        request.need_whole_history()
    made = (call for call in request.history if found and type(call) is HistoryCall)
    return found.difference([call_key(call.name, call.arguments, schemas) for call in made])


def _fit_cap(request: Request, prompt_tokens: int, profile: Profile, notes: Notes) -> None:
    most = profile.max_output_tokens
    if window := profile.stated_window:
        room = room_to_answer(window, prompt_tokens)
        most = min(most or room, room)
    if most:
        request.most_tokens = most
        clamp(request, "max_tokens", 0, most, notes)


def _write(request: Request, writer: RequestWriter, profile: Profile, notes: Notes) -> Json:
    stale = fit_to_model(request, profile, notes) if request.settings else []
    body = writer.write_conversation(request, profile, notes)
    if request.same_dialect:
        body = _with_own_options(request, body, stale, writer, profile, notes)
    else:
        if "effort" in request.settings and writer.write_effort:
            body |= writer.write_effort(request, body, profile, notes)
        if options := writer.write_options(request, body, profile, notes):
            merge(body, options)
        if request.settings:
            note_unwritten(request, notes)
    writer.finish(request, body, profile, notes)
    return body


def _with_own_options(
    request: Request, body: Json, stale: list[str], writer: RequestWriter, profile: Profile, notes: Notes
) -> Json:
    """The client's options are already in the upstream's words, and only what had to change is written."""
    body = request.extra | body
    if cap := request.settings.get("max_tokens"):
        *outer, key = cap.path.split(".")
        merge(body, {outer[0]: {key: cap.value}} if outer else {key: cap.value})
    effort = request.settings.get("effort")
    if effort and EFFORT not in stale and writer.refuses_effort and writer.refuses_effort(body, profile):
        notes.add(effort.path, "changed", "Thinking is asked for in the form that this model knows.")
        stale.append(EFFORT)
    if request.updates:  # The upstream lacks the item that made them, so they are written here.
        stale += [EFFORT] if "effort" in request.updates else []
        if "output" in request.updates:
            _remove(body, writer.format_paths)
            only_output = Request(same_dialect=True, output=request.output)
            written = writer.write_options(only_output, body, profile, notes)
            merge(
                body,
                {
                    key: written[key]
                    for key in written.keys() & {path.split(".")[0] for path in writer.format_paths}
                },
            )
    _remove(body, stale)
    if request.prefill:
        _remove(body, writer.format_paths)
    if EFFORT in stale:
        _remove(body, writer.effort_paths)
        if effort and writer.write_effort:
            merge(body, writer.write_effort(request, body, profile, notes))
    return body


def _remove(body: Json, paths: Iterable[str]) -> None:
    for path in paths:
        outer, _, key = path.rpartition(".")
        holder = body.get(outer) if outer else body
        if isinstance(holder, dict) and holder.pop(key, None) is not None and outer and not holder:
            del body[outer]
