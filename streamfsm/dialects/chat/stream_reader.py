"""Chat Completions chunks, as providers really send them, into the machine's inputs."""

import re
from typing import Any

import msgspec

from streamfsm.core.failure import SERVER_ERROR, StreamFault
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.opaque import Opaque
from streamfsm.dialects.chat.call_fragments import CallFragments
from streamfsm.dialects.chat.chunks import (
    Choice,
    Chunk,
    Delta,
    Fragment,
    decode_chunk,
    decode_message,
    read_logprobs,
    read_usage,
)
from streamfsm.dialects.chat.reasoning_details import ReasoningDetails, text_of
from streamfsm.dialects.chat.think_tags import INSIDE, ThinkTags
from streamfsm.fastpath import Shape
from streamfsm.machine.answer import CLEAN, FILTERED, LENGTH, OTHER_LOGPROBS
from streamfsm.machine.reader import Reader
from streamfsm.machine.table import (
    FINISH,
    IDLE,
    LOGPROBS,
    OPAQUE,
    REFUSAL,
    SPEAKING,
    START,
    THOUGHT,
    USAGE,
    Machine,
)

SHAPE = Shape(
    deltas=(
        "content",
        "reasoning_content",
        "reasoning",
        "reasoning_text",
        "text",
        "summary",
        "refusal",
        "arguments",
    ),
    padding=("obfuscation", "p"),
    counters=("completion_tokens", "total_tokens", "reasoning_tokens"),
)

_STOPS = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "stop_sequence", "end_turn", "tool_use"), CLEAN),
    **dict.fromkeys(("eos", "eos_token"), CLEAN),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length", "token_limit"), LENGTH),
    **dict.fromkeys(("model_context_window_exceeded", "max_completion_tokens"), LENGTH),
    **dict.fromkeys(("content_filter", "content_filtered", "sensitive", "safety", "recitation"), FILTERED),
    **dict.fromkeys(("prohibited_content", "guardrail_intervened", "refusal"), FILTERED),
}
_FAULTY_STOPS = {"error", "network_error", "insufficient_system_resource", "malformed_function_call"}
_FAULTY_STOPS |= {"abort", "aborted", "cancelled", "canceled", "timeout", "time_limit"}
_HAS_TOKENS = re.compile(rb'"token').search
_IS_OBJECT = re.compile(rb"\{").match
_NO_DELTA = Delta()
_NULL = len(b"null")  # a Raw no longer than this is absent, null or empty


class ChatReader(Reader):
    def __init__(self, machine: Machine, starts_in_think: bool) -> None:
        super().__init__(machine, starts_in_think)
        self._think = ThinkTags(machine, starts_in_think)
        self._calls: CallFragments | None = None
        self._details: ReasoningDetails | None = None
        self._had_details = False
        self._sources = b""  # Perplexity's list of URLs, repeated on every chunk

    def absorb(self, text: str) -> bool:
        return self._details is None and super().absorb(text)

    def awaits_tag(self) -> bool:
        return self._think.place is INSIDE

    def read(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":
            self.done = True
            return None
        chunk = decode_chunk(payload)
        machine = self.machine
        if machine.state is IDLE and chunk.model and type(chunk.model) is str:  # Azure opens with a blank
            self.answer.model = chunk.model
            machine.send(START)
        repeatable = None
        if choices := chunk.choices:
            for choice in choices:
                if choice.index:
                    self.answer.dropped("choices", "Choices after the first")
                    repeatable = ""
                else:
                    repeatable = self._read_choice(choice, chunk.error)
            if len(choices) > 1:
                repeatable = None
        elif choices is None and not (chunk.usage or chunk.error or chunk.base_resp):
            self._read_stranger(payload)
        if chunk.usage:
            self._read_usage(chunk.usage)
        if chunk.error:
            raise self.upstream_error(msgspec.json.decode(payload))
        if chunk.x_groq or chunk.base_resp or chunk.citations:
            self._read_vendor_fields(chunk)
        return repeatable

    def read_whole(self, body: bytes) -> None:
        self.read(body)
        self.done = self.answer.stop is not None or bool(decode_chunk(body).choices)

    def flush(self) -> None:
        self._leave_reasoning()
        self._think.flush()
        if self._calls and self.done:
            self._calls.close_wrappers()
        sources, self._sources = self._sources, b""
        try:
            urls = msgspec.json.decode(sources) if sources else None
        except JSON_ERRORS:
            urls = [None]
        for url in urls if isinstance(urls, list) else ():
            self.cite({"url": url} if isinstance(url, str) else url)

    def _read_vendor_fields(self, chunk: Chunk) -> None:
        if type(extra := chunk.x_groq) is dict:
            self._read_usage(extra.get("usage"))
            if extra.get("error"):
                raise self.upstream_error(extra)
        if type(extra := chunk.base_resp) is dict and extra.get("status_code"):  # MiniMax
            raise self.upstream_error({"message": extra.get("status_msg"), "code": extra["status_code"]})
        if len(chunk.citations) > _NULL:
            self._sources = bytes(chunk.citations)

    def _read_choice(self, choice: Choice, error: Any) -> str | None:
        delta = choice.delta or self._stand_in(choice)
        content = delta.content
        # What each part of the delta appended, or None where it did anything else.
        effects: list[str | None] = []

        thought = delta.reasoning_content or delta.reasoning or delta.reasoning_text or delta.thinking
        if delta.reasoning_details or (thought and type(thought) is not str):
            effects.append(self._read_reasoning(thought, delta.reasoning_details))
        elif thought:
            self.machine.send(THOUGHT, thought)
            effects.append(thought)
        logprobs: bytes | None = b""
        if len(choice.logprobs) > _NULL and (logprobs := self._read_logprobs(choice.logprobs, content)):
            effects.append(None)
        if content and type(content) is str:
            if self._details:
                self._leave_reasoning()
            effects.append(content if self._think.feed(content, logprobs) else None)
        else:
            if content:
                effects += self._read_parts(content)
            if logprobs:
                self.machine.send(LOGPROBS, logprobs)
        if delta.refusal:
            self._leave_reasoning()
            self.machine.send(REFUSAL, delta.refusal)
            effects.append(delta.refusal)
        if delta.tool_calls or delta.function_call or choice.tool_calls:
            effects += self._read_calls(delta, choice)
        if delta.annotations or delta.extra_content or delta.audio or delta.images or delta.executed_tools:
            self._read_extras(delta)
            effects.append(None)

        if choice.usage:
            self._read_usage(choice.usage)
        if choice.error:
            raise self.upstream_error({"error": choice.error})
        if choice.finish_reason and not error and self._finish(choice.finish_reason):
            return None
        if not effects:
            return None if content else ""
        # Logprobs differ in every frame, even those that are dropped.
        return (effects[0] or None) if len(effects) == 1 and choice.delta and logprobs == b"" else None

    def _stand_in(self, choice: Choice) -> Delta:
        """A whole answer has a `message` for a delta. After real deltas, one only repeats them."""
        if len(choice.message) > _NULL and not self.answer.items:
            delta = decode_message(choice.message) or _NO_DELTA
            for index, fragment in enumerate(delta.tool_calls or ()):
                fragment.index = index
            return delta
        return Delta(content=choice.text) if isinstance(choice.text, str) else _NO_DELTA

    def _read_logprobs(self, raw: msgspec.Raw, content: object) -> bytes | None:
        if (content and self._think.place is not INSIDE) or self.machine.state is SPEAKING:
            logprobs = read_logprobs(raw)
        elif OTHER_LOGPROBS in self.answer.dropped_kinds:
            return None
        else:  # not worth parsing, since there is no text to put them on
            logprobs = None if _HAS_TOKENS(raw) or not _IS_OBJECT(raw) else b""
        if logprobs is None:
            self.answer.dropped("logprobs", OTHER_LOGPROBS)
        return logprobs

    def _read_reasoning(self, thought: Any, details: list[dict[str, Any]] | None) -> str | None:
        """Fields that mirror each other count once."""
        if thought and type(thought) is not str:
            thought = _text_in(thought)
            if not thought:
                self.answer.dropped("delta.reasoning", "Reasoning that is not text")
            repeatable = False
        else:
            repeatable = True
        if details:
            first, self._had_details = not self._had_details, True
            if first and not thought and "" != text_of(details) == self.answer.said("reasoning"):
                # Not a delta, but a closing restatement of what came in another field.
                self.machine.send(OPAQUE, Opaque("chat", {"reasoning_details": details}))
                return None
            thought = thought or text_of(details)
            if self._details is None:
                self._details = ReasoningDetails(self.machine)
            repeatable &= self._details.feed(details, thought)
        if thought:
            self.machine.send(THOUGHT, thought)
        return thought if repeatable else None

    def _leave_reasoning(self) -> None:
        if details := self._details:
            self._details = None
            details.flush()

    def _read_parts(self, parts: Any) -> list[str | None]:
        effects: list[str | None] = []
        for part in parts:
            kind = part.get("type", "text") if isinstance(part, dict) else "text"
            text = _text_in(part)
            if kind not in ("text", "output_text", "thinking", "reasoning", "refusal"):
                self.answer.dropped("delta.content", f"A content part of type {str(kind)[:40]!r}")
            elif not text:
                continue
            elif kind in ("thinking", "reasoning"):
                self.machine.send(THOUGHT, text)
                # Mistral nests a list here, and only a single piece of it can be repeated.
                alone = part.get("thinking") == [{"type": "text", "text": text}] and "text" not in part
                effects.append(text if alone else None)
            elif kind == "refusal":
                self._leave_reasoning()
                self.machine.send(REFUSAL, text)
                effects.append(None)
            else:
                self._leave_reasoning()
                self._think.feed(text, None)
                effects.append(None)
        return effects

    def _read_calls(self, delta: Delta, choice: Choice) -> list[str | None]:
        self._leave_reasoning()
        self._think.flush()
        calls = self._calls = self._calls or CallFragments(self.machine)
        if delta.tool_calls:
            return [calls.feed(fragment) for fragment in delta.tool_calls]
        if choice.tool_calls:  # Together, which may also repeat here what it has streamed
            for fragment in choice.tool_calls:
                if not calls.knows(fragment):
                    calls.feed(fragment)
            return [None]
        return [calls.feed(Fragment(index=0, function=delta.function_call))]

    def _read_extras(self, delta: Delta) -> None:
        for annotation in delta.annotations or ():
            self.cite(annotation.get("url_citation", annotation) if isinstance(annotation, dict) else None)
        if delta.extra_content:
            self.machine.send(OPAQUE, Opaque("chat", {"extra_content": delta.extra_content}))
        for field, what in (
            ("audio", "Audio"),
            ("images", "Images"),
            ("executed_tools", "What hosted tools did"),
        ):
            if getattr(delta, field):
                self.answer.dropped(f"delta.{field}", what)

    def _read_usage(self, counts: Any) -> None:
        if type(counts) is dict and (usage := read_usage(counts)):
            self.machine.send(USAGE, usage)

    def _finish(self, reason: str) -> bool:
        stop = _STOPS.get(reason)
        if stop is None:
            reason = reason.lower().partition(":")[0].strip()[:80]
            if reason in ("", "null", "none"):  # a null that went through str()
                return False
            if reason in _FAULTY_STOPS:
                raise StreamFault(SERVER_ERROR, f"The upstream gave up with the finish reason {reason!r}.")
            stop = _STOPS.get(reason) or self.unknown_finish(reason)
        if self._calls and stop == CLEAN:
            self._calls.close_wrappers()
        self.machine.send(FINISH, stop)
        return True

    def _read_stranger(self, payload: bytes) -> None:
        """An object without choices: an error spread over the top level, a ping, or something unknown."""
        fields = msgspec.json.decode(payload)
        kinds = (fields.get("object"), fields.get("type"), fields.get("status"))
        said = fields.get("message") or fields.get("detail") or fields.get("msg") or fields.get("error_msg")
        if "error" in kinds or (isinstance(said, str | list) and said and not fields.get("choices")):
            raise self.upstream_error(fields | {"message": said})
        if fields and not any(kind in ("ping", "keepalive", "chat.completion.chunk") for kind in kinds):
            self.unknown(payload)


def _text_in(value: Any) -> str:
    """The text of a content part, however it is nested."""
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    if isinstance(value, dict):
        return _text_in(
            next(filter(None, map(value.get, ("text", "thinking", "refusal", "content", "summary"))), "")
        )
    return value if isinstance(value, str) else ""
