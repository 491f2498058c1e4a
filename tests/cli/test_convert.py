import json

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from tests.request.support import minimal, responses

BODY = json.dumps(responses(tools=[{"type": "web_search"}]))


def run(*arguments, text=BODY):
    return CliRunner().invoke(main, ["convert", *arguments], input=text)


def test_the_body_goes_to_stdout_and_the_notes_to_stderr():
    result = run("--model", "other")
    body = json.loads(result.stdout)
    assert "'web_search'" in body["messages"].pop(0)["content"]  # The model is told what it lacks.
    assert (result.exit_code, body) == (0, minimal("chat", model="other"))
    assert "tools[0]" in result.stderr and "hosted_tool" in result.stderr


def test_a_file_and_any_pair(tmp_path):
    (tmp_path / "body.json").write_text(json.dumps(minimal("anthropic")))
    result = run(str(tmp_path / "body.json"), "--client", "anthropic", "--upstream", "gemini")
    assert json.loads(result.stdout)["contents"] == minimal("gemini")["contents"]


def test_the_profile_gives_the_dialect_unless_it_is_named():
    assert "contents" in json.loads(run("--profile", "google").stdout)
    assert "messages" in json.loads(run("--profile", "google", "--upstream", "chat").stdout)


@pytest.mark.parametrize(
    ("arguments", "text", "code", "complaint"),
    [
        (["--strict"], BODY, 5, "tools[0]"),
        ([], "{", 5, "not valid JSON"),
        ([], "\ufeff\r\n", 5, "it is empty"),
        (["missing.json"], "", 5, "missing.json"),
        (["--profile", "nope"], BODY, 2, "unknown profile"),
        ([], json.dumps(minimal("anthropic")), 5, "dialect chat or anthropic"),
        (["--client", "chat"], json.dumps(minimal("gemini")), 5, "dialect gemini"),
    ],
)
def test_bad_input(arguments, text, code, complaint):
    result = run(*arguments, text=text)
    assert (result.exit_code, result.stdout) == (code, "") and complaint in result.stderr


def test_control_characters_are_shown_escaped():
    said = "a\x9b2J\x1b[1m\u202eé"
    shown = run(text=json.dumps({"model": "m", "input": said})).stdout
    assert json.loads(shown)["messages"][0]["content"] == said
    assert "é" in shown and shown.replace("\n", "").isprintable()
