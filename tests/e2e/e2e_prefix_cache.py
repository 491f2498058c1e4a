"""The real agents' requests gain from the prefix cache, and reach the provider as they would without it."""

import msgspec
import pytest

from streamfsm import PrefixCache, convert_request
from streamfsm.prefix_cache import reuse
from tests.e2e.clients import shell
from tests.e2e.providers import Chat
from tests.e2e.script import Call
from tests.e2e.upstream import scripted
from tests.prefix_cache.conversations import is_cached
from tests.support.processes import serve

DIALECTS = {"codex": "responses", "claude": "anthropic", "gemini": "gemini"}
STEPS = 14


@pytest.mark.parametrize("client", DIALECTS)
def test_a_long_tool_loop_is_converted_once(clients, client, tmp_path, monkeypatch):
    for step in range(STEPS):
        (clients.project / f"{step}.txt").write_text(f'Line "é" of part {step}.\n' * 200, "utf-8")
    script = [[Call(*shell(client, f"cat {step}.txt"), f"of part {step}.")] for step in range(STEPS)]
    with (
        scripted(Chat(), script) as upstream,
        serve(upstream.url, "--record", str(tmp_path / "sent")) as proxy,
    ):
        run = getattr(clients, client)(proxy.url, *(["deepseek-chat"] if client == "codex" else []))
    assert run.code == 0 and upstream.finished and not upstream.objections

    preambles, read_preamble = [], reuse.read_preamble
    monkeypatch.setattr(reuse, "read_preamble", lambda *given: preambles.append(1) or read_preamble(*given))
    cache, gains = PrefixCache(), []
    options = {"client": DIALECTS[client], "model": "deepseek-chat", "stream": True}
    for path in sorted(tmp_path.glob("sent/*.request.json")):
        whole = msgspec.json.encode(convert_request(path.read_bytes(), raw_results=True, **options).body)
        assert path.with_suffix("").with_suffix(".upstream.json").read_bytes() == whole
        gains.append(is_cached(cache.convert(path.read_bytes(), **options)))
    assert len(gains) > STEPS and all(gains[7:]) and len(preambles) == 1
