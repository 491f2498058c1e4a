"""`streamfsm serve` through minutes of random faults: python -m benchmarks.soak. See docs/benchmarks.md."""

import argparse
import asyncio
import json
import random
import ssl
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

import aiohttp
import uvloop

from benchmarks.proxy_upstream import Plan, new_session, payloads, provider, request_for, words
from streamfsm.gateway.config import hash_token
from tests.support.processes import Server, make_certificate, report, started

CLIENTS = 50
USERS = 5
LONGEST_CHAIN = 12
RELOAD_SECONDS = 5
KINDS = ["stored", "stored", "responses", "chat", "anthropic", "gemini"]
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


def write_config(path: Path, url: str, attempts: int, users: int) -> None:
    tables = (f'users.user{n}.token_sha256 = "{hash_token(f"token-{n}")}"\n' for n in range(users))
    (new := path.with_suffix(".new")).write_text(CONFIG.format(url=url, attempts=attempts) + "".join(tables))
    new.replace(path)


@dataclass
class Visitor:
    """One client of one user, with the chain of stored responses that it is building."""

    session: aiohttp.ClientSession
    proxy: Server
    user: int
    chain: list[str] = field(default_factory=list)

    async def send(
        self, method: str, path: str, body: bytes = b"", as_other: bool = False
    ) -> tuple[int, bytes]:
        headers = {"authorization": f"Bearer token-{(self.user + as_other) % USERS}"}
        async with self.session.request(
            method, self.proxy.url + path, data=body, headers=headers
        ) as response:
            return response.status, await response.read()

    async def visit(self, chance: random.Random, attempts: int) -> str:
        def fault() -> tuple[str, float]:
            kind = chance.choices(list(FAULTS), list(FAULTS.values()))[0]
            return kind, chance.choice([0, 1, *(chance.random() for _ in range(8))])

        kind = chance.choice(KINDS)
        client = "responses" if kind == "stored" else kind
        shape = chance.choice([5, 50, 300]), chance.choice([0, 0.002, 0.01]), chance.random() < 0.5
        later = tuple(fault() for _ in range(attempts - 1))
        plan = Plan(*shape, *fault(), id=f"{chance.getrandbits(64):x}", later=later)
        request = self.next_turn(plan) if kind == "stored" else request_for(plan, client)
        patience = chance.random() * (plan.deltas * plan.pace + 0.005) if chance.random() < 0.25 else None
        verdict, body = "client left", b""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                try:
                    status, body = await self.send("POST", *request)
                    verdict = judge(plan, client, status, body)
                except (aiohttp.ClientError, TimeoutError) as error:
                    verdict = f"WRONG transport: {type(error).__name__}"
        if kind == "stored" and verdict.endswith("success"):
            verdict = await self._extend_chain(payloads(body)[-1]["response"]) or verdict
        if verdict.startswith("WRONG"):
            print(verdict, kind, plan, body[-300:], file=sys.stderr)
        return verdict

    def next_turn(self, plan: Plan) -> tuple[str, bytes]:
        """The plan goes in the instructions, which the next turn does not inherit."""
        body = {"model": "model", "stream": True, "input": "Go on. " * 200}
        body["instructions"] = json.dumps(asdict(replace(plan, turns=len(self.chain) + 1)))
        body["previous_response_id"] = self.chain[-1] if self.chain else None
        return "/v1/responses", json.dumps(body).encode()

    async def _extend_chain(self, response: dict) -> str | None:
        """What was wrong, if anything. A chain that is long enough is deleted."""
        self.chain.append(response["id"])
        status, stored = await self.send("GET", path := f"/v1/responses/{response['id']}")
        if status != 200 or json.loads(stored)["output"] != response["output"]:
            return "WRONG stored response"
        if (await self.send("GET", path, as_other=True))[0] != 404:
            return "WRONG owner"
        if len(self.chain) == LONGEST_CHAIN:
            chain, self.chain = self.chain, []
            if {(await self.send("DELETE", f"/v1/responses/{each}"))[0] for each in chain} != {200}:
                return "WRONG deletion"
        return None


async def all_down(proxy: Server, url: str, tls: ssl.SSLContext, attempts: int) -> bool:
    async def asked(number: int) -> tuple[int, int]:
        request = request_for(Plan(fault="refuse", id=f"down-{number}"), "responses")
        status, _ = await Visitor(session, proxy, 0).send("POST", *request)
        async with session.get(f"{url}/attempts/down-{number}", ssl=tls) as response:
            return status, int(await response.read())

    async with new_session() as session:
        statuses, counts = zip(*await asyncio.gather(*map(asked, range(CLIENTS))), strict=True)
    line = (
        f"Every provider down: {sum(counts)} upstream requests for {CLIENTS}, at most {max(counts)} for one"
    )
    return report(line, set(statuses) == {503} and max(counts) <= attempts)


async def soak(
    proxy: Server, seconds: float, seed: int, attempts: int, configure: Callable[[int], None]
) -> bool:
    verdicts: Counter[str] = Counter()
    memory = []
    deadline = time.monotonic() + seconds

    async def keep_visiting(number: int) -> None:
        visitor, chance = Visitor(session, proxy, number % USERS), random.Random(f"{seed}/{number}")
        while time.monotonic() < deadline:
            verdict = await visitor.visit(chance, attempts)
            verdicts[verdict] += 1

    async def add_and_remove_a_user() -> None:
        for turn in range(int(seconds / RELOAD_SECONDS)):
            configure(USERS + turn % 2)
            await asyncio.sleep(RELOAD_SECONDS)

    async def watch_memory() -> None:
        while time.monotonic() < deadline:
            memory.append(proxy.megabytes())
            await asyncio.sleep(seconds / 300)

    async with new_session(reuse=False) as session:
        # The event loop and the store open a few descriptors on first use.
        first = Visitor(session, proxy, 0)
        await first.send("POST", *first.next_turn(Plan(5, fault="reset", at=1)))
        await asyncio.sleep(0.5)
        idle = proxy.descriptors()
        await asyncio.gather(watch_memory(), add_and_remove_a_user(), *map(keep_visiting, range(CLIENTS)))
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
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--attempts", type=int, default=3)
    options = parser.parse_args()
    with TemporaryFile() as log, TemporaryDirectory() as folder:
        certificate, config = make_certificate(Path(folder)), Path(folder, "streamfsm.toml")
        serve = [sys.executable, "-m", "streamfsm", "serve", "--config", str(config)]
        serve += ["--idle-timeout", str(IDLE_TIMEOUT)]
        # One process plays both providers, so that it can count a request's attempts across them.
        with provider(certificate) as upstream:
            url, tls = upstream.url.replace("http:", "https:"), ssl.create_default_context(cafile=certificate)
            (configure := partial(write_config, config, url, options.attempts))(USERS)
            with started(*serve, log=log, SSL_CERT_FILE=str(certificate)) as proxy:
                passed = uvloop.run(soak(proxy, options.seconds, options.seed, options.attempts, configure))
                passed &= uvloop.run(all_down(proxy, url, tls, options.attempts))
        log.seek(0)
        _, traceback, rest = log.read().decode().partition("Traceback")
    print(traceback + rest[:4000], end="", file=sys.stderr)
    sys.exit(0 if report("No traceback in the proxy's log", not traceback) and passed else 1)


if __name__ == "__main__":
    main()
