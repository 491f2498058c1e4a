"""However `serve` is told to stop, each client is told how its answer ended."""

import json
import signal
import socket

import httpx
import pytest
from websockets.sync.client import connect

from tests.support.rig import ASK, HEL, command, ending, eventually, raw_request

SHUT_DOWN = ("response.failed", "The proxy is shutting down.")


def is_listening(client):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", client.base_url.port)) == 0


def test_sighup_ends_streams_sockets_and_uploads(upstream):
    upstream.stalls_after(HEL)
    with (
        command("serve", "--upstream", upstream.url, "--shutdown-grace", 0) as (process, client),
        raw_request(client, b"{", length=99) as upload,
        client.stream("POST", "/v1/responses", json=ASK) as answer,
        connect(f"ws://127.0.0.1:{client.base_url.port}/v1/responses", proxy=None) as websocket,
    ):
        websocket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hi"}))
        websocket.recv(20)
        process.send_signal(signal.SIGHUP)
        assert ending(answer.read()) == SHUT_DOWN
        assert upload.recv(99).startswith(b"HTTP/1.1 503")
        assert any(SHUT_DOWN[1] in frame for frame in websocket)
        assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 0


def test_a_second_sigint_ends_the_grace_but_not_the_terminal_event(upstream):
    upstream.stalls_after(HEL)
    with (
        command("serve", "--upstream", upstream.url, "--shutdown-grace", 600) as (process, client),
        client.stream("POST", "/v1/responses", json=ASK) as answer,
    ):
        process.send_signal(signal.SIGINT)
        eventually(lambda: not is_listening(client))
        process.send_signal(signal.SIGINT)
        assert ending(answer.read()) == SHUT_DOWN


def test_workers_reload_on_sighup_share_their_metrics_and_end_with_their_parent(upstream, tmp_path):
    file = tmp_path / "routes.toml"
    file.write_text(f'providers.p.url = "{upstream.url}"\nmodels.m.use = "p/m"')
    with command("serve", "--config", file, "--workers", 2) as (process, client):
        process.send_signal(signal.SIGHUP)
        assert all("read again" in process.stderr.readline() for _ in range(2))
        fresh = {"headers": {"connection": "close"}}  # so that either worker may take each
        for _ in range(12):
            assert client.post("/v1/responses", json=ASK, **fresh).status_code == 200
        for _ in range(6):
            eventually(
                lambda: 'client="responses",outcome="completed"} 12.0' in client.get("/metrics", **fresh).text
            )
        process.kill()
        eventually(lambda: not is_listening(client))
        with pytest.raises(httpx.TransportError):
            client.get("/health")
