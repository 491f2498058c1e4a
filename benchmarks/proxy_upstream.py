"""A Chat provider for load tests, and its client. The prompt is a `Plan`, so it passes through any proxy.

It writes HTTP by hand, to put each event in an HTTP chunk of its own and to break off at any byte.
"""

import argparse
import asyncio
import json
import random
import re
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from sys import executable

import aiohttp
import uvloop

from benchmarks.proxy_process import Server, started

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


@dataclass(frozen=True)
class Plan:
    deltas: int
    pace: float = 0  # seconds between chunks; with 0, the body goes in one write
    call: bool = False  # end with a call
    fault: str = ""  # cut, reset, stall or error
    at: float = 0  # the share of the bytes before the finish reason that precede the fault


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
    chunks = _http_chunks(plan)
    writer.write(HEAD)
    if plan.pace:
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


async def _connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Reading goes on while an answer is written, so the socket closes as soon as the proxy hangs up.
    answer = None
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            if not length:  # codex-relay asks for the list of models
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                continue
            body = json.loads(await reader.readexactly(int(length[1])))
            answer = asyncio.create_task(_answer(Plan(**json.loads(body["messages"][-1]["content"])), writer))
    if answer:
        answer.cancel()
    writer.transport.abort()


async def _listen(port: int) -> None:
    await (await asyncio.start_server(_connection, "127.0.0.1", port, backlog=4096)).serve_forever()


def provider() -> AbstractContextManager[Server]:
    return started(executable, "-m", "benchmarks.proxy_upstream")


def new_session(reuse: bool = True) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=not reuse)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=120))


@asynccontextmanager
async def ask(
    session: aiohttp.ClientSession, proxy: Server, plan: Plan, client: str = "responses"
) -> AsyncIterator[aiohttp.ClientResponse]:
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
    async with session.post(proxy.url + path, json=body) as response:
        yield response


def payloads(stream: bytes) -> list[dict]:
    """The data of each event, with Chat's last as {"type": "[DONE]"}."""
    lines = re.findall(rb"(?m)^data: ?(.*?)\r?$", stream)
    return [{"type": "[DONE]"} if line == b"[DONE]" else json.loads(line) for line in lines]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    uvloop.run(_listen(parser.parse_args().port))
