"""A loopback Chat provider whose answers come from a function of the request."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Refuse(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


@dataclass
class Said:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    reasoning: str = ""
    finish: str | None = None
    usage: dict | None = field(default_factory=lambda: {"prompt_tokens": 100, "completion_tokens": 20})
    cut: bool = False  # the stream stops before its finish reason
    cumulative: bool = False  # each delta repeats the text so far

    def frames(self, serial):
        words = [word + " " for word in self.text.split(" ")]
        words[-1] = words[-1][:-1]
        if self.cumulative:
            words = ["".join(words[:end]) for end in range(1, len(words) + 1)]
        deltas = [{"role": "assistant"}, *([{"reasoning_content": self.reasoning}] if self.reasoning else [])]
        deltas += [{"content": word} for word in words if word]
        for index, (name, arguments) in enumerate(self.calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": index, "id": f"call_{serial}_{index}", "type": "function", "function": function}
            deltas.append({"tool_calls": [call]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if not self.cut:
            finish = self.finish or ("tool_calls" if self.calls else "stop")
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
            chunks += [{"choices": [], "usage": self.usage}] if self.usage else []
        frames = [f"data: {json.dumps({'id': f'chat-{serial}', **chunk})}\n\n" for chunk in chunks]
        return "".join(frames) + ("" if self.cut else "data: [DONE]\n\n")


class Stage(ThreadingHTTPServer):
    """`answer(body)` returns a `Said` or raises `Refuse`. With `models=None` it has no list."""

    def __init__(self, answer, models, key):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.models, self.key = answer, models, key
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + "/v1"
        self.heads = []  # of every request, as text
        self.bodies = []


class _Handler(BaseHTTPRequestHandler):
    def parse_request(self):
        parsed = super().parse_request()
        self.server.heads.append(f"{self.requestline}\n{self.headers if parsed else ''}")
        return parsed

    def do_GET(self):
        self.reply(self.listing)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.reply(lambda: ("text/event-stream", self.server.answer(body).frames(len(self.server.bodies))))

    def listing(self):
        if self.server.models is None:
            raise Refuse("No such route.", 404)
        return "application/json", json.dumps({"data": self.server.models})

    def reply(self, produce):
        try:
            if self.server.key and self.headers["authorization"] != f"Bearer {self.server.key}":
                raise Refuse(f"Incorrect key: {self.headers['authorization']}", 401)
            status, (kind, text) = 200, produce()
        except Refuse as refusal:
            status, kind = refusal.status, "application/json"
            text = json.dumps({"error": {"message": refusal.message}})
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@contextmanager
def staged(answer=lambda body: Said("Hello there."), models=None, key=None):
    with Stage(answer, models, key) as stage:
        threading.Thread(target=stage.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield stage
        finally:
            stage.shutdown()
