"""The machine's items as Responses events.

Frames are byte templates, not encoded objects: opening and closing items is most of a short stream's cost.
"""

from typing import Any

from msgspec.json import decode, encode

from streamfsm.core.jsontext import arguments_object
from streamfsm.core.limits import Size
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


def _head(name: str) -> bytes:
    return f'event: response.{name}\ndata: {{"type":"response.{name}","sequence_number":'.encode()


def _event(name: str, fields: bytes) -> bytes:
    return _head(name) + b"%d," + fields + b"}\n\n"


_IN_PROGRESS = _event("in_progress", b'"response":%b')
_START = _event("created", b'"response":%b') + _IN_PROGRESS
_TERMINAL = {name: _head(name) + b'%d,"response":' for name in ("completed", "incomplete", "failed")}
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

_TEXT_PART = b'{"type":"output_text","text":%b,"annotations":[%b],"logprobs":[%b]}'
_REFUSAL_PART = b'{"type":"refusal","refusal":%b}'
_ITEM_HEADS = {status: b'","status":"%b","type":' % status.encode() for status in (*_TERMINAL, "in_progress")}
_RUNNING = (
    b'null,"status":"in_progress","model":%b,"error":null,"incomplete_details":null,"output":[],"usage":null,'
)

_LARGEST_KEPT = 1024


class _Form:
    """How one kind of item is written. One without a delta event is written whole."""

    def __init__(self, name: str, prefix: bytes, delta: str, part_index: str, part_added: bytes) -> None:
        self.name = name
        self.prefix = prefix  # of its ids
        self.delta_head: bytes = _head(f"{delta}.delta") if delta else b""
        self.delta_tail: bytes = b',"logprobs":[]}\n\n' if name == "text" else b"}\n\n"
        self.part_index: bytes = f',"{part_index}":0'.encode() if part_index else b""
        self.part_added = part_added


def _part_added(event: str, part: bytes) -> bytes:
    return _event(f"{event}.added", b'%b,"part":' + part)


_EMPTY_SUMMARY = _part_added("reasoning_summary_part", b'{"type":"summary_text","text":""}')
_EMPTY_TEXT = _part_added("content_part", _TEXT_PART % (b'""', b"", b""))
_EMPTY_REFUSAL = _part_added("content_part", _REFUSAL_PART % b'""')
# By an item's kind, or a call's tool's.
_FORMS = {
    form.name: form
    for form in (
        _Form("text", b"msg_", "output_text", "content_index", _EMPTY_TEXT),
        _Form("refusal", b"msg_", "refusal", "content_index", _EMPTY_REFUSAL),
        _Form("reasoning", b"rs_", "reasoning_summary_text", "summary_index", _EMPTY_SUMMARY),
        _Form("function", b"fc_", "function_call_arguments", "", b""),
        _Form("custom", b"ctc_", "custom_tool_call_input", "", b""),
        _Form("search", b"tsc_", "", "", b""),
        _Form("builtin", b"", "", "", b""),
        _Form("native", b"", "", "", b""),
    )
}


class _Written:
    """What is kept of an item between its events."""

    def __init__(self, item: Item, form: _Form, token: bytes) -> None:
        self.item = item
        self.form = form
        index = b"%d" % item.index
        self.id: bytes = b"".join([form.prefix, token, b"_", index])
        self.place: bytes = b"".join([b'"item_id":"', self.id, b'","output_index":', index, form.part_index])
        self.unwrapper = Unwrapper() if form.name == "custom" else None
        self.whole = b""  # a closed item, ready for the terminal event
        self.streamed = 0  # characters of a custom tool's input


class ResponsesWriter(Writer):
    restates_arguments = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self.sequence = 0
        self._token: bytes = answer.token.encode()
        self._written: list[_Written] = []
        self._large: _Written | None = None
        self._head = self._model = self._settings = b""  # of the response object

    def start(self) -> None:
        self._head = b'{"id":"resp_%b","object":"response","created_at":%d,"completed_at":' % (
            self._token,
            self.answer.created,
        )
        self.renamed()
        response = self._running()
        self.out.append(_START % (0, response, 1, response))
        self.sequence = 2

    def renamed(self) -> None:
        echo = self.answer.context.echo
        self._model = encode(self.answer.model_name())
        self._settings = encode({**_SETTINGS, **echo})[1:] if echo else _DEFAULT_SETTINGS

    def keepalive(self) -> None:
        self.out.append(_IN_PROGRESS % (self._number(), self._running()))  # Codex ignores comments

    def open(self, item: Item) -> None:
        written = _Written(item, _FORMS[item.tool.kind if item.kind == "call" else item.kind], self._token)
        self._written.append(written)
        self._forget_large()
        self.out.append(_ITEM_ADDED % (self._number(), item.index, self._item(written, b"", b"")))
        if written.form.part_added and not item.opaque:
            self.out.append(written.form.part_added % (self._number(), written.place))

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        written = self._of(item)
        if written.unwrapper is not None:
            self._input_delta(written, written.unwrapper.feed(text))
        elif logprobs:
            self._delta(written, text, b',"logprobs":[' + logprobs + b"]}\n\n")
        elif written.form.delta_head:
            self._delta(written, text, written.form.delta_tail)

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        written = self._of(item)
        form = written.form
        if not form.delta_head:
            return NO_FRAME
        unwraps = written.unwrapper is not None
        if written.unwrapper is not None and not written.unwrapper.is_settled:
            return None
        middle = b"".join([b",", written.place, b',"delta":"'])
        return DeltaFrame(form.delta_head, middle, b'"' + form.delta_tail, unwraps)

    def absorb(self, call: Item, text: str) -> None:
        written = self._of(call)
        if written.unwrapper is not None:
            written.streamed += written.unwrapper.length_of(text)

    def cite(self, item: Item, citation: Citation) -> None:
        place, position = self._of(item).place, len(item.citations) - 1
        self.out.append(_ANNOTATION % (self._number(), place, position, _annotation(citation)))

    def close(self, item: Item) -> None:
        written = self._of(item)
        out = self.out
        form = written.form.name
        place = written.place
        text = self._text(written)
        quoted = encode(text)
        part = _part(item, quoted)
        if form == "text":
            out.append(_TEXT_DONE % (self._number(), place, quoted, item.logprobs))
        elif form == "refusal":
            out.append(_REFUSAL_DONE % (self._number(), place, quoted))
        elif form == "reasoning" and text:
            out.append(_SUMMARY_TEXT_DONE % (self._number(), place, quoted))
            out.append(_SUMMARY_DONE % (self._number(), place, quoted))
        elif form == "function":
            out.append(_ARGUMENTS_DONE % (self._number(), place, encode(item.tool.name), quoted))
        elif form == "custom":
            self._input_delta(written, text[written.streamed :])
            out.append(_INPUT_DONE % (self._number(), place, quoted))
        if part:
            out.append(_PART_DONE % (self._number(), place, part))
        whole = self._item(written, quoted, part)
        out.append(_ITEM_DONE % (self._number(), item.index, whole))
        written.whole = whole
        if len(whole) > _LARGEST_KEPT:
            self._forget_large()
            self._large = written

    def end(self, outcome: Outcome) -> None:
        self.out += [_TERMINAL[outcome.status] % self._number(), *self._ended(outcome), b"}\n\n"]

    def body(self, outcome: Outcome) -> dict[str, Any]:
        return decode(b"".join(self._ended(outcome)), type=dict[str, Any])

    def has_stop_reason(self, reason: str | None) -> bool:
        return True  # `incomplete` takes any

    def _number(self) -> Size:
        self.sequence += 1
        return self.sequence - 1

    def _forget_large(self) -> None:
        """The last item is kept ready whatever its size, since the end most often follows it."""
        if self._large is not None:
            self._large.whole = b""
            self._large = None

    def _of(self, item: Item) -> _Written:
        return self._written[item.index]

    def _delta(self, written: _Written, text: str, tail: bytes) -> None:
        number = b"%d," % self._number()
        self.out.append(
            b"".join([written.form.delta_head, number, written.place, b',"delta":', encode(text), tail])
        )

    def _input_delta(self, written: _Written, text: str) -> None:
        if text:
            written.streamed += len(text)
            self._delta(written, text, written.form.delta_tail)

    def _text(self, written: _Written) -> str:
        text = written.item.content.decode()
        if written.unwrapper is None:
            return text
        whole = unwrap(text) if written.item.status == "completed" else None
        return Unwrapper().feed(text) if whole is None else whole

    def _item(self, written: _Written, quoted: bytes, part: bytes) -> bytes:
        """The item with the JSON string `quoted` as its text, or without that as just announced."""
        item = written.item
        form = written.form.name
        if form == "text" or form == "refusal":
            rest = b'],"phase":' + encode(item.phase) if item.phase else b"]"
            fields = [b'"message","role":"assistant","content":[', part, rest]
        elif form == "reasoning":
            summary = b'{"type":"summary_text","text":%b}' % quoted if quoted and item.content else b""
            is_signed = quoted and (item.opaque or self.answer.context.wants_reasoning)
            rest = b'],"encrypted_content":' + encode(_encrypted(item)) if is_signed else b"]"
            fields = [b'"reasoning","summary":[', summary, rest]
        elif form == "function" or form == "custom":
            tool = item.tool
            kind = b'"function_call","call_id":' if form == "function" else b'"custom_tool_call","call_id":'
            namespace = b',"namespace":' + encode(tool.namespace) if tool.namespace else b""
            key = b',"arguments":' if form == "function" else b',"input":'
            fields = [
                kind,
                encode(item.call_id),
                b',"name":',
                encode(tool.name),
                namespace,
                key,
                quoted or b'""',
            ]
        elif form == "search":
            rest = b',"execution":"client","arguments":' + encode(
                arguments_object(item.text) if quoted else {}
            )
            fields = [b'"tool_search_call","call_id":', encode(item.call_id), rest]
        else:
            return bytes(item.content) if quoted else _announced(item)
        return b"".join([b'{"id":"', written.id, _ITEM_HEADS[item.status], *fields, b"}"])

    def _whole(self, written: _Written) -> bytes:
        if written.whole:
            return written.whole
        quoted = encode(self._text(written))
        return self._item(written, quoted, _part(written.item, quoted))

    def _running(self) -> bytes:
        return b"".join([self._head, _RUNNING % self._model, self._settings])

    def _ended(self, outcome: Outcome) -> list[bytes]:
        status, usage = outcome.status, outcome.usage
        if status == "completed":
            state = b'%d,"status":"completed","model":' % self.answer.clock()
            why = b',"error":null,"incomplete_details":null,"output":['
        else:
            state = b'null,"status":"%b","model":' % status.encode()
            error = {"code": outcome.reason, "message": outcome.message} if status == "failed" else None
            details = None if error else {"reason": outcome.reason}
            why = b',"error":%b,"incomplete_details":%b,"output":[' % (encode(error), encode(details))
        output = b",".join([self._whole(written) for written in self._written])
        counts = b'],"usage":null,' if usage is None else _usage(usage)
        return [self._head, state, self._model, why, output, counts, self._settings]


def _part(item: Item, quoted: bytes) -> bytes:
    """A message's one part."""
    if item.kind != "text":
        return _REFUSAL_PART % quoted if item.kind == "refusal" else b""
    annotations = b",".join(map(_annotation, item.citations)) if item.citations else b""
    return _TEXT_PART % (quoted, annotations, item.logprobs)


def _annotation(citation: Citation) -> bytes:
    return citation.native or encode({"type": "url_citation", **citation.fields()})


def _announced(item: Item) -> bytes:
    fields = decode(item.content)
    return encode(fields | {"status": "in_progress"} if "status" in fields else fields)


def _encrypted(item: Item) -> str:
    """A Responses upstream's own state passes as it is, so that the history also works without this proxy."""
    states = item.opaque or [Opaque(text=item.text)]
    first = states[0]
    return str(first.data["encrypted_content"]) if first.passes_bare("responses") else encode_blob(states)


def _usage(usage: Usage) -> bytes:
    return (
        b'],"usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d},'
        b'"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d},'
    ) % (
        usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens,
        usage.output_tokens, usage.reasoning_tokens, usage.input_tokens + usage.output_tokens,
    )  # fmt: skip
