"""Real frameworks, with their defaults, through `serve`. Each does all its jobs in one process."""

import json
from itertools import product
from pathlib import Path

import pytest

from tests.e2e.cleaner import COMMANDS, DONE, FOLLOW_UP, NOTHING_LEFT, TALLY, Cleaner
from tests.e2e.clients import FRAMEWORKS_PYTHON, INSTALLED, NODE, Clients
from tests.e2e.upstream import DROP, EOF, LENGTH, MID_DONE, MID_EOF, MID_FORGED, MID_LENGTH

DRIVERS = Path(__file__).with_name("frameworks")
IN_PYTHON = ["openai", "openai-agents", "pydantic-ai", "langchain", "anthropic", "google-genai"]
FRAMEWORKS = {name: [FRAMEWORKS_PYTHON, DRIVERS / "drive.py", name] for name in IN_PYTHON} | {
    name: [NODE, DRIVERS / "drive.mjs", INSTALLED / name] for name in ["vercel6", "vercel7"]
}
ENVIRONMENT = {
    **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "dummy"),
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}

PROFILES = {"default": [], "deepseek": ["--profile", "deepseek"]}
MODES = ["streamed", "unstreamed"]
FAULTS = [MID_EOF, MID_DONE, MID_LENGTH, MID_FORGED, EOF, DROP, LENGTH]
JOBS = [
    *product(PROFILES, MODES, ["converse", "report"]),
    *product(["default"], ["streamed"], ["whole", *FAULTS]),
    ("default", "unstreamed", LENGTH),
]

each_profile = pytest.mark.parametrize("profile", PROFILES)
each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture(scope="module")
def providers(chat_proxy):
    """For each profile, the model and its proxy's URL."""
    models = {profile: Cleaner(wants_reasoning=profile == "deepseek") for profile in PROFILES}
    return {name: (model, chat_proxy(model, *PROFILES[name])[1]) for name, model in models.items()}


@pytest.fixture(scope="module", params=FRAMEWORKS)
def result_of(request, providers, tmp_path_factory):
    def name(*job):
        return "/".join([request.param, *job])

    jobs = {
        name(profile, mode, task): {
            "url": providers[profile][1],
            "stream": mode == "streamed",
            "prompts": [f"{name(profile, mode, task)} {task}", *[FOLLOW_UP] * (task == "converse")],
            "structured": task == "report",
        }
        for profile, mode, task in JOBS
    }
    clients = Clients(tmp_path_factory.mktemp(request.param))
    (clients.project / "jobs.json").write_text(json.dumps(jobs))
    assert clients.run([*FRAMEWORKS[request.param], "jobs.json", "results.json"], **ENVIRONMENT).code == 0
    results = json.loads((clients.project / "results.json").read_text())

    def result_of(profile, mode, task):
        requests = providers[profile][0].requests[name(profile, mode, task)]
        result = results[name(profile, mode, task)]
        assert requests, result["error"]
        assert {body.get("stream", False) for body in requests} == {mode == "streamed"}
        print(result["error"], requests[-1], sep="\n")  # pytest shows it on failure
        return result

    return result_of


@each_profile
@each_mode
def test_does_a_two_step_tool_loop_and_a_follow_up(result_of, profile, mode):
    result = result_of(profile, mode, "converse")
    assert result == {"ran": COMMANDS, "answers": [DONE, NOTHING_LEFT], "error": None}


@each_profile
@each_mode
def test_gets_structured_output(result_of, profile, mode):
    assert result_of(profile, mode, "report") == {"ran": [], "answers": [TALLY], "error": None}


def test_runs_the_call_of_a_whole_answer_once(result_of):
    assert result_of("default", "streamed", "whole") == {
        "ran": COMMANDS[1:],
        "answers": [DONE],
        "error": None,
    }


@pytest.mark.parametrize(("mode", "fault"), [*product(["streamed"], FAULTS), ("unstreamed", LENGTH)])
def test_runs_nothing_from_an_unfinished_answer(result_of, mode, fault):
    assert result_of("default", mode, fault)["ran"] == []
