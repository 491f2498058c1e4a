"""`streamfsm serve` under load, beside codex-relay: python -m benchmarks.proxy. See docs/load.md."""

import argparse
import asyncio
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

import uvloop

from benchmarks.proxy_process import Server, serve, started
from benchmarks.proxy_upstream import Plan, ask, new_session, payloads, provider, words
from streamfsm.fastpath import COMPILED

STREAMS = 50
# name: (plan, batches a round, the most that streamfsm's CPU may be of codex-relay's)
WORKLOADS = {"10 ms apart": (Plan(1000, pace=0.01), 1, 1.5), "burst": (Plan(2000), 3, 0.6)}
CROWD, CROWD_MEGABYTES = 2000, 300


def report(line: str, met: bool) -> bool:
    print(f"{line}: {'met' if met else 'MISSED'}", flush=True)
    return met


def check_answers(plan: Plan, streams: list[bytes]) -> None:
    for stream in streams:
        events = [event for event in payloads(stream) if event["type"] != "[DONE]"]
        deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
        if "".join(deltas) != "".join(words(plan.deltas)) or events[-1]["type"] != "response.completed":
            raise SystemExit(f"A wrong answer, ending in {stream[-500:]!r}")


async def cpu_per_chunk(proxy: Server, plan: Plan, batches: int) -> float:
    """Microseconds, from the requests to the last byte of the answers."""

    async def read() -> bytes:
        async with ask(session, proxy, plan) as response:
            return await response.read()

    streams = []
    async with new_session() as session:
        before = proxy.cpu_seconds()
        for _ in range(batches):
            streams += await asyncio.gather(*(read() for _ in range(STREAMS)))
        seconds = proxy.cpu_seconds() - before
    check_answers(plan, streams)
    return seconds * 1e6 / (len(streams) * plan.deltas)


async def compare(ours: Server, theirs: Server, rounds: int) -> bool:
    verdicts = []
    for proxy in ours, theirs:
        await cpu_per_chunk(proxy, Plan(100), 1)  # warm up
    for name, (plan, batches, target) in WORKLOADS.items():
        # They take turns, and each ratio is of neighbours in time, so that drift in the machine cancels.
        pairs = [[await cpu_per_chunk(p, plan, batches) for p in (ours, theirs)] for _ in range(rounds)]
        ratios = [us / them for us, them in pairs]
        us, them = map(median, zip(*pairs, strict=True))
        line = (
            f"CPU a chunk, {name}: streamfsm {us:.1f} µs, codex-relay {them:.1f} µs, "
            f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {target}"
        )
        verdicts.append(report(line, median(ratios) <= target))
    return all(verdicts)


async def crowd(proxy: Server) -> bool:
    plan = Plan(100, pace=0.25)
    streaming = most = 0

    async def read() -> bytes:
        nonlocal streaming, most
        async with ask(session, proxy, plan) as response:
            first = await response.content.readany()
            streaming += 1
            most = max(most, streaming)
            rest = await response.content.read()
            streaming -= 1
            return first + rest

    async with new_session() as session:
        check_answers(plan, await asyncio.gather(*(read() for _ in range(CROWD))))
    peak = proxy.megabytes(peak=True)
    line = f"{CROWD} streams completed, {most} at once: peak {peak:.0f} MB, target {CROWD_MEGABYTES}"
    return report(line, most == CROWD and peak < CROWD_MEGABYTES)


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


@contextmanager
def fresh() -> Iterator[tuple[Server, Server]]:
    with TemporaryFile() as log, provider() as upstream, serve(upstream.url + "/v1", log=log) as proxy:
        yield proxy, upstream


async def run(relay: str, rounds: int) -> bool:
    with (
        fresh() as (proxy, upstream),
        TemporaryFile() as log,
        started(relay, "--upstream", upstream.url + "/v1", log=log) as theirs,
    ):
        verdicts = [await compare(proxy, theirs, rounds)]
    for measure in crowd, stalled_reader:
        with fresh() as (proxy, _):
            verdicts.append(await measure(proxy))
    with fresh() as (proxy, upstream):
        verdicts.append(await leavers(proxy, upstream))
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    beside_python = shutil.which("codex-relay", path=Path(sys.executable).parent)
    parser.add_argument("--relay", default=beside_python, help="path of codex-relay")
    options = parser.parse_args()
    if not options.relay:
        parser.error("codex-relay is missing: pip install -r benchmarks/requirements.txt")
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # the servers inherit it
    version = subprocess.check_output([options.relay, "--version"], env={}, text=True).strip()
    print(f"streamfsm with the {'compiled' if COMPILED else 'pure'} fast path, {version}", flush=True)
    sys.exit(0 if uvloop.run(run(options.relay, options.rounds)) else 1)


if __name__ == "__main__":
    main()
