"""One table of upstream behaviours, through every driver. They must all tell the client the same."""

import asyncio
import json
from typing import NamedTuple

import httpx2
import pytest
from websockets.sync.client import connect

from streamfsm import Recovery, Target, parse_events
from streamfsm.adapters import atranslate, translate
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.adapters.starlette import TranslatedResponse
from streamfsm.gateway.reply import Reply
from streamfsm.server import Settings, create_app
from streamfsm.server.proxy import Proxy
from streamfsm.server.run.server import ProxyServer
from tests.support.hosts import example_app
from tests.support.rig import ASK, CALL_BEGUN, HEL, HELLO, Upstream, eventually, running, whole

IDLE = 0.3


class Told(NamedTuple):
    """What a client is told, and what its receipt says."""

    status: int
    outcome: str
    reason: str | None = None
    attempts: int = 1
    retry_after: str | None = None
    should_retry: str | None = None


def refuses(status, body, **options):
    return lambda handler: handler.reply(body, status, **options)


def resets(data):
    def script(handler):
        handler.begin()
        handler.write(data)
        handler.close_connection = True

    return script


def error(message, **fields):
    return {"error": {"message": message, **fields}}


PAGE = b"<html><title>Bad gateway</title></html>"
WAIT = {"retry-after": "7"}
# Each row has the upstream's script, whether the client streams, and what it must be told.
BEHAVIOURS = {
    "a whole stream": (refuses(200, HELLO), True, Told(200, "completed")),
    "JSON for a stream": (refuses(200, whole(content="Hello")), True, Told(200, "completed")),
    "a stream for JSON": (refuses(200, HELLO), False, Told(200, "completed")),
    "a bad request": (refuses(400, error("No.")), True, Told(400, "failed", "invalid_request_error")),
    "a bad key": (refuses(401, error("Who?")), True, Told(401, "failed", "invalid_api_key")),
    "a rate limit": (
        refuses(429, error("Slow."), headers=WAIT), True, Told(429, "failed", "rate_limit_exceeded", 1, "7"),
    ),
    "a spent quota": (
        refuses(429, error("Pay.", code="insufficient_quota"), headers=WAIT),
        True,
        Told(429, "failed", "insufficient_quota", 1, None, "false"),
    ),
    "an error page": (refuses(503, PAGE, kind="text/html"), True, Told(503, "failed", "server_error")),
    "a page with 200": (refuses(200, PAGE, kind="text/html"), True, Told(502, "failed", "server_error")),
    "a redirect": (
        refuses(302, b" ", headers={"location": "/else"}), True, Told(502, "failed", "upstream_redirect"),
    ),
    "a stall": (
        lambda h: (h.begin(), h.write(HEL), h.stall()), True, Told(200, "failed", "upstream_error"),
    ),
    "a cut call": (refuses(200, CALL_BEGUN), True, Told(200, "incomplete", "stream_truncated", 3)),
    "a reset in text": (resets(HEL), True, Told(200, "failed", "upstream_error", 3)),
    "cut JSON": (refuses(200, HEL), False, Told(502, "incomplete", "stream_truncated", 3, None, "false")),
}  # fmt: skip


def post_to(server, body):
    with running(server, ws="websockets-sansio") as url:
        return httpx2.post(f"{url}/v1/responses", json=body, trust_env=False, timeout=20)


def settings(url):
    return Settings(upstream=url, idle_timeout=IDLE)


def recovery(url, body):
    return Recovery(body, [Target(url)], retry_refusals=False)


def sending(client):
    return lambda out: client.send(client.build_request("POST", out.url, content=out.content), stream=True)


def by_serve(url, body):
    return post_to(ProxyServer(Proxy(settings(url))), body)


def by_serve_storing(url, body):
    return by_serve(url, body | {"store": True})


def by_a_mounted_app(url, body):
    return post_to(create_app(settings(url)), body)


def by_translated_response(url, body):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            async with httpx2.AsyncClient(trust_env=False) as client:
                response = TranslatedResponse(sending(client), recovery(url, body), idle_timeout=IDLE)
                await response(scope, receive, send)

    return post_to(app, body)


def by_the_asgi_middleware(url, body):
    with example_app("fastapi", url, attempts=None, idle_timeout=IDLE) as own:
        return httpx2.post(f"{own}/v1/responses", json=body, trust_env=False, timeout=20)


def by_the_wsgi_middleware(url, body):
    with example_app("flask", url, timeout=IDLE, attempts=None) as own:
        return httpx2.post(f"{own}/v1/responses", json=body, trust_env=False, timeout=20)


def by_the_transport(url, body):
    with httpx2.Client(transport=TranslatingTransport(), timeout=IDLE) as client:
        return client.post(f"{url}/responses", json=body)


def by_the_async_transport(url, body):
    async def ask():
        async with httpx2.AsyncClient(transport=AsyncTranslatingTransport(), timeout=IDLE) as client:
            return await client.post(f"{url}/responses", json=body)

    return asyncio.run(ask())


def by_the_socket(url, body):
    with running(ProxyServer(Proxy(settings(url)))) as own:
        with connect(own.replace("http", "ws") + "/v1/responses", proxy=None) as socket:
            socket.send(json.dumps(body | {"type": "response.create"}))
            while (event := json.loads(socket.recv(20)))["type"] != "error":
                if event.get("response", {}).get("status", "in_progress") != "in_progress":
                    return httpx2.Response(200, content=b"data: %b\n\n" % json.dumps(event).encode())
        return httpx2.Response(event["status"], headers=event["headers"], json=event)


def by_translate(url, body):
    with httpx2.Client(trust_env=False, timeout=IDLE) as client:
        return b"".join(translate(sending(client), recovery(url, body)))


def by_atranslate(url, body):
    async def ask():
        async with (
            httpx2.AsyncClient(trust_env=False) as client,
            atranslate(sending(client), recovery(url, body), idle_timeout=IDLE) as frames,
        ):
            return b"".join([frame async for frame in frames])

    return asyncio.run(ask())


OVER_HTTP = [
    by_serve, by_serve_storing, by_a_mounted_app, by_translated_response, by_the_transport,
    by_the_async_transport, by_the_asgi_middleware, by_the_wsgi_middleware,
]  # fmt: skip


@pytest.fixture
def receipts(monkeypatch):
    """Not every driver shows its receipt, so each is taken where the relay closes."""
    taken, close = [], Reply.close
    monkeypatch.setattr(Reply, "close", lambda reply: (close(reply), taken.append(reply.receipt)))
    monkeypatch.setattr("streamfsm.recovery.policy._FIRST_PAUSE", 0.001)
    return taken


def ask(driver, behaviour):
    script, is_stream, _ = BEHAVIOURS[behaviour]
    with Upstream().running() as upstream:
        upstream.script = script
        return driver(upstream.url, ASK | {"stream": is_stream}), len(upstream.seen)


def ending_of(frames):
    assert b"function_call" not in frames
    return parse_events(frames)[-1].data["response"]["status"]


@pytest.mark.parametrize(
    ("driver", "behaviour"),
    [
        (driver, name)
        for name, (_, is_stream, _) in BEHAVIOURS.items()
        for driver in (*OVER_HTTP, *[by_the_socket] * is_stream)
    ],
)
def test_status_headers_ending_and_receipt(driver, behaviour, receipts):
    _, is_stream, expected = BEHAVIOURS[behaviour]
    answer, asked = ask(driver, behaviour)
    (receipt,) = eventually(lambda: receipts)
    advice = map(answer.headers.get, ("retry-after", "x-should-retry"))
    assert Told(answer.status_code, receipt.outcome, receipt.reason, asked, *advice) == expected
    assert (receipt.status, receipt.attempts) == (answer.status_code, asked)
    if answer.status_code != 200:
        assert answer.json()["error"]["code"] == expected.reason
    else:
        assert (ending_of(answer.content) if is_stream else answer.json()["status"]) == expected.outcome


@pytest.mark.parametrize("driver", [by_translate, by_atranslate])
@pytest.mark.parametrize("behaviour", [name for name, row in BEHAVIOURS.items() if row[1]])
def test_where_there_is_no_status_the_stream_tells_the_same(driver, behaviour, receipts):
    frames, asked = ask(driver, behaviour)
    expected, (receipt,) = BEHAVIOURS[behaviour][2], receipts
    assert (ending_of(frames), asked) == (expected.outcome, expected.attempts)
    assert (receipt.outcome, receipt.reason, receipt.attempts) == (expected.outcome, expected.reason, asked)
