"""A FastAPI app that serves only Chat Completions. One line gives it Responses, Anthropic and Gemini.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... uvicorn fastapi_app:app --app-dir examples
"""

import os

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from streamfsm.adapters.asgi import TranslatingMiddleware

app = FastAPI()
app.add_middleware(TranslatingMiddleware)  # This is the line.

provider = httpx.AsyncClient(
    base_url=os.environ["UPSTREAM"],
    headers={"authorization": f"Bearer {os.environ['API_KEY']}", "content-type": "application/json"},
    timeout=httpx.Timeout(600, connect=10),  # The default of 5 seconds would cut off a model that thinks.
    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
)


@app.post("/v1/chat/completions")
async def chat_completions(request: Request):
    return await forward("POST", "/chat/completions", await request.body())


@app.get("/v1/models")
async def models():
    return await forward("GET", "/models")


async def forward(method, path, body=None):
    answer = await provider.send(provider.build_request(method, path, content=body), stream=True)

    async def chunks():
        try:
            async for chunk in answer.aiter_bytes():
                yield chunk
        finally:
            await answer.aclose()

    headers = {
        name: answer.headers[name] for name in ("content-type", "retry-after") if name in answer.headers
    }
    return StreamingResponse(chunks(), answer.status_code, headers)
