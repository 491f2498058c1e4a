"""The SDKs' own stream helpers, through the proxy, with a search service on a real socket."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest

from tests.search.scene import TIDES
from tests.support.processes import started
from tests.support.stage import Said, staged

CONFIG = """
providers.a.url = "{model}"
models.m.use = "a/m"
search = {{ use = "searxng", url = "{search}", timeout = 1.5 }}
"""


class Service(BaseHTTPRequestHandler):
    """It stalls in the middle of its answer if the query says so."""

    def do_GET(self):
        body = json.dumps({"results": [TIDES]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20] if "stall" in self.path else body)
        if "stall" in self.path:
            self.rfile.read(1)  # This returns when the proxy hangs up.
            self.server.was_let_go.set()

    def log_message(self, *args):
        pass


@contextmanager
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.was_let_go = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def model(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return Said(f"I read: {last['content']}")
    return Said("Looking.", [("web_search", {"query": last["content"]})])


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    config = tmp_path_factory.mktemp("search") / "c.toml"
    with service() as search, staged(model) as provider:
        config.write_text(CONFIG.format(model=provider.url, search=f"http://127.0.0.1:{search.server_port}"))
        with started(sys.executable, "-m", "streamfsm", "serve", "--config", str(config)) as server:
            yield server.url, search


def respond(url, question):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="dummy") as client,
        client.responses.stream(model="m", input=question, tools=[{"type": "web_search"}]) as stream,
    ):
        return stream.get_final_response()


def test_openai_s_sdk(proxy):
    response = respond(proxy[0], "tides")
    assert "6:42" in response.output_text
    assert response.output[-1].content[0].annotations[0].url == TIDES["url"]


def test_anthropic_s_sdk(proxy):
    ask = {"model": "m", "max_tokens": 900, "messages": [{"role": "user", "content": "tides"}]}
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    with (
        anthropic.Anthropic(base_url=proxy[0], api_key="dummy") as client,
        client.messages.stream(**ask, tools=tools) as stream,
    ):
        *_, use, result, text = stream.get_final_message().content
    assert (use.input, result.content[0].url) == ({"query": "tides"}, text.citations[0].url)


def test_a_service_that_stalls_is_let_go(proxy):
    response = respond(proxy[0], "stall")
    assert "did not answer in time" in response.output_text and response.output[-2].status == "failed"
    assert proxy[1].was_let_go.wait(30)
