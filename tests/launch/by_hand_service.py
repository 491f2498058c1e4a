"""examples/service without a container engine: its own commands, run here on loopback.

usage: pytest tests/launch/by_hand_service.py    (docker-compose, nginx and valkey-server are on PATH)
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
from websockets.sync.client import connect

from tests.support.stage import staged

ROOT = Path(__file__).parents[2]
SERVICE = ROOT / "examples/service"
SECRETS = {"STREAMFSM_TOKEN": "dummy-client-token", "DEEPSEEK_API_KEY": "dummy-provider-key"}


def compose(**variables):
    command = ["docker-compose", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=SERVICE, env=environment, capture_output=True, text=True)


def instructions(name):
    text = (SERVICE / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)$", text, re.MULTILINE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


def build(root):
    """The Dockerfile's first stage, under `root`."""
    for line in instructions("COPY")[:-1]:
        *sources, place = line.split()
        (root / "source").mkdir(exist_ok=True)
        for source in sources:
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, f"{root}{place}", ignore=shutil.ignore_patterns("*.so"))
            else:
                shutil.copy(ROOT / source, f"{root}{place}")
    (line,) = instructions("RUN")
    line = re.sub("/opt/|/source", lambda match: f"{root}{match[0]}", line)
    subprocess.run(line.replace("python ", f"{sys.executable} ", 1), shell=True, check=True, cwd=root)
    return root / "opt/streamfsm/bin"


def test_compose_needs_both_secrets():
    for name, value in SECRETS.items():
        assert "is missing a value" in compose(**{name: value}).stderr


def test_two_replicas_behind_nginx(tmp_path):
    services = json.loads(compose(**SECRETS).stdout)["services"]
    programs = build(tmp_path)
    ports = {name: free_port() for name in services}
    with ExitStack() as stack:

        def start(name, command, **variables):
            process = subprocess.Popen(command, cwd=tmp_path, env={"PATH": os.environ["PATH"], **variables})
            stack.enter_context(process)
            stack.callback(process.terminate)
            eventually(lambda: listens(ports[name]))
            return process

        provider = stack.enter_context(staged(key=SECRETS["DEEPSEEK_API_KEY"]))
        here = f'[providers.deepseek]\nurl = "{provider.url}"\nkey_env = "DEEPSEEK_API_KEY"'
        text = (SERVICE / "config/streamfsm.toml").read_text().replace("[providers.deepseek]", here)
        assert provider.url in text
        config = tmp_path / "streamfsm.toml"
        config.write_text(text)

        start("valkey", [*services["valkey"]["command"], "--bind", "127.0.0.1", "--port", ports["valkey"]])
        replicas = []
        for name in "replica-a", "replica-b":
            local = {
                "0.0.0.0": "127.0.0.1",
                "8787": ports[name],
                "/etc/streamfsm/streamfsm.toml": str(config),
            }
            program, *words = json.loads(*instructions("ENTRYPOINT")) + services[name]["command"]
            variables = {
                key: value.replace("valkey:6379", f"127.0.0.1:{ports['valkey']}")
                for key, value in services[name]["environment"].items()
            }
            replicas.append(start(name, [programs / program, *(local.get(w, w) for w in words)], **variables))
            check = instructions("HEALTHCHECK")[0].partition("CMD")[2].replace("8787", ports[name])
            subprocess.run([programs / "python", *json.loads(check)[1:]], check=True)

        site = (SERVICE / "nginx.conf").read_text().replace("8080", f"127.0.0.1:{ports['nginx']}")
        site = re.sub(r"(replica-.):8787", lambda match: f"127.0.0.1:{ports[match[1]]}", site)
        site = site.replace("/dev/stdout", str(tmp_path / "access.log"))
        (tmp_path / "nginx.conf").write_text(f"daemon off; pid nginx.pid; events {{}} http {{ {site} }}")
        start("nginx", ["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])

        key = {"authorization": f"Bearer {SECRETS['STREAMFSM_TOKEN']}"}
        address = f"127.0.0.1:{ports['nginx']}"
        client = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60))

        def say(words, **fields):
            answer = client.post(
                "/v1/responses", headers=key, json={"model": "any", "input": words, **fields}
            )
            assert answer.json()["status"] == "completed", answer.text
            return answer.json()["id"]

        assert client.post("/v1/responses?key=not-for-the-log").status_code == 401
        assert client.get("/metrics", headers=key).status_code == 404
        stored = [say(f"Turn {number}.") for number in range(4)]
        log = (tmp_path / "access.log").read_text()
        assert all(f"200 127.0.0.1:{ports[name]}" in log for name in ("replica-a", "replica-b"))
        assert "not-for-the-log" not in log

        replicas[0].terminate()
        replicas[0].wait(60)
        for number, parent in enumerate(stored):
            say("And then?", previous_response_id=parent)
            assert f"Turn {number}." in json.dumps(provider.bodies[-1])

        with connect(f"ws://{address}/v1/responses", additional_headers=key, proxy=None) as channel:
            channel.send(json.dumps({"type": "response.create", "model": "any", "input": "Hi."}))
            while (kind := json.loads(channel.recv(60))["type"]) != "response.completed":
                assert kind not in ("error", "response.failed")

        config.write_text(text.replace("main", "renamed"))
        eventually(lambda: "renamed" in client.get("/v1/models", headers=key).text)
