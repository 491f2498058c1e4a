"""Chat Completions chunks, as providers really send them, reported to an attempt."""

import re
from typing import Any

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import Size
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
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import OTHER_LOGPROBS, ItemKind
from streamfsm.machine.reader import Reader
from streamfsm.wire.fastpath import Shape

_PADDING = ("obfuscation", "p")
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
    padding=_PADDING,
    counters=("completion_tokens", "total_tokens", "reasoning_tokens"),
    clock="created",
)

_PART_KINDS: dict[str, ItemKind] = {
    "text": "text",
    "output_text": "text",
    "thinking": "reasoning",
    "reasoning": "reasoning",
    "refusal": "refusal",
}
_HAS_TOKENS = re.compile(rb'"token').search
_IS_OBJECT = re.compile(rb"\{").match
_NO_DELTA = Delta()
_NULL: Size = len(b"null")  # a Raw no longer than this is absent, null or empty


class ChatReader(Reader):
    """Reads one choice of a Chat stream: the first, unless the request's context names another."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._choice: Size = attempt.context.choice
        self._choices: Size = attempt.context.choices
        self._calls: CallFragments | None = None
        self._details: ReasoningDetails | None = None
        self._had_details: bool = False
        self._had_model: bool = False
        self._had_message: bool = False
        self._dropped_logprobs: bool = False
        self._unread: msgspec.Raw | None = None  # the last delta's logprobs, if it had no text for them
        self._heard: set[str] = set()  # the kinds of delta so far
        self._in_text: bool = False  # the last delta was text
        self._sources = b""  # Perplexity's list of URLs, repeated on every chunk
        self._completion: Any = None  # the chunks' id
        self._id_changes = 0
        self._id_repeated: bool = False
        self._unknown: Any = None
        if attempt.same_dialect:
            from streamfsm.dialects.chat.unknown_fields import UnknownFields

            self._unknown = UnknownFields(attempt, _PADDING)

    def unread(self) -> bytes:
        return b"" if self._unread is None else bytes(self._unread)

    def absorb(self, text: str) -> None:
        self._id_repeated = True
        if self._details:
            self._details.lengthen(len(text))
        self.attempt.absorb(text)

    def read(self, payload: bytes) -> str | None:
        attempt = self.attempt
        if payload == b"[DONE]":
            attempt.end_marker()
            return None
        chunk: Chunk = decode_chunk(payload)
        unknown = self._unknown
        is_plain = unknown is None or not unknown.read_envelope(payload)
        # Azure opens with a blank name.
        names_model = not self._had_model and type(chunk.model) is str and chunk.model != ""
        if names_model and self._choice:  # A further choice begins with its own first chunk.
            names_model = self._has_own_choice(chunk)
        if names_model:
            self._had_model = True
            attempt.begin(chunk.model)
        repeatable = None
        error = chunk.error
        if choices := chunk.choices:
            same_completion = chunk.id == self._completion
            if same_completion:
                self._id_repeated = True
            elif chunk.id and not isinstance(chunk.id, (dict, list)):  # where the fast path may see padding
                self._change_completion(chunk.id)
            choice: Choice
            for choice in choices:
                if (choice.index or 0) == self._choice:
                    repeatable = self._read_choice(choice, error)
                else:
                    repeatable = ""
                    if not 0 <= (choice.index or 0) < self._choices:
                        attempt.dropped("choices", "Choices after the first")
            is_news = names_model or not same_completion  # so the frame is not inert
            if len(choices) > 1 or (is_news and not repeatable):
                repeatable = None
        elif choices is None or payload.find(b'"error"') >= 0:
            self._read_stranger(payload, chunk)
        if usage := chunk.usage:
            self._read_usage(usage)
            repeatable = repeatable or None
        if error:
            attempt.error(payload)
        if chunk.x_groq or chunk.base_resp or chunk.citations:
            self._read_vendor_fields(chunk)
            repeatable = repeatable or None
        if unknown is not None and unknown.read_choice(self._calls):
            return None
        return repeatable if is_plain else repeatable or None  # A frame with news is not inert.

    def read_whole(self, body: bytes) -> None:
        """A body is its own end marker, unless it is only the first chunk of a stream."""
        self.read(body)
        if self._had_message:
            self.attempt.end_marker()

    def flush(self) -> None:
        self._leave_reasoning()
        sources, self._sources = self._sources, b""
        if not sources:
            return
        try:
            urls = msgspec.json.decode(sources)
        except JSON_ERRORS:
            urls = [None]
        for url in urls if isinstance(urls, list) else ():
            self.cite({"url": url} if isinstance(url, str) else url)

    def _has_own_choice(self, chunk: Chunk) -> bool:
        return self._choice in [choice.index for choice in chunk.choices or ()]

    def _change_completion(self, completion: Any) -> None:
        if self._completion is not None:
            self._id_changes += 1
            if self._calls:
                self._calls.new_completion(self._id_repeated)
        self._completion, self._id_repeated = completion, False

    def _read_vendor_fields(self, chunk: Chunk) -> None:
        if type(extra := chunk.x_groq) is dict:
            self._read_usage(extra.get("usage"))
            if extra.get("error"):
                self.attempt.error(extra)
        if type(extra := chunk.base_resp) is dict and extra.get("status_code"):  # MiniMax
            self.attempt.error({"message": extra.get("status_msg"), "code": extra["status_code"]})
        if len(chunk.citations) > _NULL:
            self._sources = bytes(chunk.citations)

    def _read_choice(self, choice: Choice, error: Any) -> str | None:
        attempt = self.attempt
        delta: Delta | None = choice.delta or None
        raw = choice.logprobs
        logprobs = raw if len(raw) > _NULL else None
        has_message = len(choice.message) > _NULL
        reason = choice.finish_reason
        if delta:
            repeatable = self._read_delta(delta, logprobs)
        elif isinstance(choice.text, str) and not has_message:
            repeatable = None
            self._read_delta(Delta(content=choice.text), logprobs)
        else:
            repeatable = "" if logprobs is None or has_message else self._read_delta(_NO_DELTA, logprobs)
        if has_message and (reason or not delta):
            repeatable = None
            self._read_message(decode_message(choice.message) or _NO_DELTA, None if delta else logprobs)
        if choice.tool_calls and not (delta and delta.tool_calls):  # Together
            repeatable = None
            self._call_fragments().restate(choice.tool_calls)
        if choice.usage:
            self._read_usage(choice.usage)
            repeatable = repeatable or None
        if choice.error:
            attempt.error({"error": choice.error})
        second = choice.native_finish_reason
        if type(second) is str and not error and attempt.second_finish(second):
            return None
        if reason and not error and attempt.finish(reason):
            matched = choice.stop_reason or choice.matched_stop
            if type(matched) is str and reason == "stop":
                attempt.stop_sequence(matched)
            return None
        return repeatable

    def _read_delta(self, delta: Delta, raw_logprobs: msgspec.Raw | None) -> str | None:
        attempt = self.attempt
        content = delta.content
        # What each part of the delta reported, or None where it did anything else.
        effects: list[str | None] = []

        thought = delta.reasoning_content or delta.reasoning or delta.reasoning_text or delta.thinking
        if thought or delta.reasoning_details:
            effects.append(self._read_reasoning(thought, delta.reasoning_details))
        logprobs = b"" if raw_logprobs is None else self._read_logprobs(raw_logprobs, content)
        self._unread = raw_logprobs if logprobs is None and not (content or self._in_text) else None
        if content and type(content) is str:
            self._say("text", content, logprobs or b"")
            effects.append(content)
        else:
            if content:
                effects += self._read_parts(content)
            if logprobs:
                attempt.logprobs(logprobs)
        if delta.refusal:
            self._say("refusal", delta.refusal, b"")
            effects.append(delta.refusal)
        if delta.tool_calls:
            calls = self._call_fragments()
            for fragment in delta.tool_calls:
                effects.append(calls.feed(fragment))
        elif delta.function_call:
            effects.append(self._call_fragments().feed(Fragment(index=0, function=delta.function_call)))
        if delta.annotations or delta.extra_content or delta.audio or delta.images or delta.executed_tools:
            self._read_extras(delta)
            effects.append(None)
        if not effects:
            return None if content or logprobs else ""
        has_no_logprobs = logprobs == b"" or self._unread is not None
        return (effects[0] or None) if len(effects) == 1 and has_no_logprobs else None

    def _read_message(self, message: Delta, logprobs: msgspec.Raw | None) -> None:
        """A whole answer, or the close of a stream, where only what no delta has brought is news."""
        self._had_message = True
        calls = message.tool_calls or (
            [Fragment(function=message.function_call)] if message.function_call else []
        )
        message = msgspec.structs.replace(message, tool_calls=None, function_call=None)
        if not self._heard:
            self._read_delta(message, logprobs)
        elif not self._heard & {"text", "refusal"}:
            self._read_delta(Delta(content=message.content, refusal=message.refusal), logprobs)
        if calls:
            self._call_fragments().restate(calls)

    def _say(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        if self._details and kind != "reasoning":
            self._leave_reasoning()
        self._heard.add(kind)
        self._in_text = kind == "text"
        self.attempt.append_text(kind, text, logprobs)

    def _read_logprobs(self, raw: msgspec.Raw, content: object) -> bytes | None:
        if content or self._in_text:
            logprobs = read_logprobs(raw)
        elif self._dropped_logprobs:
            return None
        else:  # not worth parsing, since there is no text to put them on
            logprobs = None if _HAS_TOKENS(raw) or not _IS_OBJECT(raw) else b""
        if logprobs is None:
            self._dropped_logprobs = True
            self.attempt.dropped("logprobs", OTHER_LOGPROBS)
        return logprobs

    def _read_reasoning(self, thought: Any, details: list[dict[str, Any]] | None) -> str | None:
        """Fields that mirror each other count once."""
        repeatable = not thought or type(thought) is str
        if not repeatable and not (thought := _text_in(thought)):
            self.attempt.dropped("delta.reasoning", "Reasoning that is not text")
        if details:
            if self._details is None:
                self._details = ReasoningDetails(self.attempt)
            gathered = self._details
            first, self._had_details = not self._had_details, True
            if first and not thought and self._heard and (text := text_of(details)):
                gathered.keep_whole(details)
                self.attempt.restate_reasoning(text)
                return None
            thought = thought or text_of(details)
            repeatable &= gathered.feed(details, thought)
        elif self._details:
            repeatable = False  # `absorb` would count it among the details' text
        if thought:
            self._say("reasoning", thought, b"")
        return thought if repeatable else None

    def _leave_reasoning(self) -> None:
        if details := self._details:
            self._details = None
            details.flush()

    def _read_parts(self, parts: Any) -> list[str | None]:
        effects: list[str | None] = []
        for part in parts:
            label = part.get("type", "text") if isinstance(part, dict) else "text"
            kind = _PART_KINDS.get(label) if isinstance(label, str) else None
            if kind is None:
                self.attempt.dropped("delta.content", f"A content part of type {str(label)[:40]!r}")
            elif text := _text_in(part):
                self._say(kind, text, b"")
                # Mistral nests a list here, and only a single piece of it can be repeated.
                alone = kind == "reasoning" and part.get("thinking") == [{"type": "text", "text": text}]
                effects.append(text if alone and "text" not in part and not self._details else None)
        return effects

    def _call_fragments(self) -> CallFragments:
        if self._details:
            self._leave_reasoning()
        self._in_text = False
        if self._calls is None:
            self._calls = CallFragments(self.attempt, self._id_changes)
        return self._calls

    def _read_extras(self, delta: Delta) -> None:
        attempt = self.attempt
        for annotation in delta.annotations or ():
            self.cite(annotation.get("url_citation", annotation) if isinstance(annotation, dict) else None)
        if delta.extra_content:
            attempt.opaque("chat", {"extra_content": delta.extra_content})
        if delta.audio:
            attempt.can_be_followed = not attempt.same_dialect  # Two attempts' sound cannot be compared.
            attempt.hosted({"audio": delta.audio}, "delta.audio", "Audio")
        for field, what in (("images", "Images"), ("executed_tools", "What hosted tools did")):
            if value := getattr(delta, field):
                attempt.hosted({field: value if isinstance(value, list) else [value]}, f"delta.{field}", what)

    def _read_usage(self, counts: Any) -> None:
        if type(counts) is dict:
            if usage := read_usage(counts):
                self.attempt.usage(usage)
                if self._unknown is not None:
                    self.attempt.output.extras.keep_usage(counts)
            if type(counts.get("cost")) in (int, float):
                self.attempt.cost(counts["cost"])

    def _read_stranger(self, payload: bytes, chunk: Chunk) -> None:
        """An object without choices: an error spread over the top level, a ping, or something unknown."""
        if chunk.error or chunk.base_resp:
            return
        fields = msgspec.json.decode(payload)
        kinds = (fields.get("object"), fields.get("type"), fields.get("status"))
        said = fields.get("message") or fields.get("detail") or fields.get("msg") or fields.get("error_msg")
        is_bare = chunk.choices is None and not chunk.usage
        if "error" in kinds or (is_bare and isinstance(said, str | list) and said):
            self.attempt.error(fields | {"message": said})
        if (
            fields
            and is_bare
            and not any(kind in ("ping", "keepalive", "chat.completion.chunk") for kind in kinds)
        ):
            self.attempt.unknown(payload)


def _text_in(value: Any) -> str:
    """The text of a content part, however it is nested."""
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    if isinstance(value, dict):
        return _text_in(
            next(filter(None, map(value.get, ("text", "thinking", "refusal", "content", "summary"))), "")
        )
    return value if isinstance(value, str) else ""
