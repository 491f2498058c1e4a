"""One stream's wiring: framing, the upstream's reader, the machine, the client's writer and the fast path."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

import msgspec

from streamfsm.core.context import Context
from streamfsm.core.failure import OVER_LIMIT, Failure, StreamFault, read_failure
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.core.notes import Note
from streamfsm.dialects import find_dialect
from streamfsm.fastpath import COUNTER, Envelope, Splicer, fold
from streamfsm.framing.mending import Mender
from streamfsm.framing.payloads import as_json, is_cut, payload_of
from streamfsm.framing.sse import Framer, lone_payload
from streamfsm.machine.answer import Answer, Outcome
from streamfsm.machine.endings import Cause, Ending, decide
from streamfsm.machine.reader import Reader
from streamfsm.machine.table import KEEPALIVE, Machine, State
from streamfsm.machine.tracing import Step, TracedMachine
from streamfsm.machine.writer import Writer

_NO_CONTEXT = Context()
_DONE, _EOF, _BROKE = Cause
_SHORTEST_RUN = 8192  # bytes of deltas that the fast path may always hold before the machine catches up
_LONGEST_ENVELOPE = 2048  # a longer one carries the whole answer so far, or its sources, and never repeats
_LONGEST_PAUSE = 64  # frames between attempts to learn from a provider that always misses


class Model(Protocol):
    """A pydantic model, such as an SDK's chunk."""

    def model_dump_json(self, *, by_alias: bool, exclude_unset: bool) -> str: ...


def _random_id() -> str:
    return os.urandom(12).hex()


class Translator:
    """Translates one answer from the upstream's dialect to the client's.

    Every method returns whole SSE frames, maybe none. Bad input never raises: it ends the stream as
    failed. Exactly one terminal event is written, and after it every method returns b"".

    `truncation="failed"` reports every cut stream as failed, which Codex retries. `starts_in_think` is
    for models whose prompt opens the <think> block. `clock` and `new_id` (letters and digits, called
    once) make a replay repeatable. `trace` is called with each transition, and turns the fast path off.
    `context` is how `Exchange.translator` passes on what it knows of the request.
    """

    def __init__(
        self,
        upstream: str = "chat",
        client: str = "responses",
        *,
        limits: Limits = DEFAULT_LIMITS,
        truncation: Literal["incomplete", "failed"] = "incomplete",
        starts_in_think: bool = False,
        fast_path: bool = True,
        clock: Callable[[], float] = time.time,
        new_id: Callable[[], str] = _random_id,
        trace: Callable[[Step], object] | None = None,
        context: Context = _NO_CONTEXT,
    ) -> None:
        if truncation not in ("incomplete", "failed"):
            raise ValueError(f"truncation must be 'incomplete' or 'failed', not {truncation!r}")
        token = new_id()
        if new_id is not _random_id and not token.replace("-", "").replace("_", "").isalnum():
            raise ValueError(f"new_id must return letters and digits, not {token!r}")
        reading = find_dialect(upstream).streams()
        self._answer = answer = Answer(context, limits, token, clock, int(clock()), limits.max_output_bytes)
        self._writer: Writer = find_dialect(client).streams().writer(answer)
        self._machine = TracedMachine(answer, self._writer, trace) if trace else Machine(answer, self._writer)
        self._reader: Reader = reading.reader(self._machine, starts_in_think)
        self._framer = Framer()
        self._partial = self._framer.buffer
        self._mender: Mender | None = None
        self._limits = limits
        self._truncation_fails = truncation == "failed"

        self._shape = reading.shape if fast_path and not trace else None
        self._splicer = Splicer(limits.max_event_bytes)
        self._envelope: Envelope | None = None  # of the run in progress
        self._output = b"", b"", b""  # what its deltas are written between
        self._past_hits = 0
        self._pause = 0  # repeatable frames to let pass before learning again
        self._next_pause = 0

    @property
    def state(self) -> State:
        return self._machine.state

    @property
    def outcome(self) -> Outcome | None:
        """None until the terminal event has been written."""
        return self._machine.outcome

    @property
    def notes(self) -> list[Note]:
        return list(self._answer.notes)

    @property
    def limits(self) -> Limits:
        return self._limits

    @property
    def has_output(self) -> bool:
        """Whether any reasoning, text, refusal or call has begun."""
        return bool(self._answer.items)

    @property
    def fast_path_hits(self) -> int:
        return self._past_hits + (self._splicer.hits if self._envelope else 0)

    def feed(self, data: bytes) -> bytes:
        """Take the upstream's next bytes, cut anywhere."""
        if self._partial:
            return self._feed_frames(bytes(data))
        return self._splicer.splice(data) or self._feed_missed(data)

    def feed_chunk(self, chunk: Mapping[str, Any] | Model) -> bytes:
        """Take one upstream event that is already parsed."""
        return self._feed_parsed(chunk, whole=False)

    def feed_response(self, body: bytes | Mapping[str, Any] | Model, status: int = 200) -> bytes:
        """Take a whole, non-streaming answer, or an HTTP error. The frames run to the terminal event."""
        if status >= 300 and self._machine.outcome is None:
            self._end(read_failure(body, status))
        return self._feed_parsed(body, whole=True) + self.close()

    def close(self) -> bytes:
        """The upstream's body has ended."""
        return self._stop(_EOF)

    def fail(self, message: str) -> bytes:
        """The transport broke, timed out or is shutting down."""
        return self._stop(_BROKE, message.encode(errors="replace").decode() or "The upstream broke.")

    def keepalive(self) -> bytes:
        """A frame that resets this client's idle timer."""
        self._catch_up()
        self._machine.send(KEEPALIVE)
        return self._take()

    def response(self) -> dict[str, Any]:
        """The ended answer as the client's non-streaming body, to be sent with `outcome.http_status`."""
        if self._machine.outcome is None:
            raise RuntimeError("the stream has not ended: call close() first")
        return self._writer.body(self._machine.outcome)

    def _take(self) -> bytes:
        out = self._writer.out
        if len(out) == 1:
            return out.pop()
        frames = b"".join(out)
        out.clear()
        return frames

    def _feed_missed(self, data: bytes) -> bytes:
        """Most feeds are one frame of one line, which needs no framing."""
        payload = lone_payload(data) if type(data) is bytes else None
        if payload is None or self._machine.outcome is not None or len(data) > self._limits.max_event_bytes:
            return self._feed_frames(bytes(data))
        if not payload:
            return b""
        try:
            self._read(payload, data)
        except StreamFault as fault:
            self._end(fault.failure)
        return self._take()

    def _feed_frames(self, data: bytes) -> bytes:
        machine = self._machine
        if machine.outcome is not None:
            return b""
        out, splice, longest = self._writer.out, self._splicer.splice, self._limits.max_event_bytes
        try:
            for frame in self._framer.feed(data):
                if self._envelope and (spliced := splice(frame)):
                    out.append(spliced)
                    continue
                if len(frame) > longest:
                    raise self._too_long()
                if payload := payload_of(frame):
                    self._read(payload, frame)
                    if machine.outcome is not None:
                        break
            else:
                if len(self._partial) > longest:
                    raise self._too_long()
        except StreamFault as fault:
            self._end(fault.failure)
        return self._take()

    def _feed_parsed(self, value: Any, whole: bool) -> bytes:
        if self._machine.outcome is None:
            try:
                payload = as_json(value)
                if len(payload) > self._limits.max_output_bytes:
                    self._answer.charge(len(payload))
                self._read(payload, b"", whole)
            except StreamFault as fault:
                self._end(fault.failure)
        return self._take()

    def _read(self, payload: bytes, frame: bytes, whole: bool = False) -> None:
        """The general path. The fast path may learn from `frame`, which held the payload."""
        if envelope := self._envelope:
            next_pause = self._next_pause
            self._catch_up()
        reader, depth = self._reader, self._limits.max_depth
        if len(payload) > 2 * depth and nests_deeper(payload, depth):
            raise StreamFault(OVER_LIMIT, f"An event nests deeper than max_depth ({depth}).")
        try:
            delta = reader.read_whole(payload) if whole else reader.read(payload)
        except JSON_ERRORS as error:
            self._mender = self._mender or Mender()
            self._mender.read_again(payload, error, reader.read_whole if whole else reader.read)
            delta = None
        if reader.done:
            self._end(Ending(_DONE, "", self._truncation_fails))
        elif not delta:
            if envelope and delta is not None:  # the frame was inert, so the run may go on after it
                self._pause, self._next_pause = 0, min(next_pause, self._next_pause)
                self._arm(envelope)
        elif self._pause:
            self._pause -= 1
        elif self._shape and 0 < len(frame) - len(delta) <= _LONGEST_ENVELOPE:
            self._learn(frame, delta)

    def _too_long(self) -> StreamFault:
        return StreamFault(
            OVER_LIMIT, f"An event is larger than max_event_bytes ({self._limits.max_event_bytes})."
        )

    def _stop(self, cause: Cause, message: str = "") -> bytes:
        if self._machine.outcome is not None:
            return b""
        try:
            if self._partial:
                self._read_last_frame(self._framer.close() + b"\n\n")
        except StreamFault as fault:
            self._end(fault.failure)
        if self._machine.outcome is None:
            self._end(Ending(cause, message, self._truncation_fails))
        return self._take()

    def _read_last_frame(self, frame: bytes) -> None:
        """A frame without its blank line counts if it is whole."""
        payload = payload_of(frame)
        if is_cut(payload):
            self._answer.note("$", "cut_event", "The stream ended inside an event, which was left out.")
        elif payload:
            self._read(payload, b"")

    def _end(self, why: Ending | Failure) -> None:
        answer = self._answer
        self._partial.clear()
        try:
            self._catch_up()
            self._reader.flush()
        except StreamFault as fault:
            why = why if isinstance(why, Failure) else fault.failure
        if self._mender and self._mender.lost_halves:
            answer.note("$", "lone_surrogate", "Half of a surrogate pair came without its other half.")
        self._machine.end(answer.failed(why) if isinstance(why, Failure) else decide(answer, why))

    def _learn(self, frame: bytes, delta: str) -> None:
        """Start a run of the fast path from a frame that only appended `delta`."""
        assert self._shape is not None
        output = self._writer.delta_frame(self._machine.current)
        if output and (envelope := self._shape.envelope(frame, msgspec.json.encode(delta))):
            self._output = output
            self._arm(envelope)
        else:
            self._back_off()

    def _arm(self, envelope: Envelope) -> None:
        self._envelope = envelope
        # Runs grow with the answer, so that they stay a small part of its memory and catching up stays rare.
        room = self._answer.room
        budget = _SHORTEST_RUN + (self._limits.max_output_bytes - room) // 4
        if budget > room:
            budget = room
        self._splicer.arm(envelope, self._output, self._writer.sequence, budget, self._reader.awaits_tag())

    def _catch_up(self) -> None:
        """End the run, and take the machine through it as one frame whose output has already gone."""
        envelope, self._envelope = self._envelope, None
        if envelope is None:
            return
        hits = self._splicer.hits
        last_frame, deltas = self._splicer.disarm()
        if hits > 1:
            self._next_pause = 0
        else:
            self._back_off()
        if not hits:
            return
        writer, reader = self._writer, self._reader
        written, sequence = len(writer.out), writer.sequence
        if COUNTER in envelope[1] or not reader.absorb(msgspec.json.decode(b'"%b"' % deltas)):
            reader.read(payload_of(fold(envelope, last_frame, deltas)))
            del writer.out[written:]
        if sequence >= 0:
            writer.sequence = sequence + hits
        self._past_hits += hits

    def _back_off(self) -> None:
        self._pause = self._next_pause
        self._next_pause = min(2 * self._next_pause + 1, _LONGEST_PAUSE)
