"""One upstream answer. Readers report here what they saw, and the tables say what that means."""

from typing import Any, NoReturn

import msgspec

from streamfsm.core.arguments import normalise
from streamfsm.core.context import Context, ToolRef
from streamfsm.core.failure import OVER_LIMIT, TRUNCATED, UNREADABLE, Failure, StreamFault
from streamfsm.core.jsontext import arguments_object, is_object
from streamfsm.core.limits import Size
from streamfsm.core.notes import NoteCode
from streamfsm.core.provider_state import ProviderState
from streamfsm.core.text import excerpt
from streamfsm.core.upstream_errors import read_error
from streamfsm.machine.call import Call, CallInput, CallState
from streamfsm.machine.custom_input import WRAPPER_OPEN, wrap
from streamfsm.machine.outcome import Usage, summed
from streamfsm.machine.output import CLEAN, FILTERED, ITEM_COST, LENGTH, Citation, Delivery, ItemKind, Output
from streamfsm.machine.phases import PHASE_TRANSITIONS, VERDICTS, Cause, Phase, Signal, Verdict
from streamfsm.machine.reasons import CALLED, GAVE_UP, NO_REASON, meaning_of
from streamfsm.machine.response import Response
from streamfsm.machine.sink import FastPathTarget, ReasoningSpans, Sink
from streamfsm.machine.step import Step

# Looking a member up on its enum costs as much as a transition.
_BEGIN = Signal.BEGIN
_OUTPUT = Signal.OUTPUT
_DELTA = Signal.DELTA
_FRAGMENT = Signal.FRAGMENT
_FINISH = Signal.FINISH
_NEW = Phase.NEW
_RESTARTED = Phase.RESTARTED
_STOP_MATCHED = Phase.STOP_MATCHED
_MARKER = Cause.MARKER
_NAME = CallInput.NAME
_ARGUMENTS = CallInput.ARGUMENTS
_UNNAMED = CallState.UNNAMED

# Servers differ on whether the end token, or a last token that was cut off, counts.
_CAP_TOLERANCE: Size = 2
_LONGEST_PADDING: Size = 16


class Attempt:
    """The Attempt machine: one upstream answer, with its phase and its calls.

    `same_dialect` says that the client speaks the upstream's dialect.
    """

    def __init__(self, response: Response, sink: Sink, context: Context, same_dialect: bool) -> None:
        self._response = response
        self.output: Output = response.output
        self._trace = self.output.trace
        self.sink = sink
        self.context = context
        self.limits = self.output.limits
        self.same_dialect = same_dialect
        self.passes_ids: bool = same_dialect and context.stateful_upstream
        self.phase = _NEW
        self.cause: Cause | None = None  # None while it is being read.
        self.calls: list[Call] = []
        self._call_ids: set[str] = set()
        # These two only word the ending.
        self.reason = ""
        self.failure: Failure | None = None
        # As the upstream has reported them for this attempt alone.
        self.own_usage: Usage | None = None
        self.own_cost: float | None = None
        self.side_usage: Usage | None = None  # It is billed, but is no part of the answer's own counts.
        self.breach: Failure | None = None  # How the finished answer breaks a strict schema.
        self.carried: Usage | None = None  # The usage of the earlier text that this attempt goes on from.
        self.can_be_followed = True  # Another attempt's output may be added to this one's.
        # The kinds of the last output that was more than white space, with and without reasoning.
        self.last_output = ""
        self.last_visible = ""
        # Where the last delta went.
        self._last_kind: ItemKind = "text"
        self._last_call: Call | None = None

    # Lifecycle

    def begin(self, model: str | None, usage: Usage | None = None) -> None:
        self.signal(_BEGIN)
        if usage:  # Some dialects' first event has a place for it, so it is set before that is written.
            self.usage(usage)
        self._response.begin(model)

    def renamed(self) -> None:
        """The envelope has changed."""
        self._response.renamed()

    def item_id(self, id: str | None) -> None:
        """The provider's id for the message or reasoning that begins now."""
        if self.passes_ids:
            self.count_bytes(len(id or ""))
            self._response.next_id = id or ""

    def announce(self) -> None:
        """The event that opens an answer. A second one opens another try."""
        self.signal(Signal.ANNOUNCE)

    def finish(self, reason: str, explanation: str = "", is_last: bool = False) -> bool:
        """A finish reason, as the upstream spelled it. False if it only stands for none.

        With `is_last`, no end marker will follow it.
        """
        meaning = CLEAN if reason in self.context.clean_finishes else meaning_of(reason)
        if meaning == NO_REASON:
            return False
        if meaning == GAVE_UP:
            said = self.output.redact(f"{reason!r}. {explanation}".encode()).decode()
            raise StreamFault(GAVE_UP, f"The upstream gave up with the finish reason {said[:1000]}".strip())
        if meaning is None:
            self.note("finish", "unknown_finish", f"The finish reason {reason[:80]!r} is on no list.")
            self.signal(Signal.FINISH_UNKNOWN, reason[:80])
        elif meaning == CALLED and not self.calls:
            self.signal(Signal.FINISH_WITHOUT_CALLS, meaning)
        elif meaning in (CLEAN, CALLED):
            self.signal(Signal.FINISH_LAST if is_last else _FINISH, meaning)
        else:
            self.signal(Signal.FINISH_TRUNCATED if meaning == TRUNCATED else Signal.FINISH_SHORT, meaning)
        return True

    def second_finish(self, reason: str) -> bool:
        """A gateway's copy of its provider's own reason, which counts only if it is bad news."""
        return meaning_of(reason) in (LENGTH, FILTERED, GAVE_UP) and self.finish(reason)

    def finish_unexplained(self) -> None:
        """The upstream says only that it has completed, as llama.cpp does at the token cap too."""
        self.finish(LENGTH if self.is_at_cap(0) else CLEAN, "", True)

    def stop_short(self, reason: str) -> None:
        """The upstream says that its answer is unfinished, whatever the reason's words."""
        meaning = meaning_of(reason)
        if meaning in (None, GAVE_UP):
            self.signal(Signal.FINISH_SHORT, reason[:80])
        elif meaning in (CLEAN, CALLED, NO_REASON):
            self.signal(Signal.FINISH_SHORT, "unknown")
        else:
            self.finish(reason)

    def left_open(self) -> None:
        """The end has come inside a block or an item, with no finish reason."""
        self.signal(Signal.LEFT_OPEN)

    def is_at_cap(self, below: Size = _CAP_TOLERANCE) -> bool:
        """Whether the output tokens have reached the cap. A count far above it shows that it did not apply.

        Some providers leave reasoning out of the cap, and the count is for all choices together.
        """
        usage, choices = self.own_usage, self.context.choices
        if usage is None or not self.context.max_tokens:
            return False
        cap = self.context.max_tokens * choices
        least, most = max(cap - below * choices, 1), cap + _CAP_TOLERANCE * choices
        tokens = usage.output_tokens
        return least <= tokens <= most or least <= tokens - usage.reasoning_tokens <= most

    def stop_sequence(self, matched: str) -> None:
        self.output.stop_sequence = matched

    def end_marker(self) -> None:
        self.stop(_MARKER)

    def stop(self, cause: Cause, failure: Failure | None = None) -> None:
        """Nothing more will be read. An error overrules an earlier cause."""
        self.cause, self.failure = cause, failure
        if self._trace is not None:
            self._trace(Step(self.phase, cause, failure, self.phase, b""))

    def verdict(self) -> Verdict:
        assert self.cause is not None, "the attempt has stopped"
        return VERDICTS[self.phase][self.cause]

    def signal(self, signal: Signal, reason: str = "") -> None:
        """Follow the table. If the phase changes, `reason` words the ending from then on."""
        before = self.phase
        after = PHASE_TRANSITIONS[before][signal]
        if after is before:
            return
        self.phase, self.reason = after, reason
        if self._trace is not None:
            self._trace(Step(before, signal, reason, after, b""))
        if after is _RESTARTED:
            self.note(
                "$", "restarted", "The upstream began its answer again; any earlier calls are withheld."
            )
            for call in self.calls:
                call.retract()

    def error(self, error: Any) -> NoReturn:
        """The upstream's own error, as bytes or as parsed JSON."""
        text = error if isinstance(error, bytes) else msgspec.json.encode(error)
        raise StreamFault(*read_error(self.output.redact(text)))

    def out_of_order(self, what: str) -> NoReturn:
        raise StreamFault(UNREADABLE, f"The upstream sent {what}.")

    def unknown(self, payload: bytes) -> None:
        said = f"An unknown event was skipped: {excerpt(self.output.redact(payload))}"
        self.signal(Signal.UNKNOWN_EVENT, said)
        self.note("$", "unknown_event", said)

    def usage(self, usage: Usage) -> None:
        """The totals so far. A count that is left out keeps its last value."""
        last = self.own_usage
        if last is not None:
            usage = Usage(
                usage.input_tokens or last.input_tokens,
                usage.output_tokens or last.output_tokens,
                usage.cached_tokens or last.cached_tokens,
                usage.cache_write_tokens or last.cache_write_tokens,
                usage.reasoning_tokens or last.reasoning_tokens,
            )
        self.own_usage, carried = usage, self.carried
        if carried is not None:  # The client's prompt did not hold the prefill, and its answer does.
            usage = msgspec.structs.replace(
                carried if carried.input_tokens else usage,
                output_tokens=carried.output_tokens + usage.output_tokens,
                reasoning_tokens=carried.reasoning_tokens + usage.reasoning_tokens,
            )
        self.output.usage = usage

    def billed_usage(self) -> Usage | None:
        own, side = self.own_usage, self.side_usage
        return own if own is None or side is None else summed(own, side)

    def cost(self, amount: float) -> None:
        self.own_cost = amount

    # Text and reasoning

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes = b"") -> None:
        """A delta of reasoning, text or refusal."""
        self._last_kind = kind
        self._last_call = None
        self._saw(kind, text)
        self.sink.append_text(kind, text, logprobs)

    def restate_reasoning(self, text: str) -> None:
        """Either a delta, or all the reasoning so far once more."""
        if text != self._response.reasoning_so_far():
            self.append_text("reasoning", text)

    def stop_matched(self, sequence: str) -> None:
        """The text has reached a stop sequence that the upstream could not be given."""
        self.signal(Signal.STOP_SEQUENCE, sequence[:80])
        self.stop_sequence(sequence)

    def logprobs(self, entries: bytes) -> None:
        self.sink.logprobs(entries)

    def boundary(self, phase: str | None = None) -> None:
        self.sink.boundary(phase)

    def cite(self, citation: Citation) -> None:
        self.sink.cite(citation)

    def opaque(self, dialect: str, data: dict[str, Any], quotes: ReasoningSpans | None = None) -> None:
        self.signal(_OUTPUT)
        self.sink.opaque(ProviderState(dialect, data, "", self.context.issuer), quotes)

    def hosted(self, value: Any, path: str, what: str) -> None:
        """A whole item that only the upstream's dialect can say, and that no client runs."""
        if self.same_dialect:
            self.signal(_OUTPUT)
            self.sink.passthrough(msgspec.json.encode(value))
        else:
            self.dropped(path, what)

    # Calls

    def call(self, call_id: str = "") -> Call:
        """A call has begun. It has no name yet."""
        self.signal(_FRAGMENT)
        return self._new_call(call_id)

    def name(
        self,
        call: Call,
        tool: ToolRef,
        call_id: str = "",
        closes: bool = False,
    ) -> None:
        """With `closes`, the call is unfinished until `close`. A custom tool's input then comes bare."""
        self.signal(_FRAGMENT)
        self._name(call, tool, call_id, closes)

    def rename(self, call: Call, name: str) -> None:
        """More of a name that comes in pieces."""
        self.count_bytes(len(name))
        call.name, call.item.tool = name, self._client_tool(ToolRef(name, None, call.item.tool.kind))
        if call.item.delivery is not Delivery.HIDDEN:
            call.retract()

    def adopt(self, name: str, arguments: str) -> None:
        """A whole call that was found in the text, after the attempt has stopped."""
        call = self._new_call("")
        self._name(call, ToolRef(name), "", False)
        self._response.arguments(arguments, call.item)

    def is_whole(self, call: Call) -> bool:
        """Whether the arguments so far are one JSON object."""
        content = call.item.content
        if not content[-_LONGEST_PADDING:].rstrip().endswith(b"}"):
            return False
        self.count_bytes(len(content))  # so that small events cannot have a large call parsed for ever
        return is_object(content)

    def arguments(self, call: Call, text: str) -> None:
        self.signal(_FRAGMENT)
        call.step(_ARGUMENTS)
        self._last_call = call
        if call.state is _UNNAMED:
            data = text.encode()
            self.count_bytes(len(data))
            call.item.content += data
        else:
            self._response.arguments(wrap(text) if call.free_text else text, call.item)

    def agrees(self, call: Call, text: str) -> bool:
        """Whether these can be all of a call's arguments, given what has come of them."""
        item = call.item
        if not text or _as_kept(call, text).startswith(item.content) or _is_placeholder(call):
            return True
        if call.free_text:
            return False
        self.count_bytes(len(item.content))  # so that small events cannot have a large call parsed for ever
        return self.meaning(call.name, text) == self.meaning(call.name, item.text)

    def meaning(self, name: str, arguments: str) -> dict[str, Any]:
        """A call's arguments as a value, which is equal for all spellings of the same arguments."""
        mended = normalise(arguments, self.context.schemas.get(name))
        return arguments_object(mended[0] if mended else arguments)

    def restate(self, call: Call, text: str) -> None:
        """All of a call's arguments, from a closing event. Some or all may have come before."""
        if not self.agrees(call, text):
            self.out_of_order("a finished call whose arguments are not those that it streamed")
        item, whole = call.item, _as_kept(call, text)
        if _is_placeholder(call) and text.strip() not in ("", "{}"):
            item.content.clear()
        if len(whole) > len(item.content) and whole.startswith(item.content):
            self.signal(_FRAGMENT)
            call.step(CallInput.RESTATE)
            self._response.arguments(whole[len(item.content) :].decode(), item)

    def sign(self, call: Call, dialect: str, data: dict[str, Any]) -> None:
        """Opaque state that belongs to a call, and so shares its fate."""
        self.count_bytes(len(msgspec.json.encode(data)))
        self._response.sign(ProviderState(dialect, data, "", self.context.issuer), call.item)

    def close(self, call: Call) -> None:
        call.step(CallInput.CLOSE)

    def break_off(self, call: Call) -> None:
        """The upstream says that this call is unfinished."""
        call.step(CallInput.BREAK_OFF)

    def displace(self, call: Call) -> None:
        """Another call, or another completion, has taken this one's place."""
        call.step(CallInput.DISPLACE)

    def supersede(self, call: Call, certain: bool) -> None:
        """The same, under a new completion id. Unless `certain`, the provider may change ids as it goes."""
        if call.state not in (CallState.WITHHELD, CallState.BROKEN_OFF):
            if certain or not is_object(call.item.content):
                self.signal(Signal.RESTART)
            else:
                self.displace(call)

    # Bookkeeping

    def count_bytes(self, size: Size = ITEM_COST) -> None:
        """Count what a reader keeps against the output limit."""
        self.output.count_bytes(size)

    def note(self, path: str, code: NoteCode, message: str) -> None:
        self.output.note(path, code, message)

    def dropped(self, path: str, what: str) -> None:
        self.output.dropped(path, what)

    # For the fast path

    def fast_path_target(self) -> FastPathTarget | None:
        """Where more deltas like the last would go."""
        call = self._last_call
        if call is None:
            return self.sink.fast_path_target(self._last_kind)
        return None if call.state is _UNNAMED else FastPathTarget(call.item, call.stops, call.free_text)

    def absorb(self, text: str) -> None:
        call = self._last_call
        if call is None:
            self._saw(self._last_kind, text)
            self.sink.absorb(self._last_kind, text)
        else:
            self._response.absorb_arguments(wrap(text) if call.free_text else text, call.item)

    def _saw(self, kind: ItemKind, text: str) -> None:
        if text.isspace():  # After a finish reason, a last line break is no sign that more will come.
            self.signal(_OUTPUT)
            return
        self.signal(_DELTA)
        self.last_output = kind
        if kind != "reasoning":
            self.last_visible = kind

    def _new_call(self, call_id: str) -> Call:
        if len(self.calls) >= self.limits.max_calls:
            limit = self.limits.max_calls
            raise StreamFault(OVER_LIMIT, f"The answer has more tool calls than max_calls ({limit}).")
        self.count_bytes(len(call_id))
        self.calls.append(call := Call(call_id, self._trace))
        self.last_output = self.last_visible = "call"
        if self.phase is _STOP_MATCHED:
            call.retract()
        return call

    def _name(self, call: Call, tool: ToolRef, call_id: str, closes: bool) -> None:
        item = call.item
        self.count_bytes(len(tool.name) + len(tool.namespace or "") + len(call_id))
        call.name, call.free_text = tool.name, tool.kind == "custom"
        call.step(CallInput.OPEN if closes else _NAME)
        call.id = item.call_id = call_id or call.id
        item.tool = self._client_tool(tool)
        early = item.content.decode()
        if early:
            self.count_bytes(-len(item.content))
            item.content.clear()
        self.output.had_calls = True
        self.sink.flush()
        self._response.call(item, self._is_doubtful(call), self.same_dialect)
        self._call_ids.add(call.id)
        if call.free_text:
            early = WRAPPER_OPEN + wrap(early)
        if early:
            self._response.arguments(early, item)

    def _client_tool(self, tool: ToolRef) -> ToolRef:
        if tool.kind == "function" and tool.namespace is None:
            return self.context.tools.get(tool.name, tool)
        return tool

    def _is_doubtful(self, call: Call) -> bool:
        """Whether a call may turn out to be a copy, ruled out, or named only in part."""
        context = self.context
        if call.name in context.ruled_out or self.phase is _STOP_MATCHED:
            return True
        is_undeclared = bool(context.schemas) and call.name not in context.schemas
        return is_undeclared or (call.id != "" and call.id in self._call_ids)


def _as_kept(call: Call, arguments: str) -> bytes:
    return (WRAPPER_OPEN + wrap(arguments) if call.free_text else arguments).encode()


def _is_placeholder(call: Call) -> bool:
    item = call.item
    return item.content == b"{}" and item.delivery is not Delivery.STREAMING and not item.sent
