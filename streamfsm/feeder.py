"""One upstream answer's bytes into its reader: framing, mending, and the fast path round them."""

import msgspec

from streamfsm.core.failure import OVER_LIMIT, StreamFault
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.dialects.dialect import StreamSide
from streamfsm.fastpath import COUNTER, Envelope, Learner, Splicer, fold
from streamfsm.fastpath.envelope import PLAIN, SEAMLESS, UNWRAPPED
from streamfsm.framing.mending import Mender
from streamfsm.framing.payloads import is_cut, payload_of
from streamfsm.framing.sse import Framer, lone_payload
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.writer import NO_FRAME, Writer

_SHORTEST_RUN = 8192  # bytes of deltas that the fast path may always hold before the machines catch up


class Feeder:
    """Frames go to the writer's `out`. Input that ends the attempt as failed raises `StreamFault`."""

    __slots__ = (
        "_answer", "_attempt", "_envelope", "_framer", "_learner", "_limits", "_mender", "_past_hits",
        "_reader", "_writer", "partial", "splicer",
    )  # fmt: skip

    def __init__(self, side: StreamSide, attempt: Attempt, writer: Writer, fast_path: bool) -> None:
        self._attempt = attempt
        self._reader = side.reader(attempt)
        self._writer = writer
        self._answer = writer.answer
        self._limits = attempt.limits
        self._framer = Framer()
        self.partial = self._framer.buffer
        self._mender: Mender | None = None
        self.splicer = Splicer(self._limits.max_event_bytes)
        self._learner = Learner(side.shape) if fast_path else None
        self._envelope: Envelope | None = None  # of the run in progress
        self._past_hits = 0

    @property
    def hits(self) -> int:
        return self._past_hits + (self.splicer.hits if self._envelope else 0)

    def feed(self, data: bytes) -> None:
        """Most feeds are one frame of one line, which needs no framing."""
        if not self.partial and len(data) <= self._limits.max_event_bytes:
            payload = lone_payload(data)
            if payload is not None:
                if payload:
                    self._read(payload, data)
                return
        out, splice, longest = self._writer.out, self.splicer.splice, self._limits.max_event_bytes
        for frame in self._framer.feed(data):
            if self._envelope and (spliced := splice(frame)) is not None:
                out.append(spliced)
                continue
            if len(frame) > longest:
                raise self._too_long()
            if payload := payload_of(frame, self._answer.redact):
                self._read(payload, frame)
                if self._attempt.verdict is not None:
                    return
        if len(self.partial) > longest:
            raise self._too_long()

    def feed_payload(self, payload: bytes, whole: bool) -> None:
        if len(payload) > self._limits.max_output_bytes:
            self._answer.charge(len(payload))
        self._read(payload, b"", whole)

    def read_last_frame(self) -> None:
        """A frame without its blank line counts if it is whole."""
        payload = payload_of(self._framer.close() + b"\n\n", self._answer.redact)
        if is_cut(payload):
            self._answer.note("$", "cut_event", "The stream ended inside an event, which was left out.")
        elif payload:
            self._read(payload, b"")

    def close(self) -> None:
        """The attempt has stopped: report all that is still on its way."""
        self.partial.clear()
        self.catch_up()
        self._reader.flush()
        if self._mender and self._mender.lost_halves:
            self._answer.note("$", "lone_surrogate", "Half of a surrogate pair came without its other half.")

    def catch_up(self) -> None:
        """End the run, and take the machines through it as one frame whose output has already gone."""
        envelope = self._envelope
        if envelope is None:
            return
        self._envelope = None
        hits, writer = self.splicer.hits, self._writer
        sequence = self.splicer.sequence
        last_frame, deltas = self.splicer.disarm()
        assert self._learner is not None
        self._learner.run_ended(hits)
        if not hits:
            return
        self._past_hits += hits
        if COUNTER in envelope[1]:
            written = len(writer.out)
            self._reader.read(payload_of(fold(envelope, last_frame, deltas), bytes))
            del writer.out[written:]
        else:
            self._reader.absorb(msgspec.json.decode(b'"%b"' % deltas))
        writer.sequence = sequence

    def _read(self, payload: bytes, frame: bytes, whole: bool = False) -> None:
        """The general path. The fast path may learn from `frame`, which held the payload."""
        envelope = self._envelope
        if envelope is not None:
            self.catch_up()
        reader, depth = self._reader, self._limits.max_depth
        if len(payload) > 2 * depth and nests_deeper(payload, depth):
            raise StreamFault(OVER_LIMIT, f"An event nests deeper than max_depth ({depth}).")
        delta = None
        try:
            if whole:
                reader.read_whole(payload)
            else:
                delta = reader.read(payload)
        except JSON_ERRORS as error:
            self._mender = self._mender or Mender(self._answer.redact)
            self._mender.read_again(payload, error, reader.read_whole if whole else reader.read)
        learner = self._learner
        if delta is None or learner is None:
            return
        if delta:
            if frame and learner.is_due():
                self._start_run(None, frame, delta)
        elif envelope is not None:  # the frame was inert, so the run may go on after it
            learner.run_resumed()
            self._start_run(envelope, b"", "")

    def _start_run(self, envelope: Envelope | None, frame: bytes, delta: str) -> None:
        lane = self._attempt.lane()
        if lane is None:
            return
        item, writer = lane.item, self._writer
        output = writer.delta_frame(item) if item.live or item.kind != "call" else NO_FRAME
        if output is None or (lane.free_text and not (output.unwraps or output is NO_FRAME)):
            return
        assert self._learner is not None
        self._envelope = envelope = envelope or self._learner.learn(frame, delta)
        if envelope is None:
            return
        style = PLAIN
        if item.live and not lane.free_text:
            style = UNWRAPPED if output.unwraps else SEAMLESS
        # Runs grow with the answer, so that they stay a small part of its memory and catching up stays rare.
        room = self._answer.room
        budget = min(_SHORTEST_RUN + (self._limits.max_output_bytes - room) // 4, room)
        parts = output.head, output.middle, output.tail
        self.splicer.arm(envelope, parts, writer.sequence, budget, lane.stops, style)

    def _too_long(self) -> StreamFault:
        limit = self._limits.max_event_bytes
        return StreamFault(OVER_LIMIT, f"An event is larger than max_event_bytes ({limit}).")
