"""The sync and async iterators. Time is tested on trio's virtual clock, so no test waits."""

import asyncio
import json
from itertools import pairwise

import anyio
import httpx
import httpx2
import httpx_sse
import pytest
import trio
import trio.testing
from openai.types.chat import ChatCompletionChunk

from streamfsm import Limits, Translator, parse_events
from streamfsm.adapters import atranslate, translate
from streamfsm.adapters.awaiting import AsyncDriver
from streamfsm.adapters.driver import wrapped
from streamfsm.adapters.pump import Pump, timing_of
from tests.support.rig import DONE, HEL, HELLO, LO, STOP, ending, text_of, whole

COMPLETED = ("response.completed", None)
BOM = b"\xef\xbb\xbf"


class Script:
    """A source of these steps: bytes are sent, a number is a pause, and an exception is raised."""

    def __init__(self, *steps):
        self.steps, self.taken, self.closed = steps, 0, False

    def __iter__(self):
        for step in self.steps:
            self.taken += 1
            if isinstance(step, Exception):
                raise step
            yield step

    async def __aiter__(self):
        for step in self:
            if isinstance(step, bytes):
                yield step
            else:
                await anyio.sleep(step)

    def close(self):
        self.closed = True

    async def aclose(self):
        await anyio.lowlevel.checkpoint()  # fails in a cancelled task, unless closing is shielded
        self.close()


async def collect(source, translator=None, **options):
    async with atranslate(source, translator, **options) as frames:
        return b"".join([frame async for frame in frames])


def virtually(main, *args):
    return trio.run(main, *args, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["sync", "asyncio", "trio"])
def run(request):
    if request.param == "sync":
        return lambda *args: b"".join(translate(*args))
    return lambda *args: anyio.run(collect, *args, backend=request.param)


def test_reading_stops_at_the_terminal_event(run):
    source = Script(HEL[:9], HEL[9:] + LO, STOP, DONE, b"never asked for")
    frames = run(source)
    assert (text_of(frames), ending(frames), source.taken, source.closed) == ("Hello", COMPLETED, 4, True)


def test_an_exception_becomes_the_terminal_event(run):
    source = Script(HEL, ConnectionResetError("gone"))
    frames = run(source)
    assert ending(frames) == ("response.failed", "The upstream connection broke: ConnectionResetError: gone")
    assert text_of(frames) == "Hel" and source.closed


def test_a_break_after_the_finish_loses_nothing(run):
    assert ending(run(Script(HEL, STOP, OSError()))) == COMPLETED


def test_an_early_end_is_no_success(run):
    assert ending(run(Script(HEL))) == ("response.incomplete", "stream_truncated")
    assert ending(run(Script()))[0] == "response.failed"


def test_a_whole_answer_is_recognised_however_it_is_split(run):
    body = BOM + b"\n\n" + json.dumps(whole(content="Hello")).encode()
    frames = run(Script(*(bytes([byte]) for byte in body)))
    assert (text_of(frames), ending(frames)) == ("Hello", COMPLETED)


def test_a_body_that_is_held_back_is_bounded(run):
    source = Script(b"{", *[b" " * 600] * 50)
    frames = run(source, Translator(limits=Limits(max_output_bytes=1000)))
    assert (ending(frames)[0], source.taken) == ("response.failed", 3)


@pytest.mark.parametrize(
    ("library", "wrap"),
    [(httpx, None), (httpx2, None), (httpx, httpx_sse.EventSource), (httpx2, httpx2.EventSource)],
)
def test_httpx_sources_keep_a_first_line_after_a_bom_and_an_unterminated_last(run, library, wrap):
    class Body(Script, library.SyncByteStream, library.AsyncByteStream):
        pass

    body = Body(BOM + HEL + LO + STOP.rstrip())
    response = library.Response(200, stream=body)
    frames = run(wrap(response) if wrap else response)
    assert (text_of(frames), ending(frames), body.closed) == ("Hello", COMPLETED, True)


def test_an_http_error_becomes_the_terminal_event(run):
    translator = Translator()
    frames = run(httpx.Response(429, text="Slow down"), translator)
    assert ending(frames) == ("response.failed", "Slow down")
    assert (translator.outcome.reason, translator.outcome.http_status) == ("rate_limit_exceeded", 429)


def test_a_source_of_another_kind_is_the_callers_mistake_and_says_what_is_taken(run):
    class Numbers(Script):
        def __iter__(self):
            yield 7

        async def __aiter__(self):
            yield 7

    for source in Numbers(), "answer.sse", 7:
        with pytest.raises(TypeError, match="a source is bytes"):
            run(source)


def test_bytes_a_path_text_and_parsed_chunks_are_sources(run, tmp_path):
    (path := tmp_path / "a.sse").write_bytes(HELLO)
    parsed = [json.loads(frame[6:]) for frame in (HEL, LO, STOP)]
    models = [ChatCompletionChunk.construct(**each) for each in parsed]

    class Pieces(list):
        async def __aiter__(self):
            for piece in self:
                yield piece

    for source in HELLO, path, Pieces([HELLO.decode()]), Pieces(parsed), Pieces(models):
        frames = run(source)
        assert (text_of(frames), ending(frames)[0]) == ("Hello", "response.completed")


def test_closing_the_sync_iterator_closes_the_source():
    source = Script(HEL, LO)
    frames = translate(source)
    next(frames)
    frames.close()
    assert (source.taken, source.closed) == (1, True)


@pytest.mark.anyio
async def test_a_slow_reader_holds_the_source_back():
    source = Script(*[HEL] * 100)
    async with atranslate(source) as frames:
        await anext(frames)
        await anyio.wait_all_tasks_blocked()
        assert source.taken == 2
    assert source.closed


@pytest.mark.anyio
async def test_cancellation_closes_the_source():
    source = Script(HEL, 3600)
    async with anyio.create_task_group() as group:
        group.start_soon(collect, source)
        await anyio.wait_all_tasks_blocked()
        assert not source.closed
        group.cancel_scope.cancel()
    assert source.closed


@pytest.mark.anyio
async def test_the_readers_own_exception_comes_out_as_it_is():
    source = Script(HEL, 3600)
    with pytest.raises(KeyError):
        async with atranslate(source):
            raise KeyError
    assert source.closed


@pytest.mark.anyio
async def test_a_stall_gives_keepalives_and_then_fails():
    source = Script(HEL, 3600)
    frames = await collect(source, keepalive=0.01, idle_timeout=0.05)
    assert ending(frames) == ("response.failed", "The upstream sent nothing for 0.05 seconds.")
    assert len(parse_events(frames)) > len(parse_events(await collect(Script(HEL, OSError()))))
    assert source.closed


def frame_times(source, pause=0):
    async def main():
        times, received = [], b""
        async with atranslate(source, keepalive=10, idle_timeout=100) as frames:
            async for frame in frames:
                times.append(anyio.current_time())
                received += frame
                await anyio.sleep(pause)
        numbers = [event.data["sequence_number"] for event in parse_events(received)]
        assert numbers == list(range(len(numbers)))
        return times, ending(received)

    return virtually(main)


def test_keepalives_and_the_timeout_come_on_time():
    times, (kind, _) = frame_times(Script(HEL, 3600))
    assert kind == "response.failed" and 100 <= times[-1] <= 102.5
    gaps = [later - earlier for earlier, later in pairwise(times[:-1])]
    assert len(gaps) >= 8 and all(10 <= gap <= 12.5 for gap in gaps)


def test_a_busy_stream_gets_no_keepalive():
    times, end = frame_times(Script(*[HEL, 9] * 30, HELLO))
    assert (len(times), end) == (31, COMPLETED)


def test_upstream_comments_hold_off_the_timeout_but_not_the_keepalives():
    times, end = frame_times(Script(*[b": wait\n\n", 5] * 100, HELLO))
    assert len(times) >= 40 and end == COMPLETED


def test_waiting_for_the_reader_is_not_the_upstreams_silence():
    assert frame_times(Script(HEL, LO, 30, HEL, 30, STOP, DONE), pause=500)[1] == COMPLETED


@pytest.mark.anyio
async def test_periods_must_be_positive():
    with pytest.raises(ValueError, match="positive"):
        await collect(Script(), keepalive=0)


def test_cancellation_reaches_a_source_that_is_never_idle():
    """On a busy server every wait for a chunk is over by the next turn, and anyio cancels only real waits."""
    taken = 0

    async def busy():
        nonlocal taken
        for taken in range(1000):  # noqa: B007
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0)
            yield HEL

    async def send(frames):
        scope.cancel()

    async def main():
        nonlocal scope
        with anyio.CancelScope() as scope:
            await Pump(AsyncDriver(*wrapped(busy(), translator, timing_of(None, None))), send).run()

    scope, translator = None, Translator()
    asyncio.run(main())
    assert taken < 10 and translator.outcome.reason == "client_disconnected"
