"""Writes streamfsm/profiles/catalog.json from the model table in a LiteLLM wheel.

pip download --no-deps litellm && python build_support/make_catalog.py litellm-*.whl
"""

import datetime
import json
import re
import sys
import zipfile
from pathlib import Path

CATALOG = Path(__file__).parents[1] / "streamfsm/profiles/catalog.json"
TABLE = "litellm/model_prices_and_context_window_backup.json"
PROVIDERS = (
    *("anthropic", "azure", "cerebras", "cohere_chat", "dashscope", "deepseek", "gemini", "groq"),
    *("minimax", "mistral", "moonshot", "openai", "volcengine", "xai", "zai"),
)
PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
FLAGS = {
    effort: f"supports_{effort}_reasoning_effort" for effort in ("none", "minimal", "low", "xhigh", "max")
}
FLAGS |= {"sampling": "supports_sampling_params", "forced_calls": "supports_forced_tool_use"}
# These are fine-tunes, Azure's regions, and MiniMax's M2 family, whose sizes the table itself contradicts.
LEFT_OUT = re.compile(r"ft:|azure/.*/|minimax/minimax-m2", re.IGNORECASE)


def facts_of(entry):
    """A profile's fields, and the `flags` that the tests hold our own rules to."""
    price = {ours: round(entry[key] * 1e6, 6) for ours, key in PRICES.items() if entry.get(key)}
    has_tiers = any(re.search(r"^(input|output)_cost_per_token_above|^tiered", key) for key in entry)
    flags = {ours: entry[key] for ours, key in FLAGS.items() if key in entry}
    facts = {
        "context_window": entry["max_input_tokens"],
        "max_output_tokens": entry.get("max_output_tokens"),
        "images": entry.get("supports_vision"),
        "model_efforts": entry.get("reasoning_effort_levels"),
        "list_price": price if {"input", "output"} <= price.keys() and not has_tiers else None,
        "flags": flags | ({"none": False} if entry.get("thinking_always_on") else {}),
    }
    return {name: value for name, value in facts.items() if value}


def main(wheel):
    with zipfile.ZipFile(wheel) as archive:
        table = json.loads(archive.read(TABLE))
        notice = archive.read(
            next(n for n in archive.namelist() if n.endswith("info/licenses/LICENSE"))
        ).decode()
    providers = {name: {} for name in PROVIDERS}
    for name, entry in sorted(table.items()):
        provider = entry.get("litellm_provider")
        is_wanted = entry.get("mode") in ("chat", "responses") and entry.get("max_input_tokens")
        if provider in providers and is_wanted and not LEFT_OUT.match(name):
            providers[provider][name.removeprefix(f"{provider}/").lower()] = facts_of(entry)
    about = {
        "source": "https://github.com/BerriAI/litellm/blob/main/model_prices_and_context_window.json",
        "version": Path(wheel).name.split("-")[1],
        "date": datetime.date.today().isoformat(),
        "license": notice[notice.index("MIT License") :].strip(),
    }
    text = json.dumps({"about": about, "providers": providers}, separators=(",", ":"))
    # One model on each line keeps a refresh's diff readable.
    CATALOG.write_text(re.sub(r'("[^"]+":\{"context_window")', r"\n\1", text) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
