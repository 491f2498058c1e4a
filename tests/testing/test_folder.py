"""What `serve --record` saves plays again as it was live: by request, with its profile and at its pace."""

import json
import re

import httpx
import pytest
from click.testing import CliRunner

from streamfsm import parse_events
from streamfsm.cli import main
from streamfsm.testing import FakeProvider, RecordingError, Script, replay
from tests.support.rig import SCHEMA, command, text_of

TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
MARKUP = '<tool_call>{"name": "weather", "arguments": {"city": "Paris"}}</tool_call>'
PREFACE = "You are a careful assistant who answers in few words. "


def ask(url, prompt, **fields):
    body = {"model": "m", "input": PREFACE + prompt, "stream": True, "tools": TOOLS} | fields
    return httpx.post(f"{url}/responses", json=body, trust_env=False)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    answers = (
        Script(MARKUP),
        Script("One two three").cut("in-text"),
        Script("One two three"),
        Script.error(401),
    )
    with (
        FakeProvider(*answers, pace=0.01) as provider,
        command("serve", "--upstream", provider.url, "--profile", "deepseek", "--record", folder) as (
            _,
            client,
        ),
    ):
        live = [ask(client.base_url.join("/v1"), prompt) for prompt in ("Weather?", "Count.", "Who?")]
    return folder, live, provider.requests


def without_ids(frames):
    return re.sub(rb'[0-9a-f]{24}|(?<=_at":)\d+', b"", frames)


def translate(*arguments, **options):
    return CliRunner().invoke(main, ["translate", *map(str, arguments)], **options).stdout_bytes


def test_translate_gives_what_the_proxy_gave(recorded):
    folder, live, _ = recorded
    first = min(folder.glob("*.sse"))
    assert b'"function_call"' in live[0].content
    assert without_ids(translate(first)) == without_ids(live[0].content)
    assert translate(first, "--fixed-ids") == translate(first, "--fixed-ids") != translate(first)
    request = ["--request", first.with_suffix(".request.json")]
    assert b'"function_call"' not in translate(*request, input=first.read_bytes())
    assert b'"function_call"' in translate(*request, "--profile", "deepseek", input=first.read_bytes())


def test_each_request_gets_its_own_recording_in_any_order(recorded):
    folder, live, sent = recorded
    with replay(folder) as url:
        assert ask(url, "Who?").status_code == 401
        assert text_of(ask(url, "Count.").content) == "One two three"
        assert ask(url, "Count.", stream=False).json()["status"] == "completed"
        assert without_ids(ask(url, "Weather?").content) == without_ids(live[0].content)
        attempts = [httpx.post(f"{url}/chat/completions", json=sent[1].body, trust_env=False) for _ in "12"]
    assert ["[DONE]" in each.text for each in attempts] == [False, True]


def test_a_changed_request_is_told_what_differs(recorded):
    with command("replay", recorded[0]) as (_, client):
        prompt, setting = (
            ask(client.base_url.join("/v1"), "Count. Twice."),
            ask(client.base_url.join("/v1"), "Who?", top_p=0.5),
        )
    assert (prompt.status_code, setting.status_code) == (400, 400)
    assert "input is '...in few words. Count. Twice.', and was '...in few words. Count.'" in prompt.text
    assert setting.json()["error"]["message"].endswith(".sse: top_p is 0.5, and was absent.")


def test_the_recorded_pace(recorded, monkeypatch):
    first, waits = min(recorded[0].glob("*.sse")), []
    times = json.loads(first.with_suffix(".meta.json").read_bytes())["times"]
    assert len(times) == len(parse_events(first.read_bytes())) and times[-1] >= 0.01 * len(times)

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("streamfsm.testing.listener.asyncio.sleep", sleep)
    monkeypatch.setattr("streamfsm.testing.listener.monotonic", lambda: 0)
    with replay(first, pace="recorded") as url:
        ask(url, "")
    assert waits == times


def test_a_folder_without_requests_is_refused(tmp_path):
    with pytest.raises(RecordingError, match=r"no NAME\.sse"), replay(tmp_path):
        pass
    assert CliRunner().invoke(main, ["replay", str(tmp_path)]).exit_code == 5


@pytest.mark.parametrize("dialect", ["chat", "gemini"])
def test_a_stream_and_a_plain_answer_to_one_prompt_are_kept_apart(tmp_path, dialect):
    def asking(stream):
        verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
        if dialect == "gemini":
            return f"/models/m:{verb}", {"contents": "Hi"}
        return "/chat/completions", {"model": "m", "messages": "Hi", "stream": stream}

    for stream in True, False:
        (tmp_path / f"{stream}.sse").write_bytes(Script([f"is{stream}"]).serve(dialect, stream).body)
        (tmp_path / f"{stream}.request.json").write_text(json.dumps(asking(stream)[1]))
    with replay(tmp_path) as url:
        for stream in True, True, False, False:
            path, body = asking(stream)
            assert f"is{stream}" in httpx.post(url + path, json=body, trust_env=False).text
