"""One upstream answer. Readers report here what they saw, and the tables say what that means."""

from typing import Any, NoReturn

import msgspec

from streamfsm.core.arguments import normalise
from streamfsm.core.context import Context, ToolRef
from streamfsm.core.failure import OVER_LIMIT, UNREADABLE, Failure, StreamFault, excerpt, read_failure
from streamfsm.core.jsontext import arguments_object, is_object
from streamfsm.core.limits import Size
from streamfsm.core.opaque import Opaque
from streamfsm.machine.answer import CLEAN, ITEM_COST, LENGTH, Answer, Citation, ItemKind, Usage, summed
from streamfsm.machine.call import Call, CallInput, CallState
from streamfsm.machine.custom_input import WRAPPER_OPEN, wrap
from streamfsm.machine.phases import PHASE_TRANSITIONS, VERDICTS, Cause, Phase, Signal, Verdict
from streamfsm.machine.reasons import GAVE_UP, NO_REASON, meaning_of
from streamfsm.machine.response import Response
from streamfsm.machine.sink import Lane, Quotes, Sink

# Looking a member up on its enum costs as much as a transition.
_BEGIN = Signal.BEGIN
_OUTPUT = Signal.OUTPUT
_FRAGMENT = Signal.FRAGMENT
_FINISH = Signal.FINISH
_SILENT = Phase.SILENT
_RESTARTED = Phase.RESTARTED
_MARKER = Cause.MARKER
_FAILED = Verdict.FAILED
_NAME = CallInput.NAME
_ARGUMENTS = CallInput.ARGUMENTS
_UNNAMED = CallState.UNNAMED


class Attempt:
    def __init__(self, response: Response, sink: Sink, context: Context, native: bool) -> None:
        self._response = response
        self._answer: Answer = response.answer
        self.sink = sink
        self.context = context
        self.limits = self._answer.limits
        self.native = native  # the client speaks the upstream's dialect
        self.phase = _SILENT
        self.verdict: Verdict | None = None
        self.calls: list[Call] = []
        # These two only word the ending.
        self.reason = ""
        self.failure: Failure | None = None
        self._earlier_usage = self._answer.usage
        self._earlier_cost = self._answer.cost or 0
        self._usage: Usage | None = None
        # Where the last delta went.
        self._last_kind: ItemKind = "text"
        self._last_call: Call | None = None

    # The answer's course

    def begin(self, model: str | None, usage: Usage | None = None) -> None:
        self._step(_BEGIN)
        if usage:  # some dialects' first event has a place for it
            self._answer.usage = summed(self._earlier_usage or Usage(), usage)
        self._response.begin(model)
        if usage:
            self.usage(usage)

    def announce(self) -> None:
        """The event that opens an answer. A second one opens another try."""
        self._step(Signal.ANNOUNCE)

    def finish(self, reason: str, explanation: str = "") -> bool:
        """A finish reason, as the upstream spelled it. False if it only stands for none."""
        meaning = CLEAN if reason in self.context.clean_finishes else meaning_of(reason)
        if meaning == NO_REASON:
            return False
        if meaning == GAVE_UP:
            said = self._answer.redact(f"{reason!r}. {explanation}".encode()).decode()
            raise StreamFault(GAVE_UP, f"The upstream gave up with the finish reason {said[:1000]}".strip())
        if meaning is None:
            self.note("finish", "unknown_finish", f"The finish reason {reason[:80]!r} is on no list.")
            self._finish(Signal.FINISH_UNKNOWN, reason[:80])
        else:
            self._finish(_FINISH if meaning == CLEAN else Signal.FINISH_SHORT, meaning)
        return True

    def finish_unexplained(self) -> None:
        """The upstream says only that it has completed, as llama.cpp does at the token cap too."""
        cap, usage = self.context.max_tokens, self._usage
        self.finish(LENGTH if cap and usage and usage.output_tokens >= cap else CLEAN)

    def stop_short(self, reason: str) -> None:
        """The upstream says that its answer is unfinished, whatever the reason's words."""
        meaning = meaning_of(reason)
        if meaning in (CLEAN, NO_REASON):
            meaning = "unknown"
        self._finish(Signal.FINISH_SHORT, reason[:80] if meaning in (None, GAVE_UP) else str(meaning))

    def stop_sequence(self, matched: str) -> None:
        self._answer.stop_sequence = matched

    def details(self, fields: dict[str, Any]) -> None:
        """What else the upstream says of its finish, for a client of its own dialect."""
        if self.native and fields:
            self.charge(len(msgspec.json.encode(fields)))
            self._answer.details |= fields

    def end_marker(self) -> None:
        self.stop(_MARKER)

    def stop(self, cause: Cause, failure: Failure | None = None) -> None:
        """Nothing more will be read. An error overrules an earlier verdict."""
        self.verdict = VERDICTS[self.phase][cause]
        if self.verdict is _FAILED:
            self.failure = failure

    def error(self, error: Any) -> NoReturn:
        """The upstream's own error, as bytes or as parsed JSON."""
        text = error if isinstance(error, bytes) else msgspec.json.encode(error)
        raise StreamFault(*read_failure(self._answer.redact(text)))

    def out_of_order(self, what: str) -> NoReturn:
        raise StreamFault(UNREADABLE, f"The upstream sent {what}.")

    def unknown(self, payload: bytes) -> None:
        said = f"An unknown event was skipped: {excerpt(self._answer.redact(payload))}"
        if self._step(Signal.STRANGER):
            self.reason = said
        self.note("$", "unknown_event", said)

    def usage(self, usage: Usage) -> None:
        """The totals so far. A count that is left out keeps its last value."""
        last = self._usage
        if last is not None:
            usage = Usage(
                usage.input_tokens or last.input_tokens,
                usage.output_tokens or last.output_tokens,
                usage.cached_tokens or last.cached_tokens,
                usage.cache_write_tokens or last.cache_write_tokens,
                usage.reasoning_tokens or last.reasoning_tokens,
            )
        self._usage = usage
        self._response.usage(summed(self._earlier_usage, usage) if self._earlier_usage else usage)

    def cost(self, amount: float) -> None:
        self._answer.cost = self._earlier_cost + amount

    # Its words

    def say(self, kind: ItemKind, text: str, logprobs: bytes = b"") -> None:
        """A delta of reasoning, text or refusal."""
        self.phase = PHASE_TRANSITIONS[self.phase][_OUTPUT]
        self._last_kind = kind
        self._last_call = None
        self.sink.say(kind, text, logprobs)

    def restate_reasoning(self, text: str) -> None:
        """Either a delta, or all the reasoning so far once more."""
        if text != self._answer.said("reasoning"):
            self.say("reasoning", text)

    def logprobs(self, entries: bytes) -> None:
        self.sink.logprobs(entries)

    def boundary(self, phase: str | None = None) -> None:
        self.sink.boundary(phase)

    def cite(self, citation: Citation) -> None:
        self._response.cite(citation)

    def opaque(self, dialect: str, data: dict[str, Any], quotes: Quotes | None = None) -> None:
        self._step(_OUTPUT)
        self.sink.opaque(Opaque(dialect, data, "", self.context.issuer), quotes)

    def hosted(self, value: Any, path: str, what: str) -> None:
        """A whole item that only the upstream's dialect can say, and that no client runs."""
        if self.native:
            self._step(_OUTPUT)
            self.sink.flush()
            self._response.native(msgspec.json.encode(value))
        else:
            self.dropped(path, what)

    # Its calls

    def call(self, call_id: str = "") -> Call:
        """A call has begun. It has no name yet."""
        if len(self.calls) >= self.limits.max_calls:
            limit = self.limits.max_calls
            raise StreamFault(OVER_LIMIT, f"The answer has more tool calls than max_calls ({limit}).")
        self._step(_FRAGMENT)
        self.charge(len(call_id))
        self.calls.append(call := Call(call_id))
        return call

    def name(
        self,
        call: Call,
        tool: ToolRef,
        call_id: str = "",
        closes: bool = False,
        extra: dict[str, Any] | None = None,
    ) -> None:
        """With `closes`, the call is unfinished until `close`. A custom tool's input then comes bare."""
        self._step(_FRAGMENT)
        call.step(CallInput.OPEN if closes else _NAME)
        item = call.item
        self.charge(len(tool.name) + len(tool.namespace or "") + len(call_id))
        if extra:
            self.charge(len(msgspec.json.encode(extra)))
        call.name, call.free_text = tool.name, tool.kind == "custom"
        if tool.kind == "function" and tool.namespace is None:
            tool = self.context.tools.get(tool.name, tool)
        item.tool, item.call_id, item.extra = tool, call_id or item.call_id, extra
        early = item.content.decode()
        if early:
            self.charge(-len(item.content))
            item.content.clear()
        self.sink.flush()
        self._response.call(item)
        if call.free_text:
            early = WRAPPER_OPEN + wrap(early)
        if early:
            self._response.arguments(early, item)

    def arguments(self, call: Call, text: str) -> None:
        self.phase = PHASE_TRANSITIONS[self.phase][_FRAGMENT]
        call.step(_ARGUMENTS)
        self._last_call = call
        if call.state is _UNNAMED:
            data = text.encode()
            self.charge(len(data))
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
        self.charge(len(item.content))  # so that small events cannot have a large call parsed for ever
        return self._meaning(call, text) == self._meaning(call, item.text)

    def restate(self, call: Call, text: str) -> None:
        """All of a call's arguments, from a closing event. Some or all may have come before."""
        if not self.agrees(call, text):
            self.out_of_order("a finished call whose arguments are not those that it streamed")
        item, whole = call.item, _as_kept(call, text)
        if _is_placeholder(call) and text.strip() not in ("", "{}"):
            item.content.clear()
        if len(whole) > len(item.content) and whole.startswith(item.content):
            self._step(_FRAGMENT)
            call.step(CallInput.RESTATE)
            self._response.arguments(whole[len(item.content) :].decode(), item)

    def sign(self, call: Call, dialect: str, data: dict[str, Any]) -> None:
        """Opaque state that belongs to a call, and so shares its fate."""
        self.charge(len(msgspec.json.encode(data)))
        self._response.sign(Opaque(dialect, data, "", self.context.issuer), call.item)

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
                self._step(Signal.RESTART)
            else:
                self.displace(call)

    # Its bookkeeping

    def charge(self, size: Size = ITEM_COST) -> None:
        """Count what a reader keeps against the output limit."""
        self._answer.charge(size)

    def note(self, path: str, code: str, message: str) -> None:
        self._answer.note(path, code, message)

    def dropped(self, path: str, what: str) -> None:
        self._answer.dropped(path, what)

    # For the fast path

    def lane(self) -> Lane | None:
        """Where more deltas like the last would go."""
        call = self._last_call
        if call is None:
            return self.sink.lane(self._last_kind)
        return None if call.state is _UNNAMED else Lane(call.item, b"", call.free_text)

    def absorb(self, text: str) -> None:
        call = self._last_call
        if call is None:
            self.sink.absorb(self._last_kind, text)
        else:
            self._response.absorb_arguments(wrap(text) if call.free_text else text, call.item)

    def _step(self, signal: Signal) -> bool:
        """Returns whether the phase changed."""
        before = self.phase
        self.phase = after = PHASE_TRANSITIONS[before][signal]
        if after is before:
            return False
        if after is _RESTARTED:
            self._restart()
        return True

    def _finish(self, signal: Signal, reason: str) -> None:
        if self._step(signal):
            self.reason = reason
        self._response.finish_reason(reason)

    def _restart(self) -> None:
        """A call that the client has been shown cannot be taken back, so then the answer cannot complete."""
        self.note("$", "restarted", "The upstream began its answer again; any earlier calls are withheld.")
        for call in self.calls:
            call.step(CallInput.WITHHOLD if call.item.index < 0 else CallInput.BREAK_OFF)

    def _meaning(self, call: Call, arguments: str) -> dict[str, Any]:
        mended = normalise(arguments, self.context.schemas.get(call.name))
        return arguments_object(mended[0] if mended else arguments)


def _as_kept(call: Call, arguments: str) -> bytes:
    return (WRAPPER_OPEN + wrap(arguments) if call.free_text else arguments).encode()


def _is_placeholder(call: Call) -> bool:
    item = call.item
    return item.content == b"{}" and not (item.live or item.sent)
