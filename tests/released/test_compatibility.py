"""What version 0.1.0 wrote or read still opens whole.

`released/` is never regenerated. Its recordings are what 0.1.0's `serve --record` saved, and each history
is a second request that holds the `sfsm1` blobs of 0.1.0's answer, with the state that 0.1.0 sent upstream.
"""

import json
import tomllib
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from streamfsm import Profile, convert_request, load_profile, parse_events
from streamfsm.cli import main

RELEASED = Path(__file__).parent
RECORDINGS = RELEASED / "recordings"
HISTORIES = list(map(json.loads, (RELEASED / "histories.jsonl").read_text().splitlines()))


def translate(name):
    options = ["--upstream", name.partition("-")[0], "--request", str(RECORDINGS / "chat.request.json")]
    result = CliRunner().invoke(main, ["translate", str(RECORDINGS / f"{name}.sse"), *options])
    return result.exit_code, parse_events(result.stdout_bytes)[-1].data["response"]


@pytest.mark.parametrize("name", ["chat", "chat-whole", "responses", "anthropic", "gemini"])
def test_a_recorded_answer_opens_whole(name):
    code, response = translate(name)
    reasoning, *_, message, call = (item for item in response["output"] if item.get("summary") != [])
    assert code == 0
    assert (reasoning["summary"][0]["text"], message["content"][0]["text"]) == ("Ask.", "Checking.")
    assert (call["name"], json.loads(call["arguments"])) == ("weather", {"city": "Oslo"})
    assert [tool["name"] for tool in response["tools"]] == ["weather"]


def test_a_recorded_cut_is_still_a_cut():
    code, response = translate("chat-cut")
    assert (code, response["incomplete_details"]) == (3, {"reason": "stream_truncated"})


def test_a_recorded_refusal_keeps_its_code_and_message():
    code, response = translate("chat-refused")
    assert (code, response["error"]["code"]) == (4, "rate_limit_exceeded")
    assert "Slow down." in response["error"]["message"]


@pytest.mark.parametrize("name", ["every-field", "extends"])
def test_a_profile_file_keeps_every_value(name):
    path = RELEASED / "profiles" / f"{name}.toml"
    written = tomllib.loads(path.read_text())
    base = load_profile(written.pop("extends", "default"))
    profile = load_profile(path).for_model("m")
    loaded = json.loads(msgspec.json.encode({field: getattr(profile, field) for field in written}))
    assert loaded == written
    assert name != "extends" or profile.reasoning_field == base.reasoning_field == "reasoning_content"
    body = convert_request({"model": "m", "input": "Hi", "max_output_tokens": 99999}, profile=profile).body
    assert body[profile.max_tokens_field] == written["max_output_tokens"]


@pytest.mark.parametrize("issuer", ["", "named-provider"])
@pytest.mark.parametrize("history", HISTORIES, ids=lambda h: f"{h['upstream']}-via-{h['client']}")
def test_the_state_in_a_blob_goes_back_to_its_upstream(history, issuer):
    profile = Profile(state_fields=("reasoning_details", "extra_content"))
    exchange = convert_request(
        history["request"], history["client"], history["upstream"], model="m", profile=profile, issuer=issuer
    )
    sent = json.dumps(exchange.body)
    assert history["state"] == [state for state in history["state"] if state in sent] != []
    assert "c2ZzbTE6" not in sent  # how a blob begins
