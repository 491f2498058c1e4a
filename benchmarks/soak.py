"""`streamfsm serve` through minutes of random faults: python -m benchmarks.soak. See docs/load.md."""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from statistics import median
from tempfile import NamedTemporaryFile, TemporaryFile

import aiohttp
import uvloop

from benchmarks.proxy_upstream import Plan, ask, new_session, payloads, provider, words
from tests.support.processes import Server, report, started

CLIENTS = 50
DIALECTS = ["responses", "responses", "chat", "anthropic", "gemini"]
FAULTS = {"": 8, "cut": 4, "reset": 4, "error": 2, "refuse": 1, "stall": 1}  # weights
IDLE_TIMEOUT = 5
POOL_TIMEOUT = 90  # seconds for the proxy to close the upstream connections that it keeps for reuse
CONFIG = """
attempts = {attempts}
providers.first.url = "{url}/first/v1"
providers.second.url = "{url}/second/v1"
models.model.use = ["first/model", "second/model"]
"""


def ending(event: dict) -> str | None:
    """Whether an event of any dialect ends its stream well or badly, if it ends it."""
    kind = event.get("type")
    finish = event.get("candidates", [{}])[0].get("finishReason")
    if kind in ("response.completed", "message_stop", "[DONE]") or finish == "STOP":
        return "success"
    if kind in ("response.incomplete", "response.failed") or finish or event.get("error"):
        return "failure"
    return None


def releases_call(event: dict, client: str) -> bool:
    match client, event:
        case "responses", {"type": "response.output_item.done", "item": {"type": "function_call"}}:
            return True
        case "anthropic", {"type": "content_block_stop", "index": 1}:  # the text is block 0
            return True
        case "gemini", {"candidates": [{"content": {"parts": parts}}]}:
            return any("functionCall" in part for part in parts)
        case "chat", {"choices": [{"finish_reason": "tool_calls"}]}:
            return True
    return False


def text_in(event: dict) -> str:
    match event:
        case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return text
        case {"choices": [{"delta": {"content": str(text)}}]}:
            return text
        case {"candidates": [{"content": {"parts": parts}}]}:
            return "".join(part.get("text", "") for part in parts)
    return ""


def judge(plan: Plan, client: str, status: int, body: bytes) -> str:
    """The kind of ending, or what was wrong with it. The plan has a fault, or none, for each attempt."""
    succeeds = not all(fault for fault, _ in [(plan.fault, 0), *plan.later])
    if status != 200:
        is_right = not succeeds and status >= 500 and b'"error"' in body
        return "HTTP error before any output" if is_right else "WRONG status"
    events = payloads(body)
    endings = [ending(event) for event in events]
    if sum(map(bool, endings)) != 1 or not endings[-1]:
        return "WRONG number or place of terminal events"
    if endings[-1] != ("success" if succeeds else "failure"):
        return "WRONG verdict"
    if sum(releases_call(event, client) for event in events) != (plan.call and succeeds):
        return "WRONG release of a call"
    text, whole = "".join(map(text_in, events)), "".join(words(plan.deltas))
    if text != (whole if succeeds else whole[: len(text)]):
        return "WRONG text"
    return f"one terminal event, {endings[-1]}"


async def visit(session: aiohttp.ClientSession, proxy: Server, chance: random.Random, attempts: int) -> str:
    def fault() -> tuple[str, float]:
        kind = chance.choices(list(FAULTS), list(FAULTS.values()))[0]
        return kind, chance.choice([0, 1, *(chance.random() for _ in range(8))])

    client = chance.choice(DIALECTS)
    shape = chance.choice([5, 50, 300]), chance.choice([0, 0.002, 0.01]), chance.random() < 0.5
    later = tuple(fault() for _ in range(attempts - 1))
    plan = Plan(*shape, *fault(), id=f"{chance.getrandbits(64):x}", later=later)
    patience = chance.random() * (plan.deltas * plan.pace + 0.005) if chance.random() < 0.25 else None
    verdict, body = "client left", b""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            try:
                async with ask(session, proxy, plan, client) as response:
                    body = await response.read()
                    verdict = judge(plan, client, response.status, body)
            except (aiohttp.ClientError, TimeoutError) as error:
                verdict = f"WRONG transport: {type(error).__name__}"
    if verdict.startswith("WRONG"):
        print(verdict, client, plan, body[-300:], file=sys.stderr)
    return verdict


async def all_down(proxy: Server, upstream: Server, attempts: int) -> bool:
    async def asked(number: int) -> tuple[int, int]:
        async with ask(session, proxy, Plan(fault="refuse", id=f"down-{number}")) as response:
            status = response.status
        async with session.get(f"{upstream.url}/attempts/down-{number}") as response:
            return status, int(await response.read())

    async with new_session() as session:
        statuses, counts = zip(*await asyncio.gather(*map(asked, range(CLIENTS))), strict=True)
    line = (
        f"Every provider down: {sum(counts)} upstream requests for {CLIENTS}, at most {max(counts)} for one"
    )
    return report(line, set(statuses) == {503} and max(counts) <= attempts)


async def soak(proxy: Server, seconds: float, seed: int, attempts: int) -> bool:
    verdicts: Counter[str] = Counter()
    memory = []
    deadline = time.monotonic() + seconds

    async def keep_visiting(chance: random.Random) -> None:
        while time.monotonic() < deadline:
            verdict = await visit(session, proxy, chance, attempts)
            verdicts[verdict] += 1

    async def watch_memory() -> None:
        while time.monotonic() < deadline:
            memory.append(proxy.megabytes())
            await asyncio.sleep(seconds / 300)

    async with new_session(reuse=False) as session:
        async with ask(session, proxy, Plan(5, fault="reset", at=1)) as response:
            await response.read()  # the event loop opens a descriptor or two on first use
        await asyncio.sleep(0.5)
        idle = proxy.descriptors()
        visitors = [keep_visiting(random.Random(f"{seed}/{number}")) for number in range(CLIENTS)]
        await asyncio.gather(watch_memory(), *visitors)
    ended = time.monotonic()
    while proxy.descriptors() > idle and time.monotonic() < ended + POOL_TIMEOUT:
        await asyncio.sleep(0.5)

    for verdict, count in verdicts.most_common():
        print(f"{count:8} {verdict}")
    stayed = verdicts.total() - verdicts["client left"]
    print(f"Completed, of those whose client stayed: {verdicts['one terminal event, success'] / stayed:.1%}")
    wrong = sum(count for verdict, count in verdicts.items() if verdict.startswith("WRONG"))
    size = len(memory) // 5
    fifths = [median(memory[size * n : size * (n + 1)]) for n in range(5)]
    after = proxy.descriptors()
    return all(
        [
            report(f"{verdicts.total()} requests in {seconds:.0f} s, {wrong} wrong", not wrong),
            # The first fifth is the allocator's warm-up.
            report(f"MB by fifths: {', '.join(f'{mb:.1f}' for mb in fifths)}", fifths[4] < fifths[1] * 1.05),
            report(f"Open descriptors: {idle} before, {after} after", after <= idle),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--attempts", type=int, default=1)
    options = parser.parse_args()
    with TemporaryFile() as log, NamedTemporaryFile("w") as config, provider() as upstream:
        # One process plays both providers, so that it can count a request's attempts across them.
        config.write(CONFIG.format(url=upstream.url, attempts=options.attempts))
        config.flush()
        flags = ["--config", config.name, "--idle-timeout", str(IDLE_TIMEOUT)]
        with started(sys.executable, "-m", "streamfsm", "serve", *flags, log=log) as proxy:
            passed = uvloop.run(soak(proxy, options.seconds, options.seed, options.attempts))
            passed &= uvloop.run(all_down(proxy, upstream, options.attempts))
        log.seek(0)
        _, traceback, rest = log.read().decode().partition("Traceback")
    print(traceback + rest[:4000], end="", file=sys.stderr)
    sys.exit(0 if report("No traceback in the proxy's log", not traceback) and passed else 1)


if __name__ == "__main__":
    main()
