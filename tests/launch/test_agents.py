import json
import tomllib
from pathlib import Path

import pytest

from streamfsm.gateway.agents import ModelInfo
from streamfsm.launch.agent import (
    CannotLaunch,
    Invocation,
    ProxyInfo,
    client_environment,
    parse_settings,
    read_settings,
    take_option,
)
from streamfsm.launch.claude import CLAUDE
from streamfsm.launch.codex import CODEX
from streamfsm.launch.gemini import GEMINI
from streamfsm.launch.opencode import OPENCODE
from streamfsm.launch.pi import PI
from streamfsm.launch.qwen import QWEN

URL, TOKEN = "http://127.0.0.1:1", "the-token"
NAME = 'org/"odd" \N{GRINNING FACE}'


@pytest.fixture
def offer(tmp_path, monkeypatch):
    for name in "private", "home/.gemini", "project/.gemini":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    models = [ModelInfo(NAME, 32_000), ModelInfo("cheap")]
    return ProxyInfo(
        URL, TOKEN, models, lambda name: "cheap" if "haiku" in name else NAME, tmp_path / "private"
    )


@pytest.fixture
def home(offer, tmp_path):
    return tmp_path / "home"


def test_a_providers_key_is_in_no_variable():
    given = {"A": "long-secret", "B": "x long-secret y", "C": "short ", "STREAMFSM_STORE": "valkey://:p@h"}
    others = {"D": "shorter", "E": "1"}
    kept = client_environment(given | others, frozenset({"long-secret", "short", "1"}))
    assert kept == others | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


@pytest.mark.parametrize(
    ("before", "after"), [("a.test", "a.test,127.0.0.1"), ("*", "*"), ("127.0.0.1",) * 2]
)
def test_no_http_proxy_stands_before_ours(before, after):
    assert client_environment({"NO_PROXY": before}, frozenset()) == {"no_proxy": after, "NO_PROXY": after}


def test_takes_an_option_in_each_spelling():
    assert take_option(["-m", "a", "x", "--model=b=c", "--", "-m", "d"], "-m", "--model") == (
        ["a", "b=c"],
        ["x", "--", "-m", "d"],
    )
    assert take_option(["x", "-m"], "-m") == ([], ["x", "-m"])


def test_reads_settings_as_people_save_them(tmp_path):
    path = tmp_path / "settings.json"
    path.write_bytes('\ufeff// "a\r\n{"url": "http://x/*", /* b\r\n */ "q": "\\"//é"} // c'.encode())
    assert read_settings(path) == {"url": "http://x/*", "q": '"//é'}
    assert parse_settings("\n", "it") == {}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        ("{}".encode("utf-16"), "as UTF-8"),
        (b"/* a\n */ {,}", "line 2 column 6"),
        (b"[]", "a JSON object"),
        (b"[" * 100_000, "is not valid JSON"),
        (b'"' + b'\\"' * 200_000, "is not valid JSON"),
    ],
    ids=range(6),
)
def test_names_what_is_wrong_with_settings(tmp_path, data, message):
    if data is not None:
        (tmp_path / "settings.json").write_bytes(data)
    with pytest.raises(CannotLaunch, match=message):
        read_settings(tmp_path / "settings.json")


def test_codex_gets_overrides_that_are_toml(offer):
    with CODEX.prepare(offer, Invocation(["exec", "hi"], {})) as (arguments, environment):
        config = tomllib.loads("\n".join(arguments[1:-2:2]))
    provider = config["model_providers"][config["model_provider"]]
    assert config["model"] == NAME and provider["base_url"] == f"{URL}/v1"
    assert environment[provider["env_key"]] == TOKEN and TOKEN not in str(arguments)


def claude_settings(offer, *given):
    with CLAUDE.prepare(offer, Invocation([*given], {"ANTHROPIC_API_KEY": "vendor"})) as (
        arguments,
        environment,
    ):
        assert arguments.count("--settings") == 1 and TOKEN not in str(arguments)
        assert environment["ANTHROPIC_API_KEY"] == "" and Path(arguments[1]).stat().st_mode & 0o077 == 0
        return json.loads(Path(arguments[1]).read_text())


@pytest.mark.parametrize("in_a_file", [True, False])
def test_claude_codes_own_settings_go_under_ours(offer, in_a_file):
    theirs = json.dumps({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:2", "MINE": "1"}, "theme": "dark"})
    Path("theirs.json").write_text(theirs)
    settings = claude_settings(offer, "--settings", "theirs.json" if in_a_file else theirs, "-p")
    assert (settings["theme"], settings["env"]["MINE"], settings["env"]["ANTHROPIC_BASE_URL"]) == (
        "dark",
        "1",
        URL,
    )
    assert settings["env"]["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "cheap"
    assert [row["model"] for row in settings["modelPicker"]["options"]] == [NAME, "cheap"]


def test_claude_codes_auto_mode_must_be_asked_for(offer):
    assert "disableAutoMode" in claude_settings(offer)
    large = offer._replace(models=[ModelInfo("m", 1_000_000)])
    settings = claude_settings(large, "--permission-mode", "auto")
    assert "disableAutoMode" not in settings and "CLAUDE_CODE_DISABLE_1M_CONTEXT" not in settings["env"]


def test_gemini_cli_gets_a_home_of_links(offer, home):
    own = home / ".gemini"
    override = {"generateContentConfig": {"topK": 3, "httpOptions": {"baseUrl": "http://127.0.0.1:2"}}}
    text = json.dumps(
        {"security": {"auth": {"selectedType": "oauth-personal"}}, "modelConfigs": {"overrides": [override]}}
    )
    for path, content in (
        (own / "settings.json", text),
        (own / "projects.json", "old"),
        (home / ".env", "A=1"),
    ):
        path.write_text(content)
    with GEMINI.prepare(offer, Invocation([], {})) as (_, environment):
        mirror = Path(environment["GEMINI_CLI_HOME"], ".gemini")
        settings = json.loads((mirror / "settings.json").read_text())
        assert (mirror.parent / ".env").read_text() == "A=1"
        (mirror / "tmp/chat").write_text("history")
        assert (own / "tmp/chat").exists()
        (mirror / "agents").mkdir()
        (mirror / "agents/new.md").write_text("made")
        (mirror / "saving").write_text("new")
        (mirror / "saving").replace(mirror / "projects.json")
    assert settings["security"]["auth"]["selectedType"] == "gemini-api-key"
    assert settings["modelConfigs"]["overrides"] == [{"generateContentConfig": {"topK": 3}}]
    assert settings["model"]["compressionThreshold"] * 1_048_576 < 32_000
    assert (own / "settings.json").read_text() == text
    assert (own / "projects.json").read_text() == "new" and (own / "agents/new.md").read_text() == "made"


def test_gemini_cli_for_the_first_time(offer, tmp_path):
    large = offer._replace(models=[ModelInfo("m")])
    with GEMINI.prepare(large, Invocation([], {"GEMINI_CLI_HOME": str(tmp_path / "new")})):
        pass
    assert sorted(path.name for path in (tmp_path / "new/.gemini").iterdir()) == ["history", "tmp"]


def test_a_project_that_would_go_round_the_proxy_is_refused(offer, home):
    Path(".gemini/settings.json").write_text('{"security": {"auth": {"selectedType": "vertex-ai"}}}')
    with pytest.raises(CannotLaunch, match="round the proxy"), GEMINI.prepare(offer, Invocation([], {})):
        pass


MINE = '# Mine.\r\nmodel = "gpt-5"  # the best\r\n[profiles.x]\r\nmodel = "cheap"\r\n'
PICKED = 'model = "cheap"\nmodel_reasoning_effort = "low"\n'


@pytest.mark.parametrize(
    ("agent", "name", "before", "saved", "after"),
    [
        (CODEX, ".codex/config.toml", None, PICKED + "[tui]\na = 1\n", "[tui]\na = 1\n"),
        (CODEX, ".codex/config.toml", MINE, MINE.replace('model = "gpt-5"  # the best\r\n', PICKED), MINE),
        (CODEX, ".codex/config.toml", MINE, 'model = "gpt-6"', 'model = "gpt-6"'),
        (CODEX, ".codex/config.toml", MINE, PICKED + "[broken", PICKED + "[broken"),
        (CLAUDE, ".claude/settings.json", '{"model":"opus"}', '{"model": "cheap"}', '{"model":"opus"}'),
        (CLAUDE, ".claude/settings.json", None, '{"model": "cheap", "a": "é"}', '{\n  "a": "é"\n}\n'),
        (CLAUDE, ".claude/settings.json", '{"model": "cheap"}', *['{"model": "cheap", "a": 1}'] * 2),
        (PI, ".pi/agent/settings.json", "{}", '{"defaultProvider":"streamfsm-run","defaultModel":"a"}', "{}"),
        (QWEN, ".qwen/settings.json", '{"model":{}}', '{"model":{"name":"cheap"}}', '{"model":{}}'),
    ],
)
def test_a_picker_leaves_no_model_of_ours_behind(offer, home, agent, name, before, saved, after):
    link, path = home / name, home / "dotfile"
    link.parent.mkdir(parents=True)
    link.symlink_to(path)
    if before is not None:
        path.write_bytes(before.encode())
    with agent.prepare(offer, Invocation([], {})):
        path.write_bytes(saved.encode())
        path.chmod(0o640)
    assert path.read_bytes().decode() == after and link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_opencode_keeps_the_users_own_inline_configuration(offer):
    given = {"OPENCODE_CONFIG_CONTENT": '{"model": "other/m", "share": "disabled"}'}
    with OPENCODE.prepare(offer, Invocation([], given)) as (_, environment):
        config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["share"]) == (f"streamfsm-run/{NAME}", "disabled")
    assert config["provider"]["streamfsm-run"]["models"][NAME]["limit"] == {"context": 32_000, "output": 4000}


def test_qwen_code_keeps_an_administrators_settings(offer):
    Path("system.json").write_text('{"tools": {"exclude": ["web_fetch"]}}')
    variable = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
    with QWEN.prepare(offer, Invocation([], {variable: "system.json"})) as (_, environment):
        settings = read_settings(Path(environment[variable]))
    assert settings["tools"] == {"exclude": ["web_fetch"]} and settings["model"]["name"] == NAME
