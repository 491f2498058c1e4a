"""A scriptable upstream and a real proxy in front of it, each on a loopback port in a thread."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import uvicorn

from streamfsm import parse_events

ARGUMENTS = '{"city": "Paris"}'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
ASK = {"model": "m", "input": "Hi", "stream": True, "store": False}
WHOLE_ASK = ASK | {"stream": False}
DONE = b"data: [DONE]\n\n"

# Under `serve` a chunk goes straight to the socket; in any other server it goes through ASGI.
on_both_hosts = pytest.mark.parametrize("host", ["serve", "create_app"])


def chunk(finish=None, **delta):
    body = {"id": "c", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return b"data: %s\n\n" % json.dumps(body | ({"usage": USAGE} if finish else {})).encode()


def whole(finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion", "model": "m", "choices": [choice], "usage": USAGE}


HEL, LO, STOP = chunk(content="Hel"), chunk(content="lo"), chunk("stop")
HELLO = HEL + LO + STOP + DONE
CALL_BEGUN = chunk(tool_calls=[CALL | {"index": 0}])
CALLING = CALL_BEGUN + chunk("tool_calls") + DONE


def text_of(frames):
    return "".join(e.data["delta"] for e in parse_events(frames) if e.type == "response.output_text.delta")


def ending(frames):
    """The last event's type, and its error message or reason if it has one."""
    last = parse_events(frames)[-1]
    response = last.data["response"]
    detail = (response["error"] or {}).get("message") or (response["incomplete_details"] or {}).get("reason")
    return last.type, detail


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


@dataclass
class Seen:
    path: str
    headers: Message
    body: dict | None
    port: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.body = json.loads(body) if body else None
        self.server.seen.append(Seen(self.path, self.headers, self.body, self.client_address[1]))
        try:
            self.server.script(self)
        except OSError:
            self.close_connection = True
            self.server.hung_up.set()

    do_GET = do_CONNECT = do_POST

    def begin(self, status=200, kind="text/event-stream", headers=()):
        self.send_response(status)
        for name, value in {"content-type": kind, "transfer-encoding": "chunked", **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, body, status=200, kind=None, headers=()):
        streamed = isinstance(body, bytes)
        self.begin(status, kind or ("text/event-stream" if streamed else "application/json"), headers)
        self.write(body if streamed else json.dumps(body).encode())
        self.write(b"")

    def stall(self):
        """Say nothing until the peer hangs up."""
        self.connection.recv(1)
        raise ConnectionResetError

    def log_message(self, *args):
        pass


class Upstream(ThreadingHTTPServer):
    """Answers "Hello", streamed or whole as asked, until given another script."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen = []
        self.hung_up = threading.Event()
        self.script = lambda h: h.reply(HELLO if h.body.get("stream") else whole(content="Hello"))

    def answers(self, *args, **options):
        self.script = lambda handler: handler.reply(*args, **options)

    def in_turn(self, *scripts):
        """Each is a script, or the arguments of `reply`. The last one is repeated."""

        def script(handler):
            turn = scripts[min(len(self.seen), len(scripts)) - 1]
            return turn(handler) if callable(turn) else handler.reply(*turn)

        self.script = script

    def stalls_after(self, data):
        self.script = lambda handler: (handler.begin(), handler.write(data), handler.stall())

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):  # a pooled connection was dropped
            raise

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


@contextmanager
def running(app, **options):
    """Serve an ASGI app on uvicorn, or run `serve`'s own server, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = app
        if not isinstance(app, uvicorn.Server):
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, **{"ws": "none"} | options))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            eventually(lambda: server.started)
            server.should_exit = True
            thread.join(20)


def raw_request(client, body, path=b"/v1/responses", length=None):
    """A socket that has sent this request to the client's proxy."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20)
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % (
        path,
        length or len(content),
    )
    connection.sendall(head + content)
    return connection


def error_of(answer):
    return answer.status_code, answer.json()["error"]["message"]


@contextmanager
def command(*args):
    """Give the process and a client of the URL that it announces."""
    argv = [sys.executable, "-m", "streamfsm", *map(str, args), "--port", "0"]
    argv += ["--store", "none"] if args[0] == "serve" else []
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
                yield process, client
        finally:
            process.terminate()
