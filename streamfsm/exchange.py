"""Converting a request, and bringing its answer back in the client's own terms."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple, Unpack

from msgspec import Struct
from msgspec.structs import replace

from streamfsm.core.context import Context
from streamfsm.core.failure import CONTEXT_OVERFLOW, ApiError, Failure, retry_headers
from streamfsm.core.jsontext import Json
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.names import DialectName
from streamfsm.core.notes import Note
from streamfsm.core.upstream_errors import read_error
from streamfsm.core.urls import join_url
from streamfsm.dialects import find_dialect
from streamfsm.dialects.conversion import Retry, convert, fit_choice, wanted_choice
from streamfsm.dialects.reading import Body, begin_request, open_body, upstream_for
from streamfsm.dialects.sent import has_effects, token_cap, value_at
from streamfsm.profiles import Profile, load_profile
from streamfsm.request.continuing import Continuation
from streamfsm.request.cure import cure, window_that_fits
from streamfsm.request.fields import ReadContext
from streamfsm.request.model import HistoryCall, OwnSearch, Request, WebTool
from streamfsm.request.names import ToolNames
from streamfsm.request.notes import Notes
from streamfsm.translator import Translator
from streamfsm.translator.translator import TranslatorOptions
from streamfsm.wire.payloads import as_json


class RequestError(ApiError):
    """A request that can't be converted: its JSON `path`, a `message` and an HTTP `status`."""

    def body(self, client: DialectName = "responses") -> Json:
        """This error as a client of that dialect expects it."""
        return find_dialect(client).error_body(self.failure, self.path or None)


class _StatusAndBody(NamedTuple):
    """The pair that a `ConvertedAnswer` unpacks to."""

    status: int
    body: Json


class ConvertedAnswer(_StatusAndBody):
    """A whole response for the client: a pair of its status and body, with the `headers` to send."""

    headers: Mapping[str, str] = {}


class ConvertedChoice(NamedTuple):
    """A tool choice in the upstream's dialect."""

    fields: Json  # the upstream's top-level fields
    tools: list[str] | None  # the names to narrow `tools` to, or None to leave them
    notes: list[Note]


class Exchange(Struct, kw_only=True, eq=False, dict=True):
    """A converted request, and what is needed to translate its answer. `convert_request` makes one."""

    client: DialectName
    upstream: DialectName
    body: Json
    path: str
    model: str
    stream: bool
    notes: list[Note]
    context: Context
    profile: Profile
    continuation: Continuation
    is_repeatable: bool = True  # Sending it twice does nothing twice. `take_body` settles this.
    asked_model: str | None = None  # The body's own, which `model` may override.
    search: WebTool | None = None  # The client's search tool, if the upstream cannot run it.
    may_hold_media: bool = True
    _limits: Limits
    _own_answer: Json | None
    _has_images: bool
    _may_truncate: bool = False
    _stop_sequences: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Exchange from {self.client} to {self.upstream}, for {self.model!r}>"

    @property
    def is_answered(self) -> bool:
        """Whether no upstream is needed: the translator gives the whole answer when it is closed."""
        return self._own_answer is not None

    def url(self, base_url: str) -> str:
        """Where to send the body. A query in the base URL is kept."""
        prefill = self.profile.prefill if self.continuation == "prefill" else None
        return join_url(base_url, self.path, prefill.base if prefill else "")

    def translator(self, **options: Unpack[TranslatorOptions]) -> Translator:
        """A new `Translator` that knows this request's tools and echoes its settings."""
        self._read_body()
        if not options and self._own_answer is None:  # Keywords from a dict are slow to pass.
            return Translator(self.upstream, self.client, limits=self._limits, context=self.context)
        options.setdefault("limits", self._limits)
        if self._own_answer is not None:
            return _AnsweredTranslator(self._own_answer, self.client, context=self.context, **options)
        return Translator(upstream=self.upstream, client=self.client, context=self.context, **options)

    def take_body(self) -> Json:
        """The body as it is to be sent. The exchange forgets it, or it would live as long as the stream."""
        self._read_body()
        body, self.body, context = self.body, {}, self.context
        writer = find_dialect(self.upstream).request_writer()
        # A client that goes on from the provider's stored answer must have been given that very answer.
        is_stored = context.stateful_upstream and writer.stores_answers and body.get("store") is not False
        self.is_repeatable = not (has_effects(body, writer) or is_stored)
        return body

    def _read_body(self) -> None:
        """The token cap and the stop sequences that count are those of the body as it is now."""
        if not self.body:
            return
        writer, context = find_dialect(self.upstream).request_writer(), self.context
        cap = token_cap(self.body, writer)
        if stops := self._stop_sequences:
            told = value_at(self.body, writer.stop_path) if writer.stop_path else None
            stops = tuple(stop for stop in stops if not told or (stop.isspace() and stop not in told))
        if cap != context.max_tokens or stops != context.stop_sequences:
            self.context = replace(context, max_tokens=cap, stop_sequences=stops)

    def convert_answer(
        self, body: Json | bytes, status: int = 200, **options: Unpack[TranslatorOptions]
    ) -> ConvertedAnswer:
        """A whole answer in the client's dialect. Its status is not 200 if the answer is an error."""
        if status >= 300:
            return self.convert_error(status, options.get("redact", bytes)(as_json(body)))
        translator = self.translator(**options)
        translator.feed_response(body)
        assert translator.outcome is not None
        answer = ConvertedAnswer(translator.outcome.http_status, translator.response())
        if failure := translator.failure:
            answer.headers = retry_headers(failure)
        return answer

    def convert_error(
        self, status: int, body: Json | bytes | str, headers: Mapping[str, str] = {}
    ) -> ConvertedAnswer:
        """An upstream's HTTP error, with the status, words and retry headers that the client acts on."""
        failure = read_error(
            body.encode(errors="replace") if isinstance(body, str) else body, status, headers
        )
        answer = ConvertedAnswer(failure.status, find_dialect(self.client).error_body(failure))
        answer.headers = retry_headers(failure, {name.lower(): value for name, value in headers.items()})
        return answer

    def cure(self, failure: Failure) -> Profile | None:
        """The profile to convert the request again with, if that is certain to end this refusal."""
        if self._may_truncate and failure.code == CONTEXT_OVERFLOW:
            return self.profile.updated(
                {"context_window": window_that_fits(failure, self.context.prompt_tokens)}
            )
        return cure(
            failure,
            self.profile,
            self.context.max_tokens or None,
            self.context.prompt_tokens,
            self._has_images,
        )


class _AnsweredTranslator(Translator):
    """Gives its own answer whatever it is fed, so that no model's invention passes for search results."""

    def __init__(self, answer: Json, client: DialectName, **options: Any) -> None:
        super().__init__(client, client, **options)
        self._own_answer: Json | None = answer

    def close(self) -> bytes:
        answer, self._own_answer = self._own_answer, None
        return super().close() if answer is None else super().feed_response(answer)

    def feed(self, data: bytes) -> bytes:
        return self.close()

    def feed_chunk(self, chunk: Any) -> bytes:
        return self.close()

    def feed_response(self, body: Any, status: int = 200) -> bytes:
        return self.close()


def convert_request(
    body: Body,
    client: DialectName = "responses",
    upstream: DialectName | None = None,
    profile: str | PathLike[str] | Profile = "default",
    model: str | None = None,
    *,
    stream: bool | None = None,
    strict: bool = False,
    reset_tool_choice: bool = False,
    cache_prompt: bool = False,
    issuer: str = "",
    stateful_upstream: bool = False,
    continuing: str = "",
    spent_tokens: int = 0,
    call_was_too_long: bool = False,
    raw_results: bool = False,
    own_search: OwnSearch | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Exchange:
    """Convert a client's request for an upstream, or raise `RequestError`. `body` is left as it is.

    `upstream` is the profile's dialect unless it is given. `model` and `stream` override the body's.
    `strict` makes any loss an error. `reset_tool_choice` lifts a force that the last turn has answered.
    `cache_prompt` places cache breakpoints for an Anthropic upstream. `issuer` names the provider, so that
    its opaque state goes to no other. With `stateful_upstream`, an upstream of the client's own dialect keeps
    the client's state, and its ids pass both ways. With `raw_results` the body may hold tools' results as
    `msgspec.Raw`, which is quicker for a caller that only encodes it with msgspec.

    The rest are for a further attempt. `continuing` is the text of an answer that was cut, and
    `spent_tokens` its size if the upstream said so. `call_was_too_long` tells the model just that.
    `own_search` is the gateway's.
    """
    profile = load_profile(profile)
    upstream = upstream or upstream_for(body, client, profile, model, limits)
    reader, writer = find_dialect(client).request_reader(), find_dialect(upstream).request_writer()
    is_own = client == upstream
    reading = ReadContext(client, is_own, Notes(), limits, profile, issuer, stateful_upstream and is_own)
    reading.own_search = own_search
    try:
        fields = open_body(body, reading, raw_results and writer.writes_raw)
        request = begin_request(fields, upstream, model, stream)
        reader.read_conversation(fields, request)
        if is_own:
            request.extra = fields.whole()
        reader.read_options(fields, request)
        retry = continuing, spent_tokens, call_was_too_long
        return exchange_of(request, reading, upstream, strict, reset_tool_choice, cache_prompt, *retry)
    except (ApiError, RecursionError) as error:
        raise _request_error(error) from None


def exchange_of(
    request: Request,
    reading: ReadContext,
    upstream: DialectName,
    strict: bool = False,
    reset_tool_choice: bool = False,
    cache_prompt: bool = False,
    continuing: str = "",
    spent_tokens: int = 0,
    call_was_too_long: bool = False,
) -> Exchange:
    """The rest of `convert_request`, for a request that has been read. It raises a plain `ApiError`."""
    client, profile, notes = find_dialect(reading.dialect), reading.profile, reading.notes
    writer = find_dialect(upstream).request_writer()
    retry = Retry(continuing, spent_tokens, call_was_too_long)
    request.cache_prompt = cache_prompt
    converted = convert(request, client.request_reader(), writer, reading, reset_tool_choice, retry)
    if strict:
        notes.refuse_losses()
    exchange = Exchange(
        client=client.name,
        upstream=upstream,
        body=converted.body,
        path=converted.path,
        model=request.model,
        stream=request.stream,
        asked_model=request.asked_model,
        notes=notes.items,
        context=Context(
            model=request.model,
            tools=converted.refs,
            used_call_ids=converted.used_call_ids,
            echo=request.echo,
            schemas=converted.schemas,
            prompt_tokens=converted.prompt_tokens,
            ruled_out=converted.ruled_out,
            quoted_calls=converted.quoted_calls,
            max_tokens=token_cap(converted.body, writer),
            wants_json=converted.wants_json,
            strict=converted.strict,
            may_fence=converted.wants_json and not profile.enforces_schemas,
            choices=request.choices,
            stateful_upstream=reading.stateful_upstream,
            issuer=reading.issuer,
            wants_reasoning=request.drops_unsigned
            and bool(profile.plain_reasoning or profile.reasoning_field not in (None, "none")),
            text_calls=profile.text_calls,
            cumulative_text=profile.cumulative_text,
            starts_in_think=profile.starts_in_think,
            clean_finishes=profile.clean_finishes,
            always_finishes=profile.always_finishes,
        ),
        profile=profile,
        continuation=converted.continuation,
        search=converted.search,
        may_hold_media=reading.has_media or request.same_dialect,
        _limits=reading.limits,
        _own_answer=converted.answer,
        _has_images=reading.has_images,
        _may_truncate=request.may_truncate,
        _stop_sequences=converted.stop_sequences,
    )
    if converted.stop_sequences:
        exchange._read_body()
    return exchange


def convert_tool_choice(
    body: Body,
    client: DialectName = "anthropic",
    upstream: DialectName | None = None,
    profile: str | PathLike[str] | Profile = "default",
    *,
    strict: bool = False,
    reset_tool_choice: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> ConvertedChoice:
    """Convert only a request's tool choice, for a proxy that converts the rest. Tools keep their names."""
    profile = load_profile(profile)
    upstream = upstream or upstream_for(body, client, profile, None, limits)
    reader, writer = find_dialect(client).request_reader(), find_dialect(upstream).request_writer()
    notes, reading = Notes(), ReadContext(client, client == upstream, Notes(), limits, profile)
    try:
        fields, request = open_body(body, reading), Request(same_dialect=reading.same_dialect)
        model = fields.data.get("model")
        request.choice = reader.read_choice(fields)
        reader.read_conversation(fields, request)
        notes.items += [note for note in reading.notes.items if note.path.startswith(request.choice.path)]
        tools = request.tools = ToolNames(None, Notes()).declare(request.tools)
        for item in request.history:
            if isinstance(item, HistoryCall):
                item.name = item.tool.name
        profile = profile.for_model(model if isinstance(model, str) else "")
        written = fit_choice(
            wanted_choice(request, reset_tool_choice, notes), request, writer, profile, notes
        )
        if strict:
            notes.refuse_losses()
    except (ApiError, RecursionError) as error:
        raise _request_error(error) from None
    narrowed = [tool.name for tool in request.tools] if len(request.tools) < len(tools) else None
    return ConvertedChoice(written, narrowed, notes.items)


def _request_error(error: ApiError | RecursionError) -> RequestError:
    if isinstance(error, RecursionError):  # only with a `max_depth` beyond what the stack holds
        return RequestError("", "The JSON nests too deep.")
    return RequestError.of(error.failure, error.path)
