"""Each limit of docs/limits.md, just below and far above, on a `serve` with capped memory and time."""

import json
import resource
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from streamfsm import Limits
from streamfsm.server.run.request_parser import MAX_HEAD_BYTES
from tests.support.processes import started
from tests.support.rig import ASK, CALL, DONE, HEL, HELLO, STOP, Upstream, chunk, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps another process, as only Linux can")

DEFAULTS = Limits()
BYTES = 1_000_000  # The three limits in bytes are lowered to this. `fuzz.refusals` tries their defaults.
BUDGET_MIB, WINDOW = 8, 3000
MEMORY_CAP, SECONDS = 512 << 20, 3
CONFIG = 'providers.p.url = "{}"\nmodels.m.use = "p/x"\nmodels.small = {{use = "p/x", context_window = {}}}\n'


class Capped:
    def __init__(self, server, upstream):
        self.server, self.upstream = server, upstream
        self.http = httpx2.Client(base_url=f"{server.url}/v1", timeout=60, trust_env=False)

    def post(self, path="/responses", **fields):
        return self.http.post(path, json={"model": "m", "input": "Hi"} | fields)

    def status(self, *path, **fields):
        return self.post(*path, **fields).status_code

    def outcome(self, *frames):
        def script(handler):
            handler.begin()
            for frame in *frames, STOP + DONE, b"":
                handler.write(frame)

        self.upstream.script = script
        answer = self.post(store=False).json()
        return answer["error"]["code"] if answer["error"] else answer["status"]

    def stored(self, size):
        self.upstream.answers(chunk(content="y" * size) + STOP + DONE)
        response = self.post().json()
        self.upstream.answers(HELLO)
        return response

    def raw(self, pieces):
        with socket.create_connection(("127.0.0.1", self.server.port), timeout=60) as connection:
            with suppress(ConnectionError):
                for piece in pieces:
                    connection.sendall(piece)
            return int(connection.recv(12)[9:])

    def socket(self):
        return connect(self.server.url.replace("http", "ws") + "/v1/responses", proxy=None, max_size=None)


@pytest.fixture(scope="module")
def module_proxy(tmp_path_factory):
    with Upstream().running() as upstream:
        (config := tmp_path_factory.mktemp("limits") / "c.toml").write_text(
            CONFIG.format(upstream.url, WINDOW)
        )
        flags = [f"--limit=max_{name}_bytes={BYTES}" for name in ("event", "output", "request")]
        flags += [f"--config={config}", f"--body-budget={BUDGET_MIB}", "--attempts=1"]
        with started(sys.executable, "-m", "streamfsm", "serve", *flags, MALLOC_ARENA_MAX="1") as server:
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
            yield Capped(server, upstream)


@pytest.fixture
def proxy(module_proxy):
    module_proxy.upstream.answers(HELLO)
    module_proxy.upstream.seen.clear()
    return module_proxy


def message(size):
    return {"role": "user", "content": "x" * size}


def a_request(proxy, size):
    body = json.dumps(ASK | {"input": "x" * min(size - 100, BYTES)}).encode()
    head = b"POST /v1/responses HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    return proxy.raw([head, *[b"%x\r\n%b\r\n" % (len(body), body)] * max(size // BYTES, 1), b"0\r\n\r\n"])


def a_head(proxy, size):
    filler = [b"x" * 1000] * (size // 1000 - 1)
    return proxy.raw([b"GET /health HTTP/1.1\r\nx-filler: ", *filler, b"\r\n\r\n"])


def trailers(proxy, size):
    head = b"POST /v1/responses HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    body, filler = json.dumps(ASK).encode(), [b"x-filler: %b\r\n" % (b"x" * 988)] * (size // 1000 - 1)
    return proxy.raw([head, b"%x\r\n%b\r\n0\r\n" % (len(body), body), *filler, b"\r\n"])


def an_upstreams_head(proxy, size):
    proxy.upstream.answers(HELLO, headers={"x-filler": "x" * size})
    return proxy.status()


def nesting(proxy, depth):
    schema = b'{"a":' * depth + b"1" + b"}" * depth
    body = b'{"model":"m","input":"Hi","tools":[{"type":"function","name":"f","parameters":%b}]}' % schema
    return proxy.http.post("/responses", content=body).status_code


def an_event(proxy, size):
    return proxy.outcome(HEL, b'data: {"filler":"', *[b"x" * 9990] * (size // 10_000), b'"}\n\n')


def an_output(proxy, size):
    return proxy.outcome(*[chunk(content="x" * 9900)] * (size // 10_000))


def calls(proxy, count):
    return proxy.outcome(*(chunk(tool_calls=[CALL | {"index": n, "id": f"c{n}"}]) for n in range(count)))


def references(proxy, size, path="/responses", field="input"):
    item = {"type": "item_reference", "id": proxy.stored(99_000)["output"][0]["id"]}
    return proxy.status(path, **{field: [item] * (size // 100_000)})


def references_in_a_conversation(proxy, size):
    return references(proxy, size, "/conversations", "items")


def a_chain(proxy, size):
    parent = None
    for _ in range(size // 100_000):
        answer = proxy.post(input=[message(99_000)], previous_response_id=parent)
        if not (parent := answer.json().get("id")):
            break
    return answer.status_code


def a_conversation(proxy, size):
    talk = proxy.post("/conversations").json()["id"]
    for _ in range(size // BYTES):
        assert proxy.status(f"/conversations/{talk}/items", items=[message(BYTES - 2000)]) == 200
    return proxy.status(conversation=talk)


def items(proxy, count):
    talk = proxy.post("/conversations").json()["id"]
    for _ in range(count // 10_000):
        status = proxy.status(f"/conversations/{talk}/items", items=[{"type": "a"}] * 10_000)
        if status != 200:
            break
    return status, proxy.status(conversation=talk)


def summaries(proxy, count):
    status = proxy.status("/responses/compact", model="small", input=[message(count * 7900)])
    return status, len(proxy.upstream.seen) > 0


def open_streams(proxy, size):
    proxy.upstream.stalls_after(HEL)
    with ExitStack() as streams:
        for _ in range(size // BYTES):
            body = ASK | {"input": "x" * (BYTES - 1000), "store": True}
            answer = streams.enter_context(proxy.http.stream("POST", "/responses", json=body))
    proxy.upstream.answers(HELLO)
    eventually(lambda: a_request(proxy, BYTES) == 200)
    return answer.status_code


def a_socket_message(proxy, size):
    try:
        with proxy.socket() as line:
            line.send(json.dumps(ASK | {"type": "response.create", "input": "x" * (size - 200)}))
            return json.loads(line.recv(60))["type"]
    except ConnectionClosed:
        return "closed"


def waiting_on_a_socket(proxy, count):
    proxy.upstream.script = lambda handler: handler.stall()
    with proxy.socket() as line:
        for _ in range(count):
            line.send(json.dumps(ASK | {"type": "response.create"}))
        line.send('{"type": "last"}')
        statuses = [json.loads(line.recv(60))["status"]]
        while statuses[-1] != 400:
            statuses.append(json.loads(line.recv(60))["status"])
    return statuses.count(429)


LIMITS = [
    (a_request, BYTES, 200, 100 * BYTES, 413),
    (a_head, MAX_HEAD_BYTES, 200, 100 * BYTES, 431),
    (trailers, MAX_HEAD_BYTES, 200, 100 * BYTES, 431),
    (an_upstreams_head, 255 << 10, 200, 20 * BYTES, 502),
    (nesting, DEFAULTS.max_depth - 5, 200, 100_000, 400),
    (an_event, BYTES, "completed", 1000 * BYTES, "limit_exceeded"),
    (an_output, BYTES, "completed", 1000 * BYTES, "limit_exceeded"),
    (calls, DEFAULTS.max_calls, "completed", 20_000, "limit_exceeded"),
    (references, BYTES, 200, 1000 * BYTES, 413),
    (references_in_a_conversation, BYTES, 200, 1000 * BYTES, 413),
    (a_chain, BYTES, 200, 1000 * BYTES, 413),
    (a_conversation, BYTES, 200, 40 * BYTES, 413),
    (items, DEFAULTS.max_conversation_items, (200, 413), 1_000_000, (413, 413)),
    (summaries, 98, (200, True), 125, (400, False)),
    (open_streams, BUDGET_MIB * BYTES, 200, 60 * BYTES, 503),
    (a_socket_message, BYTES, "response.created", 30 * BYTES, "closed"),
    (waiting_on_a_socket, 64, 0, 1064, 1000),
]


@pytest.mark.parametrize(
    ("send", "below", "taken", "above", "refused"), LIMITS, ids=[row[0].__name__ for row in LIMITS]
)
def test_a_limit(proxy, send, below, taken, above, refused):
    server = proxy.server
    assert send(proxy, below) == taken
    proxy.upstream.seen.clear()
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # The peak starts anew.
    seconds, megabytes = server.cpu_seconds(), server.megabytes()
    assert send(proxy, above) == refused
    assert server.cpu_seconds() - seconds < SECONDS and server.megabytes(peak=True) - megabytes < 40


def test_idle_sockets_remember_no_more_than_the_budget_allows(proxy):
    def ask(line, **fields):
        line.send(json.dumps(ASK | {"type": "response.create"} | fields))
        while (event := json.loads(line.recv(60)))["type"] not in ("response.completed", "error"):
            pass
        return event.get("response") or event["error"]

    with ExitStack() as sockets:
        lines = [sockets.enter_context(proxy.socket()) for _ in range(10)]
        chains = [ask(line, input="x" * 900_000)["id"] for line in lines]
        assert ask(lines[-1], previous_response_id=chains[-1])["status"] == "completed"
        assert ask(lines[0], previous_response_id=chains[0])["code"] == "previous_response_not_found"
