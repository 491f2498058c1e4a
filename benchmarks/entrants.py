"""The scoreboard's entrants, each run as its users run it, in front of a scripted upstream on loopback.

An entrant is a context manager that gives a function, which makes one streaming Responses request and
returns what a client would get: a Delivery.
"""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.contenders import MODEL, REQUEST
from benchmarks.workers import isolated_process, quiet_environment
from streamfsm.testing.probe import Delivery, asker

HOST = "127.0.0.1"
KEY = "dummy"
SCRIPTS = Path(sys.executable).parent
TIMEOUT_SECONDS = 60


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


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
        yield asker(f"http://{HOST}:{port}/v1", "responses", MODEL, KEY, TIMEOUT_SECONDS)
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


def switchyard_command(url, model, folder):
    """Its last argument is to be the port."""
    (path := folder / "routes.toml").write_text(
        f"""schema_version = 1
        llm_clients.upstream = {{ format = "openai_chat", base_url = "{url}", api_key_env = "UPSTREAM_KEY" }}
        targets.model = {{ id = "{model}", llm_client = "upstream" }}
        routes.only = {{ id = "{model}", type = "passthrough", target = "model" }}
        """
    )
    code = (
        "import signal, sys; from switchyard_rust.server import Server;"
        "server = Server(sys.argv[1], int(sys.argv[-1])); signal.pause()"
    )
    return sys.executable, "-c", code, str(path)


def switchyard(url, home):
    return proxy(home, *switchyard_command(url, MODEL, home))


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
    except Exception as error:  # raising is a library's way to report a failure
        return Delivery(b"".join(frames), type(error).__name__)
    return Delivery(b"".join(frames))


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
