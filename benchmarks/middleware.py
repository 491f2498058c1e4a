"""What the ASGI middleware adds to an app's CPU time under uvicorn: python -m benchmarks.middleware.

The app is the leanest that streams: it makes up each chunk, and asks no provider. One process serves it
both directly and through the middleware, in turns.
"""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from streamfsm.adapters.asgi import TranslatingMiddleware
from streamfsm.testing.timing import usual_ratio
from tests.support.processes import report, started

MOST_ADDED = 0.2
ROUNDS = 15
# The chunks of each answer, the turns of 1 kB in each request, and the requests in a round.
WORKS = {"chunk": (10_000, 1, 1), "small request": (1, 1, 50), "request of 300 kB": (1, 300, 10)}

app = FastAPI()
app.add_middleware(TranslatingMiddleware)


@app.post("/v1/chat/completions")
async def chat_completions(request: Request):
    body = await request.json()

    def event(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
        return f"data: {json.dumps(head | {'choices': [choice]})}\n\n"

    async def events():
        for number in range(int(body["model"])):
            yield event({"content": f" word{number % 100}"})
        yield event({}, "stop") + "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


def cpu_seconds(server, connection, work, is_translated):
    chunks, turns, requests = work
    history = [
        {"role": ("user", "assistant")[number % 2], "content": "word " * 200} for number in range(turns)
    ]
    path, field, end = (
        ("responses", "input", b"response.completed")
        if is_translated
        else ("chat/completions", "messages", b"[DONE]")
    )
    body = json.dumps({"model": str(chunks), "stream": True, field: history})
    before = server.cpu_seconds()
    for _ in range(requests):
        connection.request("POST", f"/v1/{path}", body)
        assert end in connection.getresponse().read()
    return (server.cpu_seconds() - before) / (chunks * requests)


def main():
    command = sys.executable, "-m", "uvicorn", "benchmarks.middleware:app", "--log-level", "warning"
    with started(*command) as server, closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        added = {}
        for name, work in WORKS.items():
            pairs = [
                [cpu_seconds(server, connection, work, each) for each in (True, False)] for _ in range(ROUNDS)
            ]
            own, added[name] = median(direct for _, direct in pairs) * 1e6, usual_ratio(pairs) - 1
            print(f"A {name}: the app takes {own:.1f} µs, and the middleware adds {own * added[name]:.1f} µs")
    if not report(
        f"It adds {added['chunk']:.0%} to a chunk, of at most {MOST_ADDED:.0%}", added["chunk"] <= MOST_ADDED
    ):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
