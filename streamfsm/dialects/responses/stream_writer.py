"""The machine's items as Responses events.

Frames are byte templates, not encoded objects: opening and closing items is most of a short stream's cost.
"""

from functools import lru_cache
from typing import Any

from msgspec.json import decode, encode

from streamfsm.core.jsontext import arguments_object
from streamfsm.core.limits import Size
from streamfsm.core.provider_state import ProviderState, encode_blob
from streamfsm.dialects.responses.names import ACTIONS, PART, PROGRESS, SETTINGS
from streamfsm.machine.outcome import Outcome, Usage, summed
from streamfsm.machine.output import Citation, Delivery, Item, Output
from streamfsm.machine.reader import count
from streamfsm.machine.unwrapping import Unwrapper, whole_input
from streamfsm.machine.writer import NO_FRAME, DeltaFrame, Mark, Writer
from streamfsm.wire.fastpath import Template

_WRITTEN_FIRST = (
    *("id", "object", "created_at", "completed_at", "status"),
    *("model", "error", "incomplete_details", "output", "usage"),
)
_DEFAULT_SETTINGS = encode(SETTINGS)[1:]


@lru_cache(64)
def _other_settings(echoed: tuple[str, ...]) -> bytes:
    """The rest of the response object, after these settings."""
    others = {name: value for name, value in SETTINGS.items() if name not in echoed}
    return b"," + encode(others)[1:] if others else b"}"


def _head(name: str) -> bytes:
    return f'event: response.{name}\ndata: {{"type":"response.{name}","sequence_number":'.encode()


def _event(name: str, fields: bytes) -> bytes:
    return _head(name) + b"%d," + fields + b"}\n\n"


_RESPONSE = b'{"id":%b,"object":"response","created_at":%d,"completed_at":'
_RUNNING = Template(
    _RESPONSE + b'null,"status":"in_progress","model":%b,"error":null,"incomplete_details":null,'
    b'"output":[],"usage":null,%b'
)
_COMPLETED = Template(
    _RESPONSE + b'%d,"status":"completed","model":%b,"error":null,"incomplete_details":null,"output":['
)
_UNFINISHED = Template(
    _RESPONSE + b'null,"status":"%b","model":%b,"error":%b,"incomplete_details":%b,"output":['
)
_USAGE = Template(
    b'],"usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d},'
    b'"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d},'
)
_IN_PROGRESS = Template(_event("in_progress", b'"response":%b'))
_START = Template(_event("created", b'"response":%b') + _event("in_progress", b'"response":%b'))
_STATUSES: dict[str, bytes] = {
    name: name.encode() for name in ("in_progress", "completed", "incomplete", "failed")
}
_TERMINAL: dict[str, Template] = {name: Template(_head(name) + b'%d,"response":') for name in _STATUSES}
_ITEM_ADDED = Template(_event("output_item.added", b'"output_index":%d,"item":%b'))
_ITEM_DONE = Template(_event("output_item.done", b'"output_index":%d,"item":%b'))

# In these, the first %b is the item's place: its id, its index and its part's index.
_PART_DONE = Template(_event("content_part.done", b'%b,"part":%b'))
_TEXT_DONE = Template(_event("output_text.done", b'%b,"text":%b,"logprobs":[%b]'))
_REFUSAL_DONE = Template(_event("refusal.done", b'%b,"refusal":%b'))
_ANNOTATION = Template(_event("output_text.annotation.added", b'%b,"annotation_index":%d,"annotation":%b'))
_SUMMARY_TEXT_DONE = Template(_event("reasoning_summary_text.done", b'%b,"text":%b'))
_SUMMARY_DONE = Template(_event("reasoning_summary_part.done", b'%b,"part":%b'))
_ARGUMENTS_DONE = Template(_event("function_call_arguments.done", b'%b,"name":%b,"arguments":%b'))
_INPUT_DONE = Template(_event("custom_tool_call_input.done", b'%b,"input":%b'))

_ID = Template(b"%b%b_%d")
_PLACE = Template(b'"item_id":"%b","output_index":%d%b')
_DELTA = Template(b'%b%d,%b,"delta":%b%b')
_BEFORE_DELTA = Template(b',%b,"delta":"')
_TEXT_PART = Template(b'{"type":"output_text","text":%b,"annotations":[%b],"logprobs":[%b]}')
_REFUSAL_PART = Template(b'{"type":"refusal","refusal":%b}')
_SUMMARY_PART = Template(b'{"type":"summary_text","text":%b}')

_ITEM = b'{"id":"%b","status":"%b","type":'
_MESSAGE = Template(_ITEM + b'"message","role":"assistant","content":[%b]%b}')
_REASONING = Template(_ITEM + b'"reasoning","summary":[%b]%b}')
_FUNCTION_CALL = Template(_ITEM + b'"function_call","call_id":%b,"name":%b%b,"arguments":%b}')
_CUSTOM_CALL = Template(_ITEM + b'"custom_tool_call","call_id":%b,"name":%b%b,"input":%b}')
_SEARCH_CALL = Template(_ITEM + b'"tool_search_call","call_id":%b,"execution":"client","arguments":%b}')

_HIDDEN = Delivery.HIDDEN
_LARGEST_KEPT: Size = 1024
# An item's text stands in five events. A longer one than this is put in only when they are joined.
_LARGEST_COPIED: Size = 1 << 16
_STAND_IN = b"\0"  # which JSON never holds


class _Form:
    """How one kind of item is written. One without a delta event is written whole."""

    def __init__(
        self, name: str, prefix: bytes, delta: str, part_index: str, part_added: Template | None
    ) -> None:
        self.name = name
        self.prefix = prefix  # of its ids
        self.delta_head: bytes = _head(f"{delta}.delta") if delta else b""
        self.delta_tail: bytes = b',"logprobs":[]}\n\n' if name == "text" else b"}\n\n"
        self.after_delta: bytes = b'"' + self.delta_tail
        self.part_index: bytes = f',"{part_index}":0'.encode() if part_index else b""
        self.part_added = part_added


def _part_added(event: str, part: bytes) -> Template:
    return Template(_event(f"{event}.added", b'%b,"part":' + part))


_EMPTY_SUMMARY = _part_added("reasoning_summary_part", _SUMMARY_PART % b'""')
_EMPTY_TEXT = _part_added("content_part", _TEXT_PART % (b'""', b"", b""))
_EMPTY_REFUSAL = _part_added("content_part", _REFUSAL_PART % b'""')
# By an item's kind, or a call's tool's.
_FORMS: dict[str, _Form] = {
    form.name: form
    for form in (
        _Form("text", b"msg_", "output_text", "content_index", _EMPTY_TEXT),
        _Form("refusal", b"msg_", "refusal", "content_index", _EMPTY_REFUSAL),
        _Form("reasoning", b"rs_", "reasoning_summary_text", "summary_index", _EMPTY_SUMMARY),
        _Form("function", b"fc_", "function_call_arguments", "", None),
        _Form("custom", b"ctc_", "custom_tool_call_input", "", None),
        _Form("search", b"tsc_", "", "", None),
        _Form("action", b"call_", "", "", None),
        _Form("builtin", b"", "", "", None),
        _Form("passthrough", b"", "", "", None),
    )
}


class _Written:
    """What is kept of an item between its events."""

    def __init__(self, item: Item, form: _Form, id: bytes) -> None:
        self.item = item
        self.form = form
        self.id = id
        self.place: bytes = _PLACE % (self.id, item.index, form.part_index)
        self.unwrapper = Unwrapper() if form.name == "custom" else None
        self.whole = b""  # a closed item, ready for the terminal event
        self.long_text = b""  # what its stand-in there stands for
        self.streamed = 0  # characters of a custom tool's input


class ResponsesWriter(Writer):
    """Writes a Responses stream."""

    restates_arguments = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self.sequence = 0
        self._token: bytes = output.token.encode()
        self._written: list[_Written] = []
        self._large: _Written | None = None
        self._upstream_ids: set[str] = set()  # of the items that pass as they came
        self._id: bytes = b'"resp_' + self._token + b'"'
        self._created = output.created
        self._completed_at = -1
        self._model = b""
        self._settings = b""  # the end of the response object

    def start(self) -> None:
        envelope = self.output.envelope
        if envelope:
            if isinstance(envelope.get("id"), str):
                self._id = encode(envelope["id"])
            self._created = count(envelope.get("created_at")) or self._created
        self.renamed()
        response = self._running()
        self.out.append(_START % (0, response, 1, response))
        self.sequence = 2

    def renamed(self) -> None:
        echo = self.output.context.echo
        if self.output.envelope:
            echo = {**echo, **self.output.envelope}
            for name in _WRITTEN_FIRST:
                echo.pop(name, None)
        if self.output.own_fields:
            echo = {**echo, **self.output.own_fields}
        self._model = encode(self.output.model_name())
        self._settings = (
            encode(dict(echo))[1:-1] + _other_settings(tuple(echo)) if echo else _DEFAULT_SETTINGS
        )

    def keepalive(self) -> None:
        self.out.append(_IN_PROGRESS % (self._number(), self._running()))  # Codex ignores comments

    def open(self, item: Item) -> None:
        form: _Form = _FORMS[item.tool.kind if item.kind == "call" else item.kind]
        own_id = item.id
        if own_id and form.prefix and own_id not in self._upstream_ids:
            self._upstream_ids.add(own_id)
            written = _Written(item, form, encode(own_id)[1:-1])
        else:
            written = _Written(item, form, _ID % (form.prefix, self._token, item.index))
        self._written.append(written)
        progress = None if written.form.prefix else self._open_whole(item)
        self._forget_large()
        self.out.append(_ITEM_ADDED % (self._number(), item.index, self._item(written, b"", b"")))
        if written.form.part_added is not None and not item.opaque:
            self.out.append(written.form.part_added % (self._number(), written.place))
        if progress:
            for event in progress:
                self.event(event)

    def event(self, event: dict[str, Any]) -> None:
        name = str(event["type"])
        if name.isascii() and name.isprintable():
            self.out.append(
                b"event: %b\ndata: %b\n\n"
                % (name.encode(), encode(event | {"sequence_number": self._number()}))
            )

    def delta(self, item: Item, text: str, logprobs: bytes) -> None:
        written = self._written[item.index]
        if written.unwrapper is not None:
            self._input_delta(written, written.unwrapper.feed(text))
        elif logprobs:
            self._delta(written, text, b',"logprobs":[' + logprobs + b"]}\n\n")
        elif written.form.delta_head:
            self._delta(written, text, written.form.delta_tail)

    def delta_frame(self, item: Item) -> DeltaFrame | None:
        written = self._written[item.index]
        form = written.form
        if not form.delta_head:
            return NO_FRAME
        unwraps = written.unwrapper is not None
        if written.unwrapper is not None and not written.unwrapper.is_settled:
            return None
        return DeltaFrame(form.delta_head, _BEFORE_DELTA % (written.place,), form.after_delta, unwraps)

    def absorb(self, call: Item, text: str) -> None:
        written = self._written[call.index]
        if written.unwrapper is not None:
            written.streamed += written.unwrapper.length_of(text)

    def cite(self, item: Item, citation: Citation) -> None:
        place, position = self._written[item.index].place, len(item.citations) - 1
        self.out.append(_ANNOTATION % (self._number(), place, position, _annotation(citation)))

    def close(self, item: Item) -> None:
        written = self._written[item.index]
        out = self.out
        form = written.form.name
        place = written.place
        text = self._text(written)
        quoted = encode(text)
        if len(quoted) > _LARGEST_COPIED and written.form.delta_head:
            written.long_text, quoted = quoted, _STAND_IN
        first = len(out)
        part = _part(item, quoted)
        if form == "text":
            out.append(_TEXT_DONE % (self._number(), place, quoted, item.logprobs))
            out.append(_PART_DONE % (self._number(), place, part))
        elif form == "refusal":
            out.append(_REFUSAL_DONE % (self._number(), place, quoted))
            out.append(_PART_DONE % (self._number(), place, part))
        elif form == "reasoning" and text:
            out.append(_SUMMARY_TEXT_DONE % (self._number(), place, quoted))
            out.append(_SUMMARY_DONE % (self._number(), place, part))
        elif form == "function":
            out.append(_ARGUMENTS_DONE % (self._number(), place, encode(item.tool.name), quoted))
        elif form == "custom":
            self._input_delta(written, text[written.streamed :])
            out.append(_INPUT_DONE % (self._number(), place, quoted))
        whole = self._item(written, quoted, part)
        out.append(_ITEM_DONE % (self._number(), item.index, whole))
        written.whole = whole
        if written.long_text:
            out[first:] = _with_text(b"".join(out[first:]), written.long_text)
        if written.long_text or len(whole) > _LARGEST_KEPT:
            self._forget_large()
            self._large = written

    def end(self, outcome: Outcome) -> None:
        self.out.append(_TERMINAL[outcome.status] % (self._number(),))
        self._write_ended(outcome, self.out)
        self.out.append(b"}\n\n")

    def body(self, outcome: Outcome) -> dict[str, Any]:
        if "status" in self.output.envelope and outcome.http_status == 200:
            return self.output.envelope  # This is a background response, which has only been accepted.
        pieces: list[bytes] = []
        self._write_ended(outcome, pieces)
        body = decode(b"".join(pieces), type=dict[str, Any])
        if outcome.http_status != 200:  # SDKs show only this of an error's body.
            body["error"] = {"code": outcome.reason, "message": outcome.message}
        return body

    def response_id(self) -> str:
        return decode(self._id, type=str)

    def to_store(self, outcome: Outcome) -> tuple[bytes, bytes]:
        pieces: list[bytes] = []
        self._write_ended(outcome, pieces)
        history = []
        for written in self._written:
            item = written.item
            if item.delivery is not _HIDDEN and (item.kind != "call" or item.status == "completed"):
                history.append(b"".join(self._whole(written)))
        return b"".join(pieces), b"[" + b",".join(history) + b"]"

    def rewind(self, mark: Mark) -> None:
        Writer.rewind(self, mark)
        del self._written[mark[2] :]
        for written in self._written:
            written.whole = written.long_text = b""

    def has_stop_reason(self, reason: str | None) -> bool:
        return True  # `incomplete` takes any

    def _number(self) -> Size:
        self.sequence += 1
        return self.sequence - 1

    def _open_whole(self, item: Item) -> list[dict[str, Any]]:
        """Make an item that passes as it came ready, and return the events about its progress."""
        fields, changes = decode(item.content), {}
        progress = fields.pop(PROGRESS, ())
        # Servers that count their ids use them again in another attempt. One may even look like ours.
        if isinstance(name := fields.get("id"), str):
            ours = f"_{self.output.token}_"
            if name in self._upstream_ids or ours in name:
                name = changes["id"] = f"{name}{ours}{item.index}"
            self._upstream_ids.add(name)
        if item.kind == "call" and fields.get("call_id") not in (None, "", item.call_id):
            changes["call_id"] = item.call_id
        if changes or progress:
            item.content[:] = encode(fields | changes)
        place = {"output_index": item.index, "item_id": changes.get("id", fields.get("id"))}
        return [event | {key: place[key] for key in place if key in event} for event in progress]

    def _forget_large(self) -> None:
        """The last item is kept ready whatever its size, since the end most often follows it."""
        if self._large is not None:
            self._large.whole = self._large.long_text = b""
            self._large = None

    def _delta(self, written: _Written, text: str, tail: bytes) -> None:
        self.out.append(_DELTA % (written.form.delta_head, self._number(), written.place, encode(text), tail))

    def _input_delta(self, written: _Written, text: str) -> None:
        if text:
            written.streamed += len(text)
            self._delta(written, text, written.form.delta_tail)

    def _text(self, written: _Written) -> str:
        text = written.item.content.decode()
        if written.unwrapper is None:
            return text
        whole = whole_input(text) if written.item.status == "completed" else None
        return Unwrapper().feed(text) if whole is None else whole

    def _item(self, written: _Written, quoted: bytes, part: bytes) -> bytes:
        """The item with the JSON string `quoted` as its text, or without that as just announced."""
        known = self._known_fields(written, quoted, part)
        extra = written.item.extra
        if extra and written.form.prefix:
            return _with_fields(known, {key: value for key, value in extra.items() if key != PART})
        return known

    def _known_fields(self, written: _Written, quoted: bytes, part: bytes) -> bytes:
        item = written.item
        form = written.form.name
        status = _STATUSES[item.status]
        if form == "text" or form == "refusal":
            return _MESSAGE % (
                written.id,
                status,
                part,
                b',"phase":' + encode(item.phase) if item.phase else b"",
            )
        if form == "reasoning":
            is_signed = quoted and (item.opaque or self.output.context.wants_reasoning)
            state = b',"encrypted_content":' + encode(_encrypted(item)) if is_signed else b""
            return _REASONING % (written.id, status, part, state)
        if form == "function" or form == "custom":
            tool = item.tool
            namespace = b',"namespace":' + encode(tool.namespace) if tool.namespace else b""
            template = _FUNCTION_CALL if form == "function" else _CUSTOM_CALL
            return template % (
                written.id,
                status,
                encode(item.call_id),
                encode(tool.name),
                namespace,
                quoted or b'""',
            )
        if form == "search":
            arguments = encode(arguments_object(item.text) if quoted else {})
            return _SEARCH_CALL % (written.id, status, encode(item.call_id), arguments)
        if form == "action":
            name = item.tool.name
            fields = {"type": f"{name}_call", "call_id": item.call_id}
            action = {ACTIONS.get(name, "action"): arguments_object(item.text)}
            return _with_fields(b'{"id":"%b","status":"%b"}' % (written.id, status), fields | action)
        return bytes(item.content) if quoted else _announced(item)

    def _whole(self, written: _Written) -> list[bytes]:
        """The item as it is now, in pieces."""
        if written.long_text:
            return _with_text(written.whole, written.long_text)
        if written.whole:
            return [written.whole]
        quoted = encode(self._text(written))
        return [self._item(written, quoted, _part(written.item, quoted))]

    def _running(self) -> bytes:
        return _RUNNING % (self._id, self._created, self._model, self._settings)

    def _write_ended(self, outcome: Outcome, pieces: list[bytes]) -> None:
        """The whole response object."""
        status, id, created = outcome.status, self._id, self._created
        if self.output.envelope:  # The terminal event's fields are newer than the first one's.
            self.renamed()
        if status == "completed":
            if self._completed_at < 0:
                own = self.output.envelope.get("completed_at")
                self._completed_at = count(own) if own else int(self.output.clock())
            pieces.append(_COMPLETED % (id, created, self._completed_at, self._model))
        else:
            error = {"code": outcome.reason, "message": outcome.message} if status == "failed" else None
            details = None if error else {"reason": outcome.reason}
            pieces.append(
                _UNFINISHED % (id, created, _STATUSES[status], self._model, encode(error), encode(details))
            )
        before = len(pieces)
        for number in range(len(self._written)):
            written: _Written = self._written[number]
            if written.item.delivery is not _HIDDEN:
                if len(pieces) > before:
                    pieces.append(b",")
                pieces += self._whole(written)
        usage, own = self.output.usage, self.output.own_usage
        counts = _usage(summed(usage, own) if usage and own else usage or own)
        if usage and self.output.extras is not None:
            counts = b'],"usage":%b,' % encode(
                self.output.with_own_usage(decode(counts[len(b'],"usage":') : -1]))
            )
        pieces.append(counts)
        pieces.append(self._settings)


def _with_fields(whole: bytes, fields: Any) -> bytes:
    return whole[:-1] + b"," + encode(fields)[1:] if whole and fields else whole


def _part(item: Item, quoted: bytes) -> bytes:
    """The one part of a message or of reasoning."""
    part = _known_part(item, quoted)
    return _with_fields(part, item.extra.get(PART)) if item.extra else part


def _known_part(item: Item, quoted: bytes) -> bytes:
    if item.kind == "text":
        annotations = b",".join(map(_annotation, item.citations)) if item.citations else b""
        return _TEXT_PART % (quoted, annotations, item.logprobs)
    if item.kind == "reasoning":
        return _SUMMARY_PART % (quoted,) if item.content else b""
    return _REFUSAL_PART % (quoted,) if item.kind == "refusal" else b""


def _with_text(frames: bytes, quoted: bytes) -> list[bytes]:
    return [piece for between in frames.split(_STAND_IN) for piece in (quoted, between)][1:]


def _annotation(citation: Citation) -> bytes:
    return citation.raw_json or encode({"type": "url_citation", **citation.fields()})


def _announced(item: Item) -> bytes:
    fields = decode(item.content)
    return encode(fields | {"status": "in_progress"} if "status" in fields else fields)


def _encrypted(item: Item) -> str:
    """A Responses upstream's own state passes as it is, so that the history also works without this proxy."""
    states = item.opaque or [ProviderState(text=item.text)]
    first = states[0]
    return str(first.data["encrypted_content"]) if first.passes_bare("responses") else encode_blob(states)


def _usage(usage: Usage | None) -> bytes:
    if usage is None:
        return b'],"usage":null,'
    read, written = usage.input_tokens, usage.output_tokens
    return _USAGE % (
        read, usage.cached_tokens, usage.cache_write_tokens, written, usage.reasoning_tokens, read + written,
    )  # fmt: skip
