"""The join between what the client has been sent and a further attempt. It never guesses.

A further attempt is joined only if it repeats all of the text, or goes on from it as the provider's own
prefill, or makes the calls that were to follow a finished text. Until then nothing of it is sent. Where
two readings are possible, as when a prefilled "1" is followed by "1 apples", it is not joined.
"""

from collections.abc import Callable
from enum import Enum
from functools import partial
from itertools import takewhile

from streamfsm.core.failure import MISMATCH, StreamFault
from streamfsm.core.jsontext import is_unclosed
from streamfsm.core.provider_state import ProviderState
from streamfsm.filters.stage import Stage
from streamfsm.machine.output import ITEM_COST, Citation, ItemKind, Output
from streamfsm.machine.sink import FastPathTarget, ReasoningSpans, Sink, WrittenCalls

_BEYOND_CHANCE = 32  # A model that goes on from a text does not happen to repeat this many characters of it.


class Method(Enum):
    """How a further attempt is to go on from the text that has been sent."""

    RESTART = "No words have been sent, so any answer will do."
    REPEAT = "It must begin with all of the text."
    PREFILL = "The provider was given the text as the start of its answer."
    ECHOED_PREFILL = "The same, for a provider that sends the prefill back first."
    NEW_CALLS = "The text is finished and stands. Only the calls after it are wanted."


class Need(Enum):
    """What a further attempt must bring, besides joining, for the answer to complete."""

    NOTHING = "Even an empty answer is an answer."
    OUTPUT = "The broken answer had a call, so an empty one is no substitute."
    CALLS = "The client would take an answer without calls for a finished task."


class _State(Enum):
    """How far a further attempt's text has been matched with the text that the client has."""

    BLANK = "skipping white space that has been sent"
    REPEAT = "comparing with the text, which it must repeat"
    ECHO = "comparing with the prefill, which it may have echoed"
    SPACE = "comparing with the white space that was trimmed from the prefill"
    ADDING = "waiting for the first new word"
    OLD_TEXT = "comparing with a finished text, which it need not repeat"
    EXTENDING = "holding what it adds to a finished text until a call comes"
    DIFFERING = "dropping text that differs from a finished text"
    JOINED = "passing everything on"
    FAILED = "passing nothing on"


_FIRST_STATES = {
    Method.RESTART: _State.BLANK,
    Method.REPEAT: _State.REPEAT,
    Method.PREFILL: _State.ECHO,
    Method.ECHOED_PREFILL: _State.ECHO,
    Method.NEW_CALLS: _State.OLD_TEXT,
}
# For the states that compare: the next state once all has matched, and the next at the first difference.
_AFTER_COMPARING = {
    _State.BLANK: (_State.JOINED, _State.JOINED),
    _State.REPEAT: (_State.JOINED, _State.FAILED),
    _State.ECHO: (_State.SPACE, _State.SPACE),
    _State.SPACE: (_State.ADDING, _State.FAILED),
    _State.OLD_TEXT: (_State.EXTENDING, _State.DIFFERING),
}
# The states that a call ends.
_AFTER_A_CALL = dict.fromkeys((_State.SPACE, _State.ADDING, _State.EXTENDING), _State.JOINED)


class Joiner(Stage):
    """The last filter of a further attempt, which takes off what the client already has.

    Once words have been sent, the attempt's reasoning and hosted items go out only with its calls, which
    providers want them back with. Without calls they only led to text that the client has, and are dropped.
    """

    def __init__(self, next: Sink, output: Output, method: Method, need: Need) -> None:
        super().__init__(next, output)
        self._method = method
        self._need = need
        self._sent = sent = next.text_so_far()
        self._state = _FIRST_STATES[method] if sent else _State.JOINED
        self._expected = sent.rstrip() if self._state is _State.ECHO else sent
        self._matched = 0
        self._kind: ItemKind = "text"  # of the last delta that was not reasoning
        self._has_words = False
        self._until_joined: list[Callable[[], None]] = []
        self._until_a_call: list[Callable[[], None]] = []
        self._holds_reasoning = method is not Method.RESTART
        self._is_reasoning = False  # The last delta was reasoning, and is held.
        self._held_bytes = 0

    def append_text(self, kind: ItemKind, text: str, logprobs: bytes) -> None:
        self._is_reasoning = kind == "reasoning" and self._holds_reasoning
        if self._is_reasoning:
            self._hold(self._until_a_call, partial(self.next.append_text, kind, text, b""), len(text))
        elif kind == "reasoning":
            self.next.append_text(kind, text, logprobs)
        else:
            self._kind, self._has_words = kind, self._has_words or not text.isspace()
            self._take(text, text, logprobs)

    def logprobs(self, entries: bytes) -> None:
        if self._state is _State.JOINED:
            self.next.logprobs(entries)

    def cite(self, citation: Citation) -> None:
        if self._state is _State.JOINED:
            self.next.cite(citation)
        else:
            self._hold(self._until_joined, partial(self.next.cite, citation), len(citation.url))

    def opaque(self, state: ProviderState, quotes: ReasoningSpans | None) -> None:
        if self._holds_reasoning:
            self._hold(self._until_a_call, partial(self.next.opaque, state, quotes), len(str(state.data)))
        else:
            self.next.opaque(state, quotes)

    def passthrough(self, text: bytes) -> None:
        if self._state is _State.JOINED or not self._holds_reasoning:
            self.next.passthrough(text)
        else:
            self._hold(self._until_a_call, partial(self.next.passthrough, text), len(text))

    def boundary(self, phase: str | None) -> None:
        if self._until_a_call:
            self._hold(self._until_a_call, partial(self.next.boundary, None), 0)
        # Before the join, the new answer's message goes on with the one that is open.
        if self._state in (_State.JOINED, _State.BLANK) and not self._is_reasoning:
            self.next.boundary(phase)

    def flush(self) -> None:
        if self.output.had_calls and self._state is not _State.FAILED:
            self._end_text()
            if self._state is _State.REPEAT and self._need is not Need.CALLS and not self._lacks_only_space():
                self._enter(_State.FAILED)  # The client's text has no call inside it.
            self._enter(_AFTER_A_CALL.get(self._state, self._state))
            self._holds_reasoning = self._is_reasoning = False
            self._send(self._until_a_call)
        elif self._until_a_call:
            self.output.dropped("reasoning", "The reasoning of an attempt that only went on with the text")
        self.next.flush()

    def finish(self) -> WrittenCalls:
        self._end_text()
        return []

    def is_joined(self) -> bool:
        had_calls, state = self.output.had_calls, self._state
        if not had_calls and (
            self._need is Need.CALLS or (self._need is Need.OUTPUT and not self._has_words)
        ):
            return False
        if state is _State.REPEAT:
            return self._lacks_only_space()
        if self._method in (Method.PREFILL, Method.ECHOED_PREFILL) and self.output.context.wants_json:
            # A prefill cannot be held to a format, so nothing else has seen to it that the JSON is closed.
            return state is _State.JOINED and not is_unclosed(self.text_so_far().encode())
        return state not in (_State.ECHO, _State.SPACE, _State.ADDING, _State.FAILED)

    @property
    def has_gone_on(self) -> bool:
        """Whether the client's answer now ends where this attempt does."""
        return self._state in (_State.JOINED, _State.BLANK)

    def held_size(self) -> int:
        compared = 0 if self._state is _State.JOINED else self._matched
        return self._held_bytes + compared + self.next.held_size()

    def fast_path_target(self, kind: ItemKind) -> FastPathTarget | None:
        is_passing = self._state is _State.JOINED and self._has_words and not self._is_reasoning
        return (
            self.next.fast_path_target(kind)
            if is_passing or (kind == "reasoning" and not self._holds_reasoning)
            else None
        )

    def _lacks_only_space(self) -> bool:
        return self._expected[self._matched :].isspace()

    def _take(self, text: str, given: str, logprobs: bytes) -> None:
        while self._state in _AFTER_COMPARING and (text or not self._expected):
            text = self._compare(text)
        if not text:
            return
        if self._state is _State.ADDING and not text.isspace():
            self._enter(_State.JOINED)
        if self._state is _State.EXTENDING and self.output.had_calls:
            self._enter(_State.JOINED)
        if self._state is _State.JOINED:
            self.append_instead(self._kind, text, given, logprobs)
        elif self._state in (_State.ADDING, _State.EXTENDING):
            self._hold(self._until_joined, partial(self.next.append_text, self._kind, text, b""), len(text))

    def _compare(self, text: str) -> str:
        """Match the start of `text` with what is expected. Returns what is left for the next state."""
        state, start = self._state, self._matched
        pairs = zip(text, self._expected[start : start + len(text)], strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        self._matched += same
        is_whole = self._matched == len(self._expected)
        if same == len(text) and not is_whole:
            return ""
        rest = text[same:]
        if state is _State.ECHO:
            rest = self._after_echo(is_whole) + rest
        if_whole, if_different = _AFTER_COMPARING[state]
        self._enter(if_whole if is_whole else if_different)
        return rest

    def _after_echo(self, is_whole: bool) -> str:
        """The comparison with the prefill is over. Returns what was matched, unless it was an echo."""
        prefill, matched = self._expected, self._expected[: self._matched]
        self._expected, self._matched = self._sent[len(prefill) :], 0
        if self._method is Method.ECHOED_PREFILL:
            is_echo, is_doubtful = is_whole, not is_whole
        else:  # A text that is one piece over and over, such as a ruled line, may well go on as it began.
            is_long = len(matched) >= _BEYOND_CHANCE
            is_echo = is_whole and is_long and prefill not in (prefill * 2)[1:-1]
            is_doubtful = (is_whole or is_long) and not is_echo
        if is_doubtful:
            self._enter(_State.FAILED)
        return "" if is_echo else matched

    def _end_text(self) -> None:
        """What looked like the start of an echo was all the text that came."""
        if self._state is _State.ECHO:
            text = self._after_echo(False)
            self._enter(_State.SPACE)
            self._take(text, "", b"")

    def _enter(self, state: _State) -> None:
        before, self._state = self._state, state
        if state is _State.FAILED:
            raise StreamFault(MISMATCH, "The next answer did not go on from the one that was cut.")
        if state is _State.JOINED:
            self._send(self._until_joined)
        elif state is _State.DIFFERING and state is not before:
            message = "A further attempt worded the text before its calls differently; the first text stands."
            self.output.note("content", "text_differed", message)

    def _hold(self, queue: list[Callable[[], None]], send: Callable[[], None], size: int) -> None:
        self._held_bytes += size
        self.output.count_bytes(size + ITEM_COST // 4)
        queue.append(send)

    def _send(self, queue: list[Callable[[], None]]) -> None:
        sends = queue[:]
        queue.clear()
        for send in sends:
            send()
        if not (self._until_joined or self._until_a_call):
            self.output.count_bytes(-self._held_bytes)
            self._held_bytes = 0
