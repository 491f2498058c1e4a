"""An Anthropic Messages endpoint on a Chat provider, with aiohttp on both sides.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... python examples/aiohttp_proxy.py
"""

import os

from aiohttp import ClientSession, ClientTimeout, web

from streamfsm import RequestError, convert_request
from streamfsm.adapters import atranslate

PROVIDER = web.AppKey("provider", ClientSession)


async def messages(request):
    try:
        exchange = convert_request(await request.read(), client="anthropic")
    except RequestError as error:
        return web.json_response(error.body("anthropic"), status=error.status)
    async with request.app[PROVIDER].post(
        os.environ["UPSTREAM"] + exchange.path, json=exchange.body
    ) as answer:
        if not answer.ok:
            error = exchange.convert_error(answer.status, await answer.read(), answer.headers)
            return web.json_response(error.body, status=error.status, headers=error.headers)
        if not exchange.stream:
            status, body = exchange.convert_answer(await answer.read())
            return web.json_response(body, status=status)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        async with atranslate(answer, exchange.translator()) as frames:
            async for frame in frames:
                await response.write(frame)
        return response


async def provider_session(app):
    headers = {"authorization": f"Bearer {os.environ['API_KEY']}"}
    async with ClientSession(headers=headers, timeout=ClientTimeout(connect=10)) as app[PROVIDER]:
        yield


app = web.Application(client_max_size=64 << 20)
app.cleanup_ctx.append(provider_session)
app.router.add_post("/v1/messages", messages)

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=8787, handler_cancellation=True)
