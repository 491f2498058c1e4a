"""A Chat provider for load tests, and its client. The prompt is a `Plan`, so it passes through any proxy.

It writes HTTP by hand, to put each event in an HTTP chunk of its own and to break off at any byte.
"""

import argparse
import asyncio
import json
import random
import re
import socket
import ssl
import struct
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from sys import executable

import aiohttp
import msgspec
import uvloop

from tests.support.processes import Server, started

WORDS = [
    " the",
    " stream",
    " of",
    " a",
    " model",
    ",",
    ".\n",
    ' "quoted"',
    " naïve",
    " answer",
    " token",
    "s",
]
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

_attempts: Counter[str] = Counter()
_barrier = cache(asyncio.Barrier)


@dataclass(frozen=True)
class Plan:
    deltas: int = 17
    pace: float = 0  # seconds between chunks; with 0, the body goes in one write
    call: bool = False  # end with a call
    fault: str = ""  # cut, reset, stall, error or refuse
    at: float = 0  # the share of the bytes before the finish reason that precede the fault
    together: int = 0  # a paced answer waits after its first chunks until this many are open
    id: str = ""  # by which the provider counts one request's attempts
    later: tuple[tuple[str, float], ...] = ()  # the fault and its place in each further attempt
    turns: int = 0  # if given, a request with another number of user messages gets 400

    def attempt(self, number: int) -> "Plan":
        """Counted from 0. One that the plan does not reach is like its last."""
        fault, at = [(self.fault, self.at), *self.later][min(number, len(self.later))]
        return Plan(self.deltas, self.pace, self.call, fault, at)


@cache
def words(count: int) -> list[str]:
    return random.Random(0).choices(WORDS, k=count)


@cache
def _events(deltas: int, call: bool) -> tuple[list[bytes], list[bytes]]:
    def event(**fields: object) -> bytes:
        envelope = {"id": "chatcmpl-0123456789abcdefghijklmnopqrs", "object": "chat.completion.chunk"}
        data = {**envelope, "created": 1700000000, "model": "model", **fields}
        return b"data: %s\n\n" % json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode()

    def chunk(finish: str | None = None, **delta: object) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    by_word = {word: chunk(content=word) for word in WORDS}
    content = [chunk(role="assistant", content=""), *map(by_word.__getitem__, words(deltas))]
    if call:
        opening = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "run"}}
        content.append(chunk(tool_calls=[opening]))
        for piece in '{"cmd"', ':"l', 's"}':
            content.append(chunk(tool_calls=[{"index": 0, "function": {"arguments": piece}}]))
    usage = {"prompt_tokens": 9, "completion_tokens": deltas, "total_tokens": 9 + deltas}
    finish = chunk("tool_calls" if call else "stop")
    return content, [finish, event(choices=[], usage=usage), b"data: [DONE]\n\n"]


@lru_cache(8)
def _http_chunks(plan: Plan) -> list[bytes]:
    content, closing = _events(plan.deltas, plan.call)
    events = content + closing
    if plan.fault:
        body = b"".join(content)
        events = [event for event in re.split(rb"(?<=\n\n)", body[: int(len(body) * plan.at)]) if event]
    if plan.fault == "error":
        events[-1:] = [b'data: {"error":{"message":"The provider broke","type":"server_error"}}\n\n']
    if plan.fault not in ("reset", "stall"):
        events.append(b"")
    return [b"%x\r\n%s\r\n" % (len(event), event) for event in events]


async def _answer(plan: Plan, writer: asyncio.StreamWriter) -> None:
    if plan.fault == "refuse":
        return writer.write(b"HTTP/1.1 503 Busy\r\ncontent-length: 2\r\n\r\n{}")
    if plan.fault == "history":
        return writer.write(b"HTTP/1.1 400 Wrong History\r\ncontent-length: 2\r\n\r\n{}")
    chunks = _http_chunks(plan)
    writer.write(HEAD)
    if plan.pace:
        if plan.together:
            writer.write(b"".join(chunks[:2]))
            chunks = chunks[2:]
            await _barrier(plan.together).wait()
        clock = asyncio.get_running_loop().time
        start = clock() + random.random() * plan.pace
        for number, chunk in enumerate(chunks):
            await asyncio.sleep(start + number * plan.pace - clock())
            if writer.is_closing():
                return
            writer.write(chunk)
    else:
        writer.write(b"".join(chunks))
    if plan.fault == "reset":
        linger_off = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger_off)
        writer.transport.abort()


def _plan_in(body: bytes) -> Plan:
    """A request with no plan gets the default, a short answer."""
    found = re.search(rb'"\{\\"deltas.*?\}"', body[:2000])
    plan = msgspec.json.decode(json.loads(found[0]), type=Plan) if found else Plan()
    if plan.turns and body.count(b'"role":"user"') != plan.turns:
        return Plan(fault="history")
    if not plan.id:
        return plan
    _attempts[plan.id] += 1
    return plan.attempt(_attempts[plan.id] - 1)


async def _connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Reading goes on while an answer is written, so the socket closes as soon as the proxy hangs up.
    answer = None
    with suppress(OSError, asyncio.IncompleteReadError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            if asked := re.match(rb"GET /attempts/(\S+)", head):
                count = b"%d" % _attempts[asked[1].decode()]
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(count), count))
                continue
            if not length:  # codex-relay asks for the list of models
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                continue
            plan = _plan_in(await reader.readexactly(int(length[1])))
            answer = asyncio.create_task(_answer(plan, writer))
    if answer:
        answer.cancel()
    writer.transport.abort()


async def _listen(port: int, certificate: Path | None) -> None:
    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    await (await asyncio.start_server(_connection, "127.0.0.1", port, backlog=4096, ssl=tls)).serve_forever()


def provider(certificate: Path | None = None) -> AbstractContextManager[Server]:
    options = ["--certificate", str(certificate)] if certificate else []
    return started(executable, "-m", "benchmarks.proxy_upstream", *options)


def new_session(reuse: bool = True) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=not reuse)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=300))


def request_for(plan: Plan, client: str, history: int = 0) -> tuple[str, bytes]:
    prompt = json.dumps(asdict(plan))
    common = {"model": "model", "stream": True}
    messages = [{"role": "user", "content": prompt}]
    path, body = {
        "responses": ("/v1/responses", {**common, "input": prompt, "store": False}),
        "chat": ("/v1/chat/completions", {**common, "messages": messages}),
        "anthropic": ("/v1/messages", {**common, "messages": messages, "max_tokens": 4096}),
        "gemini": (
            "/v1beta/models/model:streamGenerateContent?alt=sse",
            {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        ),
    }[client]
    if history:
        body["input"] = [*messages, *[{"role": "user", "content": "word " * 1000}] * (history // 5000)]
    return path, json.dumps(body).encode()


@asynccontextmanager
async def ask(
    session: aiohttp.ClientSession, proxy: Server, plan: Plan, client: str = "responses", history: int = 0
) -> AsyncIterator[aiohttp.ClientResponse]:
    path, body = request_for(plan, client, history)
    async with session.post(
        proxy.url + path, data=body, headers={"content-type": "application/json"}
    ) as response:
        yield response


def agent_request() -> bytes:
    """Of the shape and size of Codex's third request in a task: 18 tools, and 15 items of history."""
    chance = random.Random(1)

    def prose(count: int) -> str:
        return "".join(chance.choices(WORDS, k=count))

    def tool(name: str, size: int) -> dict:
        kinds = ["string", "number", "boolean"]
        fields = {f"field_{n}": {"type": kinds[n % 3], "description": prose(8)} for n in range(size)}
        schema = {
            "type": "object",
            "properties": fields,
            "required": ["field_0"],
            "additionalProperties": False,
        }
        return {
            "type": "function",
            "name": name,
            "description": prose(22),
            "strict": False,
            "parameters": schema,
        }

    def message(role: str, kind: str = "input_text") -> dict:
        return {"type": "message", "role": role, "content": [{"type": kind, "text": prose(30)}]}

    items = [message("developer"), message("developer"), message("user"), message("user")]
    for turn in range(2):
        summary = [{"type": "summary_text", "text": prose(10)}]
        items.append({"type": "reasoning", "id": f"rs_{turn}", "summary": summary, "encrypted_content": None})
        items += [message("assistant", "output_text")] * (turn == 0)
        ids = [f"call_{turn}_{n}" for n in range(2)]
        call = {"type": "function_call", "name": "tool_0", "arguments": json.dumps({"field_0": prose(10)})}
        items += [call | {"call_id": id} for id in ids]
        items += [{"type": "function_call_output", "call_id": id, "output": prose(40)} for id in ids]
    tools = [tool(f"tool_{n}", 1 + n % 4) for n in range(7)]
    for number, count in enumerate((1, 5, 2, 3)):
        inner = [tool(f"inner_{number}_{n}", 1 + n % 5) for n in range(count)]
        tools.append(
            {"type": "namespace", "name": f"space_{number}", "description": prose(8), "tools": inner}
        )
    body = {
        "model": "model",
        "stream": True,
        "store": False,
        "input": items,
        "tools": [*tools, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "0" * 36,
        "client_metadata": {f"id_{n}": "0" * 36 for n in range(7)},
    }
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def check_answers(plan: Plan, streams: list[bytes]) -> None:
    for stream in streams:
        events = [event for event in payloads(stream) if event["type"] != "[DONE]"]
        deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
        if "".join(deltas) != "".join(words(plan.deltas)) or events[-1]["type"] != "response.completed":
            raise SystemExit(f"A wrong answer, ending in {stream[-500:]!r}")


def payloads(stream: bytes) -> list[dict]:
    """The data of each event, with Chat's last as {"type": "[DONE]"}."""
    lines = [line[5:].strip() for line in stream.split(b"\n") if line.startswith(b"data:")]
    return [{"type": "[DONE]"} if line == b"[DONE]" else msgspec.json.decode(line) for line in lines]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--certificate", type=Path)
    uvloop.run(_listen(**vars(parser.parse_args())))
