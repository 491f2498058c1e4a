"""The profile file that holds what was found."""

import glob
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from streamfsm.core.jsontext import Json
from streamfsm.profiles import FIELDS, Profile, built_in, load_profile

_PLACE = ("url", "dialect", "key_env", "key_header")
_NOT_FINDINGS = ("name", "sources", "models", "known_models", *_PLACE)


def differences(before: Profile, after: Profile) -> Json:
    changed = {
        field: _plain(value)
        for field in FIELDS
        if field not in _NOT_FINDINGS and (value := getattr(after, field)) != getattr(before, field)
    }
    # TOML has no null, and `false` stands for it only here.
    return {
        field: False if value is None else value
        for field, value in changed.items()
        if value is not None or field == "prefill"
    }


def profile_text(source: str, found: Mapping[str, Profile]) -> str:
    """A file that gives each model the profile found for it. `source` is a profile's name or file."""
    if source in built_in():
        table: Json = {"extends": source}
    else:  # a file can extend only a built-in profile, so the user's is carried over
        table = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    rules, base = table.pop("models", {}), load_profile(source)
    for model, profile in found.items():
        # These differ only if `source` stands in for a file that a configuration named.
        table |= {
            field: value
            for field in _PLACE
            if (value := getattr(profile, field)) not in (None, getattr(base, field))
        }
        pattern = glob.escape(model.removeprefix("models/")).replace("|", "?")
        if changed := differences(base.for_model(model), profile):
            rules[pattern] = rules.pop(pattern, {}) | changed
    return "# Written by `streamfsm doctor`.\n" + tomli_w.dumps(table | ({"models": rules} if rules else {}))


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        usual = msgspec.structs.asdict(type(value)())
        return {key: inner for key, inner in msgspec.structs.asdict(value).items() if inner != usual[key]}
    return value
