"""The catalogue's facts, and our own rules held to them."""

import pytest

from streamfsm import convert_request, load_profile
from streamfsm.gateway.agents import claude_variables
from streamfsm.gateway.catalog import ModelPages, listed
from streamfsm.profiles import built_in
from streamfsm.profiles.catalog import models_of
from streamfsm.recovery import Target
from tests.request.support import DIALECTS, minimal


@pytest.mark.parametrize("name", [name for name in built_in() if load_profile(name).catalog])
def test_our_rules_agree_with_the_catalogue(name):
    provider, differences = load_profile(name), []
    assert models_of(provider.catalog)
    for model, facts in models_of(provider.catalog).items():
        ours, flags = provider.for_model(model), facts.get("flags", {})
        if name == "azure" and model.startswith("gpt-5."):  # The table's entries for OpenAI itself say no.
            flags = flags | {"minimal": False}
        efforts = ours.model_efforts
        said = (
            {effort: effort in efforts for effort in ("none", "minimal", "low", "xhigh")} if efforts else {}
        )
        if "claude" in model:
            said |= {"sampling": ours.sampling != "never", "forced_calls": "required" in ours.tool_choice}
        differences += [(model, flag) for flag in said if flags.get(flag, said[flag]) != said[flag]]
        if facts.get("images") and not ours.images:
            differences.append((model, "images"))
    assert differences == []


def test_the_users_word_beats_the_providers_list_which_beats_the_catalogue():
    def window(profile, **entry):
        pages = ModelPages(Target(profile=profile))
        pages.take({"data": [{"id": "deepseek-v4-pro", **entry}]})
        return pages.models[0].window

    deepseek = load_profile("deepseek")
    assert window(deepseek) == 1_000_000 and window(deepseek, context_length=9000) == 9000
    assert window(deepseek.updated({"context_window": 5000}), context_length=9000) == 5000
    assert not deepseek.updated({"images": False}).for_model("deepseek-flash").images


def test_claude_code_is_told_the_models_sizes():
    def sizes(profile, name, **changes):
        told = claude_variables(listed(name, load_profile(profile).for_model(name))._replace(**changes))
        return [int(told[f"CLAUDE_CODE_MAX_{size}_TOKENS"]) for size in ("CONTEXT", "OUTPUT")]

    assert sizes("deepseek", "deepseek-v4-pro") == [1_000_000, 125_000]
    assert sizes("deepseek", "deepseek-chat") == [131_072, 8192]
    assert sizes("deepseek", "deepseek-v4-pro", wanted_cap=300_000)[1] == 300_000


@pytest.mark.parametrize("profile", ["openai", "azure"])
@pytest.mark.parametrize("client", DIALECTS)
def test_the_newest_models_get_their_tools_on_responses(profile, client):
    def upstream(model, tools=(), profile=profile, **options):
        return convert_request(
            minimal(client, tools, model=model), client, profile=profile, **options
        ).upstream

    assert [upstream(model, ["f"]) for model in ("gpt-6.2-sol", "gpt-4o")] == ["responses", "chat"]
    assert upstream("gpt-6.2-sol") == ("chat" if client == "chat" else "responses")
    assert (
        upstream("gpt-5.5-pro") == "responses" and upstream("gpt-6.2-sol", ["f"], upstream="chat") == "chat"
    )
    assert upstream("gpt-6.2-sol", ["f"], load_profile(profile).updated({"dialect": "chat"})) == "chat"
