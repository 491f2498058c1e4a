"""One upstream answer's bytes into its reader: framing, mending, and the fast path round them."""

from typing import TYPE_CHECKING

from msgspec.json import Decoder

from streamfsm.core.failure import OVER_LIMIT, StreamFault
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.core.limits import LARGEST_SIZE, Byte, Size
from streamfsm.dialects.dialect import StreamSide
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import Delivery, Item, Output
from streamfsm.machine.reader import Reader
from streamfsm.machine.sink import FastPathTarget
from streamfsm.machine.writer import NO_FRAME, DeltaFrame, Writer
from streamfsm.wire.fastpath import Splicer, frame_end
from streamfsm.wire.fastpath.envelope import COUNTER, PLAIN, SEAMLESS, UNREAD_DEPTH, UNWRAPPED, Envelope, fold
from streamfsm.wire.fastpath.learning import Learner
from streamfsm.wire.payloads import is_cut, payload_of
from streamfsm.wire.sse import Framer, lone_payload

if TYPE_CHECKING:
    from streamfsm.wire.json_repair import JsonRepairer

_SHORTEST_RUN: Size = 8192  # bytes of deltas that the fast path may always hold before the machines catch up
_SHALLOW: Size = 3 * UNREAD_DEPTH  # a limit so low that an unread value could pass it
_COUNTER: Byte = COUNTER
_STREAMING = Delivery.STREAMING
_decode = Decoder(str).decode


def _frame_end(data: bytes, start: Size) -> Size:
    return frame_end(data, start) if start < len(data) else 0


class EventDecoder:
    """The reading of one attempt's bytes into events, by the fast path where it can.

    Frames go to the writer's `out`. Input that ends the attempt as failed raises `StreamFault`.
    """

    def __init__(self, side: StreamSide, attempt: Attempt, writer: Writer, fast_path: bool) -> None:
        self._attempt = attempt
        self._reader: Reader = side.reader(attempt)
        self._writer = writer
        self._output: Output = writer.output
        self._limits = attempt.limits
        self._longest: Size = min(attempt.limits.max_event_bytes, LARGEST_SIZE)
        self._deepest: Size = min(attempt.limits.max_depth, LARGEST_SIZE)
        self._framer = Framer()
        self.partial: bool = False  # A frame is in progress.
        self._repairer: JsonRepairer | None = None
        self._splicer = Splicer(self._longest)
        self.splice = self._splicer.splice
        self._splice_all = self._splicer.splice_all
        self._learner: Learner | None = Learner(side.shape) if fast_path else None
        self._envelope: Envelope | None = None  # of the run in progress
        self._past_hits: Size = 0

    def hits(self) -> int:
        return self._past_hits + (self._splicer.hits if self._envelope else 0)

    def splice_rest(self, data: object) -> bytes | None:
        """`splice` for a reader of lines, whose blank one ends the frame in progress."""
        framer = self._framer
        if type(data) is not bytes or data != b"\n" or not framer.is_in_one_piece():
            return None
        output: bytes | None = self.splice(framer.partial + b"\n")
        if output is not None:
            framer.partial, self.partial = b"", False
        return output

    def feed(self, data: bytes) -> None:
        """Most feeds are one frame of one line, which needs no framing."""
        if not self.partial and len(data) <= self._longest:
            payload = lone_payload(data)
            if payload is not None:
                if payload:
                    self._read(payload, data)
                return
        data = self._framer.joined(data)
        start: Size = 0
        while end := _frame_end(data, start):
            if self._envelope is not None:
                start = self._splice_all(data, start, self._writer.out)
                if start >= end and not (end := _frame_end(data, start)):
                    break
            if end - start > self._longest:
                raise self._too_long()
            frame, start = data[start:end], end
            if payload := payload_of(frame, self._output.redact):
                self._read(payload, frame)
                if self._attempt.cause is not None:
                    return
        if start < len(data):
            self._framer.partial = data[start:]
        self.partial = len(self._framer.partial) > 0
        if self._framer.size() > self._longest:
            raise self._too_long()

    def feed_payload(self, payload: bytes, whole: bool) -> None:
        if len(payload) > self._limits.max_output_bytes:
            self._output.count_bytes(len(payload))
        self._read(payload, b"", whole)

    def read_last_frame(self) -> None:
        """A frame without its blank line counts if it is whole."""
        payload = payload_of(self._framer.close() + b"\n\n", self._output.redact)
        if is_cut(payload):
            self._output.note("$", "cut_event", "The stream ended inside an event, which was left out.")
        elif payload:
            self._read(payload, b"")

    def close(self) -> None:
        """The attempt has stopped: report all that is still on its way."""
        self.partial = False
        self._framer.take(b"")
        self.catch_up()
        self._reader.flush()
        if self._repairer and self._repairer.lost_halves:
            self._output.note("$", "lone_surrogate", "Half of a surrogate pair came without its other half.")

    def catch_up(self) -> None:
        """End the run, and take the machines through it as one frame whose output has already gone."""
        envelope = self._envelope
        if envelope is None:
            return
        self._envelope = None
        hits, sequence, last_frame, deltas = self._splicer.disarm()
        assert self._learner is not None
        self._learner.run_ended(hits)
        if not hits:
            return
        self._past_hits += hits
        writer = self._writer
        if _COUNTER in envelope.holes:
            written = len(writer.out)
            self._reader.read(payload_of(fold(envelope, last_frame, deltas[1:-1]), bytes))
            del writer.out[written:]
        else:
            self._reader.absorb(_decode(deltas))
        writer.sequence = sequence

    def _read(self, payload: bytes, frame: bytes, whole: bool = False) -> None:
        """The general path. The fast path may learn from `frame`, which held the payload."""
        envelope = self._envelope
        if envelope is not None:
            self.catch_up()
        depth = self._deepest
        if len(payload) > 2 * depth and nests_deeper(payload, depth):
            raise StreamFault(OVER_LIMIT, f"An event nests deeper than max_depth ({depth}).")
        try:
            if whole or self._output.extras is not None:
                delta = self._read_slowly(payload, whole)
            else:
                delta = self._reader.read(payload)
        except JSON_ERRORS as error:
            from streamfsm.wire import json_repair

            self._repairer = self._repairer or json_repair.JsonRepairer(self._output.redact)
            self._repairer.read_again(
                payload, error, getattr(self._reader, "read_whole" if whole else "read")
            )
            return
        learner = self._learner
        if delta is None or learner is None:
            return
        if delta:
            if frame and learner.is_due():
                self._start_run(learner, frame, delta)
        elif envelope is not None:  # the frame was inert, so the run may go on after it
            learner.run_resumed()
            self._envelope = envelope
            self._splicer.resume(self._writer.sequence, self._budget())

    def _read_slowly(self, payload: bytes, whole: bool) -> str | None:
        """A whole body, or a frame whose unknown fields are to pass."""
        if whole:
            self._reader.read_whole(payload)
            return None
        written = len(self._writer.out)
        delta = self._reader.read(payload)
        self._output.extras.splice(written)
        return delta

    def _start_run(self, learner: Learner, frame: bytes, delta: str) -> None:
        target: FastPathTarget | None = self._attempt.fast_path_target()
        if target is None:
            return
        item: Item = target.item
        writer = self._writer
        delta_frame: DeltaFrame | None = writer.delta_frame(item) if item.delivery is _STREAMING else NO_FRAME
        if delta_frame is None or (target.free_text and not (delta_frame.unwraps or delta_frame is NO_FRAME)):
            return
        unread = self._reader.unread() if self._deepest > _SHALLOW else b""
        envelope = learner.learn(frame, delta, unread)
        if envelope is None:
            return
        self._envelope = envelope
        style = PLAIN
        if item.kind == "call" and item.delivery is _STREAMING and not target.free_text:
            style = UNWRAPPED if delta_frame.unwraps else SEAMLESS
        self._splicer.arm(
            envelope.literals, envelope.holes, delta_frame.head, delta_frame.middle, delta_frame.tail,
            writer.sequence, self._budget(), target.stops, style,
        )  # fmt: skip

    def _budget(self) -> Size:
        """Runs grow with the answer, to stay a small part of its memory while catching up stays rare."""
        return min(_SHORTEST_RUN + self._output.size() // 4, self._output.remaining_bytes)

    def _too_long(self) -> StreamFault:
        limit = self._limits.max_event_bytes
        return StreamFault(OVER_LIMIT, f"An event is larger than max_event_bytes ({limit}).")
