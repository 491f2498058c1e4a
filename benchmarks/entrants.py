"""The scoreboard's entrants, each run as its users run it, in front of a scripted upstream on loopback.

An entrant is a context manager that gives a function, which makes one streaming Responses request and
returns what a client would get: a Reply.
"""

import asyncio
import contextlib
import http.client
import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import MODEL, REQUEST
from benchmarks.workers import isolated_process, quiet_environment

HOST = "127.0.0.1"
KEY = "dummy"
SCRIPTS = Path(sys.executable).parent
TIMEOUT_SECONDS = 60


class Reply(NamedTuple):
    stream: bytes
    raised: bool = False  # an exception from a library; an HTTP error or a broken connection from a proxy


class Upstream(ThreadingHTTPServer):
    """Answers every POST with `case`."""

    def __init__(self):
        super().__init__((HOST, 0), UpstreamHandler)
        self.url = f"http://{HOST}:{self.server_port}/v1"
        self.case = None
        self.requests = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class UpstreamHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.requests += 1
        case = self.server.case
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.send_header("connection", "close")
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # a proxy may hang up at an error frame
            for chunk in case.events if case.drops_connection else [*case.events, b""]:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                time.sleep(0.005)

    def log_message(self, *_):
        pass


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def post(port):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=TIMEOUT_SECONDS)) as connection:
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        connection.request("POST", "/v1/responses", json.dumps(REQUEST), headers)
        response = connection.getresponse()
        try:
            return Reply(response.read(), raised=response.status != 200)
        except http.client.IncompleteRead as error:
            return Reply(error.partial, raised=True)


def wait_for_port(port, process, log):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.1)
    raise SystemExit(f"{process.args[0]} did not start:\n{log.read_text()}")


@contextlib.contextmanager
def proxy(home, *command):
    """Run `command` with a free port as its last argument."""
    port, log = free_port(), home / "proxy.log"
    environment = quiet_environment(home) | {"UPSTREAM_KEY": KEY}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, str(port)], env=environment, cwd=home, stdout=output, stderr=output
        )
    try:
        wait_for_port(port, process, log)
        yield lambda: post(port)
    finally:
        process.kill()
        process.wait()


def streamfsm(url, home):
    return proxy(home, sys.executable, "-m", "streamfsm", "serve", "--upstream", url, "--port")


def codex_relay(url, home):
    return proxy(home, SCRIPTS / "codex-relay", "--upstream", url, "--api-key", KEY, "--bind", HOST, "--port")


def llm_rosetta(url, home):
    settings = {
        "providers": {"openai_chat": {"api_key": KEY, "base_url": url}},
        "models": {MODEL: "openai_chat"},
        "server": {"host": HOST, "open_on_no_keys": True, "admin_password": KEY},
    }
    (home / "rosetta.jsonc").write_text(json.dumps(settings))
    return proxy(home, SCRIPTS / "llm-rosetta-gateway", "--config", "rosetta.jsonc", "--host", HOST, "--port")


def switchyard(url, home):
    (home / "routes.toml").write_text(
        f"""schema_version = 1
        llm_clients.upstream = {{ format = "openai_chat", base_url = "{url}", api_key_env = "UPSTREAM_KEY" }}
        targets.model = {{ id = "{MODEL}", llm_client = "upstream" }}
        routes.only = {{ id = "{MODEL}", type = "passthrough", target = "model" }}
        """
    )
    code = (
        "import signal, sys; from switchyard_rust.server import Server;"
        "server = Server('routes.toml', int(sys.argv[1])); signal.pause()"
    )
    return proxy(home, sys.executable, "-c", code)


async def litellm_events(url):
    import litellm

    litellm.suppress_debug_info = True
    request = REQUEST | {"model": f"deepseek/{MODEL}"}
    async for event in await litellm.aresponses(**request, api_base=url, api_key=KEY):
        yield event


async def agents_events(url):
    from agents import ModelSettings, ModelTracing, OpenAIChatCompletionsModel
    from openai import AsyncOpenAI

    async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
        model = OpenAIChatCompletionsModel(MODEL, client)
        async for event in model.stream_response(
            None, "hi", ModelSettings(), [], None, [], ModelTracing.DISABLED
        ):
            yield event


def collect(events, url):
    frames = []

    async def read():
        async for event in events(url):
            frames.append(f"data: {event.model_dump_json(exclude_none=True, warnings=False)}\n\n".encode())

    try:
        asyncio.run(read())
    except Exception:  # raising is a library's way to report a failure
        return Reply(b"".join(frames), raised=True)
    return Reply(b"".join(frames))


def library(events):
    @contextlib.contextmanager
    def entrant(url, home):
        with isolated_process(quiet_environment(home)) as process:
            yield lambda: process.submit(collect, events, url).result()

    return entrant


#: By the name of the package.
ENTRANTS = {
    "streamfsm": streamfsm,
    "llm-rosetta": llm_rosetta,
    "openai-agents": library(agents_events),
    "litellm": library(litellm_events),
    "codex-relay": codex_relay,
    "nemo-switchyard": switchyard,
}
