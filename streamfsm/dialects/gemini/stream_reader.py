"""Gemini's `streamGenerateContent` chunks into the machine's inputs. The dialect has no end marker."""

from typing import Any

import msgspec
from msgspec import Struct

from streamfsm.core.context import ToolRef
from streamfsm.core.failure import SERVER_ERROR, TRUNCATED, StreamFault
from streamfsm.core.jsontext import arguments_text
from streamfsm.core.opaque import Opaque
from streamfsm.dialects.gemini.partial_arguments import PartialArguments
from streamfsm.fastpath import Shape
from streamfsm.machine.answer import CLEAN, FILTERED, LENGTH, Item, Usage
from streamfsm.machine.reader import Reader, count
from streamfsm.machine.table import (
    ARGUMENTS,
    CALL,
    FINISH,
    IDLE,
    OPAQUE,
    START,
    TEXT,
    THOUGHT,
    USAGE,
    Machine,
)

SHAPE = Shape(deltas=("text",), counters=("candidatesTokenCount", "totalTokenCount", "thoughtsTokenCount"))

_FILTERS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_STOPS = {"STOP": CLEAN, "MAX_TOKENS": LENGTH} | {
    prefix + reason: FILTERED for reason in _FILTERS for prefix in ("", "IMAGE_")
}


class _Call(Struct, rename="camel"):
    id: str | None = None
    name: str | None = None
    args: Any = None
    partial_args: list[dict[str, Any]] | None = None
    will_continue: bool | None = None


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None
    inline_data: Any = None
    file_data: Any = None
    executable_code: Any = None
    code_execution_result: Any = None
    tool_call: Any = None
    tool_response: Any = None


class _Content(Struct):
    parts: list[_Part] | None = None


class _Source(Struct):
    uri: str | None = None
    title: str | None = None


class _GroundingChunk(Struct):
    web: _Source | None = None


class _Sources(Struct, rename="camel"):
    grounding_chunks: list[_GroundingChunk] | None = None
    citation_sources: list[_Source] | None = None
    citations: list[_Source] | None = None


class _Candidate(Struct, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: _Sources | None = None
    citation_metadata: _Sources | None = None
    logprobs_result: Any = None


class _Chunk(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: dict[str, Any] | None = None
    prompt_feedback: dict[str, Any] | None = None
    model_version: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_decode_whole = msgspec.json.Decoder(_Chunk | list[_Chunk]).decode


class GeminiReader(Reader):
    def __init__(self, machine: Machine, starts_in_think: bool) -> None:
        super().__init__(machine, starts_in_think)
        self._partial: tuple[Item, PartialArguments] | None = None
        self._cited: set[str | None] = set()

    def read(self, payload: bytes) -> str | None:
        # Some gateways add [DONE], cut or not.
        return None if payload == b"[DONE]" else self._chunk(_decode(payload), payload)

    def read_whole(self, body: bytes) -> None:
        chunks = _decode_whole(body)  # an array, if the stream was asked for without alt=sse
        for chunk in chunks if isinstance(chunks, list) else [chunks]:
            self._chunk(chunk, body)

    def _chunk(self, chunk: _Chunk, payload: bytes) -> str | None:
        machine = self.machine
        if chunk.error:
            raise self.upstream_error({"error": chunk.error})
        if machine.state is IDLE and chunk.model_version:
            self.answer.model = chunk.model_version
            machine.send(START)
        if chunk.usage_metadata:
            self._usage(chunk.usage_metadata)
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            machine.send(FINISH, FILTERED)
        elif chunk == _Chunk() and payload != b"{}":
            self.unknown(payload)
        deltas = [self._candidate(candidate) for candidate in chunk.candidates or ()]
        return deltas[0] if len(deltas) == 1 else None

    def _candidate(self, candidate: _Candidate) -> str | None:
        if candidate.index:
            self.answer.dropped("candidates", "Candidates after the first")
            return None
        deltas = [self._part(part) for part in (candidate.content and candidate.content.parts) or ()]
        if candidate.logprobs_result:
            self.answer.dropped("logprobsResult", "Logprobs")
        for sources in filter(None, (candidate.grounding_metadata, candidate.citation_metadata)):
            self._cite(sources)
        reason = candidate.finish_reason
        if not reason or reason == "FINISH_REASON_UNSPECIFIED":
            return deltas[0] if len(deltas) == 1 else None
        if reason not in _STOPS:  # Gemini has one normal finish; all the rest name a fault
            detail = candidate.finish_message or ""
            raise StreamFault(
                SERVER_ERROR, f"The upstream gave up with {reason[:80]}. {detail[:1000]}".strip()
            )
        self.machine.send(FINISH, TRUNCATED if self._partial and reason == "STOP" else _STOPS[reason])
        return None

    def _part(self, part: _Part) -> str | None:
        machine, call = self.machine, part.function_call
        if part.text:
            machine.send(THOUGHT if part.thought else TEXT, part.text)
        if part.thought_signature:
            data: dict[str, Any] = {"signature": part.thought_signature}
            if call:  # sent before the call opens, so that it joins the reasoning that led to it
                data["call"] = max(len(self.answer.calls) - (0 if call.name else 1), 0)
            machine.send(OPAQUE, Opaque("gemini", data))
        if call:
            self._call(call)
        if part.inline_data or part.file_data:
            self.answer.dropped("parts", "Generated media")
        if part.executable_code or part.code_execution_result or part.tool_call or part.tool_response:
            self.answer.dropped("parts", "What hosted tools did")
        return None if call or part.thought_signature else part.text or None

    def _call(self, call: _Call) -> None:
        machine = self.machine
        if call.name:
            if self._partial:
                raise self.out_of_order("a new call inside another's arguments")
            item = Item("call", tool=ToolRef(call.name), call_id=call.id or "")
            machine.send(CALL, item)
            so_far = call.args or {}
            if not (call.will_continue or call.partial_args):
                machine.send(ARGUMENTS, arguments_text(so_far), item)
                return
            self._partial = item, PartialArguments(self.answer, so_far)
        if self._partial is None:
            self.answer.nameless_calls += bool(call.args or call.partial_args)
            return
        item, arguments = self._partial
        for piece in call.partial_args or ():
            self.answer.charge(len(msgspec.json.encode(piece)))
            if not arguments.add(piece):
                raise self.out_of_order("an argument at a path that does not fit the others")
        if not call.will_continue:
            self._partial = None
            machine.send(ARGUMENTS, arguments_text(arguments.value()), item)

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
            self.machine.send(
                USAGE, Usage(prompt, output, count(get("cachedContentTokenCount")), 0, thoughts)
            )
