"""What a turn costs through `streamfsm serve` as its chain grows, and what the chain takes to store.

    python -m benchmarks.chains [--lengths 10 100 1000] [--repeats 30] [--only SQLite]

Each way of sending a turn is timed in alternation with the same history resent with `store: false`.
It exits 1 unless storage is linear.
"""

import argparse
import json
import sqlite3
import statistics
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import valkey
from websockets.sync.client import connect

from tests.support.processes import Server, serve
from tests.support.valkey_process import ABSENT, PROGRAM, ValkeyProcess

QUESTION = "Tell me what the next part of the plan is. " * 5
ANSWER = "The next part of the plan is much like the last one. " * 10
LINEAR = 1.25  # the longest chain's bytes a turn, over the one's before it

_CHOICES = [{"delta": {"content": sentence + ". "}} for sentence in ANSWER.split(". ")[:-1]]
_CHOICES.append({"delta": {}, "finish_reason": "stop"})
_STREAM = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in _CHOICES).encode()

Turn = Callable[[str | None], str]  # from a parent's id to its child's


class _Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = _STREAM + b"data: [DONE]\n\n"
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(body)
        self.wfile.write(head + body)


@contextmanager
def _model() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _body(**fields: Any) -> str:
    return json.dumps({"model": "m", "stream": True, "input": QUESTION} | fields)


def _resent(length: int) -> str:
    """The history of a chain of `length` turns, and one more question."""
    question = {"type": "message", "role": "user", "content": QUESTION}
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    return _body(input=[question, answer] * length + [question], store=False)


def _completed(event: str | bytes) -> str:
    last = json.loads(event)
    if last["type"] != "response.completed":
        raise RuntimeError(f"the turn did not complete: {last}")
    return last["response"]["id"]


def _post(connection: HTTPConnection, body: str) -> str:
    connection.request("POST", "/v1/responses", body)
    return _completed(connection.getresponse().read().rpartition(b"data: ")[2])


def _over_http(connection: HTTPConnection, parent: str | None) -> str:
    return _post(connection, _body(previous_response_id=parent, store=True))


def _over_socket(socket: Any, parent: str | None) -> str:
    socket.send(_body(type="response.create", previous_response_id=parent, store=False))
    while '"status":"in_progress"' in (event := socket.recv(60)) or '"output_index"' in event:
        pass
    return _completed(event)


def _cpu_milliseconds(servers: list[Server], work: Callable[[], object]) -> float:
    """Unlike the time on the wall, this changes little on a busy machine."""
    start = sum(server.cpu_seconds() for server in servers)
    work()
    return (sum(server.cpu_seconds() for server in servers) - start) * 1000


def _file_bytes(path: Path) -> int:
    with closing(sqlite3.connect(path)) as database:
        query = (
            "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count"
        )
        return database.execute(query + ", pragma_page_size").fetchone()[0]


def _valkey_bytes(url: str) -> int:
    with valkey.from_url(url) as client:
        return sum(client.memory_usage(key, samples=0) for key in client.scan_iter())


class Way(NamedTuple):
    name: str
    store: str
    size: Callable[[], int] | None = None
    helpers: tuple[Server, ...] = ()  # processes that work for the proxy


def measure(way: Way, upstream: str, lengths: list[int], repeats: int) -> bool:
    """Print a row for each length, and say whether storage is linear."""
    name, store, size, helpers = way
    with TemporaryFile() as log, serve(upstream, "--store", store, log=log) as server, ExitStack() as stack:
        connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port, timeout=60)))
        turn: Turn = partial(_over_http, connection)
        if name == "socket":
            url = f"ws://127.0.0.1:{server.port}/v1/responses"
            turn = partial(_over_socket, stack.enter_context(connect(url, proxy=None)))
        servers = [server, *helpers]
        head, turns, forks, per_turn = None, 0, 0, []
        for length in lengths:
            for _ in range(length - turns):
                head = turn(head)
            turns = length
            stored = "-"
            if size:
                per_turn.append(size() / (turns + forks))
                stored = f"{per_turn[-1]:,.0f}"
            connection.close()  # it may have been idle for too long, and opens again by itself
            both = partial(turn, head), partial(_post, connection, _resent(length))
            times = [[_cpu_milliseconds(servers, each) for each in both] for _ in range(repeats)]
            forks += repeats
            chained, resent = map(statistics.median, zip(*times, strict=True))
            print(
                f"| {name} | {length:,} | {chained:.1f} | {resent:.1f} | {chained / resent:.2f} | {stored} |"
            )
    return len(per_turn) < 2 or per_turn[-1] <= per_turn[-2] * LINEAR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--only", choices=["socket", "memory", "SQLite", "Valkey"])
    options = parser.parse_args()
    print("| Kept in | Turns before | Chained, CPU ms | Resent, CPU ms | Ratio | Stored bytes a turn |")
    print("|---|--:|--:|--:|--:|--:|")
    with _model() as upstream, TemporaryDirectory() as folder, ExitStack() as stack:
        path = Path(folder) / "responses.sqlite3"
        ways = [
            Way("socket", "none"),
            Way("memory", "memory"),
            Way("SQLite", str(path), partial(_file_bytes, path)),
        ]
        if PROGRAM:
            server = stack.enter_context(ValkeyProcess())
            ways.append(
                Way(
                    "Valkey",
                    server.url,
                    partial(_valkey_bytes, server.url),
                    (Server(server.process, server.port),),
                )
            )
        else:
            print(ABSENT, file=sys.stderr)
        ways = [way for way in ways if options.only in (None, way.name)]
        linear = [measure(way, upstream, sorted(options.lengths), options.repeats) for way in ways]
    return 0 if all(linear) else 1


if __name__ == "__main__":
    sys.exit(main())
