"""Inside other people's programs: their middleware, loops, threads, cancellation and shutdown."""

import asyncio
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import httpx2
import pytest
from sse_starlette.sse import AppStatus
from starlette.background import BackgroundTask
from starlette.middleware.base import BaseHTTPMiddleware

from streamfsm import Recovery, Target, Translator, parse_events
from streamfsm.adapters import atranslate, translate
from streamfsm.adapters.asgi_response import is_shutting_down
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.adapters.starlette import TranslatedResponse
from streamfsm.server import Grant, Settings, create_app
from tests.support.processes import started
from tests.support.rig import ASK, DONE, HEL, HELLO, LO, STOP, Upstream, chunk, ending, eventually, text_of

HOST = """
import os
from streamfsm.server import Settings, create_app
app = create_app(Settings(upstream=os.environ["UPSTREAM"], shutdown_grace=0.1))
"""


@pytest.fixture
def upstream():
    with Upstream().running() as server:
        yield server


def layered(app):
    """Behind the middleware that turns any return of the app into a clean end."""

    async def dispatch(request, call_next):
        response = await call_next(request)
        if name := request.headers.get("x-user"):
            response.set_cookie("session", name)
        return response

    return BaseHTTPMiddleware(app, dispatch)


async def call(app, body=ASK, headers=(), leaves_after=60, before_send=None):
    """The headers and the body of an ASGI app's answer."""
    asked, sent = [{"type": "http.request", "body": json.dumps(body).encode()}], []
    leaves_at = anyio.current_time() + leaves_after

    async def receive():
        if asked:
            return asked.pop()
        await anyio.sleep_until(leaves_at)
        return {"type": "http.disconnect"}

    async def send(message):
        if before_send:
            await before_send(len(sent))
        sent.append(message)

    scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": "/v1/responses"}
    await app(scope | {"headers": list(headers), "query_string": b""}, receive, send)
    return dict(sent[0]["headers"]) if sent else {}, b"".join(each.get("body", b"") for each in sent)


def floods(handler):
    handler.begin()
    for _ in range(20_000):
        handler.write(chunk(content="x" * 16_000))


async def endless():
    while True:
        yield HEL
        await anyio.sleep(0.01)


def test_a_header_that_middleware_adds_for_one_client_reaches_no_other(upstream):
    async def two_clients(body):
        app = layered(create_app(Settings(upstream=upstream.url)))
        return [(await call(app, body, headers))[0] for headers in ([(b"x-user", b"ann")], [])]

    compacting = ASK | {"input": [{"role": "user", "content": "Hi"}, {"type": "compaction_trigger"}]}
    for body in ASK, compacting, ASK | {"stream": False}, {}:
        hers, his = asyncio.run(two_clients(body))
        assert b"ann" in hers[b"set-cookie"] and b"set-cookie" not in his


def test_a_client_that_was_given_up_on_gets_an_ending_if_it_reads_again(upstream):
    async def stall(count):
        if count == 2:
            await asyncio.to_thread(upstream.hung_up.wait, 20)

    upstream.script = floods
    app = layered(create_app(Settings(upstream=upstream.url, idle_timeout=0.5)))
    assert ending(asyncio.run(call(app, before_send=stall))[1])[0] == "response.failed"


def test_a_client_that_lags_at_shutdown_gets_an_ending(monkeypatch):
    async def lag(count):
        if count == 2:
            monkeypatch.setattr(AppStatus, "should_exit", True)
            assert is_shutting_down()
            await anyio.sleep(0.5)

    _, frames = asyncio.run(call(layered(TranslatedResponse(endless(), keepalive=0.1)), before_send=lag))
    assert ending(frames) == ("response.failed", "The proxy is shutting down.")


def test_under_uvicorns_workers_the_metrics_are_whole_and_shutdown_is_seen(upstream, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    (shared := tmp_path / "metrics").mkdir()
    uvicorn = [sys.executable, "-m", "uvicorn", "host:app", "--app-dir", str(tmp_path), "--workers", "2"]
    with started(*uvicorn, UPSTREAM=upstream.url, PROMETHEUS_MULTIPROC_DIR=str(shared)) as host:
        try:
            for _ in range(6):
                httpx2.post(f"{host.url}/v1/responses", json=ASK, trust_env=False, timeout=60)
            eventually(lambda: '"completed"} 6.0' in httpx2.get(f"{host.url}/metrics", trust_env=False).text)
            upstream.stalls_after(HEL)
            with httpx2.stream(
                "POST", f"{host.url}/v1/responses", json=ASK, trust_env=False, timeout=60
            ) as answer:
                host.process.terminate()
                assert ending(answer.read()) == ("response.failed", "The proxy is shutting down.")
        finally:
            host.process.terminate()  # Killing it would leave its workers behind.
            host.process.wait(60)


def test_a_client_that_leaves_before_the_head_is_no_error_in_the_host(upstream):
    async def silent(request):
        await anyio.sleep_forever()

    upstream.script = lambda handler: handler.stall()
    own = TranslatedResponse(silent, Recovery(ASK, [Target(upstream.url)]))
    for app in own, create_app(Settings(upstream=upstream.url)):
        assert b"response.completed" not in asyncio.run(call(layered(app), leaves_after=0.1))[1]


def test_a_request_that_the_host_cancels_is_accounted_for_and_frees_its_upstream(upstream):
    ended, translator = [], Translator()

    async def cancelled(app):
        with anyio.move_on_after(0.5):
            await call(app)
        await anyio.sleep(0.1)

    upstream.stalls_after(HEL)
    asyncio.run(cancelled(create_app(Settings(upstream=upstream.url), on_end=ended.append)))
    assert ended.pop().outcome == "disconnected" and upstream.hung_up.wait(20)
    background = BackgroundTask(lambda: ended.append(translator.outcome.status))
    asyncio.run(cancelled(TranslatedResponse(endless(), translator, background=background)))
    assert ended == ["failed"]


def test_two_event_loops_share_one_app(upstream):
    both_are_in = threading.Barrier(2)

    async def authorize(connection, key):
        await asyncio.to_thread(both_are_in.wait, 20)
        return Grant("tenant")

    app = create_app(Settings(upstream=upstream.url), authorize=authorize)
    with ThreadPoolExecutor(2) as threads:
        answers = threads.map(lambda _: asyncio.run(call(app))[1], range(2))
    assert list(map(text_of, answers)) == ["Hello"] * 2


def test_a_blocking_stream_outlives_the_event_loop_that_it_was_opened_in(upstream):
    async def view(client):
        response = client.send(
            client.build_request("POST", f"{upstream.url}/responses", json=ASK), stream=True
        )
        streams = response.iter_bytes(), translate([HEL, LO, STOP, DONE])
        return [(next(stream), stream) for stream in streams]

    with httpx2.Client(transport=TranslatingTransport()) as client:
        for first, rest in asyncio.run(view(client)):
            assert ending(first + b"".join(rest)) == ("response.completed", None)


def test_a_source_that_raises_cancellation_or_fails_to_close_still_gets_an_ending():
    async def cancelled():
        yield HEL
        raise asyncio.CancelledError

    class Unclosable(list):
        def close(self):
            raise BrokenPipeError

    assert ending(asyncio.run(call(TranslatedResponse(cancelled())))[1])[0] == "response.failed"
    frames = []
    with suppress(BrokenPipeError):
        frames.extend(translate(Unclosable([HEL])))
    assert ending(b"".join(frames))[0] == "response.incomplete"


@pytest.mark.parametrize("turns", range(6))
def test_a_read_that_is_cancelled_loses_no_frame(turns):
    async def source():
        for data in HEL, LO, STOP, DONE:
            await asyncio.sleep(0)
            yield data

    async def poll():
        seen = b""
        async with atranslate(source()) as frames:
            for is_patient in [False, True] * 20:
                reading = asyncio.ensure_future(anext(frames, b""))
                for _ in range(0 if is_patient else turns):
                    await asyncio.sleep(0)
                if not is_patient:
                    reading.cancel()
                with suppress(asyncio.CancelledError):
                    seen += await reading
        return seen

    frames = asyncio.run(poll())
    assert (text_of(frames), parse_events(frames)[-1].type) == ("Hello", "response.completed")


def test_a_stream_can_be_closed_from_another_thread_while_it_is_read(upstream):
    def drips(handler):  # As with httpx2 alone, a read that has begun ends only with the next chunk.
        handler.begin()
        for _ in range(2000):
            handler.write(HEL)
            time.sleep(0.01)

    upstream.script = drips
    with (
        httpx2.Client(transport=TranslatingTransport(), timeout=60) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        response = client.send(
            client.build_request("POST", f"{upstream.url}/responses", json=ASK), stream=True
        )
        stream = response.iter_bytes()
        while b"Hel" not in next(stream):
            pass
        reading = thread.submit(b"".join, stream)
        eventually(reading.running)
        response.close()
        assert upstream.hung_up.wait(20)
        assert reading.exception(20) or b"response.completed" not in reading.result()


def test_a_stream_can_be_closed_from_another_task_while_it_is_read(upstream):
    async def stop():
        async with httpx2.AsyncClient(transport=AsyncTranslatingTransport(), timeout=60) as client:
            request = client.build_request("POST", f"{upstream.url}/responses", json=ASK)
            response = await client.send(request, stream=True)
            reading = asyncio.create_task(response.aread())
            await asyncio.sleep(0.1)
            await response.aclose()
            assert await asyncio.to_thread(upstream.hung_up.wait, 20)
            return await asyncio.wait_for(reading, 20)

    upstream.stalls_after(HEL)
    assert b"response.completed" not in asyncio.run(stop())


def test_whole_streams_through_a_transport_share_a_connection(upstream):
    upstream.answers(HELLO)
    with httpx2.Client(transport=TranslatingTransport()) as client:
        for _ in range(6):
            client.post(f"{upstream.url}/responses", json=ASK)
    assert len({seen.port for seen in upstream.seen}) == 1
