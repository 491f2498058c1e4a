"""Converting a request, and bringing its answer back in the client's own terms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple

from streamfsm.core.context import Context
from streamfsm.core.failure import read_failure
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.notes import Note
from streamfsm.dialects import DIALECTS, find_dialect
from streamfsm.request.choice import fit, guard_loop, resolve
from streamfsm.request.content import merge
from streamfsm.request.continuing import Continuation, continue_from
from streamfsm.request.decoding import check_depth, decode_body
from streamfsm.request.fields import Fields, Reading
from streamfsm.request.model import Json, PastCall, Request
from streamfsm.request.names import ToolNames
from streamfsm.request.profile import Profile, load_profile
from streamfsm.request.repair import end_with_the_user, repair
from streamfsm.request.report import Refusal, Report
from streamfsm.request.settings import clamp, note_unwritten
from streamfsm.request.size import estimate_prompt
from streamfsm.translator import Translator

__all__ = ["Exchange", "Profile", "RequestError", "convert_request", "convert_tool_choice", "load_profile"]

Body = Mapping[str, Any] | bytes | bytearray | memoryview


class RequestError(Refusal):
    """A request that can't be converted: its JSON `path`, a `message` and an HTTP `status`."""

    def body(self, client: str = "responses") -> Json:
        """This error as a client of that dialect expects it."""
        return find_dialect(client).error_body(self.failure, self.path or None)


class ConvertedError(NamedTuple):
    status: int
    body: Json


class ConvertedAnswer(NamedTuple):
    status: int
    body: Json


class ConvertedChoice(NamedTuple):
    fields: Json  # the upstream's top-level fields
    tools: list[str] | None  # the names to narrow `tools` to, or None to leave them
    notes: list[Note]


class Exchange:
    """A converted request, and what is needed to translate its answer. `convert_request` makes one."""

    def __init__(
        self,
        *,
        client: str,
        upstream: str,
        body: Json,
        path: str,
        stream: bool,
        notes: list[Note],
        context: Context,
        limits: Limits,
        profile: Profile | None = None,
        continuation: Continuation = "",
    ) -> None:
        self.client = client
        self.upstream = upstream
        self.body = body
        self.path = path
        self.model = context.model
        self.stream = stream
        self.notes = notes
        self.context = context
        self.profile = profile or load_profile("default")
        self.continuation = continuation
        self.is_answered = False
        self._limits = limits

    @property
    def base(self) -> str:
        """What this request needs in place of the base URL's `/v1`, or nothing."""
        return self.profile.prefill.base if self.profile.prefill and self.continuation == "prefill" else ""

    def url(self, base_url: str) -> str:
        """Where to send the body. A query in the base URL is kept."""
        address, _, query = base_url.partition("?")
        address = address.rstrip("/")
        if base := self.base:
            address = address.removesuffix("/v1").removesuffix(base) + base
        if not query:
            return address + self.path
        return f"{address}{self.path}{'&' if '?' in self.path else '?'}{query}"

    def translator(self, **options: Any) -> Translator:
        """A new `Translator` that knows this request's tools and echoes its settings."""
        options.setdefault("limits", self._limits)
        return Translator(upstream=self.upstream, client=self.client, context=self.context, **options)

    def convert_response(self, body: Json | bytes, **options: Any) -> Json:
        """A whole, non-streaming answer in the client's dialect."""
        return self.convert_answer(body, **options).body

    def convert_answer(self, body: Json | bytes, status: int = 200, **options: Any) -> ConvertedAnswer:
        """The same with the HTTP status to send it with, which is not 200 if the answer is an error."""
        translator = self.translator(**options)
        translator.feed_response(body, status)
        assert translator.outcome is not None
        return ConvertedAnswer(translator.outcome.http_status, translator.response())

    def convert_error(self, status: int, body: Json | bytes | str) -> ConvertedError:
        """An upstream's HTTP error, with the status and the wording that the client acts on."""
        failure = read_failure(body.encode(errors="replace") if isinstance(body, str) else body, status)
        return ConvertedError(failure.status, find_dialect(self.client).error_body(failure))


def convert_request(
    body: Body,
    client: str = "responses",
    upstream: str = "chat",
    profile: str | PathLike[str] | Profile = "default",
    model: str | None = None,
    *,
    stream: bool | None = None,
    strict: bool = False,
    reset_tool_choice: bool = False,
    cache_prompt: bool = False,
    issuer: str = "",
    continuing: str = "",
    limits: Limits = DEFAULT_LIMITS,
) -> Exchange:
    """Convert a client's request for an upstream, or raise `RequestError`. `body` is left as it is.

    `model` and `stream` override the body's. `strict` makes any loss an error. `reset_tool_choice` lifts a
    force that the last turn has answered. `cache_prompt` places cache breakpoints for an Anthropic upstream.
    """
    reader, writer = find_dialect(client).requests(), find_dialect(upstream).requests()
    profile = profile if isinstance(profile, Profile) else load_profile(profile)
    with _reporting(strict) as report:
        fields, request = _read_conversation(body, client, upstream, report, limits)
        request.cache_prompt = cache_prompt
        stated_model, stated_stream = fields.get("model", str), fields.get("stream", bool)
        request.model = model or stated_model or ""
        request.stream = bool(stated_stream if stream is None else stream)
        profile = profile.for_model(request.model)
        request.extra = fields.snapshot() or {}
        reader.read_options(fields, request)
        used_call_ids = {item.id for item in request.history if type(item) is PastCall}

        spelling = writer.spelling(profile)
        names = ToolNames(None if request.native and spelling.keeps_own_tools else spelling.tool_name, report)
        request.tools = names.declare(request.tools)
        request.turns = repair(request.history, names, spelling.call_id, report)
        if not request.turns:
            raise Refusal(reader.history, "The request has no message that says anything.")
        if not (request.native or reader.prefills):
            end_with_the_user(request.turns, report)
        choice_fields = _settle_choice(request, upstream, profile, reset_tool_choice, report)
        continuation = continue_from(continuing, request, profile, report) if continuing else ""
        converted = _write(request, upstream, profile, report)
        merge(converted, choice_fields)
        merge(converted, profile.body)
        for key in profile.omit:
            if converted.pop(key, None) is not None:
                report.note(key, "dropped", f"The profile {profile.name!r} omits this field.")
        return Exchange(
            client=client,
            upstream=upstream,
            body=converted,
            path=writer.path(request),
            stream=request.stream,
            notes=report.notes,
            context=Context(
                model=request.model,
                tools=names.refs,
                used_call_ids=used_call_ids,
                echo=request.echo,
                schemas={
                    tool.name: tool.parameters or {}
                    for tool in request.tools
                    if not tool.hosted and request.choice.mode != "none"
                },
                prompt_tokens=estimate_prompt(request),
                issuer=issuer,
                text_calls=profile.text_calls,
                cumulative_text=profile.cumulative_text,
                clean_finishes=profile.clean_finishes,
            ),
            profile=profile,
            continuation=continuation,
            limits=limits,
        )


def convert_tool_choice(
    body: Body,
    client: str = "anthropic",
    upstream: str = "chat",
    profile: str | PathLike[str] | Profile = "default",
    *,
    strict: bool = False,
    reset_tool_choice: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> ConvertedChoice:
    """Convert only a request's tool choice, for a proxy that converts the rest. Tools keep their names."""
    find_dialect(upstream)
    profile = profile if isinstance(profile, Profile) else load_profile(profile)
    with _reporting(strict) as report:
        reading = Report()
        _, request = _read_conversation(body, client, upstream, reading, limits)
        report.notes += [note for note in reading.notes if note.path.startswith(request.choice.path)]
        tools = request.tools = ToolNames(None, Report()).declare(request.tools)
        for item in request.history:
            if isinstance(item, PastCall):
                item.name = item.tool.name
        fields = _settle_choice(request, upstream, profile, reset_tool_choice, report)
        narrowed = [tool.name for tool in request.tools] if len(request.tools) < len(tools) else None
        return ConvertedChoice(fields, narrowed, report.notes)


@contextmanager
def _reporting(strict: bool) -> Iterator[Report]:
    report = Report()
    try:
        yield report
        if strict:
            report.refuse_losses()
    except Refusal as refusal:
        raise RequestError(*refusal.args) from None
    except RecursionError:  # only with a `max_depth` beyond what the stack holds
        raise RequestError("", "The JSON nests too deep.") from None


def _read_conversation(
    body: Body, client: str, upstream: str, report: Report, limits: Limits
) -> tuple[Fields, Request]:
    """Take the tools, the history and the choice; the fields returned are the rest."""
    reader = find_dialect(client).requests()
    request = Request(native=client == upstream)
    fields = reader.fields(
        decode_body(body, limits, report), "", Reading(client, request.native, report, limits)
    )
    if fields.data.get(reader.history) is None:
        _refuse_other_dialects(fields, reader.history)
    check_depth({key: value for key, value in fields.data.items() if key != reader.history}, "", limits)
    request.choice = reader.read_choice(fields)
    reader.read_conversation(fields, request)
    return fields, request


def _refuse_other_dialects(body: Fields, missing: str) -> None:
    likely = [name for name, dialect in DIALECTS.items() if body.data.get(dialect.requests().history)]
    if likely:
        raise Refusal(missing, f"This field is missing. Is the client's dialect {' or '.join(likely)}?")


def _settle_choice(request: Request, upstream: str, profile: Profile, reset: bool, report: Report) -> Json:
    writer = find_dialect(upstream).requests()
    choice = guard_loop(resolve(request.choice, request.tools, report), request.history, reset, report)
    request.choice, request.tools = fit(choice, request.tools, writer.choice_forms(profile), report)
    return request.choice.native or writer.write_choice(request.choice, request.tools, profile)


def _write(request: Request, upstream: str, profile: Profile, report: Report) -> Json:
    writer = find_dialect(upstream).requests()
    body: Json = writer.write_conversation(request, profile, report)
    cap = request.settings.get("max_tokens")
    if profile.max_output_tokens:
        clamp(request, "max_tokens", 0, profile.max_output_tokens, report)
    if request.native:  # its options are already in the upstream's words
        body = request.extra | body
        if cap:
            *outer, key = cap.path.split(".")
            merge(body, {outer[0]: {key: cap.value}} if outer else {key: cap.value})
    else:
        merge(body, writer.write_options(request, body, profile, report))
        note_unwritten(request, report)
    writer.finish(request, body, profile, report)
    return body
