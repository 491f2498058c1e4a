"""Our examples in real hosts: agents through each middleware, and `check --url` through the others."""

import pytest

from benchmarks.entrants import free_port
from streamfsm.testing import check_proxy
from tests.e2e import hosts
from tests.e2e.clients import shell
from tests.e2e.providers import Chat
from tests.e2e.script import FINAL, Call
from tests.e2e.upstream import DROP, scripted
from tests.support.hosts import example_app

# When the provider's connection breaks before the head has left, these hosts answer in their own words.
OWN_ERROR = {"connection-drops-in-a-plain-answer": ["unreadable-error"]}


@pytest.mark.parametrize("framework", ["fastapi", "flask"])
@pytest.mark.parametrize("agent", ["codex", "claude"])
def test_an_agent_runs_a_command_once_through_a_wrapped_app(clients, framework, agent):
    script = [[Call(*shell(agent, "echo ran >> log.txt; expr 6000 + 42"), "6042")]]
    with scripted(Chat(), script, [DROP]) as upstream, example_app(framework, upstream.url) as url:
        run = clients.codex(url, "deepseek-chat") if agent == "codex" else clients.claude(url)
    assert not upstream.objections, upstream.objections[0]
    assert upstream.finished and upstream.spoiled == 1
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)
    assert (clients.project / "log.txt").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("host", "dialects", "beyond_its_reach"),
    [
        # LiteLLM drops the header itself, above our transport. Its retries make a dialect take a minute.
        (hosts.litellm, ["responses"], {"rate-limit": ["lost-retry-after"]}),
        (hosts.mitmproxy, ["responses", "gemini"], OWN_ERROR | {"no-answer": ["unreadable-error"]}),
        (hosts.envoy, ["responses", "gemini"], OWN_ERROR),
    ],
    ids=["litellm", "mitmproxy", "envoy"],
)
def test_a_host_with_our_example(tmp_path, host, dialects, beyond_its_reach):
    port = free_port()
    with host(port, tmp_path) as url:
        for client in dialects:
            findings = check_proxy(url, port, client=client, key=hosts.KEY)
            wrong = {each.id: [fault.rule for fault in each.faults] for each in findings if each.faults}
            assert wrong == beyond_its_reach, client
