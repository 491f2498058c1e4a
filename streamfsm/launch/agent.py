"""What every client's recipe is given, and what it gives back."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from streamfsm.gateway.agents import ModelInfo

# Not the name that `serve` suggests, since an agent would merge the user's table of that name into ours.
PROVIDER = "streamfsm-run"
TOKEN_VARIABLE = "STREAMFSM_RUN_TOKEN"

_LOOPBACK = "127.0.0.1"
_STORE_VARIABLE = "STREAMFSM_STORE"  # its URL may hold a password
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)


class CannotLaunch(Exception):
    """A reason why an agent cannot be started. Its message is one line that says what to do."""


class ProxyInfo(NamedTuple):
    """The proxy, as a client is to see it."""

    url: str
    token: str
    models: Sequence[ModelInfo]  # the first is the one to start with
    find: Callable[[str], str]  # the model that serves a vendor's name
    folder: Path  # private, and removed afterwards

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]


class Invocation(NamedTuple):
    """The arguments and the environment that an agent is started with."""

    arguments: list[str]
    environment: dict[str, str]


class Agent(NamedTuple):
    """A coding agent that `run` can start."""

    title: str
    install: str
    model_flags: tuple[str, ...]
    prepare: Callable[[ProxyInfo, Invocation], AbstractContextManager[Invocation]]
    truncation: Literal["incomplete", "failed"] = "incomplete"  # The ending of a cut that it retries.
    prompt_tokens: int = 0  # About what its own prompt and tools take, at four bytes a token.


def own_folder(given: Invocation, variable: str, usual: str) -> Path:
    """Where an agent keeps the user's settings."""
    return Path(os.path.expanduser(given.environment.get(variable) or f"~/{usual}"))


def client_environment(environment: Mapping[str, str], secrets: frozenset[str]) -> dict[str, str]:
    """Without any variable that holds a provider's key, and with no HTTP proxy before ours."""

    def holds_key(value: str) -> bool:
        # A short key is a placeholder such as "none" or "1", which other values hold by chance.
        return any(
            key in value if len(key) >= 8 else len(key) >= 4 and key == value.strip() for key in secrets
        )

    kept = {name: value for name, value in environment.items() if not holds_key(value)}
    kept.pop(_STORE_VARIABLE, None)
    return kept | no_proxy(kept)


def no_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    hosts = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if hosts != "*" and _LOOPBACK not in hosts.split(","):
        hosts = f"{hosts},{_LOOPBACK}".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def take_option(arguments: Sequence[str], *flags: str) -> tuple[list[str], list[str]]:
    """The values that an option is given, and the other arguments."""
    values, others = [], []
    words = iter(arguments)
    for word in words:
        flag, joined, value = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif flag not in flags:
            others.append(word)
        elif joined:
            values.append(value)
        elif (following := next(words, None)) is None:
            others.append(word)  # for the client to complain of
        else:
            values.append(following)
    return values, others


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return parse_settings(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise CannotLaunch(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise CannotLaunch(f"Save {path} as UTF-8.") from None


def parse_settings(text: str, origin: str) -> dict[str, Any]:
    """A JSON object, which may have comments."""
    bare = _STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    try:
        settings = json.loads(bare) if bare.strip() else {}
    except (ValueError, RecursionError) as error:
        raise CannotLaunch(f"{origin} is not valid JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise CannotLaunch(f"{origin} must be a JSON object.")
    return settings


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = overlay(merged[key], value) if both_tables else value
    return merged


def write_json(path: Path, value: Any) -> str:
    path.touch(0o600)
    path.write_text(json.dumps(value), encoding="utf-8")
    return str(path)
