"""The proxy in a thread, before a fake model, and a client for its socket."""

import json
import socket
import sys
import threading
from contextlib import contextmanager

import httpx2
import openai
import uvicorn
from websockets.sync.client import connect

from streamfsm.server import Settings, create_app
from tests.state.model import FakeModel
from tests.state.support import wait_until
from tests.state.validity import check_event, check_stream
from tests.support.processes import started

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class Line:
    """An open socket. Every event that it receives is validated."""

    def __init__(self, connection):
        self.connection = connection

    def send(self, kind="response.create", **fields):
        defaults = {"model": "m", "store": False} if kind == "response.create" else {}
        self.connection.send(json.dumps({"type": kind} | defaults | fields))

    def next(self):
        text = self.connection.recv(60)
        assert isinstance(text, str)
        return check_event(json.loads(text))

    def until(self, *kinds):
        events = [self.next()]
        while events[-1]["type"] not in (kinds or ENDINGS):
            events.append(self.next())
        return events

    def ask(self, words, parent=None, **fields):
        """The final response of a legal stream, or the error event."""
        self.send(input=words, **({"previous_response_id": parent["id"]} if parent else {}), **fields)
        events = self.until()
        return events[-1] if events[-1]["type"] == "error" else check_stream(events)


class Served:
    def __init__(self, url, model):
        self.url, self.model = url, model

    def request(self, method, path, key="key-one", **options):
        headers = {"authorization": f"Bearer {key}"}
        return httpx2.request(
            method,
            f"{self.url}/v1{path}",
            headers=headers,
            timeout=60,
            verify=False,
            trust_env=False,
            **options,
        )

    def post(self, path="/responses", key="key-one", **fields):
        return self.request("POST", path, key, json={"model": "m"} | fields)

    def sdk(self, key="key-one"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    @contextmanager
    def socket(self, key="key-one", **options):
        url = self.url.replace("http", "ws") + "/v1/responses"
        with connect(
            url, additional_headers={"authorization": f"Bearer {key}"}, proxy=None, **options
        ) as opened:
            yield Line(opened)


@contextmanager
def served(**settings):
    model, receipts = FakeModel(), []
    with model.serving() as upstream, socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(Settings(upstream=upstream, **settings), on_end=receipts.append)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, ws="websockets-sansio", log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        proxy = Served(f"http://127.0.0.1:{listener.getsockname()[1]}", model)
        proxy.receipts = receipts
        try:
            wait_until(lambda: server.started)
            yield proxy
        finally:
            server.should_exit = True
            thread.join()


def serve(upstream, *options, log=None):
    """The command, with a HOME of its own for the default store."""
    return started(sys.executable, "-m", "streamfsm", "serve", "--upstream", upstream, *options, log=log)
