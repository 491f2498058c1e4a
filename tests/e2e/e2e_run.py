"""`streamfsm run` with each real client, on a provider with a small window."""

import json
import re
from collections import Counter

import pytest

from streamfsm.gateway.agents import ModelInfo, ready_settings
from tests.e2e.clients import CODEX, CODEX_QUIET, shell
from tests.e2e.launching import (
    CLIENTS,
    MODEL,
    MODELS,
    PROVIDER_KEY,
    RULE,
    VENDOR_KEY,
    WINDOW,
    command,
    environment,
    furnish,
)
from tests.support.processes import serve
from tests.support.stage import Refuse, Said, staged

FINAL = "All is done."
HEADLESS = {
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Do the task."],
    "claude": ["-p", "Do the task.", "--allowedTools", "Bash,Agent,mcp__tiny"],
    "gemini": ["--yolo", "--prompt", "Do the task."],
}
SUMMARY_REQUEST = re.compile("CHECKPOINT COMPACTION|create a detailed summary|state_snapshot")


def tokens(body):
    return len(json.dumps([body["messages"], body.get("tools")])) // 4


def windowed(decide):
    """As vLLM does, it refuses a request whose prompt and token cap do not fit together."""

    def answer(body):
        if (wanted := tokens(body) + body.get("max_tokens", 1)) > WINDOW:
            answer.refused += 1
            raise Refuse(
                f"This model's maximum context length is {WINDOW} tokens. However, you requested {wanted} "
                f"tokens ({tokens(body)} in the messages, {wanted - tokens(body)} in the completion)."
            )
        said = decide(body)
        said.usage = {"prompt_tokens": tokens(body), "completion_tokens": 30}
        return said

    answer.refused = 0
    return answer


def offered(body, ending):
    names = (tool["function"]["name"] for tool in body.get("tools", ()))
    return next((name for name in names if name.endswith(ending)), None)


def results(body):
    return "\n".join(json.dumps(m["content"]) for m in body["messages"] if m["role"] == "tool")


def launch(clients, client, decide, *arguments):
    answer = windowed(decide)
    with staged() as other, staged(answer, MODELS, PROVIDER_KEY) as provider:
        files = furnish(clients, other.origin)
        run = clients.run(
            command(client, provider, *HEADLESS[client], *arguments), **environment(clients, other.origin)
        )
    assert other.heads == []
    assert {path: path.read_text() for path in files} == files
    assert VENDOR_KEY not in json.dumps([provider.heads, provider.bodies])
    assert {body["model"] for body in provider.bodies} == {MODEL}
    return run, provider, answer.refused


@pytest.mark.parametrize("client", CLIENTS)
def test_finishes_a_task_though_answers_are_cut_and_no_two_are_worded_alike(clients, client):
    asked = Counter()

    def decide(body):
        step = results(body).count("stepped")
        asked[step] += 1
        opening = f"{'ABCDEFGH'[asked[step]]}: step {step}"
        if step == 3:
            return Said(f"{opening} is not", cut=True) if asked[step] == 1 else Said(f"{opening}. {FINAL}")
        if step == 1 and asked[step] == 1:
            return Said(opening, cut=True)
        line = f"echo {step} >> log.txt; printf 'step%s' ped"
        return Said(f"{opening}.", [shell(client, line)], cut=asked[step] == 1)

    run, _, _ = launch(clients, client, decide)
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)
    assert (clients.project / "log.txt").read_text().split() == ["0", "1", "2"]


@pytest.mark.parametrize("client", CLIENTS)
def test_finishes_a_task_from_a_home_that_points_elsewhere(clients, client):
    cuts = iter([True])

    def decide(body):
        seen = results(body)
        if "6042" not in seen:
            line = "env >> env.txt; echo ran >> log.txt; expr 6000 + 42"
            return Said("Looking.", [shell(client, line)], cut=next(cuts, False))
        if client == "codex" and "Success" not in seen:
            patch = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new\n*** End Patch\n"
            return Said("", [("apply_patch", {"input": patch})])
        if not offered(body, "shout"):
            assert len(body["messages"]) < 12, "the MCP server's tool never came"
            return Said("", [("ToolSearch", {"query": "select:mcp__tiny__shout"})])
        if "HELLO" not in seen:
            return Said("", [(offered(body, "shout"), {"text": "hello"})])
        return Said(FINAL)

    run, provider, _ = launch(clients, client, decide)
    assert run.code == 0 and run.stdout.strip().endswith(FINAL)
    assert (clients.project / "log.txt").read_text() == "ran\n"
    assert (clients.project / "notes.txt").read_text() == ("new\n" if client == "codex" else "old\n")
    assert PROVIDER_KEY not in (clients.project / "env.txt").read_text()
    assert RULE in json.dumps(provider.bodies[0])
    assert "metadata" not in run.stderr
    summary = re.fullmatch(
        r"streamfsm: (\d+) requests, .* 1 recovered.*; log: (.*)", run.stderr.splitlines()[-1]
    )
    assert summary and int(summary[1]) == len(provider.bodies) - 1
    history = {"codex": ".codex/sessions", "claude": ".claude/projects", "gemini": ".gemini/tmp"}[client]
    assert any(FINAL in path.read_text() for path in (clients.home / history).rglob("*.json*"))


def delegate(client, body):
    """The next call on the way to a sub-agent's answer. Claude Code and Gemini CLI name a vendor's model."""
    task = "CHILD-TASK: name the number."
    if client == "claude":
        fields = {"description": "Ask", "subagent_type": "general-purpose", "run_in_background": False}
        return "Agent", {"prompt": task, "model": "haiku", **fields}
    if client == "gemini":
        return "invoke_agent", {"agent_name": "codebase_investigator", "prompt": task}
    if started := re.search(r"[0-9a-f]{8}-[0-9a-f-]{27}", results(body)):
        return offered(body, "wait_agent"), {"targets": [started[0]], "timeout_ms": 120_000}
    return offered(body, "spawn_agent"), {"message": task}


def long_task(client, steps, summaries):
    """A model that knows only what it is sent: it asks a sub-agent, then takes steps with long output."""

    def decide(body):
        messages = body["messages"]
        told = json.dumps([message for message in messages if message["role"] != "assistant"])
        done = max(map(int, re.findall(r"STEP-(\d+)-DONE", json.dumps(messages))), default=0)
        if messages[-1]["role"] == "user" and SUMMARY_REQUEST.search(json.dumps(messages[-1])):
            summaries.append(done)
            return Said(f"<summary>The sub-agent gave CHILD-SAID-42. Last came STEP-{done}-DONE.</summary>")
        if "Do the task." not in told and "CHILD-TASK" in told:
            if finish := offered(body, "complete_task"):
                report = {
                    "SummaryOfFindings": "CHILD-SAID-42",
                    "ExplorationTrace": [],
                    "RelevantLocations": [],
                }
                return Said("", [(finish, {"report": report})])
            return Said("CHILD-SAID-42")
        if "CHILD-SAID-42" not in told:
            return Said("", [delegate(client, body)])
        if done < steps:
            line = f"echo {done + 1} >> steps.txt; seq -s ' ' 100000 101100; printf 'STEP-%s-DONE' {done + 1}"
            return Said("", [shell(client, line)])
        return Said(FINAL)

    return decide


def finish_steps(clients, client, steps, *arguments):
    """Each adds about 2,000 tokens. Returns the steps after which a summary was asked for."""
    summaries = []
    run, provider, refused = launch(clients, client, long_task(client, steps, summaries), *arguments)
    print(f"summaries after steps {summaries}; {refused} refused; sizes {[*map(tokens, provider.bodies)]}")
    assert run.code == 0 and run.stdout.strip().endswith(FINAL) and not refused
    assert (clients.project / "steps.txt").read_text().split() == [str(step + 1) for step in range(steps)]
    return summaries


@pytest.mark.parametrize("client", ["codex", "claude"])
def test_a_task_longer_than_the_window_with_a_sub_agent(clients, client):
    assert finish_steps(clients, client, 16)


def test_gemini_cli_has_a_sub_agent_and_compresses_between_prompts(clients):
    """Within one prompt it never does, so there a task must fit the window."""
    assert not finish_steps(clients, "gemini", 5)
    assert finish_steps(clients, "gemini", 10, "--resume", "latest")


def test_codex_takes_the_settings_that_serve_prints(clients):
    with staged(models=MODELS) as provider, serve(provider.url, "--model", MODEL) as proxy:
        printed = ready_settings(proxy.url, [ModelInfo(MODEL)], None, False).split("\n\n")[0]
        clients.configure(".codex/config.toml", CODEX_QUIET + printed)
        run = clients.run([CODEX, *HEADLESS["codex"]])
    assert run.code == 0 and "metadata" not in run.stderr
    assert offered(provider.bodies[0], "apply_patch")


def test_claude_code_has_the_catalogues_window_with_no_flag(clients):
    with (
        staged() as other,
        staged(lambda body: Said(FINAL), [{"id": "deepseek-v4-pro"}], PROVIDER_KEY) as provider,
    ):
        furnish(clients, other.origin)
        words = command("claude", provider, *HEADLESS["claude"], "--output-format", "json")
        words[words.index(MODEL) : words.index(MODEL) + 1] = ["deepseek-v4-pro", "--profile", "deepseek"]
        run = clients.run(words, **environment(clients, other.origin))
    assert '"contextWindow":1000000' in run.stdout and FINAL in run.stdout
    assert max(body["max_tokens"] for body in provider.bodies) == 125_000
