"""The profile file that holds what was found."""

import glob
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from streamfsm.doctor.probe import Json
from streamfsm.profiles import Profile, built_in, load_profile

_PLACE = ("url", "dialect", "key_env", "key_header")
_NOT_FINDINGS = ("name", "sources", "models", "known_models", *_PLACE)
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def differences(before: Profile, after: Profile) -> Json:
    changed = {
        field: _plain(value)
        for field in Profile.__struct_fields__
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
            field: value for field in _PLACE if (value := getattr(profile, field)) != getattr(base, field)
        }
        pattern = glob.escape(model.removeprefix("models/")).replace("|", "?")
        if changed := differences(base.for_model(model), profile):
            rules[pattern] = rules.pop(pattern, {}) | changed
    lines = ["# Written by `streamfsm doctor`.", *_assignments(table)]
    for pattern, rule in rules.items():
        lines += ["", f"[models.{_string(pattern)}]", *_assignments(rule)]
    return "\n".join(lines) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        usual = msgspec.structs.asdict(type(value)())
        return {key: inner for key, inner in msgspec.structs.asdict(value).items() if inner != usual[key]}
    return value


def _assignments(table: Mapping[str, Any]) -> list[str]:
    return [f"{key if _BARE_KEY.fullmatch(key) else _string(key)} = {_toml(table[key])}" for key in table]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_assignments(value))} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str):
        return _string(value)
    return str(value).lower()


def _string(text: str) -> str:
    """With nothing in it that would steer a terminal, since the file is printed too."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
