from msgspec.json import decode, encode

from streamfsm.core.context import ToolRef
from streamfsm.machine.reader import Reader
from streamfsm.machine.writer import DeltaFrame, Writer, failure_of
from streamfsm.wire.fastpath import Shape

SHAPE = Shape(deltas=("piece",))


def error_body(failure, param=None):
    return {"error": {"code": failure.code, "message": failure.message}}


class FifthReader(Reader):
    def __init__(self, attempt):
        super().__init__(attempt)
        self.calls = {}

    def read(self, payload):
        attempt = self.attempt
        match decode(payload):
            case {"model": str(model)}:
                attempt.announce()
                attempt.begin(model)
            case {"say": {"kind": "text" | "reasoning" | "refusal" as kind, "piece": str(piece)}} if piece:
                attempt.append_text(kind, piece)
                return piece
            case {"call": {"id": str(call_id), "name": str(name)}}:
                self.calls[call_id] = attempt.call(call_id)
                attempt.name(self.calls[call_id], ToolRef(name))
            case {"arguments": {"id": str(call_id), "piece": str(piece)}} if piece and call_id in self.calls:
                attempt.arguments(self.calls[call_id], piece)
                return piece
            case {"finish": str(reason)}:
                attempt.finish(reason)
            case {"end": True}:
                attempt.end_marker()
            case {"error": _}:
                attempt.error(payload)
            case _:
                attempt.unknown(payload)
        return None

    def read_whole(self, body):
        for event in decode(body, type=dict[str, list]).get("events", ()):
            self.read(encode(event))


class FifthWriter(Writer):
    def start(self):
        self.emit(model=self.output.model_name())

    def keepalive(self):
        self.out.append(b": alive\n\n")

    def open(self, item):
        if item.kind == "call":
            self.emit(call={"id": item.call_id, "name": item.tool.name})

    def delta(self, item, text, logprobs):
        frame = self.delta_frame(item)
        self.out.append(frame.head + frame.middle + encode(text)[1:-1] + frame.tail)

    def delta_frame(self, item):
        event = {"arguments": {"id": item.call_id}} if item.kind == "call" else {"say": {"kind": item.kind}}
        return DeltaFrame(b"data: " + encode(event)[:-2], b',"piece":"', b'"}}\n\n')

    def end(self, outcome):
        if failure := failure_of(outcome):
            self.emit(**error_body(failure))
        else:
            self.emit(finish=outcome.reason or "stop")
            self.emit(end=True)

    def emit(self, **event):
        self.out.append(b"data: %b\n\n" % encode(event))
