"""The machine's items as Responses events.

Frames are byte templates, not encoded objects: opening and closing items is most of a short stream's cost.
"""

from typing import Any

import msgspec
from msgspec.json import encode

from streamfsm.core.jsontext import arguments_object
from streamfsm.core.opaque import Opaque, encode_blob
from streamfsm.machine.answer import Answer, Citation, Item, Outcome, Usage
from streamfsm.machine.custom_input import Unwrapper, unwrap
from streamfsm.machine.writer import NO_FRAME, DeltaFrame, Writer

# Every field that the openai SDK or the Open Responses schema requires, and that a request may set.
_SETTINGS: dict[str, Any] = {
    "instructions": None,
    "previous_response_id": None,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
    "reasoning": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "store": False,
    "background": False,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}
_DEFAULT_SETTINGS = encode(_SETTINGS)[1:]


def _event(name: str, fields: bytes) -> bytes:
    head = f'event: response.{name}\ndata: {{"type":"response.{name}","sequence_number":%d,'
    return head.encode() + fields + b"}\n\n"


_LIFECYCLE = {
    name: _event(name, b'"response":%b')
    for name in ("created", "in_progress", "completed", "incomplete", "failed")
}
_ITEM_ADDED = _event("output_item.added", b'"output_index":%d,"item":%b')
_ITEM_DONE = _event("output_item.done", b'"output_index":%d,"item":%b')
# In the rest, the first %b is the item's place: its id, its index and its part's index.
_PART_DONE = _event("content_part.done", b'%b,"part":%b')
_TEXT_DONE = _event("output_text.done", b'%b,"text":%b,"logprobs":[%b]')
_REFUSAL_DONE = _event("refusal.done", b'%b,"refusal":%b')
_ANNOTATION = _event("output_text.annotation.added", b'%b,"annotation_index":%d,"annotation":%b')
_SUMMARY_TEXT_DONE = _event("reasoning_summary_text.done", b'%b,"text":%b')
_SUMMARY_DONE = _event("reasoning_summary_part.done", b'%b,"part":{"type":"summary_text","text":%b}')
_ARGUMENTS_DONE = _event("function_call_arguments.done", b'%b,"name":%b,"arguments":%b')
_INPUT_DONE = _event("custom_tool_call_input.done", b'%b,"input":%b')

_LARGEST_KEPT = 1024

_TEXT_PART = b'{"type":"output_text","text":%b,"annotations":[%b],"logprobs":[%b]}'
_REFUSAL_PART = b'{"type":"refusal","refusal":%b}'
_PART_ADDED = {
    "text": _event("content_part.added", b'%b,"part":' + _TEXT_PART % (b'""', b"", b"")),
    "refusal": _event("content_part.added", b'%b,"part":' + _REFUSAL_PART % b'""'),
    "reasoning": _event("reasoning_summary_part.added", b'%b,"part":{"type":"summary_text","text":""}'),
}

# By an item's kind, or a call's tool's: the id's prefix, the part's index, and the delta event, with @
# for the item's place.
_FORMS = {
    "text": (b"msg", b',"content_index":0', _event("output_text.delta", b'@,"delta":%b,"logprobs":[%b]')),
    "refusal": (b"msg", b',"content_index":0', _event("refusal.delta", b'@,"delta":%b')),
    "reasoning": (b"rs", b',"summary_index":0', _event("reasoning_summary_text.delta", b'@,"delta":%b')),
    "function": (b"fc", b"", _event("function_call_arguments.delta", b'@,"delta":%b')),
    "custom": (b"ctc", b"", _event("custom_tool_call_input.delta", b'@,"delta":%b')),
    "search": (b"tsc", b"", b""),
    # These two are written whole, as the upstream gave them.
    "builtin": (b"", b"", b""),
    "native": (b"", b"", b""),
}


class _Written(msgspec.Struct, gc=False):
    """What is kept of an item between its events."""

    form: str
    id: bytes
    place: bytes
    delta: bytes  # the template of its delta events
    unwrapper: Unwrapper | None = None
    whole: bytes = b""  # a small closed item, ready for the terminal event
    streamed: int = 0  # characters of a custom tool's input


class ResponsesWriter(Writer):
    restates_arguments = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self.sequence = 0
        self._token = answer.token.encode()
        self._written: list[_Written] = []

    def start(self) -> None:
        response = self._response(None)
        self.out += _LIFECYCLE["created"] % (0, response), _LIFECYCLE["in_progress"] % (1, response)
        self.sequence = 2

    def keepalive(self) -> None:
        self._emit(_LIFECYCLE["in_progress"], self._response(None))  # Codex's idle timer ignores comments

    def open(self, item: Item) -> None:
        form = item.tool.kind if item.kind == "call" else item.kind
        prefix, part, delta = _FORMS[form]
        item_id = b"%b_%b_%d" % (prefix, self._token, item.index)
        place = b'"item_id":"%b","output_index":%d%b' % (item_id, item.index, part)
        self._written.append(
            _Written(
                form, item_id, place, delta.replace(b"@", place), Unwrapper() if form == "custom" else None
            )
        )
        self._emit(_ITEM_ADDED, item.index, self._item(item, None))
        if form in _PART_ADDED and not item.opaque:
            self._emit(_PART_ADDED[form], place)

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        written = self._written[item.index]
        if written.form == "text":
            self.out.append(written.delta % (self.sequence, encode(text), logprobs))
            self.sequence += 1
        elif written.unwrapper:
            self._input_delta(written, written.unwrapper.feed(text))
        elif written.delta:
            self.out.append(written.delta % (self.sequence, encode(text)))
            self.sequence += 1

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        written = self._written[item.index]
        if not written.delta:
            return NO_FRAME
        if written.unwrapper and not written.unwrapper.is_settled:
            return None
        head, _, rest = written.delta.partition(b"%d")
        middle, _, tail = rest.partition(b"%b")
        return DeltaFrame(head, middle + b'"', b'"' + tail.replace(b"%b", b""), written.unwrapper is not None)

    def absorb(self, call: Item, text: str) -> None:
        written = self._written[call.index]
        if written.unwrapper:
            written.streamed += len(written.unwrapper.feed(text))

    def cite(self, item: Item, citation: Citation) -> None:
        self._emit(
            _ANNOTATION, self._written[item.index].place, len(item.citations) - 1, _annotation(citation)
        )

    def close(self, item: Item) -> None:
        written = self._written[item.index]
        form, place = written.form, written.place
        text = self._text(item)
        quoted = encode(text)
        if form == "text":
            self._emit(_TEXT_DONE, place, quoted, item.logprobs)
            self._emit(_PART_DONE, place, _part(item, quoted))
        elif form == "refusal":
            self._emit(_REFUSAL_DONE, place, quoted)
            self._emit(_PART_DONE, place, _part(item, quoted))
        elif form == "reasoning" and text:
            self._emit(_SUMMARY_TEXT_DONE, place, quoted)
            self._emit(_SUMMARY_DONE, place, quoted)
        elif form == "function":
            self._emit(_ARGUMENTS_DONE, place, encode(item.tool.name), quoted)
        elif form == "custom":
            self._input_delta(written, text[written.streamed :])
            self._emit(_INPUT_DONE, place, quoted)
        whole = self._item(item, quoted)
        self._emit(_ITEM_DONE, item.index, whole)
        if len(whole) <= _LARGEST_KEPT:
            written.whole = whole

    def end(self, outcome: Outcome) -> None:
        self._emit(_LIFECYCLE[outcome.status], self._response(outcome))

    def body(self, outcome: Outcome) -> dict[str, Any]:
        return msgspec.json.decode(self._response(outcome), type=dict[str, Any])

    def has_stop_reason(self, reason: str | None) -> bool:
        return True  # `incomplete` takes any

    def _emit(self, template: bytes, *fields: object) -> None:
        self.out.append(template % (self.sequence, *fields))
        self.sequence += 1

    def _input_delta(self, written: _Written, text: str) -> None:
        if text:
            written.streamed += len(text)
            self._emit(written.delta, encode(text))

    def _text(self, item: Item) -> str:
        if item.tool.kind != "custom":
            return item.content.decode()
        whole = unwrap(item.text) if item.status == "completed" else None
        return Unwrapper().feed(item.text) if whole is None else whole

    def _item(self, item: Item, quoted: bytes | None) -> bytes:
        """The item with the JSON string `quoted` as its text, or as just announced."""
        written = self._written[item.index]
        form = written.form
        if form == "native" or form == "builtin":
            return bytes(item.content) if quoted else _announced(item)
        head = b'{"id":"%b","status":"%b","type":' % (written.id, item.status.encode())
        if form == "text" or form == "refusal":
            phase = b',"phase":' + encode(item.phase) if item.phase else b""
            part = _part(item, quoted) if quoted else b""
            return b'%b"message","role":"assistant","content":[%b]%b}' % (head, part, phase)
        if form == "reasoning":
            summary = b'{"type":"summary_text","text":%b}' % quoted if quoted and item.content else b""
            is_signed = quoted and (item.opaque or self.answer.context.wants_reasoning)
            opaque = b',"encrypted_content":' + encode(_encrypted(item)) if is_signed else b""
            return b'%b"reasoning","summary":[%b]%b}' % (head, summary, opaque)
        call_id = encode(item.call_id)
        if form == "search":
            arguments = encode(arguments_object(item.text) if quoted else {})
            return b'%b"tool_search_call","call_id":%b,"execution":"client","arguments":%b}' % (
                head,
                call_id,
                arguments,
            )
        name = encode(item.tool.name)
        if item.tool.namespace:
            name += b',"namespace":' + encode(item.tool.namespace)
        kind, key = (
            (b"function_call", b"arguments") if form == "function" else (b"custom_tool_call", b"input")
        )
        return b'%b"%b","call_id":%b,"name":%b,"%b":%b}' % (head, kind, call_id, name, key, quoted or b'""')

    def _response(self, outcome: Outcome | None) -> bytes:
        answer = self.answer
        echo = answer.context.echo
        status, output = b"in_progress", b""
        completed_at = error = details = usage = b"null"
        if outcome is not None:
            status = outcome.status.encode()
            output = b",".join(
                [
                    self._written[item.index].whole or self._item(item, encode(self._text(item)))
                    for item in answer.items
                ]
            )
            if outcome.usage:
                usage = _usage(outcome.usage)
            if outcome.status == "completed":
                completed_at = b"%d" % answer.clock()
            elif outcome.status == "incomplete":
                details = encode({"reason": outcome.reason})
            else:
                error = encode({"code": outcome.reason, "message": outcome.message})
        return (
            b'{"id":"resp_%b","object":"response","created_at":%d,"completed_at":%b,"status":"%b","model":%b,'
            b'"error":%b,"incomplete_details":%b,"output":[%b],"usage":%b,%b'
        ) % (
            self._token, answer.created, completed_at, status, encode(answer.model_name),
            error, details, output, usage, encode({**_SETTINGS, **echo})[1:] if echo else _DEFAULT_SETTINGS,
        )  # fmt: skip


def _part(item: Item, quoted: bytes) -> bytes:
    if item.kind == "refusal":
        return _REFUSAL_PART % quoted
    annotations = b",".join(map(_annotation, item.citations)) if item.citations else b""
    return _TEXT_PART % (quoted, annotations, item.logprobs)


def _annotation(citation: Citation) -> bytes:
    return citation.native or encode({"type": "url_citation", **citation.fields()})


def _announced(item: Item) -> bytes:
    fields = msgspec.json.decode(item.content)
    return encode(fields | {"status": "in_progress"} if "status" in fields else fields)


def _encrypted(item: Item) -> str:
    """A Responses upstream's own state passes as it is, so that the history also works without this proxy."""
    states = item.opaque or [Opaque(text=item.text)]
    first = states[0]
    return str(first.data["encrypted_content"]) if first.passes_bare("responses") else encode_blob(states)


def _usage(usage: Usage) -> bytes:
    return (
        b'{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d},'
        b'"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}'
    ) % (
        usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens,
        usage.output_tokens, usage.reasoning_tokens, usage.total_tokens,
    )  # fmt: skip
