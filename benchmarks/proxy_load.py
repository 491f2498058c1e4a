"""What crowds, huge requests and bad clients cost `streamfsm serve`. `benchmarks.proxy` runs these."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from http.client import HTTPConnection

from benchmarks.proxy_upstream import Plan, ask, check_answers, new_session, request_for
from tests.support.processes import Server, report

STREAMS = 50
# Streams and the bytes of history in each request, and the most megabytes. The body budget is 256.
CROWDS = {(2000, 0): 140, (8000, 0): 400, (2000, 300_000): 140 + 256}
LONGEST_GAP = 0.1


async def crowd(proxy: Server, size: int, history: int) -> bool:
    plan = Plan(10, pace=size / 10_000, together=size)
    opening = asyncio.Semaphore(100)

    async def read() -> bytes:
        async with AsyncExitStack() as stack:
            async with opening:
                response = await stack.enter_async_context(ask(session, proxy, plan, history=history))
                first = await response.content.readany()
            return first + await response.content.read()

    async with new_session() as session:
        check_answers(plan, await asyncio.gather(*(read() for _ in range(size))))
    peak = proxy.megabytes(peak=True)
    what, most = f"{size} streams with {history // 1000} KB of history, open at once", CROWDS[size, history]
    return report(f"{what}, and all completed: peak {peak:.0f} MB, target {most}", peak < most)


async def huge_request(proxy: Server, message_bytes: int, is_stored: bool) -> bool:
    """The slowest answer to /health meanwhile. Time in which the proxy got no CPU does not count."""
    turn = [{"role": role, "content": "x" * message_bytes} for role in ("user", "assistant")]
    pair = json.dumps(turn)[1:-1].encode()
    history = b",".join([pair] * (50_000_000 // len(pair)))
    body = b'{"model":"m","stream":true,"store":%b,"input":[%b]}' % (json.dumps(is_stored).encode(), history)

    def post(content: bytes) -> None:
        with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=300)) as connection:
            connection.request("POST", "/v1/responses", content)
            check_answers(Plan(), [connection.getresponse().read()])

    post(request_for(Plan(), "responses")[1])  # the first request pays for imports
    gap = 0.0
    with ThreadPoolExecutor() as threads, closing(HTTPConnection("127.0.0.1", proxy.port)) as probe:
        posted = threads.submit(post, body)
        while not posted.done():
            began, cpu = time.monotonic(), proxy.cpu_seconds()
            probe.request("GET", "/health")
            probe.getresponse().read()
            gap = max(gap, min(time.monotonic() - began, proxy.cpu_seconds() - cpu))
            time.sleep(0.002)
        posted.result()
    what = f"A {'stored ' * is_stored}50 MB request of {message_bytes}-byte messages"
    line = f"{what} holds others up for {gap * 1000:.0f} ms, target {LONGEST_GAP * 1000:.0f}"
    return report(line, gap < LONGEST_GAP)


async def stalled_reader(proxy: Server) -> bool:
    plan = Plan(500_000)  # about 110 MB from the provider, far more than the sockets hold
    before = proxy.megabytes()
    async with new_session() as session, ask(session, proxy, plan) as response:
        await asyncio.sleep(3)
        early = proxy.megabytes() - before
        await asyncio.sleep(7)
        late = proxy.megabytes() - before
        check_answers(plan, [await response.read()])
    line = f"A client stops reading: {early:+.1f} MB after 3 s, {late:+.1f} MB after 10 s, then completes"
    return report(line, late < 10 and late - early < 1)


async def leavers(proxy: Server, upstream: Server) -> bool:
    # The provider is silent, so no failed write can tell the proxy that the client has gone.
    plan = Plan(10, fault="stall", at=1)
    idle = upstream.descriptors()
    async with new_session() as session, AsyncExitStack() as stack:
        for _ in range(STREAMS):
            response = await stack.enter_async_context(ask(session, proxy, plan))
            await response.content.readany()
        held = upstream.descriptors() - idle
        start = time.monotonic()
    while upstream.descriptors() > idle and time.monotonic() < start + 5:
        await asyncio.sleep(0.001)
    seconds, left = time.monotonic() - start, upstream.descriptors() - idle
    line = f"{STREAMS} clients leave: {held} upstream connections fall to {left} in {seconds * 1000:.0f} ms"
    return report(line, held == STREAMS and left == 0 and seconds < 1)
