"""What the storing transports add to the resolver: async use, other servers' streams, and other routes."""

import re
from contextlib import closing

import anyio
import httpx2
import openai
import pytest

from streamfsm import RequestError, Translator
from streamfsm.adapters.httpx import AsyncTranslatingTransport, TranslatingTransport
from streamfsm.state import Resolver
from streamfsm.store.httpx import AsyncStoringTransport, StoringTransport
from tests.state.model import says, spoken
from tests.state.support import Watched, say
from tests.state.validity import check_stream
from tests.support.streams import DONE


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_async_transport_does_all_that_with_no_store_call_on_the_loop(model, backend):
    class OffTheLoop(Watched):
        def _up(self):
            anyio.from_thread.check_cancelled()  # raises unless this is a worker thread
            return self.inner

    async def use():
        inner = AsyncTranslatingTransport(transport=model.transport())
        http = httpx2.AsyncClient(transport=AsyncStoringTransport(inner, OffTheLoop(), owner="me"))
        async with http:
            url = "http://model.test/v1/responses"
            first = (await http.post(url, json={"model": "m", "input": "One."})).json()
            going_on = {"model": "m", "input": "Two.", "previous_response_id": first["id"]}
            second = check_stream((await http.post(url, json=going_on | {"stream": True})).content)
            assert len(spoken(model.last)) == 3
            assert (await http.get(f"{url}/{second['id']}")).json() == second
            assert (await http.post(f"{url}/compact", json=going_on)).json()[
                "object"
            ] == "response.compaction"
            assert (await http.get(f"{url}/resp_none")).status_code == 404
            model.will((429, {"error": "Slow down."}), (418, {}))
            assert (await http.post(url, json=going_on)).status_code == 429
            assert (await http.post("http://model.test/v1/embeddings", json={})).status_code == 418

    anyio.run(use, backend=backend)


@pytest.mark.parametrize(
    "respell",
    [
        lambda stream: stream,
        lambda stream: b": hello\n\n" + stream.replace(b"\n", b"\r\n") + DONE,
        lambda stream: re.sub(rb"event: .*\ndata: \{", b"data:{\ndata:", stream).rstrip(),
    ],
    ids=["plain", "CRLF and a comment", "unnamed, over two lines and unterminated"],
)
def test_a_responses_server_s_own_stream_is_stored_and_summarised_however_it_is_cut(store, respell):
    def answer(request):
        stream = respell(Translator().feed(b"".join(says("Yes."))))
        return httpx2.Response(200, content=(stream[at : at + 7] for at in range(0, len(stream), 7)))

    inner = TranslatingTransport("responses", transport=httpx2.MockTransport(answer))
    with httpx2.Client(transport=StoringTransport(inner, store), base_url="http://model.test/v1") as http:
        asked = {"model": "m", "input": "One."}
        first = check_stream(http.post("/responses", json=asked | {"stream": True}).content)
        assert http.get(f"/responses/{first['id']}").json() == first
        assert http.post("/responses/compact", json=asked).json()["object"] == "response.compaction"


def test_other_routes_and_errors_pass_through_the_transport(sdk, model):
    model.will((429, {"error": "Slow down."}), (418, {}))
    with pytest.raises(openai.RateLimitError):
        say(sdk, "One.")
    with closing(sdk._client) as http:
        assert http.post("http://model.test/v1/embeddings", json={}).status_code == 418
        for method, path, allowed in ("GET", "responses", "POST"), ("PUT", "responses/r", "GET, DELETE"):
            refused = http.request(method, f"http://model.test/v1/{path}")
            assert (refused.status_code, refused.headers["allow"]) == (405, allowed)
    with pytest.raises(RequestError, match="No such route"):
        Resolver(None).serve("GET", "/v1/other")
