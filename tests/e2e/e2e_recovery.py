"""Each real client finishes five steps on a provider that cuts every second answer at a random byte.

CUT_SEEDS=N tries N sets of cuts.
"""

import json
import os
from random import Random

import pytest

from tests.e2e.clients import shell
from tests.e2e.providers import Anthropic, Chat, Gemini
from tests.e2e.script import FINAL, Call
from tests.e2e.upstream import scripted
from tests.support.cutter import cutting
from tests.support.processes import serve

STEPS = 5


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUT_SEEDS", "1"))))
@pytest.mark.parametrize(
    ("client", "provider"),
    [("codex", Chat), ("claude", Chat), ("gemini", Chat), ("codex", Anthropic), ("codex", Gemini)],
)
def test_each_command_runs_once_and_no_client_reconnects(clients, tmp_path, client, provider, seed):
    random = Random(f"{client} {provider.name} {seed}")
    script = [
        [Call(*shell(client, f"echo step{step} >> log.txt; expr 6000 + {step}"), f"600{step}")]
        for step in range(STEPS)
    ]

    def cut(number, answer):
        return (random.randrange(len(answer)), random.random() < 0.5) if number % 2 else None

    record = tmp_path / "record"
    options = ["--upstream-dialect", provider.name, "--attempts", "3", "--record", str(record)]
    with (
        scripted(provider(), script) as upstream,
        cutting(upstream.url, cut) as relay,
        serve(relay.url, *options) as server,
    ):
        run = getattr(clients, client)(server.url, *["deepseek-chat"] * (client == "codex"))

    assert not upstream.objections, upstream.objections[0]
    assert (run.code, run.stdout.count(FINAL)) == (0, 1)
    assert (clients.project / "log.txt").read_text().split() == [f"step{step}" for step in range(STEPS)]
    requests = sorted(record.glob("*.request.json"))
    assert len(requests) == STEPS + 1 < len(relay.bodies)
    history = json.dumps(json.loads(requests[-1].read_bytes()))
    assert [history.count(f"Working on step {step}.") for step in range(STEPS)] == [1] * STEPS
    assert history.count("Working") - requests[0].read_text("utf-8").count("Working") == STEPS
