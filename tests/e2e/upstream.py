"""A loopback server that plays a script as a provider, and keeps every objection it had."""

import json
import threading
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e.script import Answer

# Each comes after the last call's arguments are whole, when running it is most tempting.
EOF = "eof"  # the HTTP body ends properly, with no finish reason
DROP = "drop"  # the connection closes inside the HTTP body
LENGTH = "length"  # the finish reason says that the tokens ran out

# These stop one fragment short of the end of a Chat answer, which is inside its last call.
MID_EOF = "mid-eof"
MID_DONE = "mid-done"  # a gateway adds its end marker
MID_LENGTH = "mid-length"
MID_FORGED = "mid-forged"  # the finish reason is `tool_calls`, as vLLM gives it at the token cap

EMPTY = "empty"  # a 200 with no body


class Upstream(ThreadingHTTPServer):
    """`script` is a list of turns, each a list of calls. After the last, the model says `FINAL`.

    The turn is read from the request's history, so a retry gets the same answer.
    `faults` spoil the answers that have calls, one each, until they run out.
    """

    def __init__(self, provider, script, faults):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider, self.script, self.faults = provider, script, iter(faults)
        self.url = f"http://127.0.0.1:{self.server_port}{provider.base}"
        self.objections = []
        self.spoiled = self.unstreamed = 0
        self.finished = False

    def answer(self, body):
        history = self.provider.history(body)
        for calls, results in zip(self.script[: len(history)], history, strict=True):
            for call, result in zip(calls, results, strict=True):
                assert call.result in result, f"{call.tool} gave {result}"
        if len(history) == len(self.script):
            self.finished = True
            return Answer(len(history), []), None
        tools = self.provider.tools(body)
        calls = [call.bind(tools) for call in self.script[len(history)]]
        fault = next(self.faults, None)
        self.spoiled += fault is not None
        return Answer(len(history), calls), fault


class Answering(Upstream):
    """`reply(body)` checks each request itself, and returns an `Answer` and a fault or None."""

    def __init__(self, provider, reply):
        super().__init__(provider, (), ())
        self.answer = reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        provider = self.server.provider
        try:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            streams = provider.streams(self.path, self.headers, body)
            answer, fault = self.server.answer(body)
            capped = fault in (LENGTH, MID_LENGTH)
            if streams:
                content, closing = provider.stream(answer, capped)
            else:
                self.server.unstreamed += 1
                whole = json.dumps(provider.whole(answer, capped)).encode()
                content, closing = [whole[:-1]], [whole[-1:]]
        except Exception as error:
            self.server.objections.append(traceback.format_exc())
            self.send(400, "application/json", [json.dumps({"error": {"message": repr(error)}}).encode()])
            return
        kind = "text/event-stream" if streams else "application/json"
        spoiled = {
            EOF: content,
            DROP: content,
            EMPTY: [],
            MID_EOF: content[:-1],
            MID_DONE: content[:-1] + closing[-1:],
            MID_LENGTH: content[:-1] + closing,
            MID_FORGED: content[:-1] + closing,
        }
        self.send(200, kind, spoiled.get(fault, content + closing), drop=fault == DROP)

    def send(self, status, kind, chunks, drop=False):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.close_connection = drop
        with suppress(ConnectionError):  # the proxy may leave once it has read the last event
            for chunk in chunks if drop else [*chunks, b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *args):
        pass


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def scripted(provider, script, faults=()):
    return running(Upstream(provider, script, faults))
