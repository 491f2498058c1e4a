"""A Chat model that says what a test tells it to, in process or over HTTP, and keeps what it was asked."""

import json
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from tests.support.streams import DONE, call, finish, frame, text, thought

TOOL = {"type": "function", "name": "look", "parameters": {"type": "object", "properties": {}}}
SUMMARY = "The user wants tea."
USAGE = frame({"id": "c1", "choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 3}})
OVERFLOW = 400, {"error": {"message": "This model's maximum context length is exceeded."}}


def says(words, reason="stop"):
    return [text(words), finish(reason), USAGE, DONE]


def calls(call_id="call_1", reasoning="I should look."):
    return [thought(reasoning), call(0, call_id, "look", "{}"), finish("tool_calls"), USAGE, DONE]


def cut_in_a_call():
    return [text("Looking."), call(0, "call_cut", "look", '{"pa')]


def is_summary_request(request):
    return "<transcript>" in json.dumps(request["messages"][-1])


def spoken(request):
    """A request's messages as (role, text)."""
    return [(message["role"], message.get("content") or "") for message in request["messages"]]


class FakeModel:
    """An answer is a list of chunks, among which an Event is waited for; or a status, a body and headers."""

    def __init__(self):
        self.requests = []
        self.script = deque()
        self.window = None  # characters of a request

    def will(self, *answers):
        self.script += answers

    @property
    def last(self):
        return self.requests[-1]

    def answer(self, body):
        self.requests.append(request := json.loads(body))
        if self.window and len(body) > self.window:
            answer = OVERFLOW
        elif self.script:
            answer = self.script.popleft()
        else:
            answer = says(SUMMARY if is_summary_request(request) else f"Answer {len(self.requests)}.")
        if isinstance(answer, tuple):
            status, error, *headers = answer
            return (
                status,
                {"content-type": "application/json", **dict(*headers)},
                [json.dumps(error).encode()],
            )
        return 200, {"content-type": "text/event-stream"}, answer

    def transport(self):
        def handle(request):
            status, headers, chunks = self.answer(request.content)
            return httpx2.Response(status, headers=headers, content=b"".join(chunks))

        return httpx2.MockTransport(handle)

    @contextmanager
    def serving(self):
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, headers, chunks = model.answer(self.rfile.read(int(self.headers["content-length"])))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                with suppress(OSError):
                    self.end_headers()
                    for chunk in chunks:
                        chunk.wait(60) if isinstance(chunk, threading.Event) else self.wfile.write(chunk)

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()
