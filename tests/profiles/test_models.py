"""What differs by model, for a client of any dialect."""

import pickle

import pytest

from streamfsm import Profile, convert_request, convert_tool_choice, load_profile
from streamfsm.profiles import built_in
from tests.request.support import DIALECTS, SCHEMA, codes, minimal, strings


def thinking(client, effort):
    if client == "anthropic":
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
    config = {"thinkingBudget": 0} if effort == "none" else {"thinkingLevel": effort}
    return {
        "chat": {"reasoning_effort": effort},
        "responses": {"reasoning": {"effort": effort}},
        "gemini": {"generationConfig": {"thinkingConfig": config}},
    }[client]


def convert(client, upstream, model, effort=None, profile="default", tools=(), **fields):
    body = minimal(client, tools, **(thinking(client, effort) if effort else {}))
    if client == "gemini":
        fields = {"generationConfig": body.get("generationConfig", {}) | fields}
    return convert_request(body | fields, client, upstream, profile, model)


@pytest.mark.parametrize("client", DIALECTS)
class TestEveryClient:
    @pytest.mark.parametrize("model", ["claude-opus-5-5-20261001", "us.anthropic.claude-fable-5"])
    def test_a_claude_that_always_thinks_gets_its_lowest_effort(self, client, model):
        exchange = convert(client, "anthropic", model, "none")
        assert (exchange.body["thinking"]["type"], exchange.body["output_config"]) == (
            "adaptive",
            {"effort": "low"},
        )
        assert "changed" in codes(exchange)

    def test_sonnet_thinks_between_tools_at_least(self, client):
        assert convert(client, "anthropic", "claude-sonnet-5-5", "none").body["thinking"] == {
            "type": "between_tools"
        }

    def test_an_older_claude_gets_a_budget(self, client):
        body = convert(client, "anthropic", "claude-haiku-4-5", "low").body
        assert body["thinking"] == {"type": "enabled", "budget_tokens": 2048} and "output_config" not in body

    @pytest.mark.parametrize(
        ("model", "effort", "key", "value"),
        [
            ("gemini-3.1-pro-preview", "none", "thinkingLevel", "LOW"),
            ("models/gemini-3.5-flash-lite", "none", "thinkingLevel", "MINIMAL"),
            ("gemini-2.5-pro", "none", "thinkingBudget", 1024),
            ("gemini-2.5-flash", "none", "thinkingBudget", 0),
            ("gemini-2.5-flash", "low", "thinkingBudget", 2048),
        ],
    )
    def test_gemini_gets_a_setting_that_it_has(self, client, model, effort, key, value):
        config = convert(client, "gemini", model, effort).body["generationConfig"]["thinkingConfig"]
        assert config.keys() - {"includeThoughts"} == {key} and config[key] == value

    @pytest.mark.parametrize(
        ("upstream", "profile", "model"),
        [
            ("chat", "ollama", "gemma3:4b"),
            ("chat", "ollama", "qwen3-coder"),
            ("chat", "groq", "llama-3.3-70b-versatile"),
            ("chat", "xai", "grok-4.20"),
            ("chat", "cerebras", "llama3.1-8b"),
            ("responses", "openai", "gpt-4.1-mini"),
            ("anthropic", "default", "claude-3-5-haiku-latest"),
            ("gemini", "default", "gemini-2.0-flash"),
        ],
    )
    def test_a_model_that_cannot_think_gets_no_effort(self, client, upstream, profile, model):
        exchange = convert(client, upstream, model, "high", profile)
        assert not any(word in str(exchange.body) for word in ("reasoning", "thinking", "effort"))
        assert "dropped" in codes(exchange)

    def test_one_that_can_still_does(self, client):
        assert convert(client, "chat", "gpt-oss:20b", "high", "ollama").body["reasoning_effort"] == "high"
        assert convert(client, "responses", "gpt-5-mini", "none").body["reasoning"]["effort"] == "minimal"

    @pytest.mark.parametrize("profile", ["openai", "azure"])
    def test_openai_s_chat_takes_tools_only_without_thinking(self, client, profile):
        for effort, notes in (("low", ["changed"]), ("none", []), (None, ["defaulted"])):
            exchange = convert(client, "chat", "gpt-5.6-sol", effort, profile, ["f"])
            assert (exchange.body["reasoning_effort"], codes(exchange)) == ("none", notes)
        assert convert(client, "chat", "gpt-5.6-sol", "low", profile).body["reasoning_effort"] == "low"
        assert (
            convert(client, "responses", "gpt-5.6", "low", profile, ["f"]).body["reasoning"]["effort"]
            == "low"
        )

    @pytest.mark.parametrize("upstream", ["chat", "responses"])
    def test_sampling_beside_thinking(self, client, upstream):
        for model, effort, is_sent in [
            ("gpt-5.2", "low", False),
            ("gpt-5.2", "none", True),
            ("gpt-5.2", None, True),
            ("gpt-5.5", None, False),
            ("gpt-5-nano", "none", False),
            ("o3", None, False),
            ("gpt-4.1", None, True),
        ]:
            exchange = convert(client, upstream, model, effort, "openai", temperature=0.5)
            assert ("temperature" in exchange.body) == is_sent != ("dropped" in codes(exchange))

    @pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-fable-5-1", "anthropic/claude-sonnet-5.5"])
    def test_a_refused_force_is_never_silently_auto(self, client, model):
        force = {
            "anthropic": {"tool_choice": {"type": "any"}},
            "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
        }.get(client, {"tool_choice": "required"})
        body = minimal(client, ["f"], model=model, **force, **thinking(client, "high"))
        exchange = convert_request(body, client, "anthropic")
        assert "tool_choice" not in exchange.body and exchange.body["thinking"]["type"] == "adaptive"
        assert "force_relaxed" in codes(exchange)
        assert codes(convert_tool_choice(body, client, "anthropic")) == ["force_relaxed"]


def test_a_budget_for_a_claude_that_knows_none():
    body = convert(
        "anthropic", "anthropic", "claude-opus-5-5", thinking={"type": "enabled", "budget_tokens": 2000}
    ).body
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "low"})


@pytest.mark.parametrize(("upstream", "word"), [("responses", "none"), ("chat", "disabled")])
def test_between_tools_is_thinking_off(upstream, word):
    exchange = convert("anthropic", upstream, "m", profile="glm", thinking={"type": "between_tools"})
    assert word in strings(exchange.body).split()


@pytest.mark.parametrize("upstream", DIALECTS)
def test_the_cap_is_lowered_to_what_the_window_leaves(upstream):
    def cap(words, asked):
        body = minimal("anthropic", ["f"], max_tokens=asked, system="word " * words)
        sent = convert_request(body, "anthropic", upstream, Profile(context_window=16000)).body
        return (
            sent.get("max_tokens")
            or sent.get("max_output_tokens")
            or sent["generationConfig"]["maxOutputTokens"]
        )

    assert cap(4000, 500) == 500 and 9000 < cap(4000, 32000) < 11000
    assert cap(40000, 32000) == 1024  # the upstream's own count decides whether it overflows


def test_a_lowered_cap_holds_for_anthropic_s_default_and_budget():
    small = Profile(context_window=8000)
    assert convert("chat", "anthropic", "m", profile=small).body["max_tokens"] < 8000
    wish = {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 31999}}
    body = convert("anthropic", "anthropic", "m", profile=small, **wish).body
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] < 8000


def test_the_estimate_counts_text_by_its_script_and_media_at_a_flat_rate():
    def tokens(*blocks, upstream="chat"):
        body = minimal("anthropic", messages=[{"role": "user", "content": list(blocks)}])
        return convert_request(body, "anthropic", upstream).context.prompt_tokens

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 400_000}}
    assert 1000 <= tokens({"type": "text", "text": "a" * 4000}) < 1020
    assert 1000 <= tokens({"type": "text", "text": "数" * 1000}) < 1020
    assert 1000 < tokens(image) <= tokens(image, upstream="anthropic") < 7000


def test_the_context_has_what_the_answer_needs():
    profile = Profile(text_calls=True, cumulative_text=True, clean_finishes=("eos",))
    context = convert_request(minimal("chat", ["f"]), "chat", profile=profile, issuer="a").context
    assert (context.schemas, context.issuer, context.clean_finishes) == ({"f": SCHEMA}, "a", ("eos",))
    assert convert_request(minimal("anthropic"), "anthropic").context.max_tokens == 4096
    assert context.text_calls and context.cumulative_text
    assert not convert_request(minimal("chat", ["f"], tool_choice="none"), "chat").context.schemas


class TestRules:
    def test_later_rules_win_and_case_does_not_matter(self):
        profile = Profile(
            models={"Big-*": {"context_window": 1, "images": False}, "x | *-2": {"context_window": 2}}
        )
        resolved = profile.for_model("BIG-2")
        assert (resolved.context_window, resolved.images, profile.for_model("y").images) == (2, False, True)
        assert resolved.updated({"images": True}).for_model("big-2").images
        assert convert_request(minimal("chat"), "chat", profile=profile, model="big-2").profile == resolved

    def test_a_profile_s_own_field_beats_a_family_s(self, tmp_path):
        assert Profile(tool_choice=("named",)).for_model("claude-opus-5-5").tool_choice == ("named",)
        assert Profile(known_models=False).for_model("o3").sampling == "always"
        (tmp_path / "p.toml").write_text(
            'extends = "ollama"\nsampling = "always"\nmodel_efforts = ["max"]\n[models."a*"]\nimages = false'
        )
        profile = load_profile(tmp_path / "p.toml")
        assert (profile.for_model("o3").sampling, profile.for_model("gpt-oss").model_efforts) == (
            "always",
            ("max",),
        )
        assert (
            not profile.for_model("a1").images
            and not load_profile("vllm").updated({"prefill": False}).prefill
        )

    @pytest.mark.parametrize(
        ("table", "complaint"),
        [
            ({"context_windw": 1}, "Did you mean 'context_window'"),
            ({"models": {"a": {"imags": True}}}, r"models\.'a'.*Did you mean 'images'"),
            ({"models": {"a": {"images": 1}}}, r"models\.'a'.*images"),
            ({"models": {"a": {"models": {}}}}, "nested"),
            ({"key_header": "a\r\nb"}, "key_header"),
        ],
    )
    def test_a_bad_table_is_explained(self, table, complaint):
        with pytest.raises(ValueError, match=complaint):
            Profile().updated(table)

    def test_many_model_names_are_not_all_remembered(self):
        profile = Profile()
        first = profile.for_model("m")
        assert profile.for_model("m") is first
        for number in range(300):
            profile.for_model(str(number))
        assert profile.for_model("m") is not first

    def test_every_built_in_profile_resolves_and_pickles(self):
        for name in built_in():
            profile = load_profile(name)
            assert profile is load_profile(name) and profile.dialect in DIALECTS
            assert pickle.loads(pickle.dumps(profile)).for_model("gpt-oss") == profile.for_model("gpt-oss")

    def test_the_key_s_header(self):
        assert [load_profile(name).auth("k") for name in ("openai", "azure", "ollama-anthropic")] == [
            None,
            {"api-key": "k"},
            {"authorization": "Bearer k"},
        ]
