"""What crowds, huge requests and bad clients cost `streamfsm serve`. `benchmarks.proxy` runs these."""

import asyncio
import json
import time
from contextlib import AsyncExitStack
from itertools import pairwise

from benchmarks.proxy_process import Server, report
from benchmarks.proxy_upstream import Plan, ask, check_answers, new_session

STREAMS = 50
CROWDS = {2000: 140, 8000: 400}  # streams, and the most megabytes
LONGEST_GAP = 0.1


async def crowd(proxy: Server, size: int) -> bool:
    plan = Plan(20, pace=size / 2000)  # slow enough for all to be open together
    streaming = most = 0

    async def read(number: int) -> bytes:
        nonlocal streaming, most
        await asyncio.sleep(number / 1000)
        async with ask(session, proxy, plan) as response:
            first = await response.content.readany()
            streaming += 1
            most = max(most, streaming)
            rest = await response.content.read()
            streaming -= 1
            return first + rest

    async with new_session() as session:
        check_answers(plan, await asyncio.gather(*map(read, range(size))))
    peak = proxy.megabytes(peak=True)
    line = f"{size} streams completed, {most} at once: peak {peak:.0f} MB, target {CROWDS[size]}"
    return report(line, most == size and peak < CROWDS[size])


async def huge_request(proxy: Server, message_bytes: int) -> bool:
    """The most CPU that the proxy spends between two answers to /health, so other load does not count."""
    turn = [{"role": role, "content": "x" * message_bytes} for role in ("user", "assistant")]
    pair = json.dumps(turn)[1:-1].encode()
    body = b'{"model":"m","stream":true,"store":false,"input":[%b]}' % b",".join(
        [pair] * (50_000_000 // len(pair))
    )

    async def pieces():
        for start in range(0, len(body), 1 << 18):
            yield body[start : start + (1 << 18)]

    async def post() -> bytes:
        async with session.post(proxy.url + "/v1/responses", data=pieces()) as response:
            return await response.read()

    async with new_session() as session:
        async with ask(session, proxy, Plan(5)) as response:  # the first request pays for imports
            await response.read()
        marks, posted = [proxy.cpu_seconds()], asyncio.create_task(post())
        while not posted.done():
            async with session.get(proxy.url + "/health") as response:
                await response.read()
            marks.append(proxy.cpu_seconds())
            await asyncio.sleep(0.002)
    check_answers(Plan(), [posted.result()])
    gap = max(later - earlier for earlier, later in pairwise(marks))
    line = f"A 50 MB request of {message_bytes}-byte messages holds others up for {gap * 1000:.0f} ms"
    return report(f"{line}, target {LONGEST_GAP * 1000:.0f}", gap < LONGEST_GAP)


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
