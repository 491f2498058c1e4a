"""A Responses endpoint on a Chat provider, with FastAPI and httpx-sse.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... uvicorn fastapi_proxy:app --app-dir examples
"""

import os

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from httpx_sse import EventSource

from streamfsm import RequestError, convert_request
from streamfsm.adapters.starlette import TranslatedResponse

app = FastAPI()
provider = httpx.AsyncClient(
    base_url=os.environ["UPSTREAM"],
    headers={"authorization": f"Bearer {os.environ['API_KEY']}"},
    timeout=httpx.Timeout(600, connect=10),  # the default of 5 seconds would cut off a model that thinks
    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
)


@app.post("/v1/responses")
async def responses(request: Request):
    exchange = convert_request(await request.body())
    answer = await provider.send(
        provider.build_request("POST", exchange.path, json=exchange.body), stream=True
    )
    if answer.is_error:
        status, error = exchange.convert_error(answer.status_code, await answer.aread())
        return JSONResponse(error, status)
    if not exchange.stream:
        status, body = exchange.convert_answer(await answer.aread())  # a 200 may still hold an error
        return JSONResponse(body, status)
    return TranslatedResponse(EventSource(answer), exchange.translator())


@app.exception_handler(RequestError)
async def bad_request(request: Request, error: RequestError):
    return JSONResponse(error.body("responses"), error.status)
