import json
import shlex
import subprocess
import tomllib

import pytest

from streamfsm import Profile
from streamfsm.dialects import find_dialect
from streamfsm.gateway.agents import ModelInfo, claude_variables, ready_settings
from streamfsm.gateway.catalog import listed, model_list, next_page, read_listing

MODELS = [ModelInfo("org/coder:free", 32_000, images=False, efforts=("low", "high")), ModelInfo("plain")]


@pytest.mark.parametrize(
    ("entry", "window"),
    [
        ({"max_model_len": 4096}, 4096),
        ({"meta": {"n_ctx": 2048, "n_ctx_train": 8192}}, 2048),
        ({"meta": {"n_ctx_train": 8192}}, None),  # what it was trained for is not what it runs with
        ({"loaded_context_length": 4096, "max_context_length": 131_072}, 4096),
        ({"context_length": None, "context_window": 8192}, 8192),
        ({"context_length": 0}, None),
        ({"context_length": True}, None),
        ({"context_length": "8k", "meta": 3}, None),
    ],
)
def test_reads_a_window(entry, window):
    assert read_listing({"data": [{"id": "m", **entry}]}) == [ModelInfo("m", window)]
    assert read_listing([{"id": "m", **entry}, 7, {"id": 7}]) == [ModelInfo("m", window)]


@pytest.mark.parametrize("listing", [None, "text", {}, {"data": {}}, {"error": "no"}])
def test_knows_what_is_no_list(listing):
    assert read_listing(listing) is None and next_page(listing) is None


@pytest.mark.parametrize("client", ["chat", "responses", "anthropic", "gemini"])
def test_reads_its_own_lists(client):
    listing = model_list(MODELS, client)
    assert read_listing(listing) == [ModelInfo("org/coder:free", 32_000), ModelInfo("plain")]
    assert next_page(listing) is None
    assert (
        find_dialect(client).model_entry(MODELS[0].name, MODELS[0].window)
        == listing["models" if client == "gemini" else "data"][0]
    )
    assert read_listing(model_list([], client)) == []


def test_asks_for_the_next_page():
    assert next_page({"nextPageToken": "a+b="}) == "pageToken=a%2Bb%3D"
    assert next_page({"has_more": True, "last_id": "m"}) == "after_id=m"


def test_describes_a_model_by_its_profile():
    profile = Profile(context_window=9000, images=False, efforts=("low",))
    assert listed("m", profile) == ModelInfo("m", 9000, False, ("low",))


def test_codex_gets_its_catalog():
    small, plain = model_list(MODELS, "responses", {"client_version": "1.0"})["models"]
    assert (small["slug"], small["context_window"], plain["context_window"]) == (
        MODELS[0].name,
        32_000,
        128_000,
    )
    assert small["input_modalities"] == ["text"] and plain["input_modalities"] == ["text", "image"]
    assert [level["effort"] for level in small["supported_reasoning_levels"]] == ["low", "high"]
    assert small["auto_compact_token_limit"] + small["truncation_policy"]["limit"] < 32_000
    assert small["apply_patch_tool_type"] == "freeform" and "*** Begin Patch" in small["base_instructions"]


@pytest.mark.parametrize("window", [24_000, 32_000, 64_000, 128_000, 200_000, 1_000_000])
def test_claude_code_compacts_in_time_and_not_at_once(window):
    sizes = {name: int(size) for name, size in claude_variables(ModelInfo("m", window)).items()}
    stated, output = sizes["CLAUDE_CODE_MAX_CONTEXT_TOKENS"], sizes["CLAUDE_CODE_MAX_OUTPUT_TOKENS"]
    assert window * 0.7 < stated - min(output, 20_000) - 13_000 <= window - output
    assert stated == window or window < 104_000


@pytest.mark.parametrize(
    ("token_variable", "passes_key", "key"),
    [("TOKEN", False, "t"), (None, True, "k"), (None, False, "unused")],
)
def test_the_ready_settings_work_as_printed(token_variable, passes_key, key):
    name = "it's a $model"
    text = ready_settings("http://0.0.0.0:8787", [ModelInfo(name, 64_000)], token_variable, passes_key)
    codex, claude, gemini = text.split("\n\n")
    provider = tomllib.loads(codex)["model_providers"]["streamfsm"]
    assert tomllib.loads(codex)["model"] == name and provider["base_url"] == "http://127.0.0.1:8787/v1"
    assert ("env_key" in provider) == (key != "unused")
    _, settings, command = gemini.splitlines()
    assert json.loads(settings)["security"]["auth"]["selectedType"] == "gemini-api-key"
    assert shlex.split(command)[-1] == name
    shown = 'claude() { printf "%s\\n" "$ANTHROPIC_AUTH_TOKEN" "$ANTHROPIC_DEFAULT_HAIKU_MODEL" "$2"; }\n'
    environment = {"TOKEN": "t", "PROVIDER_API_KEY": "k"}
    printed = subprocess.check_output(["/bin/sh", "-c", shown + claude], env=environment, text=True)
    assert printed.splitlines() == [key, name, name]


def test_the_ready_settings_follow_the_routes():
    text = ready_settings("http://h", [ModelInfo("strong")], None, False, {"claude-haiku": "cheap"}.get)
    assert "HAIKU_MODEL=cheap" in text and "OPUS_MODEL=strong" in text
