"""A `Recovery` in each adapter, and what is known when the reader leaves."""

import asyncio

import aiohttp
import anyio
import httpx
import httpx2
import pytest
from starlette.background import BackgroundTask
from starlette.testclient import TestClient

from streamfsm import Filter, Recovery, Target, Translator, check_stream
from streamfsm.adapters import atranslate, translate
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.adapters.starlette import TranslatedResponse
from tests.adapters.test_iterators import Script, collect, virtually
from tests.support.rig import ASK, CALL_BEGUN, HEL, HELLO, LO, STOP, WHOLE_ASK, Upstream, ending, text_of

COMPLETED = ("response.completed", None)
URL = "http://provider.invalid/v1"  # every request to it is answered in process


class Answers:
    """Gives each request the next of these: a body, an error status, an exception, or a source."""

    def __init__(self, *answers):
        self._answers, self.seen = answers, []

    def __call__(self, request):
        self.seen.append(request)
        answer = self._answers[min(len(self.seen), len(self._answers)) - 1]
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, int):
            return httpx2.Response(answer, json={"error": "Busy"}, headers={"retry-after": "0"})
        return httpx2.Response(200, content=answer) if isinstance(answer, bytes) else answer

    async def post(self, request):
        return self(request)


def recovery(body=ASK, attempts=3):
    return Recovery(body, [Target(URL)], attempts=attempts)


def through_translate(answers, body):
    return 200, b"".join(translate(answers, recovery(body)))


def through_atranslate(answers, body):
    return 200, virtually(collect, answers.post, recovery(body))


def through_response(answers, body):
    async def app(scope, receive, send):
        await TranslatedResponse(answers.post, recovery(body))(scope, receive, send)

    answer = TestClient(app).post("/")
    return answer.status_code, answer.content


def through_transport(answers, body):
    transport = TranslatingTransport(transport=httpx2.MockTransport(answers), attempts=3)
    answer = httpx2.Client(transport=transport).post(f"{URL}/responses", json=body)
    return answer.status_code, answer.content


def through_async_transport(answers, body):
    transport = AsyncTranslatingTransport(transport=httpx2.MockTransport(answers), attempts=3)
    answer = asyncio.run(httpx2.AsyncClient(transport=transport).post(f"{URL}/responses", json=body))
    return answer.status_code, answer.content


ITERATORS = [through_translate, through_atranslate]
OVER_HTTP = [through_response, through_transport, through_async_transport]


@pytest.mark.parametrize("through", ITERATORS + OVER_HTTP)
def test_a_refusal_and_a_cut_make_one_stream(through):
    status, frames = through(Answers(503, HEL, HELLO), ASK)
    assert (status, text_of(frames), ending(frames), check_stream(frames)) == (200, "Hello", COMPLETED, [])


@pytest.mark.parametrize("through", ITERATORS)
def test_an_iterator_ends_with_a_terminal_event_if_nobody_answers(through):
    assert ending(through(Answers(503), ASK)[1]) == ("response.failed", "Busy")


@pytest.mark.parametrize("through", OVER_HTTP)
def test_the_real_status_and_a_whole_answer_go_over_http(through):
    assert through(Answers(503), ASK)[0] == 503
    refusal = b'data: {"error":{"message":"No","code":400}}\n\n'
    assert [through(Answers(refusal), ask)[0] for ask in (ASK, WHOLE_ASK)] == [200, 400]
    status, body = through(Answers(HEL, HELLO), WHOLE_ASK)
    assert status == 200 and body.startswith(b"{") and b'"text":"Hello"' in body


@pytest.mark.parametrize("through", ITERATORS + OVER_HTTP)
def test_what_is_labelled_html_is_named_if_it_is_a_page_and_translated_if_not(through):
    def labelled(*pieces):
        async def later():
            for piece in pieces:
                yield piece

        content = iter(pieces) if through in (through_translate, through_transport) else later()
        return httpx2.Response(200, content=content, headers={"content-type": "text/html"})

    assert text_of(through(Answers(labelled(b"\n", HEL, LO + STOP)), ASK)[1]) == "Hello"
    page = labelled(b"<title>Log in</title>")
    page.headers["retry-after"] = "3600"
    assert b"an HTML page: 'Log in'" in through(Answers(page), ASK)[1]


def test_a_stall_or_no_connection_ends_only_the_attempt():
    stalled = Script(HEL, 3600)
    frames = virtually(collect, Answers(stalled, OSError("no route"), HELLO).post, recovery())
    assert (text_of(frames), ending(frames), check_stream(frames), stalled.closed) == (
        "Hello",
        COMPLETED,
        [],
        True,
    )


def test_a_recovery_needs_a_function():
    with pytest.raises(TypeError, match="function"):
        translate([HELLO], recovery())


def test_an_unstarted_translate_closes_its_source():
    source, translator = Script(HELLO), Translator()
    translate(source, translator).close()
    assert (source.taken, source.closed, translator.outcome.reason) == (0, True, "client_disconnected")


@pytest.mark.parametrize("how", ["disconnect", "error in send"])
def test_the_background_task_knows_the_outcome_after_the_client_leaves(how):
    source, translator, known = Script(HEL, 3600), Translator(), []

    async def main():
        began = anyio.Event()

        async def send(message):
            if message.get("body"):
                if how == "error in send":
                    raise BrokenPipeError
                began.set()

        async def receive():
            await began.wait()
            return {"type": "http.disconnect"}

        background = BackgroundTask(lambda: known.append(translator.outcome.reason))
        await TranslatedResponse(source, translator, background=background)(
            {"type": "http", "method": "POST"}, receive, send
        )

    anyio.run(main)
    assert (known, source.closed) == (["client_disconnected"], True)


def test_shutdown_gives_a_translated_response_its_terminal_event(monkeypatch):
    async def app(scope, receive, send):
        async def send_and_stop(message):
            if message.get("body"):
                monkeypatch.setattr("sse_starlette.sse.AppStatus.should_exit", True)
            await send(message)

        await TranslatedResponse(Script(HEL, 3600))(scope, receive, send_and_stop)

    assert ending(TestClient(app).post("/").content) == ("response.failed", "The proxy is shutting down.")


def test_aiohttp_gives_up_the_bytes_before_a_break():
    def script(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n" + HEL)
        handler.close_connection = True

    async def main():
        async with aiohttp.ClientSession() as session, session.post(upstream.url, json={}) as answer:
            while not answer.content.exception():
                await asyncio.sleep(0.01)
            async with atranslate(answer) as frames:
                return b"".join([frame async for frame in frames])

    with Upstream().running() as upstream:
        upstream.script = script
        frames = asyncio.run(main())
    assert (text_of(frames), ending(frames)[0]) == ("Hel", "response.failed")


def sdk_client(answers, **options):
    transport = TranslatingTransport(transport=httpx2.MockTransport(answers), **options)
    return httpx2.Client(transport=transport, base_url=URL, headers={"x-api-key": "mine", "x-team": "mine"})


def test_a_transport_holds_calls_unless_told_otherwise():
    assert "Paris" not in sdk_client(Answers(CALL_BEGUN)).post("/responses", json=ASK).text
    client = sdk_client(Answers(CALL_BEGUN), calls="streamed", truncation="failed")
    frames = client.post("/responses", json=ASK).content
    assert b"Paris" in frames and ending(frames)[0] == "response.failed"
    lossy = ASK | {"tools": [{"type": "web_search"}]}
    assert sdk_client(Answers(HELLO), strict=True).post("/responses", json=lossy).status_code == 400


def test_filters_apply_in_the_upstreams_own_dialect_too():
    class Loud(Filter):
        def rewrite(self, text, kind):
            return text.upper()

    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert (
        "HELLO"
        in sdk_client(Answers(HELLO), filters=lambda: [Loud()]).post("/chat/completions", json=body).text
    )


def test_a_fallback_gets_none_of_the_sdks_headers():
    answers = Answers(401, HELLO)
    client = sdk_client(answers, attempts=2, fallbacks=[Target("http://other.invalid/v1", "n", "theirs")])
    assert client.post("/responses", json=ASK).status_code == 200
    assert [(r.url.host, r.headers["authorization"], r.headers.get("x-team")) for r in answers.seen] == [
        ("provider.invalid", "Bearer mine", "mine"),
        ("other.invalid", "Bearer theirs", None),
    ]


def test_no_connection_is_the_sdks_own_error():
    with pytest.raises(httpx2.ConnectError):
        sdk_client(Answers(httpx2.ConnectError("refused"))).post("/responses", json=ASK)


@pytest.mark.parametrize(
    "options", [{"calls": "x"}, {"truncaton": 1}, {"attempts": 0}, {"filters": [Filter()]}]
)
def test_a_bad_option_fails_at_once(options):
    with pytest.raises((TypeError, ValueError)):
        TranslatingTransport(transport=httpx2.MockTransport(Answers()), **options)


def test_a_plain_httpx_client_is_told_what_to_use():
    with pytest.raises(TypeError, match="for httpx2"):
        httpx.Client(transport=TranslatingTransport()).post(f"{URL}/responses", json=ASK)


def test_a_transport_honours_the_proxy_variables(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Upstream().running() as forwarder:
        monkeypatch.setenv("http_proxy", forwarder.url.removesuffix("/v1"))
        with httpx2.Client(transport=TranslatingTransport()) as client:
            client.post(f"{URL}/responses", json=ASK)
    assert [seen.path for seen in forwarder.seen] == [f"{URL}/chat/completions"]
