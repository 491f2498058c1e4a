"""`streamfsm serve` under load, beside codex-relay: python -m benchmarks.proxy."""

import argparse
import asyncio
import json
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import NamedTuple

import uvloop

from benchmarks import proxy_load
from benchmarks.proxy_upstream import Plan, agent_request, check_answers, new_session, provider, request_for
from streamfsm.wire.fastpath import COMPILED
from tests.support.processes import Server, report, serve, started

STORED = 1.2  # The most that a chunk of a stored response may cost, as a multiple of an unstored one.
NOISE = 1.3  # how far past a target --quick lets a ratio go
JSON = {"content-type": "application/json"}


class Workload(NamedTuple):
    plan: Plan
    clients: int  # at a time
    turns: int  # of each client in a round, on one connection
    target: float  # the most that streamfsm's CPU may be of codex-relay's
    body: bytes = b""

    @property
    def is_per_chunk(self) -> bool:
        return self.plan != Plan()


def workloads(is_quick: bool, request: bytes) -> dict[str, Workload]:
    return {
        "paced chunk": Workload(Plan(100 if is_quick else 500, pace=0.01), 50, 1, 1.0),
        "burst chunk": Workload(Plan(2000), 50, 1, 0.3),
        "tiny request": Workload(Plan(), 10, 50 if is_quick else 150, 1.5),
        "request of Codex's size": Workload(Plan(), 10, 30 if is_quick else 100, 1.0, request),
    }


async def cost(proxy: Server, work: Workload) -> float:
    """Microseconds of CPU for a chunk or a request, from the requests to the last byte of the answers."""
    path, body = request_for(work.plan, "responses")
    streams = []

    async def client(turns: int) -> None:
        for _ in range(turns):
            async with session.post(proxy.url + path, data=work.body or body, headers=JSON) as response:
                streams.append(await response.read())

    async with new_session() as session:
        before = proxy.cpu_seconds()
        await asyncio.gather(*(client(work.turns) for _ in range(work.clients)))
        seconds = proxy.cpu_seconds() - before
    check_answers(work.plan, streams)
    return seconds * 1e6 / len(streams) / (work.plan.deltas if work.is_per_chunk else 1)


async def compare(ours: Server, theirs: Server, name: str, work: Workload, rounds: int, slack: float) -> bool:
    for proxy in ours, theirs:  # warm up
        await cost(proxy, work._replace(plan=Plan(), turns=5))
    # They take turns, and each ratio is of neighbours in time, so that drift in the machine cancels.
    pairs = [[await cost(proxy, work) for proxy in (ours, theirs)] for _ in range(rounds)]
    ratios = [us / them for us, them in pairs]
    us, them = map(median, zip(*pairs, strict=True))
    line = (
        f"CPU a {name}: streamfsm {us:.1f} µs, codex-relay {them:.1f} µs, ratio {median(ratios):.2f} "
        f"({' '.join(f'{ratio:.2f}' for ratio in ratios)}), at most {work.target * slack:.3g}"
    )
    return report(line, median(ratios) <= work.target * slack)


async def compare_stored(proxy: Server, name: str, work: Workload, rounds: int, slack: float) -> bool:
    """The SDKs leave `store` unset, and then the response is stored."""
    work = work._replace(plan=Plan(500, pace=0.01))  # A shorter answer would mostly time its save.
    body = json.loads(request_for(work.plan, "responses")[1])
    del body["store"]
    stored = work._replace(body=json.dumps(body).encode())
    ratio = median([await cost(proxy, stored) / await cost(proxy, work) for _ in range(rounds)])
    line = f"CPU a stored {name}: {ratio:.2f} times an unstored one, at most {STORED * slack:.3g}"
    return report(line, ratio <= STORED * slack)


@contextmanager
def fresh() -> Iterator[tuple[Server, Server]]:
    with TemporaryFile() as log, provider() as upstream, serve(upstream.url + "/v1", log=log) as proxy:
        yield proxy, upstream


async def compare_all(options: argparse.Namespace) -> list[bool]:
    rounds, slack = options.rounds or (3 if options.quick else 5), NOISE if options.quick else 1
    request = options.request.read_bytes() if options.request else agent_request()
    chosen = {name: work for name, work in workloads(options.quick, request).items() if options.only in name}
    if not chosen:
        return []
    if not options.relay:
        sys.exit("codex-relay is missing: pip install -r benchmarks/requirements.txt")
    print(subprocess.check_output([options.relay, "--version"], env={}, text=True).strip(), flush=True)
    with (
        fresh() as (proxy, upstream),
        TemporaryFile() as log,
        started(options.relay, "--upstream", upstream.url + "/v1", log=log) as theirs,
    ):
        verdicts = [await compare(proxy, theirs, name, work, rounds, slack) for name, work in chosen.items()]
        if paced := chosen.get("paced chunk"):
            verdicts.append(await compare_stored(proxy, "paced chunk", paced, rounds, slack))
        return verdicts


async def run(options: argparse.Namespace) -> bool:
    verdicts = await compare_all(options)
    loads = {
        **{f"crowd {size}": lambda p, _, size=size: proxy_load.crowd(p, *size) for size in proxy_load.CROWDS},
        "huge, short messages": lambda proxy, _: proxy_load.huge_request(proxy, 10, False),
        "huge, long messages": lambda proxy, _: proxy_load.huge_request(proxy, 5000, False),
        "huge stored, short messages": lambda proxy, _: proxy_load.huge_request(proxy, 10, True),
        "huge stored, long messages": lambda proxy, _: proxy_load.huge_request(proxy, 5000, True),
        "stalled reader": lambda proxy, _: proxy_load.stalled_reader(proxy),
        "leavers": proxy_load.leavers,
    }
    for name, measure in loads.items():
        if options.only in name and not options.quick:
            with fresh() as (proxy, upstream):
                verdicts.append(await measure(proxy, upstream))
    return bool(verdicts) and all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the CPU ratios, with room for noise")
    parser.add_argument("--only", default="", metavar="WORD", help="only the cases whose name has this")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--request", type=Path, help="a Responses body to use as the one of Codex's size")
    beside_python = shutil.which("codex-relay", path=Path(sys.executable).parent)
    parser.add_argument("--relay", default=beside_python, help="path of codex-relay")
    options = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # the servers inherit it
    print(f"streamfsm with the {'compiled' if COMPILED else 'pure'} fast path", flush=True)
    sys.exit(0 if uvloop.run(run(options)) else 1)


if __name__ == "__main__":
    main()
