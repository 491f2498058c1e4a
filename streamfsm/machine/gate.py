"""The release gate, through which every answer of every dialect ends, streamed or whole.

It takes a stopped attempt in three steps. `prepare` gathers the evidence, `decide` looks the ending up and
changes nothing, and `commit` writes it. Between the last two, another attempt may take this one's place.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from streamfsm.core.arguments import canonical, normalise
from streamfsm.core.failure import (
    BAD_GATEWAY,
    INTERRUPTED,
    MISMATCH,
    TRUNCATED,
    UNREADABLE,
    UNUSABLE_CALL,
    Failure,
    StreamFault,
)
from streamfsm.core.jsontext import UNPARSED_ARGUMENTS, is_object, is_unclosed, to_json
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.call import Call, CallInput, CallState
from streamfsm.machine.custom_input import WRAPPER_CLOSE, unwrap
from streamfsm.machine.endings import GATE, Content, Ending
from streamfsm.machine.outcome import Outcome, Status, Usage, summed
from streamfsm.machine.output import LENGTH, Delivery, Item, Output
from streamfsm.machine.phases import Cause, Signal, Verdict
from streamfsm.machine.response import Response
from streamfsm.machine.step import Step

UNKNOWN_FINISH = "unknown_finish"

Review = Callable[[Item], bool]  # It may change a confirmed call. False vetoes the call.

# Some agents decide whether to retry by an error's words: pi looks for "ended without" or a 5xx status.
_CUT = "The upstream's stream ended without a finish reason (502)."
_CAPPED_CALL = "The answer reached its token cap in a tool call, so it ended without that call (502)."
_NO_CALL = "The upstream said that it made a tool call, but ended without one (502)."
_NO_NAME = "The upstream began a tool call, but ended without naming it (502)."
_BAD_CALLS = {
    Content.NOTHING: _NO_CALL,
    Content.TEXT: _NO_CALL,
    Content.UNNAMED_CALL: _NO_NAME,
    Content.UNNAMED_CALL_AND_TEXT: _NO_NAME,
    Content.RULED_OUT_CALL: "The upstream called a tool that `tool_choice` rules out (502).",
    Content.OPEN_ARGUMENTS: "The upstream ended without finishing a tool call's arguments (502).",
}

# The verdicts under which the upstream says that the model has finished.
_CLAIMED_WHOLE = frozenset((Verdict.CLEAN, Verdict.CALLS_DUE, Verdict.BARE_MARKER, Verdict.UNKNOWN_REASON))

# What a call is by its state alone. For other states, its arguments decide.
_BY_STATE = {
    CallState.UNNAMED: Content.UNNAMED_CALL,
    CallState.BROKEN_OFF: Content.UNFINISHED_CALL,
    CallState.WITHHELD: Content.NOTHING,
}
_WORST_FIRST = (
    Content.UNFINISHED_CALL,
    Content.OPEN_ARGUMENTS,
    Content.INVALID_ARGUMENTS,
    Content.VALID_ARGUMENTS,
    Content.RULED_OUT_CALL,
)

# Looking a member up on its enum costs as much as a transition.
_COMPLETED = Ending.COMPLETED
_UNNAMED = CallState.UNNAMED
_OPEN = CallState.OPEN
_WITHHELD = CallState.WITHHELD
_CONFIRMED = CallState.CONFIRMED
_CONFIRM = CallInput.CONFIRM
_RELEASE = CallInput.RELEASE
_TEXT = Content.TEXT
_UNNAMED_CALL = Content.UNNAMED_CALL
_VALID = Content.VALID_ARGUMENTS
_BARE_MARKER = Verdict.BARE_MARKER
_UNKNOWN_REASON = Verdict.UNKNOWN_REASON
_SHORT = Verdict.SHORT


class Decision:
    """The cell of the gate's table that an attempt falls in, and what the client would be told."""

    def __init__(self, verdict: Verdict, content: Content, ending: Ending, outcome: Outcome) -> None:
        self.verdict = verdict
        self.content = content
        self.ending = ending
        self.outcome = outcome


class Gate:
    """The one place where an answer's ending is decided.

    It ends one response, and alone releases its calls. With `truncation_fails`, a cut is a failure.
    """

    def __init__(self, response: Response, reviews: Sequence[Review], truncation_fails: bool) -> None:
        self._response = response
        self._output: Output = response.output
        self._reviews = reviews
        self._truncation_fails = truncation_fails
        # What the attempts before this one have left.
        self.earlier: Outcome | None = None
        self._earlier_cost: float | None = None

    def prepare(self, attempt: Attempt) -> None:
        """Weigh the answer itself against the upstream's claim that it is whole. Call it once."""
        if attempt.verdict() is _BARE_MARKER:
            if attempt.context.always_finishes:
                attempt.signal(Signal.FINISH_MISSING)
            elif self._is_left_open(attempt):
                attempt.left_open()
        verdict = attempt.verdict()
        if verdict in _CLAIMED_WHOLE:
            if verdict is not _UNKNOWN_REASON:
                self._adopt_written_calls(attempt)
            if attempt.calls and attempt.is_at_cap():
                attempt.signal(Signal.CALL_AT_CAP, LENGTH)
        elif verdict is not _SHORT:
            return
        if self.earlier is not None and not attempt.sink.is_joined():
            attempt.stop(Cause.MISMATCH)
        if attempt.context.strict and GATE[attempt.verdict()][self._content(attempt)] is _COMPLETED:
            from streamfsm.machine.strict import find_breach

            attempt.sink.flush()
            attempt.breach = find_breach(attempt, self._output)

    def decide(self, attempt: Attempt) -> Decision:
        verdict, content = attempt.verdict(), self._content(attempt)
        ending = GATE[verdict][content]
        usage, earlier = self.usage(attempt), self.earlier
        is_partial = earlier is not None and (earlier.usage_is_partial or not _has_all_usage(attempt))
        if ending is _COMPLETED:
            return Decision(verdict, content, ending, Outcome("completed", None, usage, "", 200, is_partial))
        status, reason, message, http_status = self._words(ending, content, attempt)
        outcome = Outcome(status, reason, usage, message, http_status, is_partial)
        return Decision(verdict, content, ending, outcome)

    def commit(self, attempt: Attempt, decision: Decision) -> None:
        """Write the terminal event, after the calls if the response completes."""
        extras, written = self._output.extras, len(self._response.writer.out)
        try:
            attempt.sink.flush()
            if decision.ending is _COMPLETED:
                self._confirm(attempt)
                if extras is not None:
                    extras.release()
        except StreamFault as fault:  # A filter raised, or the output limit was met.
            if decision.ending is not Ending.FAILED:
                attempt.stop(fault_cause(fault), fault.failure)
            decision = self.decide(attempt)
        self._report(decision)
        released = []
        for call in attempt.calls:
            if call.state is _CONFIRMED and decision.ending is _COMPLETED:
                call.step(_RELEASE)
                released.append(call.item)
            else:
                self._withhold(call)
        self._response.end(decision.outcome, released)
        if extras is not None:
            extras.close(written)

    def has_call(self, attempt: Attempt, name: str) -> bool:
        """Whether a completed attempt has a call to that tool which a commit could release."""
        if name in attempt.context.ruled_out:
            return False
        return name in [call.name for call in attempt.calls if call.state is not _WITHHELD]

    def release_to_host(self, attempt: Attempt, decision: Decision, name: str) -> list[Call]:
        """In place of a commit, take a completed attempt's calls. The host runs those to that tool.

        The client gets none. The model made the others without knowing the results, so they are withheld.
        """
        assert decision.ending is _COMPLETED, "only a finished answer's calls may run"
        attempt.sink.flush()
        named = [call for call in attempt.calls if call.state is not _UNNAMED and call.state is not _WITHHELD]
        self._confirm(attempt)
        for call in attempt.calls:
            if call.state is _CONFIRMED and call.name == name:
                call.step(_RELEASE)
            else:
                self._withhold(call)
        attempt.calls = []
        return named

    def interrupt(self, attempt: Attempt) -> None:
        """End at the client's wish, with the items that are closed."""
        with suppress(StreamFault):  # What the filters hold back is discarded anyway.
            attempt.sink.flush()
        self._response.discard()
        outcome = Outcome("incomplete", INTERRUPTED, self.usage(attempt), "The client interrupted it.")
        self.commit(attempt, Decision(_SHORT, self._content(attempt), Ending.SHORT, outcome))

    def end_again(self, failure: Failure | None) -> None:
        """Rewrite an ending that has not left. With a failure it becomes that, and releases no call."""
        outcome = self._response.outcome
        assert outcome is not None, "the response has ended"
        self._response.roll_back(keeps_calls=failure is None)
        if failure is not None:
            words = {"reason": failure.code, "message": failure.message, "http_status": failure.status}
            outcome = replace(outcome, status="failed", **words)
        self._response.end(outcome, [])

    def pass_over(self, attempt: Attempt, decision: Decision) -> None:
        """Another attempt takes this one's place, in place of a commit."""
        self._report(decision)
        for call in attempt.calls:
            self._withhold(call)
        is_partial = decision.outcome.usage_is_partial or not _has_all_usage(attempt)
        self._earlier_cost = self.cost(attempt)
        self.earlier = replace(decision.outcome, usage_is_partial=is_partial)

    def inherit(self, other: "Gate") -> None:
        """Count the attempts that another gate has passed over as this one's own."""
        self.earlier, self._earlier_cost = other.earlier, other._earlier_cost

    def usage(self, attempt: Attempt) -> Usage | None:
        """So far, over all attempts."""
        own, earlier = attempt.own_usage, self.earlier
        if attempt.side_usage is not None:
            own = attempt.billed_usage()
        if earlier is None or earlier.usage is None:
            return own
        return earlier.usage if own is None else summed(earlier.usage, own)

    def cost(self, attempt: Attempt) -> float | None:
        """So far, over all attempts, as the providers state it."""
        own, earlier = attempt.own_cost, self._earlier_cost
        return earlier if own is None else own + (earlier or 0)

    # The evidence

    def _is_left_open(self, attempt: Attempt) -> bool:
        if attempt.last_output == "reasoning" or attempt.sink.is_left_open():
            return True
        wants_json = attempt.context.wants_json and not attempt.calls
        return wants_json and is_unclosed(attempt.sink.text_so_far().encode())

    def _adopt_written_calls(self, attempt: Attempt) -> None:
        written = attempt.sink.finish()
        if not written:
            return
        # Some servers parse a call and leave its markup in the text as well.
        parsed = [(call.name, attempt.meaning(call.name, call.item.text)) for call in attempt.calls]
        for name, arguments in written:
            if parsed and (name, attempt.meaning(name, arguments)) in parsed:
                self._note_copy(name)
            else:
                attempt.adopt(name, arguments)

    def _content(self, attempt: Attempt) -> Content:
        if attempt.breach is not None:
            return Content.BREACH
        is_unnamed = False
        if attempt.calls:
            found = set()
            for call in attempt.calls:
                found.add(_content_of(call, attempt))
            is_unnamed = _UNNAMED_CALL in found
            if is_unnamed and _VALID in found:
                found.add(Content.INVALID_ARGUMENTS)
            for content in _WORST_FIRST:
                if content in found:
                    return content
        has_words = attempt.last_output not in ("", "call")
        for item in self._output.model_items():
            if has_words:
                break
            has_words = item.has_words()
        if is_unnamed:
            return Content.UNNAMED_CALL_AND_TEXT if has_words else _UNNAMED_CALL
        return _TEXT if has_words else Content.NOTHING

    # The ending in words

    def _words(self, ending: Ending, content: Content, attempt: Attempt) -> tuple[Status, str, str, int]:
        """The status, the reason, the message and the HTTP status of any ending but a completion."""
        if ending is Ending.AS_BEFORE:
            assert self.earlier is not None, "only a further attempt can fail to join"
            return (
                self.earlier.status,
                self.earlier.reason or "",
                self.earlier.message,
                self.earlier.http_status,
            )
        if ending is Ending.SHORT:
            reason = attempt.reason
            if self._response.writer.has_stop_reason(reason):
                return "incomplete", reason, f"The answer stopped early: {reason}.", 200
            message = _CAPPED_CALL if reason == LENGTH else f"The answer stopped early: {reason}."
            return "incomplete", reason, message, BAD_GATEWAY
        if ending is Ending.UNKNOWN_FINISH:
            message = (
                f"The upstream finished with the unknown reason {attempt.reason!r}, so its tool calls were "
                "withheld. If that is a normal finish, list it in the profile's `clean_finishes`."
            )
            return "incomplete", UNKNOWN_FINISH, message, BAD_GATEWAY
        if ending is Ending.CUT and not self._truncation_fails:
            return "incomplete", TRUNCATED, _CUT, BAD_GATEWAY
        failure = Failure(TRUNCATED, _CUT)
        if ending is Ending.FAILED and attempt.failure is not None:
            failure = attempt.failure
        elif ending is Ending.WRONG_DIALECT:
            failure = Failure(UNREADABLE, f"The stream is not in the expected dialect. {attempt.reason}")
        elif ending is Ending.BAD_CALL:
            failure = attempt.breach or Failure(UNUSABLE_CALL, _BAD_CALLS[content])
        return "failed", failure.code, failure.message, failure.status

    def _report(self, decision: Decision) -> None:
        trace = self._output.trace
        if trace is not None:
            trace(Step(decision.verdict, decision.content, decision.outcome, decision.ending, b""))

    # The calls

    def _confirm(self, attempt: Attempt) -> None:
        """Make the calls of a completed attempt ready. A review may raise, so nothing is released yet."""
        by_identity: dict[tuple[str, str], set[bytes]] = {}
        for call in attempt.calls:
            if call.state is _UNNAMED or call.state is _WITHHELD or call.name in attempt.context.ruled_out:
                continue
            call.step(_CONFIRM)
            self._complete_arguments(call, attempt)
            if call.id and len(attempt.calls) > 1:
                seen = by_identity.setdefault((call.id, call.name), set())
                arguments = canonical(call.item.text)
                if arguments in seen:
                    self._note_copy(call.name)
                    call.step(CallInput.WITHHOLD)
                    continue
                seen.add(arguments)
            for review in self._reviews:
                if not review(call.item):
                    message = f"A filter vetoed a call to {call.name[:80]!r}."
                    attempt.note("tool_calls", "call_vetoed", message)
                    call.step(CallInput.WITHHOLD)
                    break
        if not attempt.calls and attempt.is_at_cap(0):
            message = "The output tokens are at the cap, so the text may be cut short."
            attempt.note("usage", "at_token_cap", message)

    def _complete_arguments(self, call: Call, attempt: Attempt) -> None:
        item, response = call.item, self._response
        if call.free_text:
            response.complete_arguments(item, item.text + WRAPPER_CLOSE)
            return
        if item.tool.kind == "builtin":
            return
        schema, about = attempt.context.schemas.get(call.name), f"The arguments of {call.name[:80]!r}"
        if not item.has_words():
            response.complete_arguments(item, item.text + "{}")
            if schema and schema.get("required"):
                attempt.note("tool_calls", "empty_arguments", f"{about} are empty, though some are required.")
            return
        mended = normalise(item.text, schema)
        if mended and response.complete_arguments(item, mended[0]):
            attempt.note("tool_calls", "arguments_normalised", f"{about} {mended[1]}.")
        elif item.tool.kind != "custom" and not is_object(item.content):
            # Lenient parsers make a command of almost anything, but not of a string inside an object.
            if item.delivery is Delivery.HIDDEN:
                response.complete_arguments(item, to_json({UNPARSED_ARGUMENTS: item.text}))
            attempt.note("tool_calls", "invalid_arguments", f"{about} are not a valid JSON object.")

    def _withhold(self, call: Call) -> None:
        if call.state is _UNNAMED:
            self._output.note("tool_calls", "nameless_call", "A tool call that never got a name was dropped.")
        elif call.state is not _WITHHELD:
            self._output.note("tool_calls", "call_withheld", f"A call to {call.name[:80]!r} was withheld.")
        call.step(CallInput.WITHHOLD)

    def _note_copy(self, name: str) -> None:
        self._output.note(
            "tool_calls", "call_repeated", f"A second copy of a call to {name[:80]!r} was dropped."
        )


def fault_cause(fault: StreamFault) -> Cause:
    return Cause.MISMATCH if fault.failure.code == MISMATCH else Cause.ERROR


def _has_all_usage(attempt: Attempt) -> bool:
    """An attempt that was cut may have reported a count on the way, but not its last."""
    verdict = attempt.verdict()
    return attempt.own_usage is not None and (verdict in _CLAIMED_WHOLE or verdict is _SHORT)


def _content_of(call: Call, attempt: Attempt) -> Content:
    content = _BY_STATE.get(call.state)
    if content is not None:
        return content
    item = call.item
    if call.free_text:
        is_unfinished = call.state is _OPEN or call.state is CallState.DISPLACED
        content = Content.UNFINISHED_CALL if is_unfinished else Content.INVALID_ARGUMENTS
    elif item.tool.kind == "custom" and unwrap(item.text) is None:
        content = Content.OPEN_ARGUMENTS
    elif is_object(item.content):
        content = _VALID
    else:
        is_bare_input = item.tool.kind == "custom"
        is_open = not is_bare_input and is_unclosed(bytes(item.content))
        content = Content.OPEN_ARGUMENTS if is_open else Content.INVALID_ARGUMENTS
    if content is _VALID or content is Content.INVALID_ARGUMENTS:
        if call.state is _OPEN:
            return Content.UNFINISHED_CALL
        if call.name in attempt.context.ruled_out:
            return Content.RULED_OUT_CALL
    return content
