"""What one answer costs through each interface that needs no socket: python -m benchmarks.interfaces."""

import asyncio
import contextlib
import io
import json
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from wsgiref.util import setup_testing_defaults

import httpx2

from benchmarks import inputs, report
from benchmarks.answers import Answer, read_answer
from streamfsm import cli, convert_request
from streamfsm.adapters import asgi, wsgi
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.testing.timing import least_time

ROUNDS = 5
SHORT, LONG = 16, 2000
BODY = json.dumps(inputs.REQUESTS["responses"] | {"store": False}).encode()
PATH = "/v1/responses"
URL = f"http://provider.invalid{PATH}"
STREAM = {"content-type": "text/event-stream"}

# Each of these is given the provider's events, and returns what gets the client's stream once.


def library(events, stack):
    def answer():
        translator = convert_request(BODY).translator()
        return b"".join([*map(translator.feed, events), translator.close()])

    return answer


def asgi_middleware(events, stack):
    async def app(scope, receive, send):
        await receive()
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for event in events:
            await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body"})

    async def answer():
        incoming, sent = asyncio.Queue(), []
        incoming.put_nowait({"type": "http.request", "body": BODY})

        async def send(message):
            sent.append(message.get("body", b""))

        scope = {"type": "http", "method": "POST", "path": PATH, "headers": [], "query_string": b""}
        await wrapped(scope, incoming.get, send)
        return b"".join(sent)

    wrapped, runner = asgi.TranslatingMiddleware(app), stack.enter_context(asyncio.Runner())
    return lambda: runner.get_loop().run_until_complete(answer())


def wsgi_middleware(events, stack):
    def app(environ, start_response):
        start_response("200 OK", list(STREAM.items()))
        return events

    def answer():
        environ = {"REQUEST_METHOD": "POST", "PATH_INFO": PATH, "CONTENT_LENGTH": str(len(BODY))}
        setup_testing_defaults(environ)
        return b"".join(wrapped(environ | {"wsgi.input": io.BytesIO(BODY)}, lambda *head: None))

    wrapped = wsgi.TranslatingMiddleware(app)
    return answer


def transport(events, stack):
    provider = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=STREAM, content=iter(events)))
    client = stack.enter_context(httpx2.Client(transport=TranslatingTransport("chat", transport=provider)))
    return lambda: client.post(URL, content=BODY).content


def async_transport(events, stack):
    async def chunks():
        for event in events:
            yield event

    provider = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=STREAM, content=chunks()))
    client = httpx2.AsyncClient(transport=AsyncTranslatingTransport("chat", transport=provider))
    runner = stack.enter_context(asyncio.Runner())
    return lambda: runner.get_loop().run_until_complete(client.post(URL, content=BODY)).content


def command(events, stack):
    path = Path(stack.enter_context(TemporaryDirectory()), "answer.sse")
    path.write_bytes(b"".join(events))

    def answer():
        out = io.TextIOWrapper(io.BytesIO(), "utf-8")
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.suppress(SystemExit),
        ):
            cli.main(["translate", str(path)])
        out.flush()
        return out.buffer.getvalue()

    return answer


INTERFACES = {
    "The library": library,
    "ASGI middleware": asgi_middleware,
    "WSGI middleware": wsgi_middleware,
    "Transport, httpx included": transport,
    "Async transport, likewise": async_transport,
    "`translate`, once loaded": command,
}


def row(name, interface):
    with contextlib.ExitStack() as stack:
        timers = []
        for count in SHORT, LONG:
            texts = inputs.tokens(count, seed=1)
            answer = interface(inputs.chat_stream([{"content": text} for text in texts]), stack)
            if read_answer(answer()) != Answer("".join(texts)):
                raise SystemExit(f"{name} gives a wrong answer.")
            timers.append(partial(least_time, answer, 0.02, 2))
        rounds = [[timer() * 1e6 for timer in timers] for _ in range(ROUNDS)]
    short, long = map(median, zip(*rounds, strict=True))
    return [name, report.figure(short), report.figure((long - short) / (LONG - SHORT))]


if __name__ == "__main__":
    rows = [row(*each) for each in INTERFACES.items()]
    print(table := report.table(["CPU in µs", "A short exchange", "A further chunk"], rows))
    if "--save" in sys.argv:
        report.publish("interfaces", table)
