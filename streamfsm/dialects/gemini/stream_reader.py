"""Gemini's `streamGenerateContent` chunks reported to an attempt. The dialect has no end marker."""

from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.jsontext import arguments_text
from streamfsm.dialects.gemini.api import spelled
from streamfsm.dialects.gemini.partial_arguments import PartialArguments
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call
from streamfsm.machine.outcome import Usage
from streamfsm.machine.output import FILTERED
from streamfsm.machine.reader import Reader, count
from streamfsm.wire.fastpath import Shape

if TYPE_CHECKING:
    from streamfsm.machine.extras import Extras

SHAPE = Shape(deltas=("text",), counters=("candidatesTokenCount", "totalTokenCount", "thoughtsTokenCount"))

_CHUNK_FIELDS = ("candidates", "usageMetadata", "modelVersion", "error")
_CANDIDATE_FIELDS = ("index", "content", "logprobsResult")
_CALL_FIELDS = ("id", "name", "args", "partialArgs", "willContinue")
# Vertex's, by their numbers.
_FINISH_REASONS = (
    *("FINISH_REASON_UNSPECIFIED", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER", "BLOCKLIST"),
    *("PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL", "MODEL_ARMOR"),
)


class _FunctionCall(Struct, rename="camel"):
    """A part's `functionCall`."""

    id: str | None = None
    name: str | None = None
    args: Any = None
    partial_args: list[dict[str, Any]] | None = None
    will_continue: bool | None = None


class _GeminiPart(Struct, rename="camel", forbid_unknown_fields=True):
    """A part that holds only fields which we know."""

    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None


class _Content(Struct):
    """A candidate's `content`."""

    parts: list[Raw] | None = None


class _Source(Struct):
    """A web page that is cited."""

    uri: str | None = None
    title: str | None = None


class _GroundingChunk(Struct):
    """One result of a search."""

    web: _Source | None = None


class _Sources(Struct, rename="camel"):
    """A candidate's grounding or citation metadata."""

    grounding_chunks: list[_GroundingChunk] | None = None
    citation_sources: list[_Source] | None = None
    citations: list[_Source] | None = None


class _Candidate(Struct, rename="camel"):
    """One entry of a chunk's `candidates`."""

    index: int | None = None
    content: _Content | None = None
    finish_reason: str | int | None = None
    finish_message: str | None = None
    grounding_metadata: _Sources | None = None
    citation_metadata: _Sources | None = None
    url_context_metadata: Any = None
    logprobs_result: Any = None


class _Chunk(Struct, rename="camel"):
    """A streamed chunk, or a whole response."""

    candidates: list[_Candidate] | None = None
    usage_metadata: dict[str, Any] | None = None
    prompt_feedback: dict[str, Any] | None = None
    model_version: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_decode_whole = msgspec.json.Decoder(list[Raw]).decode
_decode_part = msgspec.json.Decoder(_GeminiPart).decode
_NO_CHUNK = _Chunk()


class GeminiReader(Reader):
    """Reads one candidate of a Gemini stream: the first, unless the request's context names another."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._extras: Extras | None = attempt.output.extras
        self._had_model = False
        self._last_call: Call | None = None
        self._partial: PartialArguments | None = None  # of the last call
        self._cited: set[str | None] = set()

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":  # some gateways add it, cut or not
            return None
        attempt, chunk = self.attempt, _decode(payload)
        if chunk.error:
            attempt.error({"error": chunk.error})
        if self._extras and chunk != _NO_CHUNK:
            self._keep_chunk(self._extras, payload)
        if not self._had_model and chunk.model_version and self._begins_with(chunk):
            self._had_model = True
            attempt.begin(chunk.model_version)
        if chunk.usage_metadata:
            self._usage(chunk.usage_metadata)
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            attempt.stop_short(FILTERED)
        elif chunk == _NO_CHUNK and payload != b"{}":
            attempt.unknown(payload)
        deltas = [self._candidate(candidate, payload) for candidate in chunk.candidates or ()]
        return deltas[0] if len(deltas) == 1 else None

    def read_whole(self, body: bytes) -> None:
        """It is an array if a stream was asked for without alt=sse."""
        msgspec.json.decode(body)  # so that what needs mending is found before any of it is read
        for chunk in _decode_whole(body) if body.lstrip().startswith(b"[") else [body]:
            self.read(bytes(chunk))

    def _begins_with(self, chunk: _Chunk) -> bool:
        """A further candidate begins with its own first chunk."""
        choice = self.attempt.context.choice
        return not choice or any(each.index == choice for each in chunk.candidates or ())

    def _candidate(self, candidate: _Candidate, payload: bytes) -> str | None:
        attempt = self.attempt
        index = candidate.index or 0
        if index != attempt.context.choice:
            if not 0 <= index < attempt.context.choices:
                attempt.dropped("candidates", "Candidates after the first")
            return None
        parts = [(*_split(part), part) for part in (candidate.content and candidate.content.parts) or ()]
        deltas = [self._part(*part) for part in parts]
        if candidate.logprobs_result:
            attempt.dropped("logprobsResult", "Logprobs")
        has_sources = (
            candidate.grounding_metadata or candidate.citation_metadata or candidate.url_context_metadata
        )
        reason = str(spelled(candidate.finish_reason, _FINISH_REASONS)) if candidate.finish_reason else ""
        if self._extras:
            has_news = self._keep_candidate(self._extras, index, reason, payload)
            has_sources = has_sources or has_news
        elif has_sources:
            for sources in filter(None, (candidate.grounding_metadata, candidate.citation_metadata)):
                self._cite(sources)
        if reason and attempt.finish(reason, candidate.finish_message or "", is_last=True):
            return None
        return deltas[0] if len(deltas) == 1 and not has_sources else None

    def _keep_chunk(self, extras: "Extras", payload: bytes) -> None:
        chunk, envelope = msgspec.json.decode(payload), self.attempt.output.envelope
        extras.keep_usage(chunk.get("usageMetadata"))
        settled = [key for key in ("responseId", "createTime") if key in envelope]
        if extras.keep(envelope, chunk, (*_CHUNK_FIELDS, *settled)):
            self.attempt.renamed()

    def _keep_candidate(self, extras: "Extras", index: int, reason: str, payload: bytes) -> bool:
        candidates, details = msgspec.json.decode(payload)["candidates"], self.attempt.output.details
        own = next(each for each in candidates if (each.get("index") or 0) == index)
        has_news = extras.keep(details, own | {"finishReason": reason or None}, _CANDIDATE_FIELDS)
        return (
            extras.keep(details.setdefault("content", {}), own.get("content"), ("role", "parts")) or has_news
        )

    def _part(self, part: _GeminiPart, others: dict[str, Any], raw: Raw) -> str | None:
        attempt, signature, extras = self.attempt, part.thought_signature, self._extras
        if others and not (part.text or part.function_call):
            own = {
                "thought": part.thought,
                "thoughtSignature": signature if not attempt.context.issuer else None,
            }
            kind = f"A part of type {next(iter(others))[:40]!r}"
            whole = others | {key: value for key, value in own.items() if value}
            send = partial(attempt.hosted, whole, "parts", kind)
            if extras:
                extras.send(send, others)
            else:
                send()
            if attempt.same_dialect and not attempt.context.issuer:
                return None
        elif others and not extras:
            attempt.dropped("parts", f"A part's field {next(iter(others))[:40]!r}")
        if part.text and extras and others:  # The text is an item of its own, to keep the fields on it.
            attempt.boundary()
            extras.keep(extras.next_item(), others)
            attempt.append_text("reasoning" if part.thought else "text", part.text)
            attempt.boundary()
        elif part.text:
            attempt.append_text("reasoning" if part.thought else "text", part.text)
        if part.function_call:
            self._call(part.function_call, signature)
            if extras and (call := self._last_call):
                extras.keep_for_call(call.item, others, ())
                extras.keep_for_call(
                    call.item, msgspec.json.decode(raw)["functionCall"], _CALL_FIELDS, "functionCall"
                )
        elif signature:
            attempt.opaque("gemini", {"signature": signature})
        return None if part.function_call or signature or others else part.text or None

    def _call(self, piece: _FunctionCall, signature: str | None) -> None:
        attempt = self.attempt
        if piece.name and self._partial:
            attempt.out_of_order("a new call inside another's arguments")
        if piece.name or (self._partial is None and (piece.args or piece.partial_args)):
            self._last_call = attempt.call()
        call = self._last_call
        if call is None:
            return
        if signature:  # before the name, so that it joins the reasoning that led to the call
            attempt.sign(call, "gemini", {"signature": signature})
        if piece.name:
            attempt.name(call, ToolRef(piece.name), piece.id or "", closes=True)
            self._partial = PartialArguments(attempt, piece.args or {})
        arguments = self._partial
        if arguments is None:
            return
        for value in piece.partial_args or ():
            attempt.count_bytes(len(msgspec.json.encode(value)))
            if not arguments.add(value):
                attempt.out_of_order("an argument at a path that does not fit the others")
        if not piece.will_continue:
            self._partial = None
            attempt.arguments(call, arguments_text(arguments.value()))
            attempt.close(call)

    def _cite(self, sources: _Sources) -> None:
        grounded = [chunk.web for chunk in sources.grounding_chunks or ()]
        for source in (*grounded, *(sources.citation_sources or ()), *(sources.citations or ())):
            url, title = (source.uri, source.title) if source else (None, None)
            if url not in self._cited:  # each chunk may repeat the sources so far
                self._cited.add(url)
                self.cite({"url": url, "title": title})

    def _usage(self, usage: dict[str, Any]) -> None:
        get = usage.get
        thoughts = count(get("thoughtsTokenCount"))
        prompt = count(get("promptTokenCount")) + count(get("toolUsePromptTokenCount"))
        output = count(get("candidatesTokenCount")) + thoughts
        if prompt or output:
            self.attempt.usage(Usage(prompt, output, count(get("cachedContentTokenCount")), 0, thoughts))


def _split(raw: Raw) -> tuple[_GeminiPart, dict[str, Any]]:
    """A part's known fields, and its others."""
    try:
        return _decode_part(raw), {}
    except msgspec.ValidationError:
        fields = msgspec.json.decode(raw, type=dict[str, Any])
    known = {key: fields.pop(key) for key in _GeminiPart.__struct_encode_fields__ if key in fields}
    return msgspec.convert(known, _GeminiPart), {
        key: value for key, value in fields.items() if value is not None
    }
